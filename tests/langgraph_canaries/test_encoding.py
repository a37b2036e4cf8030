"""A pattern encodes a long conversation into the bytes that the saver would have made.

It decodes one into the messages that the saver would have given, too.
"""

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
from tests.support import texts, thread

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


def read_by(saver, messages, **options):
    """All that the next turn's step can tell of each earlier message."""
    seen = []
    graph = make_pipeline(
        {"look": lambda state: seen.append(state["messages"])}, checkpointer=saver, **options
    )
    graph.invoke({"messages": messages}, CHAT)
    graph.invoke({"messages": "Hello again"}, CHAT)
    return [
        (type(m), list(vars(m).items()), m.model_fields_set, m.model_extra) for m in seen[1][:-1]
    ]


def messages_with(data):
    call = {"name": "look_up", "args": {"order": data}, "id": "call"}
    usage = {"input_tokens": 1, "output_tokens": 2, "total_tokens": 3}
    return [
        SystemMessage([{"type": "text", "text": "Be brief."}], id="rules"),
        AIMessage("", tool_calls=[call], usage_metadata=usage, id="asked"),
        ToolMessage("Paid.", tool_call_id="call", artifact=data, id="told"),
        ToolMessage("Again.", tool_call_id="call", artifact=EARLIER[0], id="holds a message"),
        HumanMessage("Thanks", additional_kwargs={"note": data}, id="noted"),
        HumanMessage("Bye", mood=data, id="has another field"),
        ChatMessage("Hello", role="chef", id="of another class"),
    ]


@settings(max_examples=25)
@given(DATA.map(messages_with))
@pytest.mark.parametrize("options", [{}, {"state_schema": Flat}])
def test_the_bytes_are_the_serializers_own(options, messages):
    ours = saved_by(InMemorySaver(), messages, **options)
    assert ours
    assert ours == saved_by(Subclass(), messages, **options)


@settings(max_examples=25)
@given(DATA.map(messages_with))
@pytest.mark.parametrize("options", [{}, {"state_schema": Flat}])
def test_the_messages_that_are_read_are_the_serializers_own(options, messages):
    ours = read_by(InMemorySaver(), messages, **options)
    assert len(ours) == len(messages)
    assert ours == read_by(Subclass(), messages, **options)


RAW_CALL = {"id": "call", "type": "function", "function": {"name": "price", "arguments": "{}"}}


@pytest.mark.parametrize(
    ("message", "changes"),
    [
        (AIMessage(""), {"tool_calls": [{"name": "price", "args": {}, "id": "call"}]}),
        (AIMessage(""), {"invalid_tool_calls": [{"name": "price", "args": "{"}]}),
        (AIMessage(""), {"additional_kwargs": {"tool_calls": [RAW_CALL]}}),
        (HumanMessage("Hi"), {"additional_kwargs": None}),
        (ToolMessage("", tool_call_id="call"), {"content": 450}),
        (ToolMessage("", tool_call_id="call"), {"content": [450]}),
        (ToolMessage("", tool_call_id="call"), {"tool_call_id": 7}),
    ],
)
@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
def test_a_message_that_was_changed_past_its_validation_is_put_right_as_usual(message, changes):
    messages = [message.model_copy(update={"id": "odd", **changes})]
    assert read_by(InMemorySaver(), messages) == read_by(Subclass(), messages)


def test_the_users_own_serializer_is_left_as_it_was():
    saver = InMemorySaver(serde=(serde := JsonPlusSerializer()))
    before = vars(serde).copy()
    read_by(saver, EARLIER)
    assert saver.serde is serde
    assert vars(serde) == before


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


def test_the_checkpoint_after_an_input_has_what_a_reducer_changed_in_place():
    def redacting(old, new):
        for message in old:
            message.content = "***"
        return add_messages(old, new)

    class Redacted(TypedDict):
        messages: Annotated[list, redacting]

    with SqliteSaver.from_conn_string(":memory:") as saver:
        graph = make_pipeline({"a": lambda state: None}, state_schema=Redacted, checkpointer=saver)
        graph.invoke({"messages": [message.model_copy() for message in EARLIER]}, CHAT)
        graph.invoke({"messages": "Hello"}, CHAT, interrupt_before="*")
        assert texts(graph.get_state(CHAT).values) == [*["***"] * len(EARLIER), "Hello"]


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
