"""Making a message from values that are known to be valid, at a tenth of the constructor's cost."""

from typing import Any, TypeVar

from langchain_core.messages import BaseMessage
from pydantic import BaseModel

MessageT = TypeVar("MessageT", bound=BaseMessage)

_slots = vars(BaseModel)
_set_fields = _slots["__dict__"].__set__
_set_given = _slots["__pydantic_fields_set__"].__set__
_set_extra = _slots["__pydantic_extra__"].__set__
_set_private = _slots["__pydantic_private__"].__set__


def assembled(kind: type[MessageT], fields: dict[str, Any], given: set[str]) -> MessageT:
    """A message that owns `fields`, which must be all of its class's. `given` count as set."""
    message = object.__new__(kind)
    _set_fields(message, fields)
    _set_given(message, given)
    _set_extra(message, {})
    _set_private(message, None)
    return message
