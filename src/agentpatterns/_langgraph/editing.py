"""`update_state` in the middle of a turn, on a pattern or on a graph around one."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint, CheckpointTuple, get_checkpoint_id
from langgraph.constants import END, START
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, PregelTask, Send, StateSnapshot, StateUpdate

from agentpatterns._base.errors import MisuseError
from agentpatterns._base.flow import Flow, method
from agentpatterns._base.scope import setting
from agentpatterns._base.stored import PROGRESS_CHANNEL
from agentpatterns._langgraph.graphs import is_reserved_node_name
from agentpatterns._langgraph.levels import loops_around
from agentpatterns._langgraph.records import Thread
from agentpatterns._langgraph.savers import storage_call
from agentpatterns._langgraph.tasks import (
    INTERRUPT,
    at_latest_checkpoint,
    checkpointer_of,
    task_namespace,
)

_TRIGGER = "branch:to:"
_JOIN = "join:"
_INPUT = "__input__"
_SENDS = "__pregel_tasks"
_UPDATES = 20  # in a row, past which a pause is not looked for

Updates: TypeAlias = Sequence[Sequence[StateUpdate]]  # by superstep


def update_in_place(
    graph: CompiledStateGraph[Any, Any, Any, Any],
    config: RunnableConfig,
    supersteps: Updates,
    apply: Callable[[Updates], Flow[RunnableConfig]],
) -> Flow[RunnableConfig]:
    """Apply an update, after which waiting tasks still wait and finished ones stay finished.

    LangGraph finds what runs after an update by following edges. A pattern's nodes choose their
    successors as they run, so a paused turn would end in silence. It also discards the writes of
    tasks that finished beside the paused one, so a tool that has paid would pay again.
    """
    updates = [update for superstep in supersteps for update in superstep]
    (values, as_node), is_bulk = updates[0][:2], len(updates) > 1
    where = config.get("configurable", {})
    saver = checkpointer_of(config) or (None if where.get("checkpoint_ns") else graph.checkpointer)
    if (isinstance(values, Command) and not is_bulk) or not saver or saver is True:
        return (yield from apply(supersteps))
    saved = yield from method(
        saver, "get_tuple", {"configurable": {**where, "thread_id": str(where["thread_id"])}}
    )
    if saved and (as_node or is_bulk):  # with no name, LangGraph would choose a node
        yield from _refuse_as_node(graph, saver, saved, as_node or START)
    if as_node or is_bulk or saved is None or START in saved.checkpoint["channel_values"]:
        return (yield from apply(supersteps))
    own = {"thread_id": str(where["thread_id"]), "checkpoint_ns": task_namespace(saved.config)}
    now = {"configurable": {**at_latest_checkpoint(where), **own}}
    latest = (yield from method(saver, "get_tuple", now)) if get_checkpoint_id(config) else saved
    is_fork = latest.checkpoint["id"] != saved.checkpoint["id"]  # it is meant to start again
    paused = {task for task, channel, _ in saved.pending_writes or () if channel == INTERRUPT}
    if paused and not is_fork:
        yield from _refuse_if_paused_inside(graph, saver, now)

    has_edges = {source for source, _ in graph.builder.edges}
    dead_end = next(node for node in graph.builder.nodes if node not in has_edges)
    command: Any = Command(update=values, goto=waiting_tasks(saved.checkpoint))

    def tasks_at(checkpoint: RunnableConfig) -> Flow[dict[object, str]]:
        at = {"configurable": {**where, **checkpoint["configurable"]}}
        return {task.path: task.id for task in (yield from method(graph, "get_state", at)).tasks}

    finished: dict[str, list[tuple[str, Any]]] = {}
    for task, channel, value in saved.pending_writes or ():
        is_beside_pause = paused and task not in paused
        if channel in graph.channels and (is_beside_pause or not is_fork):
            finished.setdefault(task, []).append((channel, value))
    before = (yield from tasks_at(saved.config)) if finished else {}
    updated = yield from apply([[StateUpdate(command, dead_end)]])
    for path, task in ((yield from tasks_at(updated)) if before else {}).items():
        if writes := finished.get(before.get(path, "")):
            yield from method(saver, "put_writes", updated, writes, task)
    return updated


def without_replay(thread: Thread, graph: Any, config: RunnableConfig) -> Flow[RunnableConfig]:
    """Given the config that an update returned, LangGraph would run the finished tasks again."""
    where = config.get("configurable", {})
    if (named := where.get("checkpoint_id")) and (latest := (yield from thread.checkpoint(""))):
        written = {channel for _, channel, _ in latest.pending_writes or ()}
        is_as_updated = _is_update(latest.metadata) and written <= graph.channels.keys()
        if written and is_as_updated and latest.checkpoint["id"] == named:
            return {**config, "configurable": at_latest_checkpoint(where)}
    return config


def waiting_tasks(checkpoint: Checkpoint) -> list[str | Send]:
    """The nodes and `Send`s that run next from a checkpoint."""
    values = checkpoint["channel_values"]
    nodes = [key.removeprefix(_TRIGGER) for key in values if key.startswith(_TRIGGER)]
    return [*nodes, *values.get(_SENDS, ())]


def _is_paused(saved: CheckpointTuple) -> bool:
    return any(channel == INTERRUPT for _, channel, _ in saved.pending_writes or ())


def _has_ended(saved: CheckpointTuple) -> bool:
    """In a hand-written graph, a node may also wait at the start or behind an edge from several."""
    values = saved.checkpoint["channel_values"]
    is_joining = any(key.startswith(_JOIN) and values[key] for key in values)
    return not (waiting_tasks(saved.checkpoint) or is_joining or START in values)


def before_updates(
    saver: Any, saved: CheckpointTuple | None, running_at: str | None = None
) -> Flow[tuple[list[RunnableConfig], CheckpointTuple | None]]:
    """Walk back over updates that left the run waiting. Give the way, and where it ends.

    It ends at one where a run has paused, unless that is the caller's own at `running_at`.
    """
    way = []
    while saved and saved.parent_config and _is_update(saved.metadata):
        if saved.checkpoint["id"] != running_at and (_is_paused(saved) or _has_ended(saved)):
            break
        way.append(saved.parent_config)
        saved = yield from storage_call(saver, "get_tuple", saved.parent_config)
    return way, saved


def _refuse_as_node(graph: Any, saver: Any, saved: CheckpointTuple, as_node: str) -> Flow[None]:
    """No edge leads on from a node, so the run would end with no outcome, or start again."""
    is_own = as_node in (*graph.builder.nodes, START, _INPUT)
    if task_namespace(saved.config):
        loses_place = (is_own or as_node == END) and bool(waiting_tasks(saved.checkpoint))
    else:
        _, origin = yield from before_updates(saver, saved)
        loses_place = bool(is_own and origin and _is_paused(origin))
    if loses_place:
        raise MisuseError(
            "The pattern is in the middle of a turn, and an update as a node or in bulk would lose "
            "its place. Nothing was changed. Leave out as_node and make one update at a time, and "
            "it carries on from where it stopped. To end the turn, call update_state(config, None, "
            "as_node=END) with the config of the outermost graph."
        )


def _refuse_if_paused_inside(graph: Any, saver: Any, now: Mapping[str, Any]) -> Flow[None]:
    """An update gives the waiting tasks new ids, under which their graphs would start again."""
    latest = yield from method(graph, "get_state", now, subgraphs=True)
    for task in latest.tasks:
        if task.interrupts and (yield from _has_progress(saver, latest, task)):
            raise MisuseError(
                f"The thread is paused inside the graph at {task.name!r}, and an update here would "
                "make its finished steps run again. Nothing was changed. Update that graph, with "
                "the config in get_state(config, subgraphs=True).tasks, or wait for the turn's end."
            )


def _has_progress(saver: Any, state: StateSnapshot, task: PregelTask) -> Flow[bool]:
    """Whether a node has finished in a graph that `task` runs. A hidden one counts if it began."""
    if not isinstance(inner := task.state, StateSnapshot):
        where = state.config["configurable"]
        namespace = f"{where['checkpoint_ns']}|{task.name}:{task.id}".removeprefix("|")
        inside = {"configurable": {"thread_id": where["thread_id"], "checkpoint_ns": namespace}}
        return (yield from method(saver, "get_tuple", inside)) is not None
    saved = yield from method(saver, "get_tuple", inner.config)
    seen = saved.checkpoint["versions_seen"] if saved else ()
    if not all(map(is_reserved_node_name, seen)) or len(inner.next) < len(inner.tasks):
        return True
    for below in inner.tasks:
        if (yield from _has_progress(saver, inner, below)):
            return True
    return False


def updated_since(
    thread: Thread, namespace: str, checkpoint_id: str, running_at: str | None = None
) -> Flow[bool]:
    """Whether a graph's checkpoints after that one are all updates that left its run waiting."""
    saved = yield from thread.checkpoint(namespace, checkpoint_id=running_at)
    way, _ = yield from before_updates(thread.saver, saved, running_at)
    return checkpoint_id in map(get_checkpoint_id, way)


def nested_checkpoints() -> dict[str, str]:
    """The checkpoint that each graph around this task is at, by namespace, but for the root's."""
    return {namespace: id for namespace, id in setting("checkpoint_map").items() if namespace}


def follows_update() -> bool:
    """Whether some graph around this task is at a checkpoint that `update_state` made."""
    return any(_is_update(loop.checkpoint_metadata) for loop in loops_around())


def own_state_was_updated() -> bool:
    """Whether this task's own graph is at an update or a fork, which may carry an update."""
    return next(loops_around()).checkpoint_metadata.get("source") in ("update", "fork")


def is_plain_replay() -> Flow[bool]:
    """True if no graph around this task is at an update, or at a fork that may carry one."""
    for loop in loops_around():
        source, parent = loop.checkpoint_metadata.get("source"), loop.prev_checkpoint_config
        if source == "fork" and parent:
            saved = yield from storage_call(loop.checkpointer, "get_tuple", parent)
            before = saved.checkpoint["channel_versions"] if saved else {}
            changed = dict(loop.checkpoint["channel_versions"].items() - before.items())
            if saved and not any(key in loop.stream_keys for key in changed):
                source = saved.metadata.get("source")
        if source in ("update", "fork"):
            return False
    return True


def _is_update(metadata: Mapping[str, Any]) -> bool:
    return metadata.get("source") == "update"


def root_task(config: Mapping[str, Any] | None = None) -> str:
    """The task of the outermost graph that a task runs in, as `node:id`."""
    return task_namespace(config).partition("|")[0]


def mark_progress(thread: Thread, config: Mapping[str, Any]) -> Flow[None]:
    """Note, beside a hand-written root's checkpoint, that its paused task has finished steps."""
    address = thread.address("", checkpoint_id=config["configurable"]["checkpoint_map"][""])
    mark = (PROGRESS_CHANNEL, root_task(config).partition(":")[0])
    yield from storage_call(thread.saver, "put_writes", address, [mark], str(uuid.uuid4()))


def refuse_restart(thread: Thread, config: Mapping[str, Any]) -> Flow[None]:
    """A hand-written root cannot refuse the update, so the pattern refuses to start again."""
    node, recent = root_task(config).partition(":")[0], (yield from thread.recent("", _UPDATES))
    at = config["configurable"]["checkpoint_map"][""]
    for update, before in pairwise(recent):
        parent = update.parent_config and get_checkpoint_id(update.parent_config)
        if update.checkpoint["id"] > at:
            continue
        if not _is_update(update.metadata) or parent != before.checkpoint["id"]:
            return  # no pause came before the update, or it is a fork and is meant to start again
        if any(write[1:] == (PROGRESS_CHANNEL, node) for write in before.pending_writes or ()):
            raise MisuseError(
                f"The thread was paused inside {node!r}, and after update_state its finished steps "
                "would run again, so nothing ran. Send the change with the answer, as "
                "Command(resume=..., update=...), to the checkpoint from before the update: add "
                f'"checkpoint_id": "{parent}" to configurable. Or send a new message.'
            )
