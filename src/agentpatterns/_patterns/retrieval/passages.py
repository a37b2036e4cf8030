"""Passages: reading them from whatever a user's code returns, and storing them."""

import datetime
import decimal
import math
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, SupportsFloat

from langchain_core.documents import Document

from agentpatterns._base.errors import MisuseError

# Exact types, as a checkpoint cannot be trusted to bring back a subclass such as numpy's float.
_STORABLE = frozenset(
    {str, int, float, bool, bytes, type(None)}
    | {datetime.date, datetime.datetime, decimal.Decimal, uuid.UUID}
)


class RetrieverError(MisuseError, TypeError):
    """A retriever, or a function that works on its results, is not what the branch needs."""


class Hit(NamedTuple):
    """A passage that a search found. A higher score means more similar."""

    document: Document
    score: float | None = None

    @property
    def text(self) -> str:
        return self.document.page_content


def read_hits(argument: str, returned: object) -> list[Hit]:
    """What the function named `argument` returned, without blank passages."""
    if returned is None:
        return []
    is_one = isinstance(returned, str | Document | Mapping)
    items = returned if isinstance(returned, Iterable) and not is_one else [returned]
    return [hit for item in items if (hit := _as_hit(argument, item)).text.strip()]


def _as_hit(argument: str, item: object) -> Hit:
    match item:
        case Document():
            return Hit(item)
        case str():
            return Hit(Document(item))
        case [Document() | str() as passage, SupportsFloat() as score]:
            return Hit(_as_hit(argument, passage).document, float(score))
    raise RetrieverError(
        f"{argument} must return documents or strings, or (document, score) pairs, but it "
        f"returned a {type(item).__name__}."
    )


def best_first(hits: Sequence[Hit]) -> list[Hit]:
    """By score if all have one, and otherwise as they are."""
    if any(hit.score is None for hit in hits):
        return list(hits)
    # A cosine with a zero vector is NaN, which would put the others out of order.
    return sorted(hits, key=lambda hit: (math.isnan(hit.score or 0), -(hit.score or 0)))


def storable(document: Document) -> Document:
    """A copy that any checkpointer can store."""
    return Document(document.page_content, id=document.id, metadata=_storable(document.metadata))


def _storable(value: Any) -> Any:
    if type(value) in _STORABLE:
        return value
    if isinstance(value, Mapping):
        return {str(key): _storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_storable(item) for item in value]
    return _storable(value.tolist()) if hasattr(value, "tolist") else str(value)
