"""A guarded reply streams as tokens, or sentence by sentence."""

import asyncio
import math
import threading
from functools import partial

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from agentpatterns import (
    Route,
    astream_reply,
    checks,
    make_guardrails,
    make_pipeline,
    make_router,
    make_tool_agent_subgraph,
    stream_reply,
    worst_case,
)
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.support import texts, thread, user

AGENTS = pytest.mark.parametrize("make_agent", [make_tool_agent_subgraph, create_agent])
NO_REFUNDS = checks.forbid("refund")


@pytest.fixture
def hear(collect):
    return partial(collect, stream_reply, astream_reply)


@tool
def order() -> str:
    """The latest order."""
    return "CR-7"


def agent(*replies):
    return make_tool_agent_subgraph(ScriptedChatModel(replies), [order])


def guard(step, **options):
    defaults = {"output_checks": NO_REFUNDS, "release": "sentence", "on_blocked": "No."}
    return make_guardrails(step, **{**defaults, **options})


@AGENTS
def test_a_reply_streams_as_tokens_when_only_the_input_is_guarded(hear, make_agent):
    step = make_agent(ScriptedChatModel(["At six today."]), [])
    graph = make_guardrails(
        step, input_checks=NO_REFUNDS, redact_input=lambda text, _: text.upper()
    )

    assert hear(graph, user("When?")) == ["At ", "six ", "today."]


@AGENTS
def test_each_sentence_is_shown_once(hear, make_agent):
    model = ScriptedChatModel(
        [["One moment.", tool_call("order")], "It is CR-7. Rs 4.50 is due! OK"]
    )
    graph = guard(make_agent(model, [order]), output_checks=checks.grounded_in_tools(r"CR-\d+"))

    assert hear(graph, user("Which?")) == [
        *("One moment.", "\n\n"),
        *("It is CR-7.", " Rs 4.50 is due!", " OK"),
    ]


def test_a_sentence_arrives_before_the_reply_is_finished():
    first_heard = threading.Event()

    class Waiting(ScriptedChatModel):
        def _stream(self, *args, **kwargs):
            for chunk in super()._stream(*args, **kwargs):
                assert "end" not in chunk.text or first_heard.wait(20)
                yield chunk

    pieces = stream_reply(guard(make_tool_agent_subgraph(Waiting(["Hi. The end."]), [])), user("?"))
    first = next(pieces)
    first_heard.set()

    assert [first, *pieces] == ["Hi.", " The end."]


@AGENTS
@pytest.mark.parametrize("rest", [" A refund is due. Bye.", " A refund"])
def test_the_first_failure_ends_the_reply_and_the_step(hear, caplog, make_agent, rest):
    paid = []

    def pay() -> None:
        """Pay."""
        paid.append(1)

    model = ScriptedChatModel([tool_call("order"), [f"Sorry.{rest}", tool_call("pay")]])
    graph = guard(make_agent(model, [order, pay]), max_attempts=3, checkpointer=InMemorySaver())
    config = thread()

    assert hear(graph, user("Well?"), config) == ["Sorry.", "\n\n", "No."]
    state = graph.get_state(config).values
    assert (texts(state)[:3], texts(state)[-2:]) == (["Well?", "", "CR-7"], ["Sorry.", "No."])
    assert "refund" not in str(state["messages"])
    assert (state["outcome"]["reason"], state["outcome"]["attempts"]) == ("output_checks", 1)
    assert (paid, caplog.messages) == ([], [])


def test_a_check_reads_the_text_up_to_the_end_of_the_sentence(hear):
    graph = guard(agent("One. Two. Three."), output_checks=lambda t, _: "Long." * (len(t) > 9))

    assert "".join(hear(graph, user("?"))) == "One. Two.\n\nNo."


def test_an_async_check_runs_on_each_sentence():
    async def check(text, state):
        return NO_REFUNDS(text, state)

    async def main():
        graph = guard(agent("One. Two. Refund."), output_checks=check)
        return [text async for text in astream_reply(graph, user("?"))]

    assert asyncio.run(main()) == ["One.", " Two.", "\n\n", "No."]


def test_a_check_that_raises_shows_nothing_and_its_error_propagates():
    pieces = stream_reply(guard(agent("One. Two."), output_checks=lambda t, _: 1 / 0), user("?"))

    with pytest.raises(ZeroDivisionError):
        next(pieces)


def test_sentences_are_redacted_and_the_last_is_signed(hear):
    graph = guard(
        agent("A refund is due. Bye."),
        redact_output=lambda text, state: text.replace("refund", "call"),
        finalize=lambda text, state: f"{text} - Crumb",
    )

    assert hear(graph, user("?")) == ["A call is due.", " Bye.", " - Crumb"]


def test_whole_replies_keep_their_place_and_private_work_is_not_shown(hear):
    @tool
    def research() -> str:
        """Ask around."""
        make_pipeline({"a": "Private. Too."}).invoke(user("?"))
        return ScriptedChatModel(["Private. Notes."]).invoke("?").text

    model = ScriptedChatModel(["a", tool_call("research"), "<think>Hm. So.</think>One. Two."])
    router = make_router(model, {"a": Route(create_agent(model, [research]), "A")}, fallback="?")
    graph = guard(make_pipeline({"a": "Hello.", "b": router, "c": "Bye. Refund."}))

    assert "".join(hear(graph, user("?"))) == "Hello.\n\nOne. Two.\n\nBye.\n\nNo."


def test_an_enclosing_guard_holds_the_sentences_of_an_inner_one(hear):
    graph = guard(guard(agent("One. Two.")), release="whole", output_checks=checks.forbid("two"))

    assert hear(graph, user("?")) == ["No."]


def test_the_broken_end_of_a_cut_off_reply_is_not_shown(hear):
    cut_off = AIMessage("It has oats. No nuts, but", response_metadata={"finish_reason": "length"})
    graph = guard(create_agent(ScriptedChatModel([cut_off]), []))

    assert hear(graph, user("?")) == ["It has oats.", "\n\n", "No."]


@pytest.mark.parametrize("release", ["whole", "sentence"])
def test_a_resumed_run_repeats_nothing(hear, release):
    steps = {"a": agent("One. Two."), "b": "Three.", "c": lambda state: interrupt("?")}
    checked = NO_REFUNDS if release == "sentence" else ()
    graph = guard(
        make_pipeline(steps), output_checks=checked, release=release, checkpointer=InMemorySaver()
    )
    config = thread()

    assert "".join(hear(graph, user("?"), config)) == "One. Two.\n\nThree."
    assert hear(graph, Command(resume="Four."), config) == ["Four."]


def test_a_judge_of_each_sentence_has_no_worst_case():
    judge = checks.judge(ScriptedChatModel([]), "Be kind.")

    assert worst_case(guard("Hi.", output_checks=judge)).model_calls == math.inf


def test_a_class_cannot_be_checked_by_sentence():
    class Answer(BaseModel):
        text: str

    with pytest.raises(ValueError, match="Pydantic class"):
        guard("Hi.", output_checks=Answer)
