"""For contrast: the same job, done by two tool agents that hand the conversation to each other.

librarian (search_articles) <-> technician (check_status, reset_password, grant_access)

It is far shorter, and gives up three things. The model chooses whether to search. Replies go out
unscreened. And approval pauses the run, so that a new message cancels the request.
"""

from typing import Any, Unpack

from langchain_core.language_models import BaseChatModel
from langgraph.graph.state import CompiledStateGraph

from agentpatterns import (
    GraphOptions,
    Route,
    handoff_tool,
    make_handoff_team,
    make_tool_agent_subgraph,
)

from .limits import Limits
from .systems import READ_ONLY, TOOLS, search_articles

LIBRARIAN = "You answer an IT help desk's questions, only from the articles that you find."
TECHNICIAN = "You carry out an IT help desk's requests with your tools."


def build_team(
    model: BaseChatModel, limits: Limits, **storage: Unpack[GraphOptions]
) -> CompiledStateGraph[Any]:
    librarian = make_tool_agent_subgraph(
        model,
        [search_articles, handoff_tool("technician", "For a status, a password reset or access.")],
        system_prompt=LIBRARIAN,
        max_model_calls=limits.agent_calls,
    )
    technician = make_tool_agent_subgraph(
        model,
        [*TOOLS.values(), handoff_tool("librarian", "For how-to questions.")],
        system_prompt=TECHNICIAN,
        max_model_calls=limits.agent_calls,
        interrupt_on={name: True for name in TOOLS if name not in READ_ONLY},
    )
    team = make_handoff_team(
        {"librarian": Route(librarian), "technician": Route(technician)},
        start="librarian",
        max_handoffs=limits.handoffs,
        name="help_desk_team",
        **storage,
    )
    limits.check(team)
    return team
