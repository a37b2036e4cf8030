"""Reading the items that a run is given."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from pydantic import BaseModel

from agentpatterns._core.engine.graphs import overwritten
from agentpatterns._core.errors import InvalidInputError

# Each can be iterated, but over characters, keys or fields, which nobody means by "the items".
_SINGLE_VALUES = (str, bytes, bytearray, Mapping, BaseModel)


def read_items(given: Any, *, key: str, max_items: int) -> Sequence[Any]:
    """The items as a sequence that a checkpointer can store. An endless iterator is refused."""
    if isinstance(given, _SINGLE_VALUES) or not isinstance(given, Iterable):
        what = "None" if given is None else f"a {type(given).__name__}"
        raise InvalidInputError(
            f"{key!r} must be a list of items, not {what}. For a single item, pass [item]."
        )
    items = given if isinstance(given, list | tuple) else list(islice(given, max_items + 1))
    if len(items) > max_items:
        raise InvalidInputError(
            f"{key!r} has more than {max_items:,} items. Pass fewer, or raise max_items=."
        )
    return items


def read_input(write: Any, *, key: str, max_items: int) -> Any:
    """Like `read_items`, for a run's input, where an `Overwrite` may stand for them."""
    return write if overwritten(write)[0] else read_items(write, key=key, max_items=max_items)
