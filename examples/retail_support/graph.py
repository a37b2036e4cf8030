"""The whole system. Each layer wraps the one below it.

customer's budget, conversation's budget  -> spent: a person
  timeout and retries for the turn        -> out of either: a person
    scope gate                            -> off topic: a fixed reply
      output checks, which regenerate     -> no draft passes: a person
        supervisor
          orders | billing | technical    each with timeouts, retries and a fallback
                   refund above $200      -> pauses for approval
"""

from datetime import UTC, datetime
from typing import Any, Unpack

from langchain_core.language_models import BaseChatModel
from langgraph.graph.state import CompiledStateGraph

from agentpatterns import (
    Budget,
    GraphOptions,
    checks,
    make_guardrails,
    make_supervisor,
    with_budget,
    with_recovery,
)

from . import policy
from .handover import hand_over
from .limits import Limits
from .shop import Conversation
from .specialists import build_specialists


def build_support(
    model: BaseChatModel, limits: Limits, **storage: Unpack[GraphOptions]
) -> CompiledStateGraph[Any]:
    """It needs a `checkpointer` and a `store`, and takes `messages` and `customer`."""
    supervisor = make_supervisor(
        model,
        build_specialists(model, limits),
        system_prompt=policy.SUPERVISOR,
        max_hops=limits.supervisor_hops,
        on_exhausted=hand_over("the supervisor found no answer"),
    )
    checked = make_guardrails(
        supervisor,
        output_checks=[
            policy.Reply,
            policy.order_numbers_are_real,
            policy.statuses_are_real,
            checks.judge(model, policy.POLICY),
        ],
        max_attempts=limits.drafts,
        finalize=policy.message_only,
        on_blocked=hand_over("no reply passed the checks"),
    )
    in_scope = make_guardrails(
        checked, input_checks=checks.judge(model, policy.SCOPE), on_blocked=policy.OUT_OF_SCOPE
    )
    on_time = with_recovery(
        in_scope,
        retry_policy=limits.retry,
        timeout=limits.turn_seconds,
        on_error=hand_over("the turn failed or timed out"),
    )
    conversation = with_budget(
        on_time,
        Budget(
            model_calls=limits.conversation_calls, tokens=limits.conversation_tokens, per="thread"
        ),
        on_exhausted=hand_over("the conversation's budget is spent"),
        name="conversation",
    )
    return with_budget(
        conversation,
        Budget(tokens=limits.customer_tokens_a_day, per=customer_and_day),
        on_exhausted=hand_over("the customer's budget for today is spent"),
        name="retail_support",
        **storage,
    )


def customer_and_day(state: Conversation) -> tuple[str, str]:
    """An allowance never resets, so each day has its own."""
    return state["customer"], datetime.now(UTC).date().isoformat()
