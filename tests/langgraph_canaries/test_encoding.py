"""A pattern encodes a long conversation into the bytes that the saver would have made."""

from collections import OrderedDict
from datetime import date
from typing import Annotated, TypedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, ChatMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph.message import _messages_delta_reducer, add_messages

from agentpatterns import make_pipeline
from tests.support import thread

CHAT = thread()
EARLIER = [HumanMessage(f"Question {n}", id=f"question-{n}") for n in range(30)]
DATA = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.text() | st.binary() | st.dates(),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner),
    max_leaves=5,
)


class Flat(TypedDict):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer, snapshot_frequency=1)]


class Subclass(InMemorySaver):
    def put(self, config, checkpoint, *args):
        self.was_given = checkpoint["channel_values"]
        return super().put(config, checkpoint, *args)


def saved_by(saver, messages, **options):
    graph = make_pipeline({"wait": lambda state: None}, checkpointer=saver, **options)
    graph.invoke({"messages": [*EARLIER, *messages]}, thread())
    return {blob for key, blob in saver.blobs.items() if key[2] == "messages"}


@settings(max_examples=25)
@given(DATA)
@pytest.mark.parametrize("options", [{}, {"state_schema": Flat}])
def test_the_bytes_are_the_serializers_own(options, data):
    call = {"name": "look_up", "args": {"order": data}, "id": "call"}
    usage = {"input_tokens": 1, "output_tokens": 2, "total_tokens": 3}
    messages = [
        SystemMessage([{"type": "text", "text": "Be brief."}], id="rules"),
        AIMessage("", tool_calls=[call], usage_metadata=usage, id="asked"),
        ToolMessage("Paid.", tool_call_id="call", artifact=data, id="told"),
        ToolMessage("Again.", tool_call_id="call", artifact=EARLIER[0], id="holds a message"),
        HumanMessage("Thanks", additional_kwargs={"note": data}, id="noted"),
        HumanMessage("Bye", mood=data, id="has another field"),
        ChatMessage("Hello", role="chef", id="of another class"),
    ]
    ours = saved_by(InMemorySaver(), messages, **options)
    assert ours
    assert ours == saved_by(Subclass(), messages, **options)


def test_a_message_that_a_step_changes_in_place_is_saved_as_it_is_then():
    def redact(state):
        state["messages"][0].additional_kwargs["card"] = "***"
        return "Done."

    with SqliteSaver.from_conn_string(":memory:") as saver:
        graph = make_pipeline({"redact": redact}, checkpointer=saver)
        first = HumanMessage("Hi", additional_kwargs={"card": "4111"}, id="first")
        graph.invoke({"messages": [first, *EARLIER]}, CHAT)
        assert graph.get_state(CHAT).values["messages"][0].additional_kwargs == {"card": "***"}


@pytest.mark.parametrize("id", ["new", "question-3"])
def test_the_checkpoint_after_an_input_has_its_additions_and_edits(id):
    with SqliteSaver.from_conn_string(":memory:") as saver:
        graph = make_pipeline({"wait": lambda state: None}, checkpointer=saver)
        graph.invoke({"messages": EARLIER}, CHAT)
        given = [HumanMessage("Hello", id=id)]
        graph.invoke({"messages": given}, CHAT, interrupt_before="*")
        assert graph.get_state(CHAT).values["messages"] == add_messages(EARLIER, given)


def test_a_private_attribute_is_not_stored():
    message = HumanMessage("Hi", id="odd")
    message._token = "secret"
    assert saved_by(InMemorySaver(), [message]) == saved_by(Subclass(), [message])


def test_an_ordered_dict_keeps_its_order():
    (ranked := OrderedDict(rye=1, bun=2)).move_to_end("rye")
    message = HumanMessage("Hi", additional_kwargs={"ranked": ranked}, id="odd")
    assert saved_by(InMemorySaver(), [message]) == saved_by(Subclass(), [message])


def test_a_subclass_of_a_saver_is_given_messages():
    saved_by(saver := Subclass(), [])
    assert saver.was_given["messages"] == EARLIER


def test_a_serializer_that_falls_back_on_pickle_is_given_messages():
    saver = InMemorySaver(serde=JsonPlusSerializer(pickle_fallback=True))
    odd = HumanMessage("Hi", additional_kwargs={"when": date.today, "size": 2**70}, id="odd")
    [blob] = saved_by(saver, [odd])
    assert saver.serde.loads_typed(blob) == [*EARLIER, odd]
