"""LangGraph patterns that stay correct and bounded however they are combined."""

from agentpatterns import checks
from agentpatterns._approval import turn_start as _turn_start  # noqa: F401 (it hooks into the core)
from agentpatterns._approval.decisions import Decision, InvalidDecisionError, StaleApprovalError
from agentpatterns._approval.deletion import adelete_thread, delete_thread
from agentpatterns._approval.reviewing import (
    ApprovalRequest,
    alist_approvals,
    apending_approvals,
    aresolve_approval,
    list_approvals,
    pending_approvals,
    resolve_approval,
)
from agentpatterns._base.errors import (
    AgentPatternsError,
    InvalidInputError,
    MisuseError,
    ThreadBusyError,
)
from agentpatterns._base.outcome import Outcome, Status
from agentpatterns._budget.budget import Budget
from agentpatterns._budget.prices import Price
from agentpatterns._budget.spending import aspending, spending
from agentpatterns._core.builder.options import GraphOptions
from agentpatterns._core.models.trimming import Compact
from agentpatterns._core.state.keys import PatternState
from agentpatterns._core.steps.handoff import handoff_tool
from agentpatterns._core.steps.kinds import Step
from agentpatterns._core.steps.route import Route
from agentpatterns._core.turns.idempotency import idempotency_key
from agentpatterns._evaluation import RoutedExample, RouterReport, aevaluate_router, evaluate_router
from agentpatterns._patterns.approval_gate import make_approval_gate
from agentpatterns._patterns.blackboard import make_blackboard
from agentpatterns._patterns.budget import with_budget
from agentpatterns._patterns.form import make_form
from agentpatterns._patterns.guardrails import make_guardrails
from agentpatterns._patterns.handoff_team import make_handoff_team
from agentpatterns._patterns.map_reduce import make_map_reduce
from agentpatterns._patterns.pipeline import make_pipeline
from agentpatterns._patterns.planner import make_planner
from agentpatterns._patterns.recovery import StepTimeoutError, with_recovery
from agentpatterns._patterns.retrieval import make_retrieval_branch
from agentpatterns._patterns.retry_loop import make_retry_loop
from agentpatterns._patterns.router import make_router
from agentpatterns._patterns.supervisor import make_supervisor
from agentpatterns._patterns.tool_agent import make_tool_agent_subgraph
from agentpatterns._patterns.wrapper import wrap_foreign_subgraph
from agentpatterns._streaming import astream_reply, astream_turn, stream_reply, stream_turn
from agentpatterns._streaming.events import TurnEvent
from agentpatterns._worst_case import WorstCase, worst_case

__all__ = [
    "AgentPatternsError",
    "ApprovalRequest",
    "Budget",
    "Compact",
    "Decision",
    "GraphOptions",
    "InvalidDecisionError",
    "InvalidInputError",
    "MisuseError",
    "Outcome",
    "PatternState",
    "Price",
    "Route",
    "RoutedExample",
    "RouterReport",
    "StaleApprovalError",
    "Status",
    "Step",
    "StepTimeoutError",
    "ThreadBusyError",
    "TurnEvent",
    "WorstCase",
    "adelete_thread",
    "aevaluate_router",
    "alist_approvals",
    "apending_approvals",
    "aresolve_approval",
    "aspending",
    "astream_reply",
    "astream_turn",
    "checks",
    "delete_thread",
    "evaluate_router",
    "handoff_tool",
    "idempotency_key",
    "list_approvals",
    "make_approval_gate",
    "make_blackboard",
    "make_form",
    "make_guardrails",
    "make_handoff_team",
    "make_map_reduce",
    "make_pipeline",
    "make_planner",
    "make_retrieval_branch",
    "make_retry_loop",
    "make_router",
    "make_supervisor",
    "make_tool_agent_subgraph",
    "pending_approvals",
    "resolve_approval",
    "spending",
    "stream_reply",
    "stream_turn",
    "with_budget",
    "with_recovery",
    "worst_case",
    "wrap_foreign_subgraph",
]
