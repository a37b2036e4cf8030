"""What counts as an item's value, and what mappers and reducers are given."""

from dataclasses import dataclass
from typing import TypedDict

import pytest
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import RetryPolicy

from agentpatterns import (
    AgentPatternsError,
    make_map_reduce,
    make_pipeline,
    make_retrieval_branch,
    make_retry_loop,
    with_recovery,
    wrap_foreign_subgraph,
)
from agentpatterns.testing import ScriptedChatModel
from tests.patterns.map_reduce.support import FEW, SOME, double, mapped, numbers
from tests.support import parent, thread, user

AT_ONCE = RetryPolicy(initial_interval=0, jitter=False)
REPLIES = {
    "whole": AIMessage("Agreed."),
    "long": AIMessage("Agr", response_metadata={"finish_reason": "length"}),
    "risky": AIMessage("", response_metadata={"stop_reason": "refusal"}),
}


def replier():
    return ScriptedChatModel(lambda seen: REPLIES[seen[-1].text].model_copy())


def picky_writer():
    echo = ScriptedChatModel(lambda seen: seen[0].text)
    return make_retry_loop(echo, lambda text, state: "No." if text == "bad" else None)


@pytest.mark.parametrize(
    "mapper",
    [replier(), replier() | StrOutputParser(), lambda text: replier().invoke(text)],
    ids=["model", "chain", "function"],
)
def test_a_cut_off_or_refused_reply_is_an_error_of_its_item(run, mapper):
    state = mapped(run, mapper, list(REPLIES), len, on_error="collect")
    assert (state["result"], state["outcome"]["status"]) == (1, "partial")
    assert [error["index"] for error in state["outcome"]["errors"]] == [1, 2]
    with pytest.raises(AgentPatternsError, match="cut off"):
        mapped(run, mapper, ["long"])


def test_a_hand_written_graph_whose_reply_is_cut_off_gives_no_value(run):
    mapper = parent(node=lambda state: {"messages": [replier().invoke(state["messages"])]})
    state = mapped(run, mapper, [user("whole"), user("long")], len, on_error="collect")
    assert (state["result"], state["outcome"]["status"]) == (1, "partial")


@pytest.mark.parametrize("fan_in", [None, 2])
def test_a_reducers_cut_off_reply_is_no_result_and_the_values_are_kept(run, fan_in):
    state = mapped(run, double, [1, 2, 3], lambda values: REPLIES["long"], fan_in=fan_in)
    assert (state["result"], state["outcome"]["status"]) == (None, "failed")
    assert state["outcome"]["unreduced"] == [2, 4, 6]


@pytest.mark.parametrize(("texts", "status"), [(["good", "bad"], "partial"), (["bad"], "failed")])
def test_a_map_is_not_ok_if_a_graph_in_it_was_not(run, texts, status):
    state = mapped(run, picky_writer(), [user(text) for text in texts], len)
    assert (state["result"], state["outcome"]["status"]) == (len(texts), status)
    assert state["outcome"]["not_ok"] == [
        {"index": len(texts) - 1, "status": "exhausted", "reason": "max_attempts"}
    ]


def test_items_that_all_abstained_have_not_failed(run):
    nothing = make_retrieval_branch(None, lambda query: [])
    assert mapped(run, nothing, [user("Open?")])["outcome"]["status"] == "partial"


def test_a_users_own_key_named_outcome_is_only_data(run):
    items = [{"outcome": "failed"}, {"outcome": {"status": "won"}}]
    assert mapped(run, dict, items)["outcome"]["status"] == "ok"


@pytest.mark.parametrize("fan_in", [None, 2])
def test_a_map_is_not_ok_if_its_reducer_was_not_at_any_level(run, fan_in):
    writer = picky_writer()

    def reducer(values):
        return writer.invoke(user("bad" if 0 in values else "good"))

    assert mapped(run, double, range(5), reducer, fan_in=fan_in)["outcome"]["status"] == "exhausted"


def test_a_model_as_reducer_gets_the_values_as_one_message_from_the_user(run):
    model = ScriptedChatModel(["Both."])
    mapped(run, lambda value: value, [AIMessage("One."), "Two.", {"n": 3}], model)
    assert [(m.type, m.text) for m in model.requests[0]] == [("human", 'One.\n\nTwo.\n\n{"n":3}')]
    assert mapped(run, double, [], model)["result"] is None


@dataclass
class Priced:
    items: list
    rate: int


@pytest.mark.parametrize(("count", "batch_size"), [(FEW, 1), (SOME, 1), (SOME, 8)])
def test_a_mapper_and_a_reducer_may_take_the_state_runtime_and_config(run, count, batch_size):
    def mapper(number, state, runtime, config):
        return number * state.rate + runtime.context + config["configurable"]["fee"]

    def reducer(values, *, state):
        return max(values) + state.rate

    graph = make_map_reduce(mapper, reducer, batch_size=batch_size, state_schema=Priced)
    state = run(graph, {**numbers(count), "rate": 2}, {"configurable": {"fee": 10}}, context=100)
    assert state["result"] == 2 * (count - 1) + 112


def test_a_reducer_may_take_the_items_that_its_values_came_from(run):
    def reducer(values, items):
        return dict(zip(items, values, strict=True))

    state = mapped(run, lambda n: 4 // n, iter([1, 0, 2]), reducer, on_error="collect")
    assert state["result"] == {1: 4, 2: 2}
    with pytest.raises(TypeError, match=r"reducer.*items"):
        make_map_reduce(double, reducer, fan_in=2)


class Numbers(TypedDict):
    items: list
    result: int


def under_a_retried_node(graph):
    builder = StateGraph(Numbers).add_node("map", graph, retry_policy=AT_ONCE)
    return builder.add_edge(START, "map").compile()


@pytest.mark.parametrize("items", [lambda: (n for n in range(5)), lambda: iter(range(5))])
@pytest.mark.parametrize(
    "wrap",
    [
        under_a_retried_node,
        lambda graph: with_recovery(graph, retry_policy=AT_ONCE),
        lambda graph: with_recovery(
            with_recovery(graph), retry_policy=AT_ONCE, checkpointer=InMemorySaver()
        ),
    ],
)
def test_a_map_that_is_tried_again_gets_all_of_an_iterators_items_again(run, wrap, items):
    failures = [ConnectionError()]

    def mapper(number):
        if failures:
            raise failures.pop()
        return number

    assert run(wrap(make_map_reduce(mapper, sum)), {"items": items()}, thread())["result"] == 10


@pytest.mark.parametrize(
    ("wrap", "retry_policy", "count"),
    [(lambda graph: graph, None, SOME), (with_recovery, AT_ONCE, 1)],
)
def test_a_resume_asks_again_where_a_graph_ended_on_a_cut_off_reply(run, wrap, retry_policy, count):
    replies = [REPLIES["long"]] * 2

    def write(state):
        return {"messages": [(replies.pop() if replies else REPLIES["whole"]).model_copy()]}

    writer = StateGraph(MessagesState).add_node(write).add_edge(START, "write").compile()
    graph = make_map_reduce(
        wrap(writer), retry_policy=retry_policy, max_concurrency=1, checkpointer=InMemorySaver()
    )
    config = thread()
    for input in ({"items": [user("Agreed?")] * count}, None):
        with pytest.raises(AgentPatternsError, match="cut off"):
            run(graph, input, config)
    values = run(graph, None, config)["result"]
    assert [state["messages"][-1].text for state in values] == ["Agreed."] * count


def test_a_generator_that_a_step_writes_or_a_wrapper_passes_on_is_saved_as_its_items(run):
    job, saved = make_map_reduce(double), {"checkpointer": InMemorySaver()}
    line = make_pipeline({"list": lambda state: {"items": iter([1, 2])}, "map": job}, **saved)
    assert run(line, {}, thread())["result"] == [2, 4]
    keys = {"to_child": {"items": "numbers"}, "from_child": {"doubled": "result"}}
    wrapper = wrap_foreign_subgraph(job, **keys, **saved)
    assert run(wrapper, {"numbers": iter([1, 2])}, thread())["doubled"] == [2, 4]
