"""What vector stores do and do not promise: which way their scores run, and how they filter.

tests/integration/test_vector_stores.py fails when an upgrade changes any of it.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

from agentpatterns._base.flow import Flow, call, method

Scale: TypeAlias = Callable[[float], float]

_INNER_PRODUCT = "_max_inner_product_relevance_score_fn"
_STOCK_SCALES = (_INNER_PRODUCT, "_cosine_relevance_score_fn", "_euclidean_relevance_score_fn")
_FAISS_INNER_PRODUCT, _FAISS_L2 = 0, 1
_QDRANT_SCALES: dict[str, Scale] = {"Dot": float, "Manhattan": lambda far: 1 / (1 + far)}
_SEARCHES = (
    "similarity_search",
    "similarity_search_with_score",
    "similarity_search_by_vector",
    "similarity_search_with_score_by_vector",
)
_RELEVANCE_SEARCHES = (
    "similarity_search_with_relevance_scores",
    "_similarity_search_with_relevance_scores",
)


def is_a(value: object, name: str) -> bool:
    """`isinstance` by name: stores are optional, and importing even their base loads numpy."""
    return any(kind.__name__ == name for kind in type(value).__mro__)


def relevance_scale(store: Any) -> Scale | None:
    """What makes higher mean more similar for `similarity_search_with_score`, if that is known.

    It is the store's own scale wherever that runs the right way. LangChain's scale for an inner
    product does not: it takes any positive score for a distance.
    """
    own = _own_scale(store)
    name = getattr(own, "__name__", None)
    if own is not None and name not in _STOCK_SCALES:  # such as the user's `relevance_score_fn`
        return own
    stock = None if name == _INNER_PRODUCT else own
    if is_a(store, "FAISS"):  # the index decides, and `distance_strategy` need not agree with it
        by_distance = stock or store._euclidean_relevance_score_fn
        scales: dict[int, Scale] = {_FAISS_INNER_PRODUCT: float, _FAISS_L2: by_distance}
        return scales.get(store.index.metric_type)
    if is_a(store, "QdrantVectorStore"):
        if store.retrieval_mode == "hybrid":  # its scores are ranks, so the first always does well
            return None
        return stock or _QDRANT_SCALES.get(store.distance)
    if is_a(store, "Chroma") and name == _INNER_PRODUCT:
        return lambda distance: 1 - distance
    return stock or (float if is_a(store, "InMemoryVectorStore") else None)


def _own_scale(store: Any) -> Scale | None:
    try:
        scale: Scale = store._select_relevance_score_fn()
    except (NotImplementedError, ValueError):
        return None
    return scale


def has_own_relevance_search(store: object) -> bool:
    """Whether it computes relevance in a way of its own, in place of scaling its scores."""
    definers = {_definer(store, name) for name in _RELEVANCE_SEARCHES}
    return not definers <= {"VectorStore", "FAISS"}


def relevance_search(store: Any, query: str, **options: Any) -> Flow[Any]:
    """That way. If it has no async form, the one that it inherits would compute something else."""
    name = _RELEVANCE_SEARCHES[0]
    if _definer(store, f"a{name}") == _definer(store, f"_a{name}") == "VectorStore":
        return call(getattr(store, name), query, **options)
    return method(store, name, query, **options)


def is_plain_store_retriever(retriever: object) -> bool:
    """Whether it is what `as_retriever()` gives, with no subclass's rules added to its search."""
    searches = ("_get_relevant_documents", "_aget_relevant_documents")
    return all(_definer(retriever, name) == "VectorStoreRetriever" for name in searches)


def scores_its_plain_search(store: object) -> bool:
    """Whether asking for scores finds the same passages. A subclass may restrict only one way."""
    return _definer(store, "similarity_search") == _definer(store, "similarity_search_with_score")


def takes_filter(searcher: object) -> bool:
    """Whether a store or a retriever declares `filter`. Under `**kwargs` it may be ignored."""
    searches = (getattr(searcher, name, None) for name in (*_SEARCHES, "_get_relevant_documents"))
    return any(search and "filter" in inspect.signature(search).parameters for search in searches)


def whole_index_options(store: Any) -> dict[str, int]:
    """What makes a filter apply to all passages: FAISS filters only the nearest twenty."""
    return {"fetch_k": max(store.index.ntotal, 1)} if is_a(store, "FAISS") else {}


def _definer(value: object, method: str) -> str | None:
    return next((kind.__name__ for kind in type(value).__mro__ if method in vars(kind)), None)
