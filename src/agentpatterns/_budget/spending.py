"""Reading and removing stored allowances, from outside a run."""

from collections.abc import Iterator
from typing import Any

from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore

from agentpatterns._base.errors import MisuseError
from agentpatterns._base.flow import Flow, event_loop, run_async, run_sync
from agentpatterns._base.stored import BUDGET_NAMESPACE
from agentpatterns._base.validation import require_instance
from agentpatterns._budget.account import Terms, is_key
from agentpatterns._budget.amounts import as_usage, total
from agentpatterns._budget.ledger import Storage, allowance_namespace, read_ledger, thread_namespace
from agentpatterns._core.steps.spec import spec_of
from agentpatterns._langgraph.graphs import AnyGraph


def spending(graph: AnyGraph, name: str, key: object) -> dict[str, Any]:
    """Read what the allowance of a thread or a key has spent, over all runs and processes.

    Args:
        graph: A graph that is or holds the budget, compiled with the store.
        name: The `name` that was given to `with_budget`.
        key: What the budget's `per` function returns or, for `per="thread"`, the thread's id.

    Returns:
        `model_calls`, `tool_calls`, `tokens`, `cost` and `seconds`, as in the detail `usage`. They
        are 0 for a key that has spent nothing. A call that has not reported back counts with its
        estimated input. `cost` is `None` if a model had no price.

    Raises:
        ValueError: If neither the graph nor the store knows a budget of that name.

    Example:
        >>> from langgraph.store.memory import InMemoryStore
        >>> from agentpatterns import Budget, make_tool_agent_subgraph, with_budget
        >>> from agentpatterns.testing import ScriptedChatModel
        >>> agent = make_tool_agent_subgraph(ScriptedChatModel(["Hello."], usage=(90, 10)), [])
        >>> budget = Budget(tokens=1000, per=lambda state: "asha")
        >>> graph = with_budget(agent, budget, name="monthly", store=InMemoryStore())
        >>> _ = graph.invoke({"messages": "Hi"})
        >>> spending(graph, "monthly", "asha")["tokens"]
        100
    """
    return run_sync(_spending(graph, name, key))


async def aspending(graph: AnyGraph, name: str, key: object) -> dict[str, Any]:
    """The async form of `spending`."""
    return await run_async(_spending(graph, name, key))


def _spending(graph: AnyGraph, name: str, key: object) -> Flow[dict[str, Any]]:
    require_instance("graph", graph, Pregel, "a compiled graph")
    if not is_key(key):
        raise TypeError(f"key must be a str, an int or a tuple of those, not {key!r:.60}.")
    visible = [(terms, store) for terms, store in _allowances(graph) if terms.name == name]
    store = graph.store or next((store for _, store in visible if store), None)
    if store is None:
        raise MisuseError("Spending is kept in a store. Pass the graph that has store=.")
    storage = Storage(store, (yield from event_loop()))
    kinds = {"thread" if terms.budget.per == "thread" else "key" for terms, _ in visible}
    parts = []
    for kind in kinds or ("thread", "key"):  # a tool or a function may hide the budget
        reading = yield from read_ledger(storage, allowance_namespace(name, kind, key))
        parts += [reading.spent, *(claim["spent"] for claim in reading.claims.values())]
    if not (visible or any(total(*parts).values())):
        names = sorted({terms.name for terms, _ in _allowances(graph)})
        raise ValueError(f"name must be that of a budget per thread or key {names}, not {name!r}.")
    return as_usage(total(*parts))


def forget_thread(graph: AnyGraph, thread_id: object) -> Flow[None]:
    """Remove a thread's allowances and the meters of its turns. Those of other keys stay."""
    allowances = list(_allowances(graph))
    stores = {id(s): s for s in (graph.store, *(store for _, store in allowances)) if s}
    own = thread_namespace(thread_id)
    # Version 0.1 did not note a thread's allowances, so only their names can find them.
    named = {allowance_namespace(terms.name, "thread", thread_id) for terms, _ in allowances}
    for store in stores.values():
        storage = Storage(store, (yield from event_loop()))
        notes = [item.value for item in (yield from storage.items(own))]
        noted = {(*BUDGET_NAMESPACE, note["allowance"]) for note in notes if "allowance" in note}
        for namespace in (*named | noted, own):  # the notes go last, in case this is cut short
            items = yield from storage.items(namespace)
            yield from storage.put(namespace, dict.fromkeys(item.key for item in items))


def _allowances(graph: AnyGraph) -> Iterator[tuple[Terms, BaseStore | None]]:
    """The budgets per thread or key that can be seen in a graph, each with its own store."""
    for part in (graph, *(below for _, below in graph.get_subgraphs(recurse=True))):
        terms = spec.handle if (spec := spec_of(part)) else None
        if isinstance(terms, Terms) and terms.budget.per != "turn":
            yield terms, getattr(part, "store", None)
