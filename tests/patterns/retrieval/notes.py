"""Three recipe notes, and ways to search them whose scores can be worked out by hand."""

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import InMemoryVectorStore, VectorStore

from agentpatterns.testing import ScriptedChatModel

BROWNIE = "Walnut brownie: flour, eggs, walnuts. Equipment is shared with peanuts."
PLUM = "Plum cake: flour, eggs, raisins, almonds."
TRUFFLE = "Truffle pastry: cocoa, cream. No eggs."
NOTES = {"brownie": BROWNIE, "plum": PLUM, "truffle": TRUFFLE}
NOT_FOUND = "I could not find that."


def by_name(query):
    return [note for name, note in NOTES.items() if name in query.lower()]


def everything(query):
    return list(NOTES.values())


def names_the_product(question, document):
    return document.page_content in by_name(question)


def sources(state):
    return [document.page_content for document in state["outcome"]["sources"]]


def ending(state):
    return state["outcome"]["status"], state["outcome"]["reason"]


class Products(Embeddings):
    """An axis for each product, and a small one that all texts share."""

    def embed_query(self, text):
        return [*(float(name in text.lower()) for name in NOTES), 0.1]

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


def cosine_store():
    return InMemoryVectorStore.from_texts(list(NOTES.values()), Products())


class UnscaledStore(VectorStore):
    """Its scores are distances, and it does not say so."""

    def similarity_search_with_score(self, query, k=4):
        found = cosine_store().similarity_search_with_score(query, k)
        return [(Document(doc.page_content), max(0, 1 - cosine)) for doc, cosine in found]

    def similarity_search(self, query, k=4):
        return [document for document, _ in self.similarity_search_with_score(query, k)]

    @classmethod
    def from_texts(cls, *args, **kwargs):
        raise NotImplementedError


class DistanceStore(UnscaledStore):
    """Gives distances and their scale, as Chroma, FAISS and PGVector do."""

    def _select_relevance_score_fn(self):
        return self._cosine_relevance_score_fn


class InvertedStore(UnscaledStore):
    """Passes its distances off as relevance."""

    def _similarity_search_with_relevance_scores(self, query, k=4):
        return self.similarity_search_with_score(query, k)


def grading(verdict):
    """A model that judges by what it is shown, as passages are graded in no fixed order."""
    return ScriptedChatModel(lambda request: verdict(request[-1].text))
