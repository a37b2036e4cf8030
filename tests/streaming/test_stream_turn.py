import json
import threading
from functools import partial

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, RetryPolicy, interrupt

from agentpatterns import (
    Budget,
    Route,
    astream_turn,
    checks,
    make_approval_gate,
    make_guardrails,
    make_map_reduce,
    make_pipeline,
    make_supervisor,
    make_tool_agent_subgraph,
    pending_approvals,
    stream_turn,
    with_budget,
)
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.budget.helpers import SOON
from tests.support import ends, parent, thread, user

OK = {"type": "done", "status": "ok", "reason": None}
PAUSED = {"type": "done", "status": "paused", "reason": None}


@pytest.fixture
def watch(collect):
    """The events, as a browser gets them."""
    events = partial(collect, stream_turn, astream_turn)
    return lambda *args: json.loads(json.dumps(events(*args)))


@tool
def lookup(key: str) -> str:
    """Look something up."""
    return "secret result"


def agent(*replies, tools=(lookup,), make=make_tool_agent_subgraph, **options):
    return make(ScriptedChatModel(replies), tools, **options)


def looks_up(**options):
    return agent(tool_call("lookup", key="secret key"), "Found.", **options)


def outline(events):
    return [(e["type"], e.get("text") or e.get("status") or e["name"]) for e in events]


@pytest.mark.parametrize("make", [make_tool_agent_subgraph, create_agent])
def test_text_and_tools_come_in_order_without_arguments_or_results(watch, make):
    step = agent(["Wait.", tool_call("lookup", key="secret key")], "Found.", make=make)
    graph, config = make_pipeline({"a": step}, checkpointer=InMemorySaver()), thread()

    events = watch(graph, user("?"), config)

    call = {"id": graph.get_state(config).values["messages"][2].tool_call_id, "name": "lookup"}
    assert events == [
        {"type": "text", "text": "Wait."},
        {"type": "tool_started", **call},
        {"type": "tool_finished", **call, "status": "success"},
        {"type": "text", "text": "\n\n"},
        {"type": "text", "text": "Found."},
        OK,
    ]


def test_tools_are_reported_from_under_a_guard_and_a_supervisor(watch):
    model = ScriptedChatModel([tool_call("finder", task="Find."), "A refund."])
    team = make_supervisor(model, {"finder": Route(looks_up(), "Finds")})
    graph = make_guardrails(team, output_checks=checks.forbid("refund"), on_blocked="No.")

    events = watch(graph, user("?"))

    assert outline(events[:-1]) == [
        ("tool_started", "lookup"),
        ("tool_finished", "success"),
        ("text", "No."),
    ]
    assert events[-1] == {"type": "done", "status": "rejected", "reason": "output_checks"}


@pytest.mark.parametrize(("failures", "status"), [(1, "success"), (2, "error")])
def test_a_call_that_is_retried_starts_and_finishes_once(watch, failures, status):
    errors = [ConnectionError("secret host")] * failures

    def flaky() -> str:
        """Try."""
        if errors:
            raise errors.pop()
        return "Fine."

    retry = RetryPolicy(initial_interval=0, jitter=False, max_attempts=2)
    graph = agent(tool_call("flaky"), "Done.", tools=[flaky], retry_policy=retry)

    assert outline(watch(graph, user("?"))) == [
        ("tool_started", "flaky"),
        ("tool_finished", status),
        ("text", "Done."),
        ("done", "ok"),
    ]


def test_a_call_that_times_out_finishes_once_and_before_the_reply(watch, clock):
    released, has_returned = threading.Event(), threading.Event()

    class Returned(BaseCallbackHandler):
        def on_tool_end(self, output, **kwargs):
            has_returned.set()

    @tool
    def hang() -> str:
        """Wait until the agent has given up."""
        clock.advance(SOON)
        released.wait(20)
        return "Late."

    def reply(messages):
        released.set()
        has_returned.wait(20)
        return "Sorry."

    graph = agent(tool_call("hang"), reply, tools=[hang], tool_timeout=SOON)
    hang.callbacks = [Returned()]

    assert outline(watch(graph, user("?"))) == [
        ("tool_started", "hang"),
        ("tool_finished", "error"),
        ("text", "Sorry."),
        ("done", "ok"),
    ]


def test_a_call_that_a_budget_refuses_is_not_left_running(watch):
    graph = with_budget(looks_up(), Budget(tool_calls=0), on_exhausted="Spent.")

    kinds = [event["type"] for event in watch(graph, user("?"))]

    assert kinds.count("tool_started") == kinds.count("tool_finished")


@pytest.mark.parametrize(
    "step",
    [
        lambda: looks_up(interrupt_on={"lookup": True}),
        lambda: looks_up(
            make=create_agent, middleware=[HumanInTheLoopMiddleware({"lookup": True})]
        ),
    ],
    ids=["own", "LangChain's"],
)
def test_a_call_that_awaits_approval_has_not_started(watch, step):
    graph, config = parent(a=make_pipeline({"b": step()}), checkpointer=InMemorySaver()), thread()

    events = watch(graph, user("?"), config)

    waiting = pending_approvals(graph, config)
    assert events == [
        *({"type": "approval", "id": r.id, "name": "lookup"} for r in waiting),
        PAUSED,
    ]


def test_a_filed_request_is_reported_in_its_own_turn_only(watch):
    gate = make_approval_gate(
        "Paid.", mode="pending", name="pay", when=lambda state: "Pay" in state["messages"][-1].text
    )
    graph = make_pipeline({"a": gate}, checkpointer=InMemorySaver(), store=InMemoryStore())
    config = thread()

    first, second = watch(graph, user("Pay."), config), watch(graph, user("Hi."), config)

    [request] = pending_approvals(graph, config)
    assert first[-2] == {"type": "approval", "id": request.id, "name": "pay"}
    assert first[-1]["status"] == "pending"
    assert [event["type"] for event in second] == ["text", "done"]


@pytest.mark.parametrize("root", [parent, lambda a, **kept: make_pipeline({"a": a}, **kept)])
def test_a_reviewers_message_is_not_the_reason(watch, root):
    graph = root(a=make_approval_gate("Paid.", on_rejected="No."), checkpointer=InMemorySaver())
    config = thread()
    approval, _ = watch(graph, user("Pay."), config)

    rejection = Command(resume={approval["id"]: {"type": "reject", "message": "A fraudster."}})

    assert watch(graph, rejection, config) == [
        {"type": "text", "text": "No."},
        {"type": "done", "status": "rejected", "reason": None},
    ]


def test_a_pause_that_is_no_approval_only_pauses(watch):
    graph = make_pipeline({"a": lambda state: interrupt("secret")}, checkpointer=InMemorySaver())

    assert watch(graph, user("?"), thread()) == [PAUSED]


def test_a_map_reports_its_progress_and_a_steps_own_events_stay_out(watch):
    def invert(number, runtime):
        runtime.stream_writer({"type": "text", "text": "secret"})
        return 1 / number

    graph = make_map_reduce(invert, on_error="collect", max_concurrency=1, batch_size=2)

    *progress, done = watch(graph, {"items": [1, 0]})

    assert progress == [
        {"type": "progress", "done": 1, "failed": 0, "total": 2},
        {"type": "progress", "done": 2, "failed": 1, "total": 2},
    ]
    assert done["status"] == "partial"


def test_a_hand_written_root_ends_as_its_pattern_did_or_else_ok(watch):
    pattern = make_guardrails(ends("abstained", "no_match"))

    assert watch(parent(MessagesState, a=pattern), user("?"))[-1]["reason"] == "no_match"
    assert watch(parent(MessagesState, a=lambda state: None), user("?")) == [OK]


def test_an_exception_propagates_with_no_done():
    events = stream_turn(make_pipeline({"a": "Hello.", "b": lambda state: 1 / 0}), user("?"))

    assert next(events) == {"type": "text", "text": "Hello."}
    with pytest.raises(ZeroDivisionError):
        next(events)


@pytest.mark.parametrize(
    "own",
    [
        {"action_requests": ["refund"]},
        {"action_requests": [{"tool": "refund"}], "review_configs": None},
        {"type": "tool_approval", "tool": "refund"},
        {"type": "map_progress", "percent": 50},
        {"type": "map_progress", "done": ["secret"], "total": 2},
    ],
)
def test_a_users_own_pause_or_event_may_use_the_librarys_words(watch, saver, own):
    def ask(state, runtime):
        runtime.stream_writer(own)
        interrupt(own)

    assert watch(make_pipeline({"ask": ask}, checkpointer=saver), user("Hi"), thread()) == [PAUSED]
