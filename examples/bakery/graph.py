"""The whole bot.

message -> router -> orders | allergy | refund | store_info | greeting | a teammate -> one exit
"""

from typing import Any, Unpack

from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel
from langgraph.graph.state import CompiledStateGraph

from agentpatterns import GraphOptions, make_guardrails, make_router, with_budget

from . import limits, policy
from .allergy import allergy_route
from .greeting import greeting_route
from .handover import handover_route
from .ledger import Ledger
from .orders import orders_route
from .refund import ApprovalMode, refund_route
from .stand_in import RuleBasedModel
from .store_info import store_info_route


def build_router(
    ledger: Ledger,
    embeddings: Embeddings,
    model: BaseChatModel | None = None,
    approval_mode: ApprovalMode = "pending",
) -> CompiledStateGraph[Any]:
    """With no model, embeddings route, notes are quoted and rules drive the order tools."""
    return make_router(
        model or embeddings,
        {
            "orders": orders_route(model or RuleBasedModel()),
            "allergy": allergy_route(model, embeddings),
            "refund": refund_route(ledger, approval_mode),
            "store_info": store_info_route(),
            "greeting": greeting_route(by_rule=model is None),
        },
        fallback=handover_route(),
        max_routes=limits.ROUTES_PER_MESSAGE,
        min_confidence=limits.ROUTE_CONFIDENCE,
    )


def build_bakery(
    ledger: Ledger,
    embeddings: Embeddings,
    model: BaseChatModel | None = None,
    approval_mode: ApprovalMode = "pending",
    **options: Unpack[GraphOptions],
) -> CompiledStateGraph[Any]:
    """The bot. It needs a `checkpointer` and a `store`, in which large refunds wait."""
    router = build_router(ledger, embeddings, model, approval_mode)
    return make_guardrails(
        with_budget(router, limits.TURN, on_exhausted=policy.TEAMMATE),
        output_checks=policy.no_card_details,
        finalize=policy.sign,
        on_blocked=policy.TEAMMATE,
        **options,
    )
