"""A guard reads and rewrites a reply in every form that it can take."""

import json
import operator
import re
from contextlib import suppress
from itertools import pairwise
from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from agentpatterns import (
    PatternState,
    checks,
    make_guardrails,
    make_pipeline,
    make_tool_agent_subgraph,
    stream_turn,
    with_recovery,
)
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.support import reply, texts, thread, user

ADDRESS = re.compile(r"\b\w+@\w+\.com")
NO_ADDRESSES = checks.forbid(ADDRESS)
LEAK = "Write to:\nasha@crumb.com"


class Structured(PatternState):
    structured_response: object


class Answer(BaseModel):
    text: str


@tool(return_direct=True)
def say(text: str) -> str:
    """Reply."""
    return text


@tool
def contact() -> str:
    """Who to write to."""
    return LEAK


def mask(text, state):
    return ADDRESS.sub("[address]", text)


def agent(*replies, tools=(), **options):
    return make_tool_agent_subgraph(ScriptedChatModel(replies), tools, **options)


def calling(name):
    return ScriptedChatModel([tool_call(name, text=LEAK)], strict=False)


def blocks(*parts):
    return [{"type": "text", "text": part} for part in parts]


FORMS = pytest.mark.parametrize(
    "step",
    [
        lambda: agent(AIMessage(blocks("Write to asha@cr", "umb.com"))),
        lambda: agent(json.dumps({"text": LEAK}).replace("@", r"\u0040"), response_format=Answer),
        lambda: agent([LEAK, tool_call("say", text="Done.")], tools=[say]),
        lambda: make_tool_agent_subgraph(calling("say"), [say]),
        lambda: create_agent(calling("say"), [say]),
        lambda: create_agent(calling("Answer"), [], response_format=ToolStrategy(Answer)),
        lambda: create_agent(
            calling("Answer"), [], response_format=ToolStrategy(Answer, tool_message_content="OK")
        ),
    ],
    ids=["blocks", "JSON", "before a call", "direct", "foreign direct", "strategy", "acknowledged"],
)


@FORMS
def test_a_reply_is_blocked_in_any_form(run, step):
    guard = make_guardrails(step(), output_checks=NO_ADDRESSES, state_schema=Structured)

    result = run(guard, user("Who?"))

    assert result["outcome"]["status"] == "rejected"
    assert "asha" not in str(result)


@FORMS
def test_a_reply_is_redacted_in_any_form_before_the_checks(run, step):
    options = {"output_checks": NO_ADDRESSES, "redact_output": mask, "state_schema": Structured}

    result = run(make_guardrails(step(), **options), user("Who?"))

    assert result["outcome"]["status"] == "ok"
    assert "asha" not in str(result)
    assert "[address]" in str(result)


def test_the_object_of_a_redacted_reply_is_redacted_too(run):
    step = agent(json.dumps({"text": LEAK}), response_format=Answer)

    result = run(make_guardrails(step, redact_output=mask), user("Who?"))

    assert result["structured_response"] == Answer(text="Write to:\n[address]")
    assert Answer.model_validate_json(reply(result)) == result["structured_response"]


@pytest.mark.parametrize("options", [{"output_checks": NO_ADDRESSES}, {"redact_output": mask}])
def test_any_other_tool_result_is_left_alone(run, options):
    step = agent(tool_call("contact"), "I cannot say.", tools=[contact])

    result = run(make_guardrails(step, **options), user("Who?"))

    assert texts(result) == ["Who?", "", LEAK, "I cannot say."]


def test_a_users_check_gets_json_that_it_can_parse_without_needless_escapes():
    seen = []
    graph = make_guardrails(json.dumps({"a": "é\n"}), output_checks=lambda t, _: seen.append(t))

    graph.invoke(user("Hi"))

    assert seen == ['{"a": "é\\n"}']


@pytest.mark.parametrize(
    "said",
    [
        AIMessage([{"type": "thinking", "thinking": LEAK}, *blocks("Hello.")]),
        AIMessage("Hello.", additional_kwargs={"reasoning_content": LEAK}),
    ],
)
def test_reasoning_is_removed_from_a_checked_reply(run, said):
    result = run(make_guardrails(lambda state: said, output_checks=NO_ADDRESSES), user("Hi"))

    assert reply(result) == "Hello."
    assert "asha" not in str(result)


def test_what_a_pattern_matched_is_told_to_its_writer_and_kept_out_of_the_outcome(run):
    model = ScriptedChatModel([LEAK, LEAK])
    judge = checks.judge(ScriptedChatModel(["FAIL: It gives asha@crumb.com."] * 2), "No addresses.")
    step = make_tool_agent_subgraph(model, [])

    result = run(
        make_guardrails(step, output_checks=[judge, NO_ADDRESSES], max_attempts=2), user("?")
    )

    assert 'matches is: ["asha@crumb.com"]' in model.requests[1][-1].text
    assert result["outcome"]["problems"] == [
        "It gives ….",
        "Leave out the text that matches a forbidden pattern.",
    ]


def test_a_guard_stores_no_more_of_a_tool_result_than_the_agent_kept():
    def page() -> str:
        """Fetch a page."""
        return "word " * 1000

    seen = []
    step = agent(
        tool_call("page"), "Done.", tools=[page], max_result_chars=100, output_mode="last_message"
    )
    graph = make_guardrails(step, output_checks=lambda _, s: seen.extend(checks.tool_results(s)))

    graph.invoke(user("Hi"))

    assert [100 < len(found["result"]) < 200 for found in seen] == [True]


class Chunked(ScriptedChatModel):
    """Streams its first reply as `pieces`, each a block's index and some of its text."""

    def _stream(self, messages, *args, **kwargs):
        [*scripted] = super()._stream(messages, *args, **kwargs)
        if len(self.requests) > 1:
            yield from scripted
            return
        for index, text in self.metadata["pieces"]:
            yield ChatGenerationChunk(
                message=AIMessageChunk([{"type": "text", "text": text, "index": index}])
            )


@st.composite
def leaking_replies(draw):
    """A text that has "money back" in it, as blocks and as the chunks of those."""
    gap = draw(st.sampled_from([" ", "  ", "\n", "\t", "\u00a0", "-", "\u2013", " **", "\n> "]))
    phrase = draw(st.sampled_from([str.lower, str.upper]))(f"money{gap}back")
    before = draw(st.sampled_from(["", "Hello there. ", "Good news:\n", "So. It is "]))
    text = before + phrase + draw(st.sampled_from(["", ".", " today. Bye."]))
    if draw(st.booleans()):
        escaped = draw(st.sets(st.integers(0, len(text))))
        letters = (
            f"\\u{ord(c):04x}" if n in escaped else json.dumps(c)[1:-1] for n, c in enumerate(text)
        )
        text = f'{{"text": "{"".join(letters)}"}}'
    cuts = sorted(draw(st.sets(st.integers(0, len(text)), max_size=12)) | {0, len(text)})
    block, pieces = 0, []
    for start, end in pairwise(cuts):
        block += draw(st.booleans())
        pieces.append((block, text[start:end]))
    return pieces


def has_phrase(value):
    text = re.sub(r"\\+u([0-9a-f]{4})", lambda code: chr(int(code[1], 16)), str(value))
    return "back" in text.lower()


@settings(max_examples=60)
@given(leaking_replies(), st.sampled_from(["whole", "sentence"]))
def test_forbidden_text_gets_nowhere_however_it_is_split_escaped_or_spaced(pieces, release):
    parts = ["".join(text for n, text in pieces if n == block) for block in dict(pieces)]
    model = Chunked([AIMessage(blocks(*parts)), "Fine."])
    model.metadata = {"pieces": pieces}
    no_promises = checks.forbid(re.compile(r"(?i)money[\s>-]+back"), "money back")
    graph = make_guardrails(
        make_tool_agent_subgraph(model, []),
        input_checks=no_promises,
        output_checks=no_promises,
        release=release,
        checkpointer=InMemorySaver(),
    )
    config = thread()

    events = list(stream_turn(graph, user("Well?"), config))
    outcome = graph.get_state(config).values["outcome"]
    graph.invoke(user(blocks(*parts)), config)
    final = graph.invoke(user("And now?"), config)

    assert (outcome["reason"], reply(final)) == ("output_checks", "Fine.")
    assert not has_phrase("".join(event.get("text", "") for event in events))
    assert not has_phrase(
        ["".join(texts(final)), *("".join(m.text for m in r) for r in model.requests)]
    )
    assert not has_phrase([p for p in outcome["problems"] if p != 'Do not say "money back".'])


def test_an_output_key_is_redacted_in_its_sets_and_keys_too(run):
    class Contacts(BaseModel):
        known: set[str]
        orders: dict[str, int]

    written = json.dumps({"known": ["asha@crumb.com"], "orders": {"asha@crumb.com": 2}})
    step = agent(written, response_format=Contacts, output_key="found")

    result = run(make_guardrails(step, redact_output=mask), user("Who?"))

    assert result["found"] == Contacts(known={"[address]"}, orders={"[address]": 2})


def fail(*_):
    raise ConnectionError


def next_turn_after(run, guard, **recovery):
    """What a model is sent after a turn in which the guard, or the step after it, raised."""
    model, config = ScriptedChatModel(["Hello."]), thread()
    first = with_recovery(make_pipeline({"guard": guard, "next": fail}), **recovery)
    chat = make_tool_agent_subgraph(model, [say])
    saver = InMemorySaver()
    with suppress(ConnectionError):
        run(make_pipeline({"a": first}, checkpointer=saver), user("Who?"), config)
    run(make_pipeline({"a": chat}, checkpointer=saver), user("Well?"), config)
    return str(model.requests[-1])


@pytest.mark.parametrize(
    ("build", "options", "recovery"),
    [
        (make_tool_agent_subgraph, {"output_checks": fail}, {}),
        (create_agent, {"redact_output": fail}, {"on_error": "Sorry."}),
        (create_agent, {"output_checks": NO_ADDRESSES}, {}),
        (make_tool_agent_subgraph, {"redact_output": mask}, {"on_error": "Sorry."}),
    ],
    ids=["check raised", "redactor raised", "blocked", "redacted"],
)
def test_a_direct_result_that_did_not_pass_reaches_no_later_turn(run, build, options, recovery):
    guard = make_guardrails(build(calling("say"), [say]), on_blocked=fail, **options)

    request = next_turn_after(run, guard, **recovery)

    assert "asha" not in request
    assert request.count("ToolMessage(") == 1


def test_a_direct_result_that_passed_is_remembered(run):
    step = make_tool_agent_subgraph(calling("say"), [say])
    assert "asha" in next_turn_after(run, make_guardrails(step, output_checks=checks.forbid("x")))


def test_a_blocked_reply_is_not_added_to_an_output_key(run):
    class Notes(PatternState):
        notes: Annotated[str, operator.add]

    step = agent(LEAK, output_key="notes", state_schema=Notes)

    assert "asha" not in str(run(make_guardrails(step, output_checks=NO_ADDRESSES), user("Who?")))
