"""search -> nothing found: refine the query and search again -> an answer, in `draft`."""

from typing import Any

from langchain_core.language_models import BaseChatModel
from langgraph.graph.state import CompiledStateGraph

from agentpatterns import make_retrieval_branch, wrap_foreign_subgraph

from .limits import Limits
from .state import Ticket
from .systems import search_articles

NO_ARTICLE = "I could not find an article about that."


def draft_from(output: dict[str, Any]) -> dict[str, Any]:
    if output["outcome"]["status"] == "ok":
        return {"draft": output["messages"][-1].text}
    return {"draft": None, "messages": [("ai", NO_ARTICLE)]}  # a fixed reply needs no screening


def build_knowledge(model: BaseChatModel, limits: Limits) -> CompiledStateGraph[Any]:
    answer = make_retrieval_branch(
        model, search_articles, k=limits.articles_a_search, max_searches=limits.searches
    )
    # Left to itself it would reply. Wrapped, only what `from_child` takes comes out.
    return wrap_foreign_subgraph(
        answer, to_child={"messages": "messages"}, from_child=draft_from, state_schema=Ticket
    )
