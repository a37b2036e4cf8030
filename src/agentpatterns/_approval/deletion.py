"""Removing a thread, and all that the library keeps about it."""

from langchain_core.runnables import RunnableConfig

from agentpatterns._approval.thread_review import ThreadReview
from agentpatterns._base.flow import Flow, run_async, run_sync
from agentpatterns._budget.spending import forget_thread
from agentpatterns._core.builder.graph import Graph
from agentpatterns._core.turns.lease import Lease, holding_thread
from agentpatterns._langgraph.savers import storage_call


def delete_thread(graph: Graph, config: RunnableConfig) -> None:
    """Remove a thread from the checkpointer, and all that the library keeps about it in the store.

    Its open requests and its own allowances go with it. An allowance that is shared by key, such
    as a customer's, stays. It waits for a run that has the thread, as a turn does. If it raises,
    call it again. A thread that does not exist is no error.

    Args:
        graph: The outermost graph, which has the checkpointer and the store.
        config: Names the thread.

    Example:
        >>> from langgraph.checkpoint.memory import InMemorySaver
        >>> from langgraph.store.memory import InMemoryStore
        >>> from agentpatterns import list_approvals, make_approval_gate
        >>> gate = make_approval_gate("Paid.", checkpointer=InMemorySaver(), store=InMemoryStore())
        >>> config = {"configurable": {"thread_id": "1"}}
        >>> _ = gate.invoke({"messages": "Refund me"}, config)
        >>> delete_thread(gate, config)
        >>> gate.get_state(config).values, list_approvals(gate)
        ({}, [])
    """
    run_sync(_deletion(graph, config))


async def adelete_thread(graph: Graph, config: RunnableConfig) -> None:
    """`delete_thread`, for async programs, checkpointers and stores.

    Example:
        >>> import asyncio
        >>> from langgraph.checkpoint.memory import InMemorySaver
        >>> from agentpatterns import make_approval_gate
        >>> gate = make_approval_gate("Paid.", checkpointer=InMemorySaver())
        >>> asyncio.run(adelete_thread(gate, {"configurable": {"thread_id": "1"}}))
    """
    await run_async(_deletion(graph, config))


def _deletion(graph: Graph, config: RunnableConfig) -> Flow[None]:
    review = ThreadReview(graph, config)
    thread = review.thread

    def delete(held: RunnableConfig) -> Flow[None]:
        yield from review.requests.forget()
        yield from forget_thread(graph, thread.id)
        deletion, lease = storage_call(thread.saver, "delete_thread", thread.id), Lease.lent(held)
        yield from lease.end_with(deletion) if lease else deletion

    return holding_thread(thread, review.config, delete)
