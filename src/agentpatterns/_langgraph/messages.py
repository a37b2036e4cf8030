"""Making a message from values that are known to be valid, at a tenth of the constructor's cost."""

from typing import Any, TypeVar

from langchain_core.messages import BaseMessage
from pydantic import BaseModel

MessageT = TypeVar("MessageT", bound=BaseMessage)

_new = object.__new__
_slots = vars(BaseModel)
_set_fields = _slots["__dict__"].__set__
_set_given = _slots["__pydantic_fields_set__"].__set__
_set_extra = _slots["__pydantic_extra__"].__set__
_set_private = _slots["__pydantic_private__"].__set__


def assembled(kind: type[MessageT], fields: dict[str, Any], given: set[str]) -> MessageT:
    """A message that owns `fields`, which must be all of its class's. `given` count as set."""
    message = _new(kind)
    _set_fields(message, fields)
    _set_given(message, given)
    _set_extra(message, {})
    _set_private(message, None)
    return message


def varied(message: MessageT, changes: dict[str, Any]) -> MessageT:
    """`message` with other values in some fields. It shares all else, even which count as set."""
    twin = _new(type(message))
    _set_fields(twin, message.__dict__ | changes)
    _set_given(twin, message.__pydantic_fields_set__)
    _set_extra(twin, message.__pydantic_extra__)
    _set_private(twin, message.__pydantic_private__)
    return twin


def copied(message: MessageT, **changes: Any) -> MessageT:
    """What `model_copy` gives, for changes to the fields that the message's class has."""
    if message.__pydantic_extra__ or message.__pydantic_private__ is not None:
        return message.model_copy(update=changes)
    given = {*message.__pydantic_fields_set__, *changes}
    return assembled(type(message), message.__dict__ | changes, given)
