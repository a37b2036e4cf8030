"""Encoding a long conversation for a checkpoint, which is most of what saving one costs.

LangGraph's serializer looks up what each message is and makes a deep copy of it first. A message
that holds only plain data needs neither, and gives the same bytes without them.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.jsonplus import (  # type: ignore[attr-defined]
    EXT_PYDANTIC_V2,
    JsonPlusSerializer,
    _option,
    ormsgpack,
)
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.constants import START

from agentpatterns._base.values import same_objects
from agentpatterns._langgraph.savers import class_name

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
# Each class's module, its name and the number of its fields.
_KINDS: dict[type, tuple[str, str, int]] = {
    kind: (kind.__module__, kind.__name__, len(kind.model_fields))
    for kind in (HumanMessage, AIMessage, ToolMessage, SystemMessage)
}
_LONG = 20  # messages
_PLAIN_ONLY = _option | ormsgpack.OPT_PASSTHROUGH_SUBCLASS  # an OrderedDict would lose its order


class _Encoded(NamedTuple):
    messages: Sequence[Any] = ()
    encoded: Sequence[Any] = ()


class MessageEncoder:
    """Puts the values of one run's checkpoints in a form that `saver` stores the same, sooner.

    A node may change a message in place, so each checkpoint is encoded anew. But no node runs
    between the checkpoint of an input and the next, so those two share the work.
    """

    def __init__(self, saver: Any) -> None:
        self._saver = saver
        self._of_input = _Encoded()

    def encode(self, values: dict[str, Any], changed: Collection[str]) -> dict[str, Any]:
        saver, known, self._of_input = self._saver, self._of_input, _Encoded()
        if class_name(saver) in _SAVE_EVERYTHING:
            changed = values
        elif class_name(saver) not in _SAVE_WHAT_CHANGED:
            return values
        if type(saver.serde) is not JsonPlusSerializer or saver.serde.pickle_fallback:
            return values

        def encoded(key: str, value: Any) -> Any:
            if key == START and type(value) is dict:
                return {key: encoded(key, given) for key, given in value.items()}
            if isinstance(value, _DeltaSnapshot):
                return _DeltaSnapshot(encoded(key, value.value))
            if key != "messages" or type(value) is not list or len(value) <= _LONG:
                return value
            result = _conversation(value, known)
            if START in values:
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
    if len(message.__dict__) != fields:  # an attribute such as `_raw` must not be stored
        return message
    parts = (module, name, message.__dict__, "model_validate_json")
    try:
        return ormsgpack.Ext(EXT_PYDANTIC_V2, ormsgpack.packb(parts, option=_PLAIN_ONLY))
    except ormsgpack.MsgpackEncodeError:  # it holds more than plain data
        return message
