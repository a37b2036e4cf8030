"""What a reviewer's program calls."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from langchain_core.runnables import RunnableConfig

from agentpatterns._approval.decisions import Decision, as_iso
from agentpatterns._approval.inbox import Inbox, Notice, sort_key
from agentpatterns._approval.resolution import Resolution
from agentpatterns._approval.thread_review import OpenRequest, ThreadReview, saver_with_requests
from agentpatterns._base.errors import MisuseError
from agentpatterns._base.flow import Flow, run_async, run_sync
from agentpatterns._base.validation import require_count, require_instance
from agentpatterns._core.builder.graph import Graph


@dataclass(frozen=True)
class ApprovalRequest:
    """Something that waits for a person, as `pending_approvals` and `list_approvals` list it.

    Attributes:
        id: For `resolve_approval`. In a paused run it is also the id of the interrupt.
        description: What the reviewer reads.
        args: What will be run with: a tool's arguments, the dict from a gate's `describe` or,
            without one, the keys of the gate's state.
        decision: None while it waits. Otherwise the decision, whose action is still running, has
            raised, or died with its process.
        name: The tool's or the gate's name.
        thread_id: The thread that it belongs to.
        created_at: When it was made, in ISO 8601.
        expires_at: When it expires, in ISO 8601, or None if it does not.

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
    thread_id: str = ""
    created_at: str = ""
    expires_at: str | None = None


def pending_approvals(graph: Graph, config: RunnableConfig) -> list[ApprovalRequest]:
    """List a thread's open requests: those of gates in both modes and of tools, at any depth.

    Filed requests come first, oldest first, and then those that the thread is paused at. Expired
    ones are left out. A decided request stays, with its `decision`, until its action has finished.

    The pauses of LangChain's `HumanInTheLoopMiddleware` are listed too. Its default, batched pause
    is a request for each call, and the run resumes once all of them are decided.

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


def list_approvals(
    graph: Graph, *, limit: int = 100, after: ApprovalRequest | None = None
) -> list[ApprovalRequest]:
    """List the open requests of all threads, paused and filed, oldest first.

    A page reads the ids and times of all open requests from the store, and then the threads of
    its own requests. It has the requests of gates and of tool agents' `interrupt_on`. The pauses of
    LangChain's middleware and of remote graphs are listed only by `pending_approvals`.

    Args:
        graph: The outermost graph, which has the checkpointer and the store.
        limit: The most requests on the page.
        after: The last request of the page before. It need not be open any more.

    Example:
        >>> from langgraph.checkpoint.memory import InMemorySaver
        >>> from langgraph.store.memory import InMemoryStore
        >>> from agentpatterns import make_approval_gate
        >>> gate = make_approval_gate("Paid.", checkpointer=InMemorySaver(), store=InMemoryStore())
        >>> for customer in ["asha", "ravi", "meera"]:
        ...     _ = gate.invoke({"messages": "Refund"}, {"configurable": {"thread_id": customer}})
        >>> page = list_approvals(gate, limit=2)
        >>> [request.thread_id for request in page + list_approvals(gate, after=page[-1])]
        ['asha', 'ravi', 'meera']
    """
    return run_sync(_page(graph, limit, after))


async def alist_approvals(
    graph: Graph, *, limit: int = 100, after: ApprovalRequest | None = None
) -> list[ApprovalRequest]:
    """`list_approvals`, for async programs, checkpointers and stores.

    Example:
        >>> import asyncio
        >>> from langgraph.checkpoint.memory import InMemorySaver
        >>> from langgraph.store.memory import InMemoryStore
        >>> from agentpatterns import make_approval_gate
        >>> gate = make_approval_gate("Paid.", checkpointer=InMemorySaver(), store=InMemoryStore())
        >>> asyncio.run(alist_approvals(gate))
        []
    """
    return await run_async(_page(graph, limit, after))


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
    wrapper's `from_child` must not count on their keys. A handoff that it makes is followed. If
    the update would overwrite a key that has no reducer and has changed since filing, the newer
    value stays, and the outcome is `partial`, `conflict`, with the detail `unwritten`.

    If the action raises or a limit cuts it off, its effect is unknown, so the request stays listed.
    That is so even if a wrapper's `on_error` has answered, or the user has written again.

    When the outermost graph is a pattern, a decision waits for the thread as a turn does. Under a
    hand-written root, keeping `invoke` from starting at that same moment is up to you, and a run
    with `durability="exit"` cannot be seen to be running.

    Args:
        graph: The outermost graph, which has the checkpointer and the store.
        config: Names the thread. Its callbacks and settings reach the action.
        request_id: From `pending_approvals` or `list_approvals`.
        decision: `{"type": "approve"}`, `{"type": "reject", "message": ...}` (the message is
            optional), `{"type": "edit", "edited_action": {"name": ..., "args": {...}}}` or, for a
            tool, `{"type": "respond", "message": ...}`.
        by: Who decided, as plain data, for the `approvals` detail. It is recorded, not verified.
        context: The runtime context, which LangGraph does not keep across a pause.
        retry: Run a decided request's action again, with the same `idempotency_key()`. Pass the
            decision that stands. If its paused run is over, the action runs as a filed one does.
        give_up: Close a decided request whose action is not to be run again. Pass the decision that
            stands. Nothing runs, and an equal request can be made anew.

    Returns:
        What `invoke` would.

    Raises:
        StaleApprovalError: If the request is decided, expired, cancelled or unknown.
        InvalidDecisionError: If the decision is malformed. The request stays open.
        MisuseError: If a deploy has moved or replaced the gate. Its request can still be rejected.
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
    review = ThreadReview(graph, config)
    return [_as_public(review.thread.id, opened) for opened in (yield from review.open_requests())]


def _page(graph: Graph, limit: int, after: ApprovalRequest | None) -> Flow[list[ApprovalRequest]]:
    require_count("limit", limit)
    require_instance("after", after, ApprovalRequest | None, "the last request of the page before")
    saver_with_requests(graph, {})
    if graph.store is None:
        raise MisuseError("The list of all threads' requests is kept in a store. Pass store=.")
    notices = yield from Inbox(graph.store).notices()
    start = 0
    if after:
        start = bisect_right(notices, (after.created_at, after.thread_id, after.id), key=sort_key)
    page: list[ApprovalRequest] = []
    while wanted := notices[start : start + limit - len(page)]:
        start += len(wanted)
        page += yield from _still_open(graph, wanted)
    return page


def _still_open(graph: Graph, notices: list[Notice]) -> Flow[list[ApprovalRequest]]:
    """Notices that point to nothing are removed, so that no later page pays for them."""
    by_thread: dict[str, set[str]] = {}
    for notice in notices:
        by_thread.setdefault(notice["thread_id"], set()).add(notice["id"])
    found: list[ApprovalRequest] = []
    for thread_id, ids in by_thread.items():
        review = ThreadReview(graph, {"configurable": {"thread_id": thread_id}})
        listed = yield from review.open_requests(ids)
        found += map(partial(_as_public, thread_id), listed)
        for id in ids - {opened.id for opened in listed}:
            if (yield from review.is_gone(id)):
                yield from review.requests.leave_inbox(id)
    return sorted(found, key=lambda request: (request.created_at, request.thread_id, request.id))


def _as_public(thread_id: str, opened: OpenRequest) -> ApprovalRequest:
    request, listing = opened.request, opened.entry["listing"]
    return ApprovalRequest(
        id=opened.id,
        description=request["description"],
        args=request["args"],
        decision=cast(Decision, opened.verdict["decision"]) if opened.verdict else None,
        name=request["name"],
        thread_id=thread_id,
        created_at=listing["created_at"],
        expires_at=as_iso(listing["expires_at"]) if listing["expires_at"] else None,
    )
