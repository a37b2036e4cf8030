"""A pattern in a hand-written graph: what it is refused for, sees, and returns."""

import asyncio
import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langgraph.channels import DeltaChannel, Topic
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

import agentpatterns as ap
from agentpatterns.testing import ScriptedChatModel, assert_composes
from tests.contract.factories import always, as_tool, caller, no_problem
from tests.support import parent, reply, texts, thread, user


class Job(TypedDict, total=False):
    question: str
    answer: str


def agent(model):
    return ap.make_tool_agent_subgraph(model, [])


def routes(model):
    return {"a": ap.Route(agent(model), "A")}


READERS = {
    "agent": agent,
    "retry loop": lambda model: ap.make_retry_loop(model, no_problem),
    "retrieval": lambda model: ap.make_retrieval_branch(model, lambda query: ["Text."]),
    "router": lambda model: ap.make_router(model, routes(model), fallback=lambda state: None),
    "supervisor": lambda model: ap.make_supervisor(model, routes(model)),
    "team": lambda m: ap.make_handoff_team({**routes(m), "b": ap.Route("B", "B")}, start="a"),
    "wrapped": lambda m: ap.with_budget(
        ap.make_guardrails(agent(m), input_checks=[no_problem]), ap.Budget()
    ),
}


@pytest.mark.parametrize("build", READERS.values(), ids=READERS)
def test_a_node_that_converses_is_refused_by_a_graph_with_no_messages(run, build):
    model = ScriptedChatModel([])
    with pytest.raises(ap.MisuseError, match=r"'messages'.*\['answer', 'question'\].*put_key="):
        run(parent(Job, node=build(model)), {"question": "Rye?"})
    assert not model.requests


def test_patterns_whose_functions_use_other_keys_are_not_refused(run):
    route = ap.Route(lambda job: {"answer": "Yes."}, when=lambda job: "Rye" in job["question"])
    router = ap.make_router(None, {"a": route}, fallback="?", state_schema=Job)
    assert run(parent(Job, node=router), {"question": "Rye?"})["answer"] == "Yes."

    prompt = {"system_prompt": lambda job: job["question"], "state_schema": Job}
    writer = ap.make_tool_agent_subgraph(always("Yes."), [], output_key="answer", **prompt)
    assert run(parent(Job, node=writer), {"question": "Rye?"})["answer"] == "Yes."


def test_a_send_may_bring_the_key_that_the_graph_lacks(run):
    node = ap.make_tool_agent_subgraph(always("Yes."), [], output_key="answer")
    builder = StateGraph(Job).add_node("node", node)
    builder.add_conditional_edges(START, lambda job: [Send("node", user(job["question"]))])
    assert run(builder.compile(), {"question": "Rye?"})["answer"] == "Yes."


def test_get_gives_the_value_of_a_key_that_only_an_enclosing_graph_has(run):
    class Desk(ap.PatternState):
        tier: str

    inner = ap.make_pipeline({"say": lambda state: f"{state.get('tier')} {state.get('no', 1)}"})
    graph = parent(Desk, node=ap.with_budget(inner, ap.Budget()))
    assert reply(run(graph, user("Hi", tier="gold"))) == "gold 1"


def extend(log, batches):
    return [*log, *(entry for batch in batches for entry in batch)]


class Log(TypedDict):
    log: Annotated[list, operator.add]


class DeltaLog(TypedDict):
    log: Annotated[list, DeltaChannel(extend)]


class TopicLog(TypedDict):
    log: Annotated[list, Topic(str, accumulate=True)]


class Transcript(TypedDict):
    messages: Annotated[list, TranscriptChannel]


@pytest.mark.parametrize(
    ("ours", "theirs"), [(DeltaLog, DeltaLog), (Log, DeltaLog), (Log, TopicLog)]
)
def test_a_parents_channel_gets_each_write_once(run, ours, theirs):
    node = ap.make_pipeline({"note": lambda state: {"log": ["x"]}}, state_schema=ours)
    graph = parent(theirs, node=node, sibling=lambda state: {"log": ["y"]})
    assert run(graph, {"log": ["x"]})["log"] == ["x", "x", "y"]


def test_a_parent_may_keep_its_messages_in_a_transcript_channel(run):
    assert texts(run(parent(Transcript, node=agent(always("Yes."))), user("Hi"))) == ["Hi", "Yes."]


class Course(TypedDict, total=False):
    outcome: str
    outcomes: list[str]


class Scores(TypedDict, total=False):
    outcomes: dict


@pytest.mark.parametrize("schema", [TopicLog, Transcript, Course])
def test_a_schema_that_would_change_its_meaning_is_refused_when_built(schema):
    with pytest.raises(ValueError, match="state_schema: "):
        ap.make_pipeline({"say": "Hi."}, state_schema=schema)


@pytest.mark.parametrize(
    ("schema", "own"),
    [(Course, {"outcome": "won", "outcomes": []}), (Scores, {"outcomes": {"a": 1}})],
)
def test_a_parents_own_outcome_keys_keep_their_values(run, schema, own):
    pattern = ap.make_pipeline({"work": lambda state: None})
    for node in (pattern, lambda state: pattern.invoke(state)):
        assert run(parent(schema, node=node), own) == own


class Bill(TypedDict, total=False):
    total: Annotated[int, operator.add]
    notes: Annotated[list, operator.add]


class Total(TypedDict):
    total: Annotated[int, operator.add]


delivery = ap.make_pipeline({"add": lambda state: {"total": 5}}, state_schema=Bill)


def in_a_condition(source, node):
    def build(ask):
        builder = StateGraph(Total).add_node("node", node).add_edge(START, "node")
        return builder.add_conditional_edges(source, lambda state: ask() and END).compile()

    return build


def in_a_tool_node(ask):
    class Shop(MessagesState):
        total: Annotated[int, operator.add]

    call = AIMessage("", tool_calls=[{"name": "work", "args": {}, "id": "1"}])
    steps = [("call", lambda state: {"messages": [call]}), ("tools", ToolNode([as_tool(ask)]))]
    return StateGraph(Shop).add_sequence(steps).add_edge(START, "call").compile()


BILLED = {"state_schema": Bill}
PLACES = {
    "tool": lambda ask: ap.make_tool_agent_subgraph(caller("work"), [as_tool(ask)], **BILLED),
    "ToolNode": in_a_tool_node,
    "tool that a step invokes": lambda ask: ap.make_pipeline(
        {"a": lambda state: as_tool(ask).invoke({})}, **BILLED
    ),
    "check": lambda ask: ap.make_retry_loop("Hi.", lambda text, state: ask() and None, **BILLED),
    "when": lambda ask: ap.make_pipeline({"a": ap.Route("Hi.", when=lambda _: ask())}, **BILLED),
    "edge from the start": in_a_condition(START, lambda state: None),
    "edge after a write": in_a_condition("node", lambda state: {"total": 1}),
    "edge after no write": in_a_condition("node", lambda state: None),
    "node of a graph with other keys": lambda ask: parent(node=lambda state: ask() and None),
    "step of a pattern with other keys": lambda ask: ap.make_pipeline({"a": lambda _: ask()}),
}


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_invoke_returns_the_whole_state_with_the_outcome(run, place):
    seen = []

    def ask():
        state = delivery.invoke({"total": 100})
        seen.append((state["total"], state["notes"], state["outcome"]["status"]))
        return "Asked."

    run(place(ask), user("Hi", total=1))
    assert seen == [(105, [], "ok")]


def test_a_node_or_a_step_that_returns_it_doubles_nothing(run):
    def deliver(state):  # a pattern takes on the keys of one that its step names directly
        return delivery.invoke(state)

    def step(state):
        returned = deliver(state)
        assert (returned["notes"], returned["outcome"]["status"]) == ([], "ok")
        return {**returned}

    routed = StateGraph(Total).add_node(step).add_edge(START, "step")
    routed.add_conditional_edges("step", lambda state: END)
    for graph in (routed.compile(), ap.make_pipeline({"a": step}, state_schema=Total)):
        assert run(graph, {"total": 100})["total"] == 105


@pytest.mark.parametrize("wrap", [lambda function: function, RunnableLambda])
def test_a_node_and_its_edge_may_invoke_one_pattern_though_the_node_writes_nothing(run, wrap):
    seen = []

    def look(state):
        seen.append(delivery.invoke(state)["total"])

    builder = StateGraph(Total).add_node("node", wrap(look)).add_edge(START, "node")
    graph = builder.add_conditional_edges("node", lambda state: look(state) or END).compile()

    async def stream_events():
        return [event async for event in graph.astream_events({"total": 100})]

    run(graph, {"total": 100})
    asyncio.run(stream_events())
    assert seen == [5, 105] * 2


def test_a_wrapper_keeps_its_steps_context_schema(run):
    @dataclass
    class Caller:
        name: str

    greet = ap.make_pipeline({"a": lambda _, runtime: runtime.context.name}, context_schema=Caller)
    graph = ap.with_budget(ap.with_recovery(greet), ap.Budget())
    assert reply(run(graph, user("Hi"), context={"name": "Asha"})) == "Asha"


def test_a_state_with_defaults_composes_under_a_wrapper():
    class Folder(BaseModel):
        items: list[str]
        result: list[str] = []

    graph = ap.with_budget(ap.make_map_reduce(str.upper, state_schema=Folder), ap.Budget())
    assert_composes(graph, {"items": ["a"]})


@pytest.mark.parametrize("node", [delivery, RunnableLambda(delivery.ainvoke)])
def test_a_node_may_have_a_timeout(node):
    builder = StateGraph(Total).add_node("node", node, timeout=60).add_edge(START, "node")
    assert asyncio.run(builder.compile().ainvoke({"total": 100})) == {"total": 105}


def test_a_node_that_paused_before_it_invokes_a_pattern_doubles_nothing(run, saver):
    node = RunnableLambda(lambda state: interrupt("Go?") and delivery.invoke(state))
    graph, config = parent(Total, checkpointer=saver, node=node), thread()
    run(graph, {"total": 100}, config)
    assert run(graph, Command(resume="Go."), config) == {"total": 105}


def test_an_edge_may_invoke_a_pattern_during_an_update_of_the_state(saver):
    seen = []
    builder = StateGraph(Total).add_node("node", lambda state: None).add_edge(START, "node")
    builder.add_conditional_edges("node", lambda state: seen.append(delivery.invoke(state)) or END)
    builder.compile(saver).update_state(thread(), {"total": 100}, as_node="node")
    assert [state["total"] for state in seen] == [105]
