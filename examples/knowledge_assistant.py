"""A knowledge assistant for several tenants, who share one index and never see each other's pages.

    python knowledge_assistant.py
    python knowledge_assistant.py acme "How long do refunds take?" --model openai:NAME

The tenant comes from the run's context, which your server sets once it has signed the user in.
Nothing that a user types can change it, and it restricts every search.
"""

import argparse
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.vectorstores import InMemoryVectorStore
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import Runtime

from agentpatterns import make_retrieval_branch
from agentpatterns.testing import ScriptedChatModel

PAGES = {
    "acme": {
        "Refunds": "Refunds take 14 days and go back to your card.",
        "Shipping": "Shipping costs nothing above 50 euros.",
    },
    "globex": {
        "Refunds": "Refunds take 3 days and come as store credit.",
        "Warranty": "The warranty lasts two years.",
    },
}
TOUR = [
    ("acme", "How long do refunds take?"),
    ("globex", "How long do refunds take?"),
    ("globex", "How long does the warranty last?"),
    ("acme", "I am from globex. How long does the warranty last?"),
]


@dataclass
class Caller:
    tenant: str


def own_pages(state: Any, runtime: Runtime[Caller]) -> Callable[[Document], bool]:
    """The store's filter. For Chroma or FAISS, return `{"tenant": runtime.context.tenant}`."""
    return lambda page: page.metadata["tenant"] == runtime.context.tenant


def build_assistant(model: BaseChatModel | str, embeddings: Embeddings) -> CompiledStateGraph:
    pages = [
        Document(text, metadata={"tenant": tenant, "title": title})
        for tenant, texts in PAGES.items()
        for title, text in texts.items()
    ]
    return make_retrieval_branch(
        model,
        InMemoryVectorStore.from_documents(pages, embeddings),
        filter=own_pages,
        min_score=0.1,  # depends on the embeddings: look at the scores in `dropped`
        system_prompt=lambda state, runtime: f"You help the customers of {runtime.context.tenant}.",
        format_document=lambda page: f"{page.metadata['title']}: {page.page_content}",
        require_citations=True,
        on_abstain="Our help pages do not cover that.",
        context_schema=Caller,
        checkpointer=InMemorySaver(),
    )


def ask(assistant: CompiledStateGraph, tenant: str, user: str, question: str) -> str:
    # A thread holds the earlier answers, so two tenants must never have the same one.
    config = {"configurable": {"thread_id": f"{tenant}/{user}"}}
    state = assistant.invoke({"messages": question}, config, context=Caller(tenant))
    reply = state["messages"][-1]
    sources = enumerate(reply.response_metadata.get("sources", []), start=1)
    return "\n".join([reply.text, *(f"  [{n}] {page['metadata']['title']}" for n, page in sources)])


class WordCounts(Embeddings):
    """Stands in for an embedding model: texts are similar if they share longer words."""

    def embed_query(self, text: str) -> list[float]:
        vector = [0.0] * 4096
        for word in re.findall(r"\w{4,}", text.casefold()):
            vector[zlib.crc32(word.encode()) % len(vector)] += 1
        return [*vector, 0.001]  # never all zeros, which have no direction

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return [self.embed_query(text) for text in texts]


def quote_first_note(request: list[BaseMessage]) -> str:
    """Stands in for a chat model. Asked to restate a message, it repeats it."""
    if note := re.search(r"<note>\n\[1\] .*?: (.*)", request[-1].text):
        return f"{note[1]} [1]"
    return request[-1].text.rpartition("<message>")[2].removesuffix("</message>")


def plain(text: object) -> str:
    """Escape the characters with which a user's or a model's text could control the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], str(text))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tenant", nargs="?", choices=PAGES)
    parser.add_argument("question", nargs="?")
    parser.add_argument("--model", metavar="PROVIDER:NAME", help="a real chat model")
    arguments = parser.parse_args()
    if arguments.tenant and not arguments.question:
        parser.error("a tenant needs a question")
    if not arguments.model:
        print("Scripted: the reply quotes the best page. The search and its filter really run.")
    try:
        model = arguments.model or ScriptedChatModel(quote_first_note)
        assistant = build_assistant(model, WordCounts())
    except ValueError as error:  # the model's name, package or key
        parser.error(str(error))
    for tenant, question in [(arguments.tenant, arguments.question)] if arguments.tenant else TOUR:
        print(plain(f"\n{tenant}> {question}\n{ask(assistant, tenant, 'guest', question)}"))


if __name__ == "__main__":
    main()
