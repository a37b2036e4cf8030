"""Encoding and decoding a long conversation, which is most of what its checkpoints cost.

LangGraph's serializer makes a deep copy of each message to encode it, and validates it again when
it is decoded. A message that holds only plain data needs neither, and comes out the same.
"""

import copy
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.jsonplus import (  # type: ignore[attr-defined]
    EXT_DELTA_SNAPSHOT,
    EXT_PYDANTIC_V2,
    JsonPlusSerializer,
    _option,
    ormsgpack,
)
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.constants import START

from agentpatterns._base.values import same_objects
from agentpatterns._langgraph.messages import assembled
from agentpatterns._langgraph.savers import InterceptedSaver, class_name

# These savers hand a channel's value to their serializer unread. A subclass may not.
_SAVE_WHAT_CHANGED = {
    "langgraph.checkpoint.memory.InMemorySaver",
    "langgraph.checkpoint.postgres.PostgresSaver",
    "langgraph.checkpoint.postgres.aio.AsyncPostgresSaver",
}
_SAVE_EVERYTHING = {
    "langgraph.checkpoint.sqlite.SqliteSaver",
    "langgraph.checkpoint.sqlite.aio.AsyncSqliteSaver",
}
# Each class's module, its name and its fields.
_KINDS: dict[type, tuple[str, str, set[str]]] = {
    kind: (kind.__module__, kind.__name__, set(kind.model_fields))
    for kind in (HumanMessage, AIMessage, ToolMessage, SystemMessage)
}
_KINDS_BY_NAME = {name: (kind, fields) for kind, (_, name, fields) in _KINDS.items()}
# The bytes that an encoded message begins with. Each None takes one.
_OPENINGS = tuple(ormsgpack.packb((*kind[:2], None, None))[:-2] for kind in _KINDS.values())
_CALL_KEYS = {"name", "args", "id", "type"}
_BLOCKS = frozenset({str, dict})
_LONG = 20  # messages
_PLAIN_ONLY = _option | ormsgpack.OPT_PASSTHROUGH_SUBCLASS  # an OrderedDict would lose its order


def _is_standard(saver: Any) -> bool:
    """Whether it is one of LangGraph's own savers, with the default serializer."""
    name = class_name(saver)
    return (
        (name in _SAVE_EVERYTHING or name in _SAVE_WHAT_CHANGED)
        and type(saver.serde) is JsonPlusSerializer
        and not (saver.serde.pickle_fallback or saver.serde._custom_unpack_ext_hook)
    )


class _Encoded(NamedTuple):
    messages: Sequence[Any] = ()
    encoded: Sequence[Any] = ()


class MessageEncoder:
    """Puts the values of one run's checkpoints in a form that `saver` stores the same, sooner.

    A node may change a message in place, so each checkpoint is encoded anew. But no node runs
    between the checkpoint of an input and the next, so those two share the work if `keeps_old` says
    that the reducer leaves the earlier messages as they are.
    """

    def __init__(self, saver: Any) -> None:
        self._saver = saver
        self._of_input = _Encoded()

    def encode(
        self, values: dict[str, Any], changed: Collection[str], *, keeps_old: bool
    ) -> dict[str, Any]:
        saver, known, self._of_input = self._saver, self._of_input, _Encoded()
        if not _is_standard(saver):
            return values
        if class_name(saver) in _SAVE_EVERYTHING:
            changed = values

        def encoded(key: str, value: Any) -> Any:
            if key == START and type(value) is dict:
                return {key: encoded(key, given) for key, given in value.items()}
            if isinstance(value, _DeltaSnapshot):
                return _DeltaSnapshot(encoded(key, value.value))
            if key != "messages" or type(value) is not list or len(value) <= _LONG:
                return value
            result = _conversation(value, known)
            if keeps_old and START in values:
                self._of_input = _Encoded(tuple(value), result)
            return result

        return {key: encoded(key, it) if key in changed else it for key, it in values.items()}


def _conversation(messages: list[Any], known: _Encoded) -> list[Any]:
    count = len(known.messages)
    if not same_objects(known.messages, messages[:count]):
        return [*map(_message, messages)]
    return [*known.encoded, *map(_message, messages[count:])]


def _message(message: Any) -> Any:
    if (kind := _KINDS.get(type(message))) is None or message.__pydantic_extra__:
        return message
    module, name, fields = kind
    if len(message.__dict__) != len(fields):  # an attribute such as `_raw` must not be stored
        return message
    parts = (module, name, message.__dict__, "model_validate_json")
    try:
        return ormsgpack.Ext(EXT_PYDANTIC_V2, ormsgpack.packb(parts, option=_PLAIN_ONLY))
    except ormsgpack.MsgpackEncodeError:  # it holds more than plain data
        return message


def with_quicker_serializer(saver: Any) -> Any:
    """A shallow copy of `saver`, as its `with_allowlist` makes, that stores and reads the same."""
    if issubclass(type(saver), InterceptedSaver) or not _is_standard(saver):
        return saver
    twin = copy.copy(saver)
    twin.serde = copy.copy(saver.serde)
    twin.serde._unpack_ext_hook = partial(_decoded, saver.serde._unpack_ext_hook)
    twin.serde.dumps_typed = partial(_dumped, saver.serde.dumps_typed)
    return twin


def _dumped(usual: Callable[[Any], Any], value: Any) -> Any:
    """For the messages that a task writes."""
    has_messages = type(value) is list and not _KINDS.keys().isdisjoint(map(type, value))
    return usual([*map(_message, value)] if has_messages else value)


def _decoded(usual: Callable[[int, bytes], Any], code: int, data: bytes) -> Any:
    if code == EXT_PYDANTIC_V2 and data.startswith(_OPENINGS):
        _, name, fields, _ = ormsgpack.unpackb(
            data, ext_hook=usual, option=ormsgpack.OPT_NON_STR_KEYS
        )
        kind, names = _KINDS_BY_NAME[name]
        if fields.keys() == names and _needs_no_converting(fields):
            return assembled(kind, fields, names.copy())
    elif code == EXT_DELTA_SNAPSHOT:
        hook = partial(_decoded, usual)
        return _DeltaSnapshot(
            ormsgpack.unpackb(data, ext_hook=hook, option=ormsgpack.OPT_NON_STR_KEYS)
        )
    return usual(code, data)


def _needs_no_converting(fields: dict[str, Any]) -> bool:
    """A message that was changed in place may hold what its constructor would put right."""
    if calls := fields.get("tool_calls"):
        if not all(type(call) is dict and call.keys() == _CALL_KEYS for call in calls):
            return False
    elif "tool_calls" in (fields["additional_kwargs"] or ()):
        return False
    content = fields["content"]
    return (
        (type(content) is str or (type(content) is list and _BLOCKS.issuperset(map(type, content))))
        and type(fields["id"]) is str
        and type(fields.get("tool_call_id", "")) is str
        and not fields.get("invalid_tool_calls")
    )
