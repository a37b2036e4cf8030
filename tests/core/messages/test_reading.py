"""A reply's words and finish reason, and a speaker's name, whichever provider wrote them."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from agentpatterns import Route, make_guardrails, make_retry_loop, make_router, make_supervisor
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.patterns.tool_agent.kit import ending, price, recording, scripted
from tests.support import reply, thread, user


@pytest.mark.parametrize(
    ("metadata", "reason"),
    [
        ({}, None),
        ({"finish_reason": "stopstop", "normalized_finish_reason": "stopstop"}, None),
        ({"finish_reason": "eos_token", "normalized_finish_reason": "other"}, None),
        ({"finish_reason": "COMPLETE"}, None),
        ({"finish_reason": "lengthlength"}, "cut_off"),
        ({"finish_reason": "incomplete"}, "cut_off"),
        ({"finish_reason": "abort", "normalized_finish_reason": "other"}, "cut_off"),
        ({"finish_reason": "OTHER"}, "cut_off"),
        ({"finish_reason": "MODEL_ARMOR", "normalized_finish_reason": "other"}, "refused"),
        ({"prompt_feedback": {"block_reason": "PROHIBITED_CONTENT"}}, "refused"),
        ({"prompt_feedback": {"block_reason": 0}, "finish_reason": "STOP"}, None),
    ],
)
def test_only_a_reply_that_plainly_finished_is_an_answer(metadata, reason):
    agent, _ = scripted([AIMessage("It has no nuts", response_metadata=metadata)], [])
    assert ending(agent.invoke(user("Nuts?"))) == ("failed" if reason else "ok", reason)


@pytest.mark.parametrize(
    "said",
    [
        "Start the template with `<think>` and keep it short.",
        "It opens with <think> and closes with </think>, so split there.",
        "Split on `</think>` first.",
        "Split on </think> first.",
        'Use text.split("</think>").',
    ],
)
def test_a_reply_that_names_the_think_tag_loses_nothing(said):
    assert reply(make_guardrails(scripted([said], [])[0]).invoke(user("How?"))) == said


def test_code_reads_the_final_answer_and_not_the_commentary():
    said = [
        {"type": "text", "text": "Not tech, I think.", "phase": "commentary"},
        {"type": "text", "text": "billing", "extras": {"phase": "final_answer"}},
    ]
    routes = {"billing": Route("B", "Bills"), "tech": Route("T", "Faults")}
    router = make_router(ScriptedChatModel([AIMessage(said)]), routes, fallback="?")
    assert reply(router.invoke(user("Hi"))) == "B"


def test_a_stored_reply_that_is_wrongly_marked_as_blocks_is_sent_as_text():
    agent, model = scripted(["Welcome."], [])
    stored = AIMessage("Walnuts.", response_metadata={"output_version": "v1"})
    agent.invoke({"messages": [HumanMessage("Nuts?"), stored, HumanMessage("Thanks")]})
    sent = model.requests[0][1]
    assert (sent.content, sent.response_metadata) == ("Walnuts.", {})


@given(st.sets(st.text(min_size=1) | st.sampled_from(["a b", "a.b", "a_b", "x" * 70, "x" * 71])))
def test_speakers_keep_apart_under_names_that_providers_accept(names):
    model = ScriptedChatModel(["Noted."])
    chat = [HumanMessage("Hello", name=name) for name in names]
    make_retry_loop(model, lambda text, state: None).invoke({"messages": [*chat, "Bye"]})
    sent = {message.name for message in model.requests[0] if message.name}
    assert len(sent) == len(names)
    assert all(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name, re.ASCII) for name in sent)


class Offered(ScriptedChatModel):
    """Calls the tool that was offered last."""

    def bind_tools(self, tools, **options):
        name = getattr(tools[-1], "name", None) or tools[-1]["function"]["name"]
        assert re.match("[A-Za-z_]", name)
        return ScriptedChatModel([tool_call(name, task="Go"), "Done."]).bind_tools(tools, **options)


def test_an_agent_whose_name_starts_with_a_digit_is_offered_under_another():
    printer, model = scripted(["Ready."], [])
    make_supervisor(Offered([]), {"3d_prints": Route(printer, "Cake toppers")}).invoke(user("Hi"))
    assert model.requests[0][-1].text == "Go"


def test_tools_named_in_another_script_are_told_apart():
    agent, _ = scripted(
        [tool_call("返金", amount=2), "Done."], [recording("注文", []), recording("返金", [])]
    )
    assert agent.invoke(user("Hi"))["messages"][2].text == "返金 2"


def test_a_user_message_always_follows_a_reply():
    options = {"interrupt_on": {"price": True}, "checkpointer": InMemorySaver()}
    agent, model = scripted([tool_call("price", item="rye"), "Hello."], [price], **options)
    config = thread()
    agent.invoke(user("Rye?"), config)
    agent.invoke({"messages": ["Never mind.", "Hello?"]}, config)
    assert [m.type for m in model.requests[-1]] == ["human", "ai", "tool", *["ai", "human"] * 2]
