"""One way to search, whatever kind of retriever the user gave."""

import datetime
import decimal
import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Any, SupportsFloat, TypeAlias

from langchain_core.documents import Document
from langchain_core.runnables import Runnable
from langchain_core.vectorstores import InMemoryVectorStore, VectorStore

from agentpatterns._base.errors import MisuseError
from agentpatterns._base.flow import Flow, call, invoke, method
from agentpatterns._core.limits.visibility import held
from agentpatterns._core.models.chat import is_chat_model

Retriever: TypeAlias = VectorStore | Runnable[str, Any] | Callable[[str], Any]
Scored: TypeAlias = list[tuple[Document, float]]

# Exact types, as a checkpoint cannot be trusted to bring back a subclass such as numpy's float.
_STORABLE = frozenset(
    {str, int, float, bool, bytes, type(None)}
    | {datetime.date, datetime.datetime, decimal.Decimal, uuid.UUID}
)


class RetrieverError(MisuseError, TypeError):
    """The retriever's results are not what the retrieval branch needs."""


def require_retriever(retriever: object) -> None:
    searches = isinstance(retriever, VectorStore | Runnable) or callable(retriever)
    if not searches or is_chat_model(retriever) or isinstance(retriever, type):
        raise TypeError(
            "retriever must be a BaseRetriever, a VectorStore or a function (query -> documents "
            f"or strings), not a {type(retriever).__name__}."
        )


def search(retriever: Retriever, query: str, k: int) -> Flow[list[Document]]:
    """What the retriever finds, in its order. Only a vector store can be told to stop at `k`."""
    return _distinct((yield from _found(retriever, query, k)))


def search_above(
    retriever: Retriever, query: str, k: int, min_score: float
) -> Flow[list[Document]]:
    """As `search`, with only the passages that score `min_score` or more, highest first."""
    scored = yield from _scored(retriever, query, k)
    passing = [(document, score) for document, score in scored if score >= min_score]
    return _distinct(document for document, _ in sorted(passing, key=lambda pair: -pair[1]))


def _found(retriever: Retriever, query: str, k: int) -> Flow[list[Document]]:
    with held():  # a retriever may call a model of its own
        if isinstance(retriever, VectorStore):
            found = yield from method(retriever, "similarity_search", query, k=k)
        elif isinstance(retriever, Runnable):
            found = yield from invoke(retriever, query)
        else:
            found = yield from call(retriever, query)
    if found is None:
        return []
    is_many = isinstance(found, Iterable) and not isinstance(found, str | Document | Mapping)
    return [_as_document(item) for item in (found if is_many else [found])]


def _scored(retriever: Retriever, query: str, k: int) -> Flow[Scored]:
    if isinstance(retriever, VectorStore):
        scored = yield from _scored_by_store(retriever, query, k)
        if scored is not None:
            return scored
    found = yield from _found(retriever, query, k)
    return [(document, _score_in_metadata(document)) for document in found]


def _scored_by_store(store: VectorStore, query: str, k: int) -> Flow[Scored | None]:
    """Scores for which higher is better, or `None` if the store does not promise any.

    `similarity_search_with_score` gives distances in some stores and similarities in others, so
    it is used only for the one store that is known to give cosines and has no relevance scores.
    """
    scored: Scored | None = None
    try:
        scored = yield from method(store, "similarity_search_with_relevance_scores", query, k=k)
    except NotImplementedError:
        if isinstance(store, InMemoryVectorStore):
            scored = yield from method(store, "similarity_search_with_score", query, k=k)
    return scored


def _score_in_metadata(document: Document) -> float:
    score = document.metadata.get("score")
    if isinstance(score, SupportsFloat):
        return float(score)
    raise RetrieverError(
        "min_score needs scores, and a passage came without one. Pass a VectorStore that has "
        "relevance scores (the store itself, not as_retriever()), or return documents with a "
        'number in metadata["score"], where higher is better.'
    )


def _as_document(item: object) -> Document:
    if isinstance(item, Document):
        return item
    if isinstance(item, str):
        return Document(item)
    raise RetrieverError(
        f"retriever must return documents or strings, but it returned a {type(item).__name__}."
    )


def _distinct(documents: Iterable[Document]) -> list[Document]:
    """The first of each text, blank ones left out, as documents that any checkpointer can store."""
    first: dict[str, Document] = {}
    for document in documents:
        if document.page_content.strip():
            first.setdefault(document.page_content, document)
    return [Document(text, id=d.id, metadata=_storable(d.metadata)) for text, d in first.items()]


def _storable(value: Any) -> Any:
    if type(value) in _STORABLE:
        return value
    if isinstance(value, Mapping):
        return {str(key): _storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_storable(item) for item in value]
    return _storable(value.tolist()) if hasattr(value, "tolist") else str(value)
