"""The retrieval branch on FAISS, Qdrant and Chroma, and with a real cross-encoder."""

import math
import uuid
from functools import partial

import chromadb
import pytest
from langchain_chroma import Chroma
from langchain_community.vectorstores import FAISS
from langchain_community.vectorstores.utils import DistanceStrategy
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_qdrant import QdrantVectorStore, RetrievalMode, SparseEmbeddings, SparseVector
from qdrant_client.models import Distance, FieldCondition, Filter, MatchValue

from agentpatterns import make_retrieval_branch
from examples.bakery.embeddings import LocalEmbeddings
from tests.patterns.retrieval.notes import ending, sources
from tests.support import reply, user

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"


class Angles(Embeddings):
    """A text starts with its angle in degrees, so its similarity to another is known."""

    def embed_query(self, text):
        angle = math.radians(float(text.split()[0]) if text[0].isdigit() else 0)
        return [math.cos(angle), math.sin(angle)]

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


def faiss(strategy, documents):
    return FAISS.from_documents(documents, Angles(), distance_strategy=strategy)


def faiss_that_forgot_its_strategy(documents):
    """As `load_local` gives it: an inner-product index under the default, Euclidean strategy."""
    saved = faiss(DistanceStrategy.MAX_INNER_PRODUCT, documents)
    return FAISS(Angles(), saved.index, saved.docstore, saved.index_to_docstore_id)


def qdrant(distance, documents, **options):
    return QdrantVectorStore.from_documents(
        documents, Angles(), location=":memory:", distance=distance, **options
    )


def chroma(space, documents):
    return Chroma.from_documents(
        documents,
        Angles(),
        collection_name=uuid.uuid4().hex,
        client=chromadb.EphemeralClient(chromadb.Settings(anonymized_telemetry=False)),
        collection_configuration={"hnsw": {"space": space}},
    )


STORES = {
    **{f"FAISS {strategy.name}": partial(faiss, strategy) for strategy in DistanceStrategy},
    "FAISS reloaded": faiss_that_forgot_its_strategy,
    **{f"Qdrant {distance.name}": partial(qdrant, distance) for distance in Distance},
    **{f"Chroma {space}": partial(chroma, space) for space in ("cosine", "l2", "ip")},
}


@pytest.mark.parametrize("name", STORES)
def test_min_score_keeps_the_more_similar_passages_under_every_metric(run, name):
    store = STORES[name]([Document(text) for text in ("170", "85", "10", "0")])
    own_threshold = store.as_retriever(
        search_type="similarity_score_threshold", search_kwargs={"score_threshold": 0.7}
    )
    for retriever, min_score in (store, 0.7), (store.as_retriever(), 0.7), (own_threshold, None):
        branch = make_retrieval_branch(None, retriever, min_score=min_score)
        assert sources(run(branch, user("0"))) == ["0", "10"]
        far = run(branch, user("262"))
        assert ending(far) == ("abstained", "no_evidence")
    scores = [dropped["score"] for dropped in far["outcome"]["dropped"]]
    assert scores == sorted(set(scores), reverse=True)
    assert all(dropped["id"] for dropped in far["outcome"]["dropped"])


def test_scores_that_are_only_ranks_are_refused():
    class OneWord(SparseEmbeddings):
        def embed_query(self, text):
            return SparseVector(indices=[0], values=[1])

        def embed_documents(self, texts):
            return [self.embed_query(text) for text in texts]

    hybrid = {"retrieval_mode": RetrievalMode.HYBRID, "sparse_embedding": OneWord()}
    store = qdrant(Distance.COSINE, [Document("0")], **hybrid)
    with pytest.raises(TypeError, match="does not promise"):
        make_retrieval_branch(None, store, min_score=0.5)


def qdrant_filter(tenant):
    return Filter(must=[FieldCondition(key="metadata.tenant", match=MatchValue(value=tenant))])


@pytest.mark.parametrize(
    ("name", "only"),
    [
        ("FAISS EUCLIDEAN_DISTANCE", lambda tenant: {"tenant": tenant}),
        ("Chroma cosine", lambda tenant: {"tenant": tenant}),
        ("Qdrant COSINE", qdrant_filter),
    ],
)
def test_a_tenant_finds_its_own_passage_behind_fifty_nearer_ones_of_another(run, name, only):
    others = [Document(f"{n / 10} big", metadata={"tenant": "big"}) for n in range(50)]
    store = STORES[name]([*others, Document("20 small", metadata={"tenant": "small"})])
    for retriever, options in [
        (store, {"filter": only("small"), "min_score": 0.5}),
        (store, {"filter": lambda state, runtime: only(runtime.context), "min_score": 0.5}),
        (store.as_retriever(), {"filter": only("small"), "grade": lambda *pair: True}),
        (store.as_retriever(search_kwargs={"filter": only("small")}), {"min_score": 0.5}),
    ]:
        branch = make_retrieval_branch(None, retriever, **options)
        assert sources(run(branch, user("0"), context="small")) == ["20 small"]
    nobody = make_retrieval_branch(None, store, filter=only("nobody"), min_score=0.5)
    assert "dropped" not in run(nobody, user("0"))["outcome"]


@pytest.fixture(scope="module")
def cross_encoder():
    transformers = pytest.importorskip("transformers", reason="it is in the group `eval`")
    tokenizer = transformers.AutoTokenizer.from_pretrained(RERANKER)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(RERANKER)

    def rerank(question, documents):
        pairs = (tokenizer(question, doc.page_content, return_tensors="pt") for doc in documents)
        return [model(**pair).logits.item() for pair in pairs]

    return rerank


def test_a_cross_encoder_finds_the_answer_that_embeddings_rank_lower(run, cross_encoder):
    answer = "Berlin had 3,520,031 registered inhabitants in an area of 891 square kilometres."
    near_misses = ["How many people live in Berlin is often asked.", "Many people visit Berlin."]
    store = InMemoryVectorStore.from_texts([*near_misses, answer], LocalEmbeddings(threads=1))
    question = user("How many people live in Berlin?")
    plain = make_retrieval_branch(None, store, k=2, min_score=0.3)
    reranked = make_retrieval_branch(None, store, k=2, min_score=0.3, rerank=cross_encoder)
    assert reply(run(plain, question)) != answer
    assert reply(run(reranked, question)) == answer
