"""What a reviewer's program calls."""

from dataclasses import dataclass
from typing import Any, cast

from langchain_core.runnables import RunnableConfig

from agentpatterns._approval.decisions import Decision
from agentpatterns._approval.thread_review import Resolution, ThreadReview
from agentpatterns._base.flow import Flow, run_async, run_sync
from agentpatterns._core.builder.graph import Graph


@dataclass(frozen=True)
class ApprovalRequest:
    """Something that waits for a person, as `pending_approvals` lists it.

    Attributes:
        id: For `resolve_approval`. In a paused run it is also the id of the interrupt.
        description: What the reviewer reads.
        args: What will be run with: a tool's arguments, or the dict from a gate's `describe`.
        decision: None while it waits. Otherwise the decision, whose action is still running, has
            raised, or died with its process.
        name: The tool's or the gate's name.

    Example:
        >>> from langgraph.checkpoint.memory import InMemorySaver
        >>> from agentpatterns import make_approval_gate
        >>> gate = make_approval_gate("Refunded.", name="refund", checkpointer=InMemorySaver())
        >>> config = {"configurable": {"thread_id": "1"}}
        >>> _ = gate.invoke({"messages": "Refund me"}, config)
        >>> [(request.name, request.decision) for request in pending_approvals(gate, config)]
        [('refund', None)]
    """

    id: str
    description: str
    args: dict[str, Any]
    decision: Decision | None = None
    name: str = ""


def pending_approvals(graph: Graph, config: RunnableConfig) -> list[ApprovalRequest]:
    """List a thread's open requests: those of gates in both modes and of tools, at any depth.

    Filed requests come first, oldest first, and then those that the thread is paused at. Expired
    ones are left out. A decided request stays, with its `decision`, until its action has finished.

    Args:
        graph: The outermost graph, which has the checkpointer and the store.
        config: Names the thread.

    Example:
        >>> from langgraph.checkpoint.memory import InMemorySaver
        >>> from agentpatterns import make_approval_gate
        >>> gate = make_approval_gate(
        ...     "Refunded.", describe=lambda state: "Refund Rs 1,200", checkpointer=InMemorySaver()
        ... )
        >>> config = {"configurable": {"thread_id": "1"}}
        >>> _ = gate.invoke({"messages": "Refund me"}, config)
        >>> [request.description for request in pending_approvals(gate, config)]
        ['Refund Rs 1,200']
    """
    return run_sync(_listing(graph, config))


async def apending_approvals(graph: Graph, config: RunnableConfig) -> list[ApprovalRequest]:
    """`pending_approvals`, for async programs and async checkpointers.

    Example:
        >>> import asyncio
        >>> from langgraph.checkpoint.memory import InMemorySaver
        >>> from agentpatterns import make_approval_gate
        >>> gate = make_approval_gate("Refunded.", checkpointer=InMemorySaver())
        >>> asyncio.run(apending_approvals(gate, {"configurable": {"thread_id": "1"}}))
        []
    """
    return await run_async(_listing(graph, config))


def resolve_approval(
    graph: Graph,
    config: RunnableConfig,
    request_id: str,
    decision: Decision,
    *,
    by: Any = None,
    context: Any = None,
    retry: bool = False,
    give_up: bool = False,
) -> Any:
    """Decide one request, and carry the decision out.

    Of decisions made at once, from any process, one wins and the rest are stale. The winner is
    recorded before anything runs, and stands even if the action raises or the process dies.

    A paused run is resumed. Like any resume, that also runs again any decided action that raised
    in it. For a filed request only the action (or `on_rejected`) runs, on the state as filed and
    inside the budgets (as a new turn), recoveries, wrappers, output guards and retry loops around
    the gate. Its update is added to the thread, and the steps after the gate do not run, so a
    wrapper's `from_child` must not count on their keys. A failure or a limit that one of those
    wrappers handles closes the request, as it would end a paused run.

    A thread carries out one decision at a time; the next waits up to three seconds. LangGraph
    does not lock a thread, so keeping `invoke` from starting at that same moment is up to you,
    and a run with `durability="exit"` cannot be seen to be running.

    Args:
        graph: The outermost graph, which has the checkpointer and the store.
        config: Names the thread. Its callbacks and settings reach the action.
        request_id: From `pending_approvals`.
        decision: `{"type": "approve"}`, `{"type": "reject", "message": ...}` (the message is
            optional), `{"type": "edit", "edited_action": {"name": ..., "args": {...}}}` or, for a
            tool, `{"type": "respond", "message": ...}`.
        by: Who decided, as plain data, for the `approvals` detail. It is recorded, not verified.
        context: The runtime context, which LangGraph does not keep across a pause.
        retry: Run a decided request's action again, with the same `idempotency_key()`. Pass the
            decision that stands. A dead process cannot be told from a slow one, so an action that
            has been running for three seconds is taken for dead.
        give_up: Close a filed request whose action can never finish. Pass the decision that stands.
            Nothing runs and nothing is added to the thread, and an equal request can be filed anew.

    Returns:
        What `invoke` would.

    Raises:
        StaleApprovalError: If the request is decided, expired, cancelled or unknown.
        InvalidDecisionError: If the decision is malformed. The request stays open.
        ThreadBusyError: If the request is filed and the thread is paused or running, or another
            decision is still being carried out.

    Example:
        >>> from langgraph.checkpoint.memory import InMemorySaver
        >>> from agentpatterns import make_approval_gate
        >>> gate = make_approval_gate("Refunded.", checkpointer=InMemorySaver())
        >>> config = {"configurable": {"thread_id": "1"}}
        >>> _ = gate.invoke({"messages": "Refund me"}, config)
        >>> [request] = pending_approvals(gate, config)
        >>> result = resolve_approval(gate, config, request.id, {"type": "approve"}, by="manager")
        >>> result["messages"][-1].text, result["outcome"]["approvals"][0]["by"]
        ('Refunded.', 'manager')
    """
    resolution = Resolution(
        ThreadReview(graph, config), request_id, decision, by, context, retry, give_up
    )
    return run_sync(resolution.run())


async def aresolve_approval(
    graph: Graph,
    config: RunnableConfig,
    request_id: str,
    decision: Decision,
    *,
    by: Any = None,
    context: Any = None,
    retry: bool = False,
    give_up: bool = False,
) -> Any:
    """`resolve_approval`, for async programs, actions and checkpointers.

    Example:
        >>> import asyncio
        >>> from langgraph.checkpoint.memory import InMemorySaver
        >>> from agentpatterns import make_approval_gate
        >>> gate = make_approval_gate("Refunded.", checkpointer=InMemorySaver())
        >>> config = {"configurable": {"thread_id": "1"}}
        >>> [pause] = gate.invoke({"messages": "Refund me"}, config)["__interrupt__"]
        >>> result = asyncio.run(aresolve_approval(gate, config, pause.id, {"type": "reject"}))
        >>> result["outcome"]["status"]
        'rejected'
    """
    resolution = Resolution(
        ThreadReview(graph, config), request_id, decision, by, context, retry, give_up
    )
    return await run_async(resolution.run())


def _listing(graph: Graph, config: RunnableConfig) -> Flow[list[ApprovalRequest]]:
    return [
        ApprovalRequest(
            id=opened.id,
            description=opened.shown["description"],
            args=opened.shown["args"],
            decision=cast(Decision, opened.verdict["decision"]) if opened.verdict else None,
            name=opened.shown["name"],
        )
        for opened in (yield from ThreadReview(graph, config).open_requests())
    ]
