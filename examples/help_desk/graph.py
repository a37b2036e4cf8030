"""The whole help desk. A step in [brackets] is the action of a gate, and may wait for a person.

router -> question -> knowledge: search, refine -> delivery: screen, approve, [send]
       -> request  -> tool: plan, gate, [execute -> delivery: screen, approve, [send]]
"""

from typing import Any, Unpack

from langchain_core.language_models import BaseChatModel
from langgraph.graph.state import CompiledStateGraph

from agentpatterns import GraphOptions, Route, make_pipeline, make_router

from .delivery import build_delivery
from .knowledge import build_knowledge
from .limits import Limits
from .tool import build_tool

UNSURE = "I can answer how-to questions, check a service, reset a password or grant access."


def build_desk(
    model: BaseChatModel, limits: Limits, **storage: Unpack[GraphOptions]
) -> CompiledStateGraph[Any]:
    """It needs a `checkpointer`, and a `store` in which requests wait."""
    knowledge = build_knowledge(model, limits)
    delivery = build_delivery(limits)
    if_drafted = Route(delivery, when=lambda state: state["draft"] is not None)
    tool = build_tool(model, limits, delivery)
    desk = make_router(
        model,
        {
            "question": Route(
                make_pipeline({"knowledge": knowledge, "delivery": if_drafted}),
                "Asks how to do something, or for information about the office's IT.",
            ),
            "request": Route(tool, "Asks for a service's status, a password reset or access."),
        },
        fallback=UNSURE,
        name="help_desk",
        **storage,
    )
    limits.check(desk)
    return desk
