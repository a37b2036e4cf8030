import operator
import threading
from itertools import pairwise
from typing import Annotated, TypedDict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_core.messages import AIMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.constants import TAG_NOSTREAM
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy, interrupt

from agentpatterns import (
    Route,
    astream_reply,
    checks,
    make_guardrails,
    make_pipeline,
    make_retrieval_branch,
    make_retry_loop,
    make_router,
    make_supervisor,
    make_tool_agent_subgraph,
    stream_reply,
    with_recovery,
    wrap_foreign_subgraph,
)
from agentpatterns._streaming.reply_queue import ReplyQueue
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.support import parent, thread, user

HISTORY = {"messages": [("user", "Hi"), ("ai", "Earlier reply."), ("user", "Where?")]}
AT_ONCE = RetryPolicy(initial_interval=0, jitter=False)
AGENTS = pytest.mark.parametrize("make_agent", [make_tool_agent_subgraph, create_agent])


class Appending(TypedDict):
    messages: Annotated[list, operator.add]


@pytest.fixture
def hear(collect):
    """The pieces from `stream_reply`, then from `astream_reply`."""

    def pieces(graph, input=HISTORY, config=None, **kwargs):
        return collect(stream_reply, astream_reply, graph, input, config, **kwargs)

    return pieces


@tool
def eta() -> str:
    """When the order comes."""
    return "18:40"


def agent(*replies, **options):
    return make_tool_agent_subgraph(ScriptedChatModel(replies), [eta], **options)


def chain(*nodes, schema=MessagesState, checkpointer=None):
    builder = StateGraph(schema).add_sequence([(f"n{n}", node) for n, node in enumerate(nodes)])
    return builder.add_edge(START, "n0").compile(checkpointer)


def says(text):
    return lambda state: {"messages": [AIMessage(text)]}


def ask(state):
    return {"messages": [AIMessage(interrupt("?"))]}


@AGENTS
@pytest.mark.parametrize(
    "root",
    [
        lambda step: make_pipeline({"a": step}),
        lambda step: parent(a=make_pipeline({"b": make_pipeline({"c": step})})),
        lambda step: parent(Appending, a=make_pipeline({"b": step})),
        lambda step: make_pipeline({"a": chain(step)}),
        lambda step: make_router(ScriptedChatModel(["a"]), {"a": Route(step)}, fallback="No."),
    ],
    ids=["pattern", "nested", "appending", "foreign between", "router"],
)
def test_an_agents_tokens_stream_once(hear, make_agent, root):
    model = ScriptedChatModel([["One moment.", tool_call("eta")], "At 18:40 today."])

    pieces = hear(root(make_agent(model, [eta])))

    assert "".join(pieces) == "One moment.\n\nAt 18:40 today."
    assert len(pieces) > 3


def test_a_token_arrives_before_the_reply_is_finished():
    first_heard = threading.Event()

    class Waiting(ScriptedChatModel):
        def _stream(self, *args, **kwargs):
            for number, chunk in enumerate(super()._stream(*args, **kwargs)):
                assert number < 2 or first_heard.wait(20)
                yield chunk

    pieces = stream_reply(parent(a=make_tool_agent_subgraph(Waiting(["a b c d"]), [])), HISTORY)
    first = next(pieces)
    first_heard.set()

    assert first + "".join(pieces) == "a b c d"


@pytest.mark.parametrize(
    "whole",
    [
        lambda: "At six today.",
        lambda: lambda state: ScriptedChatModel(["At six today."]).invoke("When?"),
        lambda: make_guardrails(agent("At six today."), output_checks=checks.forbid("bad")),
        lambda: make_retry_loop(ScriptedChatModel(["Bad", "At six today."]), checks.forbid("bad")),
        lambda: make_retrieval_branch(None, lambda query: ["At six today."]),
        lambda: make_tool_agent_subgraph(
            ScriptedChatModel(["At six today."], disable_streaming=True), []
        ),
        lambda: wrap_foreign_subgraph(
            create_agent(ScriptedChatModel(["At six"]), []),
            to_child={"messages": "messages"},
            from_child=lambda output: f"{output['messages'][-1].text} today.",
        ),
    ],
    ids=["fixed", "function", "guard", "retry loop", "retrieval", "no streaming", "wrapped"],
)
def test_other_replies_come_whole(hear, whole):
    assert hear(make_pipeline({"a": whole()}), user("When?")) == ["At six today."]


def test_parallel_routes_come_as_their_one_message(hear):
    routes = {"a": Route(agent("First part.")), "b": Route(agent("Second part."))}
    router = make_router(lambda state: ["a", "b"], routes, fallback="No.", max_routes=2)

    assert hear(router) == ["First part.\n\nSecond part."]


def test_a_specialist_is_not_heard(hear):
    model = ScriptedChatModel([tool_call("orders", task="Find it."), "At six."])
    graph = make_supervisor(model, {"orders": Route(agent("Private note."), "Orders")})

    assert "".join(hear(graph)) == "At six."


@AGENTS
def test_nothing_inside_a_tool_is_heard(hear, make_agent):
    @tool
    def research() -> str:
        """Ask around."""
        ScriptedChatModel(["private"]).invoke("?")
        chain(says("private too")).invoke(user("?"))
        return agent("private still").invoke(user("?"))["messages"][-1].text

    step = make_agent(ScriptedChatModel([tool_call("research"), "At six."]), [research])

    assert "".join(hear(make_pipeline({"a": step}))) == "At six."


@pytest.mark.parametrize("schema", [MessagesState, Appending])
def test_a_hand_written_root_is_heard_in_order_without_its_private_work(hear, schema):
    def classify(state):
        ScriptedChatModel(["label"]).invoke("?")
        create_agent(ScriptedChatModel(["private"]), []).invoke(user("?"))

    def farewell(state):
        return {"messages": [("ai", "Bye.")]}

    graph = chain(classify, says("Hello."), agent("At six."), farewell, schema=schema)

    assert "".join(hear(graph)) == "Hello.\n\nAt six.\n\nBye."


def test_a_foreign_step_is_heard_in_order_and_once(hear):
    def answer(state):
        ScriptedChatModel(["label"]).with_config(tags=[TAG_NOSTREAM]).invoke("?")
        return {"messages": [AIMessage(ScriptedChatModel(["At six."]).invoke("?").text)]}

    graph = make_pipeline({"a": chain(says("Hello."), answer, says("Bye."))})

    assert "".join(hear(graph)) == "Hello.\n\nAt six.\n\nBye."


def test_the_same_words_in_two_messages_are_said_twice(hear):
    def again(state):
        return {"messages": [RemoveMessage(state["messages"][-1].id), AIMessage("Yes.")]}

    assert "".join(hear(chain(agent("Yes."), says("Yes."), again))) == "Yes.\n\nYes.\n\nYes."


def test_agents_side_by_side_are_not_interleaved(hear):
    first, second = " ".join("a" * 50), " ".join("b" * 50)

    heard = "".join(hear(parent(a=agent(first), b=agent(second))))

    assert sorted(heard.split("\n\n")) == [first, second]


@pytest.mark.parametrize(
    "retried",
    [
        lambda *replies: agent(*replies, retry_policy=AT_ONCE),
        lambda *replies: with_recovery(agent(*replies), retry_policy=AT_ONCE),
    ],
    ids=["call", "step"],
)
def test_a_blank_line_follows_a_broken_start(hear, retried):
    graph = retried(["At si", ConnectionError()], "At six.")

    assert "".join(hear(graph)) == "At si\n\nAt six."


def test_a_cut_off_answer_is_followed_by_its_replacement(hear):
    cut_off = AIMessage("No nuts, but", response_metadata={"finish_reason": "length"})

    assert "".join(hear(agent(cut_off, on_exhausted="Sorry."))) == "No nuts, but\n\nSorry."


@pytest.mark.parametrize(
    ("step", "before", "after"),
    [
        (lambda: make_pipeline({"a": "Hello.", "b": ask}), "Hello.", "Done."),
        (lambda: chain(says("Hello."), ask), "Hello.", "Done."),
        (lambda: parent(a=make_pipeline({"a": "Hello."}), b=ask), "Hello.", "Done."),
        (
            lambda: make_guardrails(chain(says("Hello."), ask), output_checks=checks.forbid("bad")),
            "",
            "Hello.\n\nDone.",
        ),
    ],
    ids=["pattern", "foreign", "siblings", "guarded"],
)
@pytest.mark.parametrize("root", [parent, lambda a, **kept: make_pipeline({"a": a}, **kept)])
def test_a_resumed_run_says_only_what_is_left(hear, root, step, before, after):
    graph, config = root(a=step(), checkpointer=InMemorySaver()), thread()

    assert "".join(hear(graph, HISTORY, config)) == before
    assert "".join(hear(graph, Command(resume="Done."), config)) == after


@pytest.mark.parametrize("then", [Command(resume={"type": "approve"}), user("Never mind.")])
def test_words_before_a_paused_call_are_not_repeated(hear, then):
    replies = [["One moment.", tool_call("eta")], "Done."]
    graph = agent(*replies, interrupt_on={"eta": True}, checkpointer=InMemorySaver())
    config = thread()

    assert "".join(hear(graph, HISTORY, config)) == "One moment."
    assert "".join(hear(graph, then, config)) == "Done."


def test_the_callers_config_and_context_are_kept(hear):
    usage = UsageMetadataCallbackHandler()
    graph = make_pipeline(
        {"a": agent("Hi"), "b": lambda state, config, runtime: config["tags"][0] + runtime.context}
    )

    pieces = hear(graph, HISTORY, {"callbacks": [usage], "tags": ["Team "]}, context="Crumb")

    assert pieces[-1] == "Team Crumb"
    assert usage.usage_metadata.keys() == {"scripted"}


def test_the_stream_mode_cannot_be_chosen(hear):
    with pytest.raises(TypeError, match="sets stream_mode itself"):
        hear(agent(), stream_mode="values")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\n<think>Is a < b?</think>\n\nYes, a < b.", "Yes, a < b."),
        ("<THINKING>Hm</THINKING><think>Hm</think>Yes.", "Yes."),
        ("<think>Never closed", ""),
        ("<thin> is a tag", "<thin> is a tag"),
    ],
)
@given(data=st.data())
def test_reasoning_is_left_out_wherever_the_tokens_break(text, words, data):
    cuts = sorted(data.draw(st.sets(st.integers(0, len(text)))) | {0, len(text)})
    queue = ReplyQueue()
    for start, end in pairwise(cuts):
        queue.token("call", text[start:end])

    assert "".join(queue.speak()) == words
