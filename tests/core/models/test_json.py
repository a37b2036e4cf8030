"""Reading JSON from a reply, through a retry loop whose check is a Pydantic class."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from agentpatterns import make_retry_loop
from tests.support import user


class Ticket(BaseModel):
    intent: str


LOOP = make_retry_loop(lambda state: state["messages"][0].text, Ticket, max_attempts=1)


def read(text):
    result = LOOP.invoke(user(text))
    parsed = result["structured_response"]
    assert result["outcome"]["status"] == ("exhausted" if parsed is None else "ok")
    return parsed and parsed.intent


@given(
    st.text().filter(lambda text: "<" not in text),
    st.sampled_from(
        ["JSON", "```json\nJSON\n```", "Sure [1]: JSON. Anything {else}?", "<think>{</think>JSON"]
    ),
)
def test_an_object_is_read_however_it_is_presented(intent, frame):
    assert read(frame.replace("JSON", json.dumps({"intent": intent}))) == intent


@given(st.text() | st.lists(st.sampled_from([*'{}[]":,\\ ', '"intent"', '"a"'])).map("".join))
def test_any_text_gives_an_object_that_it_holds_or_none(text):
    assert read(text) is None or "intent" in text


@pytest.mark.parametrize(
    "text",
    [
        '{"intent": "refund"} or {"intent": "orders"}',
        '{"intent": "refund", "intent": "orders"}',
        '{"ticket": {"intent": "refund"}, "more": "cut o',
        '<think>{"intent": "refund"}',
    ],
)
def test_an_ambiguous_or_unfinished_object_is_not_read(text):
    assert read(text) is None


@pytest.mark.parametrize("piece", ["[", '{"', "{} ", "<think>", '"\\', "{ ", "[1] ", " "])
def test_a_megabyte_is_read_without_blowing_up(piece):
    assert read(piece * (1_000_000 // len(piece))) is None
