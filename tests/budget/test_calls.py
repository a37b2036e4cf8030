"""Limits on model and tool calls."""

import asyncio
import logging
import operator
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.decisions import BaseDecisionModel, ClassifierResponse
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy, Send, interrupt

from agentpatterns import (
    Budget,
    PatternState,
    Route,
    make_map_reduce,
    make_pipeline,
    make_router,
    make_tool_agent_subgraph,
    with_budget,
    with_recovery,
    worst_case,
)
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.budget.helpers import (
    asks,
    assert_valid_for_a_provider,
    chatty,
    eight_agents,
    look,
    restless,
)
from tests.support import parent, reply, texts, thread, user


class Logged(PatternState):
    log: Annotated[list, operator.add]


def test_eight_parallel_agents_make_exactly_the_limit(run, caplog):
    model = restless(latency=0.002)
    state = run(with_budget(eight_agents(model), Budget(model_calls=11)), user("hi"))
    assert len(model.requests) == state["outcome"]["usage"]["model_calls"] == 11
    assert (state["outcome"]["status"], state["outcome"]["reason"]) == ("exhausted", "model_calls")
    assert_valid_for_a_provider(state["messages"])
    assert sum(isinstance(message, ToolMessage) for message in state["messages"]) == 11
    assert texts(state).count("nothing on top") == state["outcome"]["usage"]["tool_calls"]
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_spending_exactly_the_limit_is_ok(run):
    graph = with_budget(asks(chatty(usage=(10, 5)), 3), Budget(model_calls=3, tokens=45))
    ended = run(graph, user("hi"))["outcome"]
    assert ended["status"] == "ok"
    assert ended["usage"].pop("seconds") > 0
    assert ended["usage"] == {"model_calls": 3, "tool_calls": 0, "tokens": 45, "cost": None}


def test_a_limit_of_zero_declares_a_step_without_a_model(run):
    model, free = chatty(), Budget(model_calls=0)
    assert run(with_budget(lambda state: "hello", free), user("hi"))["outcome"]["status"] == "ok"
    assert run(with_budget(asks(model), free), user("hi"))["outcome"]["status"] == "exhausted"
    assert not model.requests


def test_the_bound_is_the_lesser_plus_that_of_on_exhausted():
    agent = make_tool_agent_subgraph(chatty(), [look], max_model_calls=4)
    assert worst_case(with_budget(agent, Budget(model_calls=9))).model_calls == 4
    declared = worst_case(with_budget(asks(chatty()), Budget(model_calls=2), on_exhausted=agent))
    assert (declared.model_calls, list(declared.unbounded)) == (6, [])


def test_finished_steps_keep_their_writes_and_later_ones_do_not_start(run):
    steps = {"a": lambda s: {"log": ["a"]}, "b": asks(chatty()), "c": lambda s: {"log": ["c"]}}
    pipeline = make_pipeline(steps, state_schema=Logged)
    state = run(with_budget(pipeline, Budget(model_calls=1), on_exhausted="Out."), user("hi"))
    assert (state["log"], texts(state)) == (["a"], ["hi", "Out."])


class Order(Logged):
    total: Annotated[int, operator.add]
    tags: Annotated[list, lambda old, new: sorted([*old, *(tag.lower() for tag in new)])]
    note: str


class Ledger(TypedDict):
    log: Annotated[list, operator.add]
    total: Annotated[int, operator.add]


def pays_and_then(*nodes, schema=Order):
    def pay(state):
        return {"log": ["paid"], "total": 5, "note": "Paid."}

    steps = [(f"n{n}", node) for n, node in enumerate([pay, *nodes])]
    return StateGraph(schema).add_sequence(steps).add_edge(START, "n0").compile()


def is_refused(state):
    chatty().invoke("Hi")


def with_no_calls(graph, **options):
    return with_budget(graph, Budget(model_calls=0), state_schema=Order, **options)


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize(("schema", "note"), [(Order, "Paid."), (Ledger, "New.")])
def test_a_stopped_subgraph_keeps_the_writes_of_its_finished_nodes(run, depth, schema, note):
    graph = pays_and_then(is_refused, schema=schema)
    for _ in range(depth):
        graph = parent(Order, inner=graph)
    state = run(with_no_calls(graph), user("hi", log=["ordered"], total=1, note="New."))
    assert (state["log"], state["total"], state["note"]) == (["ordered", "paid"], 6, note)


def test_a_stopped_subgraph_keeps_what_it_wrote_before_a_pause(run, saver):
    inner = pays_and_then(lambda state: {"log": [interrupt("?")]}, is_refused)
    graph, config = with_no_calls(parent(Order, inner=inner), checkpointer=saver), thread()
    run(graph, user("hi", log=["ordered"]), config)
    assert run(graph, Command(resume="asked"), config)["log"] == ["ordered", "paid", "asked"]


def test_subgraphs_side_by_side_each_count_once_whether_they_finished_or_not(run):
    def stops_last(state):
        if state["note"] == "Stop.":
            assert has_finished.wait(20)
            is_refused(state)

    def work(state):
        return {"total": 5, "tags": ["B", "A"]}

    class NotingTheEnd(InMemorySaver):
        def put_writes(self, config, writes, *args, **kwargs):
            super().put_writes(config, writes, *args, **kwargs)
            is_outer = "inner" not in config["configurable"]["checkpoint_ns"]
            if is_outer and ("note", "Finish.") in writes:
                has_finished.set()

    has_finished = threading.Event()
    inner = StateGraph(Order).add_sequence([work, stops_last]).add_edge(START, "work").compile()
    sends = [Send("inner", {"note": note}) for note in ("Finish.", "Stop.")]
    outer = StateGraph(Order).add_node("inner", inner).add_conditional_edges(START, lambda s: sends)
    graph = with_no_calls(outer.compile(), checkpointer=NotingTheEnd())
    state = run(graph, user("hi", total=1), thread())
    assert (state["total"], state["tags"]) == (11, ["a", "a", "b", "b"])


def tool_node_loop(model, tools):
    builder = StateGraph(MessagesState)
    bound = model.bind_tools(tools)
    builder.add_node("model", lambda state: {"messages": [bound.invoke(state["messages"])]})
    builder.add_node("tools", ToolNode(tools, handle_tool_errors=True))
    return builder.add_edge(START, "model").add_edge("model", "tools").add_edge("tools", "model")


@pytest.mark.parametrize(
    "agent",
    [
        create_agent,
        make_tool_agent_subgraph,
        lambda *args: tool_node_loop(*args).compile(),
        lambda *args: parent(outer=parent(inner=create_agent(*args))),
    ],
    ids=["create_agent", "tool_agent", "tool_node", "two_levels_down"],
)
def test_each_tool_call_that_ran_keeps_its_result(run, agent):
    paid = []

    @tool
    def pay(amount: int) -> str:
        """Pay."""
        time.sleep(0.01)
        paid.append(f"paid {amount}")
        return f"paid {amount}"

    model = ScriptedChatModel([[tool_call("pay", amount=n) for n in range(4)]])
    state = run(with_budget(agent(model, [pay]), Budget(tool_calls=2)), user("hi"))
    results = [message for message in state["messages"] if isinstance(message, ToolMessage)]
    assert sorted(m.text for m in results if m.status == "success") == sorted(paid)
    assert (len(paid), len(results), state["outcome"]["reason"]) == (2, 4, "tool_calls")
    assert_valid_for_a_provider(state["messages"])


def test_a_subagent_in_a_tool_shares_the_limit(run):
    model = restless()
    specialist = create_agent(model, [look])

    @tool("look")
    def delegate() -> str:
        """Ask the specialist."""
        return reply(specialist.invoke(user("look")))

    graph = with_budget(make_tool_agent_subgraph(model, [delegate]), Budget(model_calls=2))
    state = run(graph, user("hi"))
    assert (len(model.requests), state["outcome"]["status"]) == (2, "exhausted")
    assert_valid_for_a_provider(state["messages"])


def test_a_router_counts_its_classifier_and_its_parallel_routes(run):
    model = restless()
    routes = {name: Route(make_tool_agent_subgraph(model, [look]), name) for name in ("a", "b")}
    router = make_router(ScriptedChatModel("a, b"), routes, fallback="?", max_routes=2)
    state = run(with_budget(router, Budget(model_calls=4), on_exhausted="Out."), user("hi"))
    assert (len(model.requests), reply(state)) == (3, "Out.")
    assert_valid_for_a_provider(state["messages"])


@pytest.mark.parametrize("batch_size", [1, 10])
def test_a_map_stops_at_the_limit_whatever_it_collects(run, batch_size):
    model = chatty()
    mapped = make_map_reduce(model, on_error="collect", batch_size=batch_size)
    state = run(with_budget(mapped, Budget(model_calls=7)), {"items": ["x"] * 100})
    assert (len(model.requests), len(state["result"])) == (7, 7)
    assert state["outcome"]["status"] == "exhausted"


def test_retries_count_and_a_refusal_is_not_retried_or_handled(run):
    model = ScriptedChatModel(lambda messages: ConnectionError())
    policy = RetryPolicy(max_attempts=9, initial_interval=0, jitter=False, retry_on=Exception)
    recovering = with_recovery(asks(model), retry_policy=policy, on_error="Failed.")
    state = run(with_budget(recovering, Budget(model_calls=2), on_exhausted="Out."), user("hi"))
    assert (len(model.requests), texts(state)) == (2, ["hi", "Out."])


def test_a_refusal_holds_when_a_step_swallows_or_rewraps_it(run):
    model = chatty()

    def swallow(state):
        for _ in range(3):
            with suppress(Exception):
                model.invoke("hi")

    def rewrap(state):
        try:
            asks(model).invoke(state)
        except Exception as error:
            raise RuntimeError("the model failed") from error

    for step in (swallow, rewrap):
        state = run(with_budget(step, Budget(model_calls=1)), user("hi"))
        assert state["outcome"]["reason"] == "model_calls"
    assert len(model.requests) == 2


@pytest.mark.parametrize("callbacks", [[], [BaseCallbackHandler()]])
def test_a_call_with_its_own_callbacks_is_metered(run, callbacks):
    model = chatty()
    step = asks(model, config={"callbacks": callbacks})
    run(with_budget(with_budget(step, Budget(model_calls=5)), Budget(model_calls=2)), user("hi"))
    assert len(model.requests) == 2


def test_a_plain_thread_that_is_given_the_config_is_metered(run):
    model = chatty()

    def step(state, config):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda _: model.invoke("hi", config), range(5)))

    run(with_budget(step, Budget(model_calls=2)), user("hi"))
    assert len(model.requests) == 2


def test_decision_models_and_text_models_are_metered(run):
    class Decider(BaseDecisionModel):
        @property
        def _provider(self):
            return "test"

        def _classify(self, state, questions):
            usage = {"input_tokens": 7, "output_tokens": 1}
            return ClassifierResponse(model=self.model, answers={}, usage=usage)

    def decide(state):
        while True:
            Decider(model="decider").invoke({"state": "hi", "questions": {}})

    usage = run(with_budget(decide, Budget(model_calls=3)), user("hi"))["outcome"]["usage"]
    assert (usage["model_calls"], usage["tokens"]) == (3, 24)
    text_model = with_budget(asks(FakeListLLM(responses=["a"])), Budget(model_calls=3))
    assert run(text_model, user("hi"))["outcome"]["usage"]["model_calls"] == 3


def test_on_exhausted_runs_outside_its_own_meter_and_inside_the_outer_one(run):
    inner = with_budget(asks(chatty()), Budget(model_calls=2), on_exhausted=asks(chatty(), 1))
    state = run(with_budget(inner, Budget(model_calls=9), on_exhausted="Outer."), user("hi"))
    assert texts(state) == ["hi", "done"]
    assert state["outcome"]["status"] == "exhausted"
    assert state["outcome"]["usage"]["model_calls"] == 3
    assert state["outcomes"]["step"]["usage"]["model_calls"] == 2


@pytest.mark.parametrize("inner_limit", [2, 5])
def test_when_the_outer_budget_runs_out_only_it_speaks(run, inner_limit):
    inner = with_budget(asks(chatty()), Budget(model_calls=inner_limit), on_exhausted="Inner.")
    state = run(with_budget(inner, Budget(model_calls=2), on_exhausted="Outer."), user("hi"))
    assert texts(state) == ["hi", "Outer."]
    assert state["outcomes"]["step"]["usage"]["model_calls"] == 2


def test_sibling_budgets_are_apart_and_add_up_once(run):
    siblings = {name: with_budget(asks(chatty()), Budget(model_calls=3)) for name in "ab"}
    state = run(make_pipeline({"all": with_budget(parent(**siblings), Budget())}), user("hi"))
    assert state["outcome"]["usage"]["model_calls"] == 6


async def test_concurrent_runs_of_one_graph_have_their_own_meters():
    model = chatty(latency=0.001)
    graph = with_budget(asks(model), Budget(model_calls=3))
    runs = [graph.ainvoke(user("hi")) for _ in range(8)]
    runs += [asyncio.to_thread(graph.invoke, user("hi")) for _ in range(4)]
    assert {s["outcome"]["usage"]["model_calls"] for s in await asyncio.gather(*runs)} == {3}
    assert len(model.requests) == 36
    assert (await model.ainvoke("outside any budget")).text == "Well."


@pytest.mark.parametrize(
    ("build", "error", "names"),
    [
        (lambda: Budget(model_calls=-1), ValueError, "model_calls"),
        (lambda: Budget(tool_calls=1.5), TypeError, "tool_calls"),
        (lambda: Budget(tokens="100"), TypeError, "tokens"),
        (lambda: Budget(seconds=float("nan")), ValueError, "seconds"),
        (lambda: Budget(cost=-1, prices={}), ValueError, "cost"),
        (lambda: Budget(cost=1), ValueError, "prices="),
        (lambda: Budget(prices={"m": 3}), TypeError, "input, output"),
        (lambda: Budget(prices={"m": (1, -1)}), ValueError, "0 or more"),
        (lambda: Budget(per="customer"), ValueError, "state -> key"),
        (lambda: with_budget("hi", 10), TypeError, "Budget"),
        (lambda: with_budget("hi", Budget(per="thread")), ValueError, "name="),
        (lambda: with_budget("hi", Budget(), on_exhausted=3), TypeError, "on_exhausted"),
    ],
)
def test_a_wrong_argument_is_named(build, error, names):
    with pytest.raises(error, match=names):
        build()
