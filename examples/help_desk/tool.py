"""plan -> gate, if the tool changes anything -> execute, with its result in `draft`."""

from typing import Any, Literal

from langchain_core.language_models import BaseChatModel
from langgraph.graph.state import CompiledStateGraph
from pydantic import BaseModel

from agentpatterns import (
    Route,
    make_approval_gate,
    make_pipeline,
    make_retry_loop,
    wrap_foreign_subgraph,
)

from .limits import Limits, calls_no_model
from .state import Ticket
from .systems import READ_ONLY, TOOLS, Service

PLANNER = "Choose the tool that does what the user last asked for. If none does, give null."
NO_PLAN = "I can check a service's status, reset a password or grant access. Name the service."
AWAITING_APPROVAL = "That needs a technician's approval. You will hear back here."
NOT_APPROVED = "A technician did not approve that, so nothing was changed."


class Plan(BaseModel):
    tool: Literal["check_status", "reset_password", "grant_access"] | None
    service: Service | None


def plan_from(output: dict[str, Any]) -> dict[str, Any]:
    plan = output["structured_response"]
    if plan and plan.tool and plan.service:
        return {"plan": plan.model_dump()}
    return {"plan": None, "messages": [("ai", NO_PLAN)]}


def execute(state: Ticket) -> dict[str, Any]:
    return {"draft": TOOLS[state["plan"]["tool"]](state["plan"]["service"])}


def build_tool(model: BaseChatModel, limits: Limits, delivery: Any) -> CompiledStateGraph[Any]:
    plan = wrap_foreign_subgraph(
        make_retry_loop(model, Plan, system_prompt=PLANNER, max_attempts=limits.plan_attempts),
        to_child={"messages": "messages"},
        from_child=plan_from,
        state_schema=Ticket,
    )
    # Approving a filed request runs the gate's action and nothing after the gate. So delivery is
    # part of the action, and may file a request of its own.
    gate = make_approval_gate(
        make_pipeline({"execute": calls_no_model(execute), "delivery": delivery}),
        when=lambda state: state["plan"]["tool"] not in READ_ONLY,
        describe=lambda state: {"plan": state["plan"]},
        mode="pending",
        expires_after=limits.approval_seconds,
        on_pending=AWAITING_APPROVAL,
        on_rejected=NOT_APPROVED,
        name="execute",
    )
    return make_pipeline(
        {"plan": plan, "gate": Route(gate, when=lambda state: state["plan"] is not None)},
        state_schema=Ticket,
    )
