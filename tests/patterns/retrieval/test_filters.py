"""Searching for one tenant, and reranking. tests/integration has the same on real stores."""

import numpy as np
import pytest
from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.runnables import RunnableLambda
from langchain_core.vectorstores import InMemoryVectorStore, VectorStoreRetriever

from agentpatterns import MisuseError, make_retrieval_branch
from agentpatterns.testing import ScriptedChatModel
from tests.patterns.retrieval.notes import DistanceStore, Products, by_name, ending, sources
from tests.support import user

STORE = InMemoryVectorStore.from_documents(
    [Document(f"plum for {name}", metadata={"tenant": name}) for name in ("ann", "bob")], Products()
)


def of(tenant):
    return lambda document: document.metadata["tenant"] == tenant


def own_documents(state, runtime):
    return of(runtime.context)


class Restricted(VectorStoreRetriever):
    def _get_relevant_documents(self, query, *, run_manager, **ignored):
        return self.vectorstore.similarity_search(query, filter=of("ann"))


@pytest.mark.parametrize("min_score", [None, 0.5])
@pytest.mark.parametrize(
    "retriever",
    [
        STORE,
        STORE.as_retriever(),
        STORE.as_retriever(search_type="mmr"),
        lambda query, filter: STORE.similarity_search_with_score(query, filter=filter),
    ],
)
def test_a_filter_applies_to_every_search(run, retriever, min_score):
    graded = set()
    branch = make_retrieval_branch(
        ScriptedChatModel(["plum cake"]),
        retriever,
        filter=own_documents,
        min_score=min_score,
        grade=lambda question, document: graded.add(document.page_content),
    )
    state = run(branch, user("plum?"), context="bob")
    assert (len(state["outcome"]["queries"]), graded) == (2, {"plum for bob"})


@pytest.mark.parametrize("search_type", ["similarity", "mmr", "similarity_score_threshold"])
def test_a_stores_retriever_keeps_its_own_filter_under_min_score(run, search_type):
    options = {"filter": of("bob")} | ({"score_threshold": 0.0} if "_" in search_type else {})
    retriever = STORE.as_retriever(search_type=search_type, search_kwargs=options)
    branch = make_retrieval_branch(None, retriever, min_score=0.5)
    assert sources(run(branch, user("plum?"))) == ["plum for bob"]
    assert ending(run(branch, user("rye?"))) == ("abstained", "no_evidence")


def test_a_stores_retriever_keeps_its_own_k():
    branch = make_retrieval_branch(None, STORE.as_retriever(search_kwargs={"k": 1}), min_score=0)
    assert len(sources(branch.invoke(user("plum?")))) == 1


@pytest.mark.parametrize("given", [None, {}, False, {"tenant": "ann"}])
def test_a_filter_function_that_gives_no_filter_raises_before_any_call(run, given):
    model = ScriptedChatModel([])
    branch = make_retrieval_branch(model, STORE, filter=lambda state: given)
    with pytest.raises(MisuseError, match=r"^filter"):
        run(branch, {"messages": ["plum?", ("ai", "Yes."), "and eggs?"]})
    assert not model.requests


@pytest.mark.parametrize(
    "retriever",
    [
        by_name,
        lambda query, **ignored: [],
        RunnableLambda(by_name),
        DistanceStore(),
        Restricted(vectorstore=STORE),
        STORE.as_retriever(search_kwargs={"filter": of("ann")}),
    ],
)
def test_a_filter_that_might_not_be_applied_is_refused_when_built(retriever):
    with pytest.raises(TypeError, match=r"^filter"):
        make_retrieval_branch(ScriptedChatModel([]), retriever, filter=own_documents)


def test_a_subclass_of_a_stores_retriever_is_never_bypassed():
    retriever = Restricted(vectorstore=STORE)
    branch = make_retrieval_branch(None, retriever, grade=lambda question, document: True)
    assert sources(branch.invoke(user("plum?"))) == ["plum for ann"]
    with pytest.raises(TypeError, match="Keep any filter"):
        make_retrieval_branch(None, retriever, min_score=0.5)


class Reversing(BaseDocumentCompressor):
    def compress_documents(self, documents, query, callbacks=None):
        return documents[::-1]


class Ranked(Products):
    def embed_query(self, text):
        return [1, int(text)]


@pytest.mark.parametrize("as_retriever", [False, True])
@pytest.mark.parametrize(
    "rerank",
    [
        Reversing(),
        lambda question, documents: reversed(documents),
        lambda question, documents: np.arange(len(documents), dtype=np.float32),
        lambda question, documents: [(document, n) for n, document in enumerate(documents)],
    ],
)
def test_rerank_orders_a_search_ten_times_as_deep_before_k_is_applied(run, rerank, as_retriever):
    store = InMemoryVectorStore.from_texts([str(n) for n in range(30)], Ranked())
    retriever = store.as_retriever() if as_retriever else store
    branch = make_retrieval_branch(ScriptedChatModel(["Yes."]), retriever, k=2, rerank=rerank)
    assert sources(run(branch, user("0"))) == ["19", "18"]
