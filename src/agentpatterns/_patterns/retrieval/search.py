"""One way to search, filter and score, whatever kind of retriever the user gave."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any, SupportsFloat, TypeAlias

from langchain_core.runnables import Runnable
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.configurable import DynamicRunnable

from agentpatterns._base.flow import Flow, invoke, method
from agentpatterns._base.functions import UserFunction
from agentpatterns._core.limits.visibility import held
from agentpatterns._core.models.chat import is_chat_model
from agentpatterns._langgraph import vector_stores
from agentpatterns._langgraph.vector_stores import is_a
from agentpatterns._patterns.retrieval.passages import Hit, RetrieverError, best_first, read_hits

if TYPE_CHECKING:
    from langchain_core.vectorstores import VectorStore

Retriever: TypeAlias = "VectorStore | Runnable[str, Any] | Callable[..., Any]"

_GIVE_SCORES = (
    "Use grade in its place, or search in a function that returns (document, score) pairs or "
    'documents with a number in metadata["score"], where higher is better. Keep any filter that '
    "the search has."
)
_MMR_POOL = 20  # LangChain's default `fetch_k`


def search_of(retriever: Any, filter: object, min_score: float | None) -> "Search":
    """Check the three arguments against each other."""
    if is_a(retriever, "VectorStore") or vector_stores.is_plain_store_retriever(retriever):
        return StoreSearch(retriever, filter, min_score)
    searches = isinstance(retriever, Runnable) or callable(retriever)
    if not searches or is_chat_model(retriever) or isinstance(retriever, type):
        raise TypeError(
            "retriever must be a BaseRetriever, a VectorStore or a function (query -> documents "
            f"or strings), not a {type(retriever).__name__}."
        )
    return OwnSearch(retriever, filter, min_score)


class Search:
    """A retriever and its filter.

    Attributes:
        min_score: The score that a passage needs. With one, every hit has a score.
        own_k: The limit that the retriever was made with, if it is known.
        always_finds: Whether it returns the nearest passages, however far away they are.
    """

    own_k: int | None = None
    always_finds = False

    def __init__(self, filter: object, min_score: float | None) -> None:
        self.min_score = min_score
        self._filter = filter
        if callable(filter):
            self._filter = UserFunction("filter", filter, "state -> the store's filter")
        elif filter is not None:
            self._require_usable(filter)

    def filter_for(self, state: Callable[[], Any]) -> Flow[dict[str, Any]]:
        """The keyword argument that restricts this user's search, if there is one."""
        filter = self._filter
        if isinstance(filter, UserFunction):
            with held():
                filter = yield from filter(state())
            self._require_usable(filter)
        return {} if filter is None else {"filter": filter}

    def find(self, query: str, k: int, filter: Mapping[str, Any]) -> Flow[list[Hit]]:
        """What the retriever finds, best first. Only a vector store can be told to stop at `k`."""
        raise NotImplementedError

    def _require_usable(self, filter: object) -> None:
        if isinstance(filter, bool) or not filter:
            raise RetrieverError(
                f"filter gave {filter!r}, which could show every document to this user. It must "
                "be what the store's search takes, or a function of the state that gives that, "
                "such as lambda state: {'tenant': state['tenant']}."
            )


class OwnSearch(Search):
    """A function, or a retriever whose search is its own."""

    def __init__(self, retriever: Any, filter: object, min_score: float | None) -> None:
        super().__init__(filter, min_score)
        self._retriever = retriever
        if isinstance(retriever, Runnable):
            takes_filter = vector_stores.takes_filter(retriever)
        else:
            offers = () if filter is None else ("filter",)
            self._retriever = UserFunction("retriever", retriever, "query -> list", offers=offers)
            takes_filter = "filter" in self._retriever.takes
        if filter is not None and not takes_filter:
            raise _cannot_filter(retriever)
        while isinstance(retriever, RunnableBindingBase | DynamicRunnable):
            retriever = (
                retriever.default if isinstance(retriever, DynamicRunnable) else retriever.bound
            )
        if is_a(retriever, "VectorStoreRetriever"):
            self.always_finds = retriever.search_type != "similarity_score_threshold"
            if min_score is not None:  # a "score" in its metadata is the document's own field
                raise RetrieverError(
                    "min_score needs scores, and a store's retriever that was wrapped or "
                    f"subclassed gives none. {_GIVE_SCORES}"
                )

    def find(self, query: str, k: int, filter: Mapping[str, Any]) -> Flow[list[Hit]]:
        with held():  # a retriever may call a model of its own
            if isinstance(self._retriever, Runnable):
                found = yield from invoke(self._retriever, query, **filter)
            else:
                found = yield from self._retriever(query, **filter)
        hits = read_hits("retriever", found)
        return hits if self.min_score is None else best_first([_with_score(hit) for hit in hits])


class StoreSearch(Search):
    """A vector store, or its `as_retriever()`."""

    def __init__(self, retriever: Any, filter: object, min_score: float | None) -> None:
        self._retriever = None if is_a(retriever, "VectorStore") else retriever
        self._store = retriever.vectorstore if self._retriever else retriever
        self._options = dict(retriever.search_kwargs) if self._retriever else {}
        self._kind = retriever.search_type if self._retriever else "similarity"
        self.own_k = self._options.get("k")
        if self._kind == "similarity_score_threshold":
            threshold = self._options.pop("score_threshold")
            min_score = threshold if min_score is None else max(min_score, threshold)
        self.always_finds = min_score is None and "score_threshold" not in self._options
        if filter is not None and not vector_stores.takes_filter(self._store):
            raise _cannot_filter(self._store)
        if filter is not None and self._options.get("filter") is not None:
            raise RetrieverError(
                "filter would replace the filter in the retriever's search_kwargs. Put both "
                "conditions in filter, and none in search_kwargs."
            )
        super().__init__(filter, min_score)
        self._scales_itself = vector_stores.has_own_relevance_search(self._store)
        self._scale = float if self._scales_itself else vector_stores.relevance_scale(self._store)
        if min_score is not None and self._scale is None:
            raise self._unknown_scores()

    def find(self, query: str, k: int, filter: Mapping[str, Any]) -> Flow[list[Hit]]:
        options = {**self._options, **filter, "k": k}
        if self._kind == "mmr":
            options["fetch_k"] = max(k, options.get("fetch_k", _MMR_POOL))
        elif options.get("filter") is not None:
            options = {**vector_stores.whole_index_options(self._store), **options}
        with held():
            if self._kind != "mmr" and (self.min_score is not None or self._scores_are_free()):
                return (yield from self._scored(query, options))
            if self._retriever is None:
                found = yield from method(self._store, "similarity_search", query, **options)
            else:
                found = yield from invoke(self._retriever, query, **options)
            hits = read_hits("retriever", found)
            if self.min_score is None:
                return hits
            # Maximal marginal relevance gives no scores, so its pool of candidates is scored.
            options["k"] = options.pop("fetch_k")
            options.pop("lambda_mult", None)
            if options.get("filter") is not None:
                options |= vector_stores.whole_index_options(self._store)
            scores = {hit.text: hit.score for hit in (yield from self._scored(query, options))}
        return [Hit(hit.document, scores[hit.text]) for hit in hits if hit.text in scores]

    def _scores_are_free(self) -> bool:
        """Whether the plain search may as well give scores, which `dropped` reports."""
        is_known = self._scale is not None and not self._scales_itself
        return (
            is_known and not self._retriever and vector_stores.scores_its_plain_search(self._store)
        )

    def _scored(self, query: str, options: Mapping[str, Any]) -> Flow[list[Hit]]:
        assert self._scale is not None
        if self._scales_itself:
            found = yield from vector_stores.relevance_search(self._store, query, **options)
        else:
            found = yield from method(self._store, "similarity_search_with_score", query, **options)
        scored = [(document, self._scale(float(score))) for document, score in found]
        steps = [later - earlier for (_, earlier), (_, later) in pairwise(scored)]
        # A store puts the nearest first, so scores that only rise are distances.
        if self.min_score is not None and any(steps) and min(steps) >= 0:
            raise self._unknown_scores()
        return read_hits("retriever", scored)

    def _require_usable(self, filter: object) -> None:
        super()._require_usable(filter)
        if is_a(self._store, "InMemoryVectorStore") and not callable(filter):
            raise RetrieverError(
                "filter must give an InMemoryVectorStore its predicate, as in "
                "filter=lambda state: lambda document: document.metadata['tenant'] == 'acme'."
            )

    def _unknown_scores(self) -> RetrieverError:
        return RetrieverError(
            "min_score needs scores that are higher for more similar passages, and this "
            f"{type(self._store).__name__} does not promise them. {_GIVE_SCORES}"
        )


def _cannot_filter(retriever: object) -> RetrieverError:
    return RetrieverError(
        f"filter cannot be applied: this {type(retriever).__name__} has no argument named filter. "
        "Pass a vector store that has one or its as_retriever(), or search in a function "
        "(query, filter) that applies it."
    )


def _with_score(hit: Hit) -> Hit:
    score = hit.document.metadata.get("score") if hit.score is None else hit.score
    if not isinstance(score, SupportsFloat):
        raise RetrieverError(
            f"min_score needs scores, and a passage came without one. {_GIVE_SCORES}"
        )
    return Hit(hit.document, float(score))
