"""`update_state` on a pattern that is in the middle of a turn."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.constants import START
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, StateUpdate

from agentpatterns._core.engine import checkpointer_of, waiting_tasks
from agentpatterns._core.flow import Flow, method


def keeping_its_place(
    graph: CompiledStateGraph[Any, Any, Any, Any], config: RunnableConfig, update: StateUpdate
) -> Flow[StateUpdate]:
    """The same update, after which the tasks that were waiting still wait.

    LangGraph finds what runs after an update by following edges. A pattern's nodes choose their
    successors as they run, so a paused turn would end in silence.
    """
    values, as_node = update[:2]
    where = config.get("configurable", {})
    saver = checkpointer_of(config) or (None if where.get("checkpoint_ns") else graph.checkpointer)
    if as_node or isinstance(values, Command) or not saver or saver is True:
        return update
    saved = yield from method(
        saver, "get_tuple", {"configurable": {**where, "thread_id": str(where["thread_id"])}}
    )
    if saved is None or START in saved.checkpoint["channel_values"]:
        return update
    has_edges = {source for source, _ in graph.builder.edges}
    dead_end = next(node for node in graph.builder.nodes if node not in has_edges)
    command: Any = Command(update=values, goto=waiting_tasks(saved.checkpoint))
    return StateUpdate(command, dead_end)
