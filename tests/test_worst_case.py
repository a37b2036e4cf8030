import asyncio
import itertools
import math
from contextlib import suppress
from typing import get_args

import pytest
from hypothesis import assume, given, note, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import create_model

import agentpatterns as ap
from agentpatterns import Budget, Route, with_budget, worst_case
from agentpatterns._base.outcome import Status
from agentpatterns.testing import ScriptedChatModel
from tests.nests import KINDS, Models, Nest, mapping, never_good, new_passages, retries
from tests.support import Runner, parent, thread, user


def test_the_random_nests_use_every_factory():
    factories = [name for name in ap.__all__ if name.startswith(("make_", "with_", "wrap_"))]
    assert len(KINDS) == len(factories)


@settings(max_examples=40)
@given(data=st.data())
def test_no_run_exceeds_the_worst_case_or_the_recursion_limit(data):
    models = Models(data.draw(st.sampled_from([0, 0.1, 0.4])), data.draw(st.integers(0, 99)))
    nest = Nest(data.draw, models, depth=data.draw(st.sampled_from([2, 3]))).any()
    graph = ap.make_pipeline({"nest": nest}, checkpointer=InMemorySaver())
    worst = worst_case(graph)
    note(worst)
    assert worst.unbounded == []
    assume(worst.model_calls <= 40)

    run = Runner(is_async=data.draw(st.booleans()))
    config = {**thread(), "recursion_limit": data.draw(st.sampled_from([1, 10_000]))}
    decide = data.draw(st.sampled_from(["approve", "reject"]))
    for _ in range(2):
        before = models.calls
        with suppress(ConnectionError):  # one of the mishaps, which no option was asked to handle
            result = run(graph, user("Hello?"), config)
            while result["outcome"] is None:
                result = resolve_one(run, graph, config, {"type": decide})
            assert result["outcome"]["status"] in get_args(Status)
        assert models.calls - before <= worst.model_calls
        assert models.refused == 0


def resolve_one(run, graph, config, decision):
    request, *_ = ap.pending_approvals(graph, config)
    if run.is_async:
        return asyncio.run(ap.aresolve_approval(graph, config, request.id, decision))
    return ap.resolve_approval(graph, config, request.id, decision)


def in_turn(*replies):
    cycle = itertools.cycle(replies)
    return lambda number: next(cycle)


def two(models):
    return {name: Route(models.one_call(), name) for name in "ab"}


def judge(models, verdict):
    return ap.checks.judge(models.saying(verdict), "Be brief.")


DOWN = ConnectionError("The connection was reset.")
DEAREST_RUNS = {
    "router": (
        5,
        lambda m: ap.make_router(
            [m.saying("Who knows?"), m.saying("a, b, c")],
            {**two(m), "c": Route("Free.", "c")},
            fallback=m.one_call(),
            max_routes=2,
        ),
    ),
    "tool_agent": (11, lambda m: m.endless_agent(on_exhausted=m.one_call())),
    "tool_agent with retries": (
        4,
        lambda m: ap.make_tool_agent_subgraph(
            m.saying(in_turn(DOWN, ap.testing.tool_call("nothing"))),
            [],
            max_model_calls=2,
            retry_policy=retries(2),
        ),
    ),
    "map_reduce": (
        6,
        lambda m: mapping(m.one_call(DOWN), 3, retry_policy=retries(2), on_error="collect"),
    ),
    "retry_loop": (
        7,
        lambda m: ap.make_retry_loop(
            m.saying("Draft."), judge(m, "No."), on_exhausted=m.one_call()
        ),
    ),
    "retrieval_branch": (
        8,
        lambda m: ap.make_retrieval_branch(
            m.saying(in_turn("Restated?", "Rewritten?", "")),
            new_passages,
            k=2,
            grade=m.saying(in_turn("no", "no", "no", "yes")),
            on_abstain=m.one_call(),
        ),
    ),
    "wrapper": (
        10,
        lambda m: ap.wrap_foreign_subgraph(
            m.endless_agent(), to_child={"messages": "messages"}, from_child=lambda out: "Done."
        ),
    ),
    "budget": (
        5,
        lambda m: with_budget(m.endless_agent(), Budget(model_calls=4), on_exhausted=m.one_call()),
    ),
    "recovery": (
        4,
        lambda m: ap.with_recovery(
            m.one_call(DOWN), retry_policy=retries(3), on_error=m.one_call()
        ),
    ),
    "approval_gate": (
        10,
        lambda m: ap.make_approval_gate(
            m.endless_agent(), when=lambda state: False, on_rejected=m.one_call()
        ),
    ),
    "guardrails": (
        6,
        lambda m: ap.make_guardrails(
            m.one_call(),
            input_checks=[judge(m, "PASS")],
            output_checks=[judge(m, "No."), never_good],
            max_attempts=2,
            on_blocked=m.one_call(),
        ),
    ),
    "pipeline": (
        7,
        lambda m: ap.make_pipeline(
            two(m), until=lambda state: False, max_rounds=3, on_exhausted=m.one_call()
        ),
    ),
    "pipeline that cannot run out": (
        6,
        lambda m: ap.make_pipeline(two(m), max_rounds=3, on_exhausted=m.one_call()),
    ),
    "blackboard": (21, lambda m: ap.make_blackboard(two(m), on_exhausted=m.one_call())),
    "supervisor": (
        20,
        lambda m: ap.make_supervisor(m.delegating_to("ab"), two(m), on_exhausted=m.one_call()),
    ),
    "form": (
        3,
        lambda m: ap.make_form(
            m.in_turn("No JSON.", '{"number": 1}'),
            create_model("Ticket", number=int),
            then=m.one_call(),
        ),
    ),
    "planner": (
        7,
        lambda m: ap.make_planner(
            m.planning(["a"], 2),
            {"a": Route(m.endless_agent(max_model_calls=1))},
            max_steps=2,
        ),
    ),
    "handoff_team": (
        7,
        lambda m: ap.make_handoff_team(
            {"a": Route(m.handing_to("b")), "b": Route(m.handing_to("a"))},
            start="a",
            on_exhausted=m.one_call(),
        ),
    ),
}


@pytest.mark.parametrize("name", dict.fromkeys([*KINDS, *DEAREST_RUNS]))
def test_the_worst_case_is_reached(name):
    expected, build = DEAREST_RUNS[name]
    graph = build(models := Models())
    worst = worst_case(graph)
    assert models.calls == 0
    graph.invoke({"messages": [HumanMessage("Rye?"), AIMessage("Yes."), HumanMessage("And oat?")]})
    assert models.calls == worst.model_calls == expected


def unknown(state):
    return None


def test_functions_and_foreign_graphs_are_listed_by_path():
    agent = create_agent(ScriptedChatModel([]), [])
    router = ap.make_router(unknown, {"a": Route(agent), "b": Route("Free.")}, fallback=unknown)
    worst = worst_case(ap.make_pipeline({"route": router, "map": ap.make_map_reduce(unknown)}))
    assert worst.model_calls == math.inf
    assert worst.unbounded == ["route/classify", "route/a", "route/fallback", "map/map"]


def test_a_hand_written_graph_is_unbounded_whatever_is_in_it():
    worst = worst_case(parent(only=ap.make_pipeline({"say": "Free."})))
    assert (worst.model_calls, worst.unbounded) == (math.inf, ["LangGraph"])


def test_a_budget_declares_a_cost_and_never_raises_one():
    steps = {
        "free": with_budget(unknown, Budget(model_calls=0)),
        "declared": with_budget(unknown, Budget(model_calls=3)),
        "cheaper": with_budget(Models().one_call(), Budget(model_calls=50)),
    }
    worst = worst_case(ap.make_pipeline(steps).with_config(tags=["configured"]))
    assert (worst.model_calls, worst.unbounded) == (4, [])
    assert worst_case(with_budget(unknown, Budget(tokens=5))).unbounded == ["step"]


def test_it_prints_where_the_total_comes_from():
    agents = {"orders": Route(Models().endless_agent(max_model_calls=4)), "hours": Route("7 to 5.")}
    graph = ap.make_supervisor(ScriptedChatModel([]), agents, max_hops=2, name="desk")
    assert str(worst_case(graph)).splitlines() == [
        "desk: 11 = sum of",
        "├─ 3 = supervisor's model (max_hops + 1)",
        "├─ 8 = 2 times (max_hops)",
        "│  └─ 4 = sum of",
        "│     ├─ orders: 4 = sum of",
        "│     │  ├─ 4 = 4 times (max_model_calls)",
        "│     │  │  └─ 1 = model",
        "│     │  └─ on_exhausted: 0 = fixed reply",
        "│     └─ hours: 0 = fixed reply",
        "└─ on_exhausted: 0 = fixed reply",
    ]


def test_a_part_that_costs_nothing_takes_one_line():
    free = ap.make_pipeline({"a": "A.", "b": with_budget(unknown, Budget(model_calls=0))})
    lines = str(worst_case(ap.make_pipeline({"free": free, "other": unknown}))).splitlines()
    assert lines[1:] == ["├─ free: 0 = no model calls", "└─ other: unbounded = function"]


def test_what_is_no_graph_is_refused():
    with pytest.raises(TypeError, match=r"graph must be.*compile"):
        worst_case(parent(only=unknown).builder)


def test_the_tools_and_functions_that_count_as_nothing_are_named():
    def search(query: str) -> str:
        """Search."""

    def is_polite(text, state): ...

    def add_up(values): ...

    model = ScriptedChatModel([])
    agent = ap.make_tool_agent_subgraph(model, [search, ap.handoff_tool("b")], max_model_calls=3)
    steps = {
        "ask": ap.make_guardrails(agent, output_checks=[is_polite, ap.checks.judge(model, "Nice")]),
        "sum": ap.make_map_reduce(agent, add_up),
        "end": "Done.",
    }
    assert worst_case(ap.make_pipeline(steps)).uncounted == [
        "ask/is_polite",
        "ask/step/search",
        "sum/add_up",
        "sum/map/search",
    ]
    assert worst_case(with_budget(agent, Budget(model_calls=4))).uncounted == ["step/search"]
    assert worst_case(with_budget(agent, Budget(model_calls=3))).uncounted == []
