"""How the runs around a task save and end, which LangGraph tells no task."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast

from langchain_core.tracers.event_stream import _AstreamEventsCallbackHandler
from langchain_core.tracers.log_stream import LogStreamCallbackHandler
from langgraph.channels import LastValue
from langgraph.checkpoint.base import CheckpointTuple, get_checkpoint_id
from langgraph.errors import GraphInterrupt
from langgraph.pregel._loop import AsyncPregelLoop

from agentpatterns._base.errors import mark_as_storage_error
from agentpatterns._base.flow import (
    Flow,
    event_loop,
    in_event_loop,
    perform,
    result_of,
    run_async,
    run_sync,
    running_out,
)
from agentpatterns._langgraph.levels import loops_around, outermost_loop
from agentpatterns._langgraph.savers import storage_call
from agentpatterns._langgraph.tasks import INTERRUPT, NO_TASK, is_resume

T = TypeVar("T")

_CONVERTS = "_agentpatterns_converts"
_DEPARTURE = "_agentpatterns_departure"
_SHARED = "_agentpatterns_shared"


def is_abandoned() -> bool:
    """Whether the caller of a graph around this task has cancelled it or closed its stream.

    A sync run then still works through its queued tasks. A graph is watched from the first time
    that one of its tasks asks.
    """
    departures = [_Departure.of(loop) for loop in loops_around()]
    return any(departure.has_happened for departure in departures)


class _Departure:
    """Sits on top of a graph's exit stack, so it hears of an exit before the wait for the tasks."""

    has_happened = False

    @staticmethod
    def of(loop: Any) -> "_Departure":
        departure: _Departure | None = vars(loop).get(_DEPARTURE)
        if departure is None:
            departure = vars(loop).setdefault(_DEPARTURE, _Departure())
            if loop.stack._exit_callbacks:
                loop.stack.push(departure._note)
            else:  # it is waiting for its tasks already
                departure.has_happened = True
        return departure

    def _note(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.has_happened = error is not None and not isinstance(error, Exception)


def found_write_to(channel: str) -> bool:
    """Whether this task's graph found such a write beside the checkpoint that it resumed from."""
    return any(write[1] == channel for write in next(loops_around()).checkpoint_pending_writes)


def is_only_task() -> bool:
    """Whether this task's own graph has no other in the same superstep."""
    return len(next(loops_around()).tasks) == 1


def runs_alone() -> bool:
    """Whether no graph around this task has another in the same superstep."""
    return all(len(loop.tasks) == 1 for loop in loops_around())


def save_writes_as(convert: Callable[[Any, Any], Any], config: Any) -> None:
    """Have a task's graph give its saver `convert(channel, write)`. Streams show the write."""
    loop = next(loops_around(config))
    put = loop.checkpointer_put_writes

    def converting(config: Any, writes: Any, *task: str) -> Any:
        return put(config, [(k, convert(loop.specs.get(k), write)) for k, write in writes], *task)

    if put and not vars(loop).get(_CONVERTS):
        vars(loop).update({"checkpointer_put_writes": converting, _CONVERTS: True})


def checkpoints_saved() -> Flow[None]:
    """Wait until the saver has the checkpoints that lead to this task, and raise if it failed."""
    for loop in loops_around():
        yield from _checkpoint_saved(loop)


def _checkpoint_saved(loop: Any) -> Flow[None]:
    saving = getattr(loop, "_put_checkpoint_fut", None)
    if saving is None:
        return
    if not saving.done():
        if isinstance(saving, asyncio.Future) and _would_block(saving, (yield from event_loop())):
            return
        yield from running_out(result_of(_when_done(saving)))
    if not saving.cancelled() and (error := saving.exception()):
        mark_as_storage_error(error)
        raise error


def _would_block(future: asyncio.Future[Any], driver: object) -> bool:
    """A sync `invoke` in an async node holds up the event loop that it would wait for."""
    return driver is None and in_event_loop() and asyncio.get_running_loop() is future.get_loop()


def _when_done(future: asyncio.Future[Any] | Future[Any]) -> Future[None]:
    """A future that any thread or event loop may wait for, and cancel without harm."""
    done: Future[None] = Future()

    def notify(_: object) -> None:
        if done.set_running_or_notify_cancel():
            done.set_result(None)

    if isinstance(future, asyncio.Future):
        future.get_loop().call_soon_threadsafe(future.add_done_callback, notify)
    else:
        future.add_done_callback(notify)
    return done


def raise_hidden_errors(config: Any) -> None:
    """Have each graph around a task raise if a write of its fails, as a paused subgraph would not.

    Its executor raises only if it is left with no exception, so it is left once more, last of all.
    """

    def again(leave: Callable[..., Any], *ending: object) -> Any:
        return leave(None, None, None) if isinstance(ending[1], GraphInterrupt) else leave(*ending)

    for loop in loops_around(config):
        executor, is_sync = loop.submit.__self__, not isinstance(loop, AsyncPregelLoop)
        leave = executor.__exit__ if is_sync else executor.__aexit__
        loop.stack._exit_callbacks.appendleft((is_sync, partial(again, leave)))


def on_graphs_event_loop(flow: Flow[None]) -> Flow[None]:
    """For the callbacks of a sync call in an async graph, whose saver may have no sync methods."""
    loop: Any = next(loops_around(), None)
    if not isinstance(loop, AsyncPregelLoop) or (yield from event_loop()):
        return (yield from flow)
    executor: Any = loop.submit.__self__  # type: ignore[attr-defined]
    done = asyncio.run_coroutine_threadsafe(run_async(flow), executor.loop)
    if not in_event_loop():  # or it would wait for itself
        yield from result_of(done)
    return None


class RootRun:
    """The run of the outermost graph around a task."""

    def __init__(self, config: Any = None) -> None:
        self._loop = outermost_loop(config)

    @property
    def is_resumed(self) -> bool:
        return is_resume(self._loop.input)

    @property
    def follows_update(self) -> bool:
        """Whether this superstep begins at a checkpoint that `update_state` made."""
        return bool(self._loop.checkpoint_metadata.get("source") == "update")

    @property
    def started_from(self) -> str | None:
        """The id of the checkpoint that the run found."""
        return get_checkpoint_id(self._loop._initial_checkpoint_config)

    @property
    def nodes(self) -> Mapping[str, Any]:
        nodes: Mapping[str, Any] = self._loop.nodes
        return nodes

    @property
    def messages(self) -> Any:
        """As they are in this superstep, or None if the graph has no such key."""
        channel = self._loop.channels.get("messages")
        return channel and (channel.get() if channel.is_available() else [])

    def values(self) -> dict[str, Any]:
        """The keys that have a value, as they are in this superstep."""
        channels, keys = self._loop.channels, self._loop.stream_keys
        return {key: channels[key].get() for key in keys if channels[key].is_available()}

    def reduces(self, key: str) -> bool:
        return not isinstance(self._loop.channels[key], LastValue)

    def version(self, key: str) -> object:
        """It changes whenever the key is written."""
        return self._loop.checkpoint["channel_versions"].get(key)

    def versions_at_start(self, saver: Any) -> Flow[dict[str, Any]]:
        saved = yield from storage_call(saver, "get_tuple", self._loop._initial_checkpoint_config)
        return _versions_in(saved, self.is_resumed) if saved else {}

    def channel(self, key: str) -> object:
        return self._loop.channels.get(key)

    def write_if_cut_short(self, key: str, value: Any) -> None:
        """Save a write that takes effect only if this superstep pauses or never ends.

        It is stored as the update of a `Command` is, so `get_state`, a resume and new input all
        begin by applying it.
        """
        self._loop.put_writes(NO_TASK, [(key, value)])

    def shared(self, make: Callable[[], T]) -> T:
        """One `make()` for all the tasks of the run."""
        attributes = vars(self._loop)
        if _SHARED not in attributes and attributes.setdefault(_SHARED, made := make()) is made:
            self._loop.stack.callback(attributes.pop, _SHARED)
        return cast(T, attributes[_SHARED])

    def on_rest(self, last_write: Callable[[str | None], Flow[None] | None]) -> None:
        """When the run finishes or pauses, run a flow after its last checkpoint.

        `last_write` gets the id of the checkpoint that the run is paused at, or None.
        """
        loop = self._loop

        def after_checkpoint(flow: Flow[None]) -> Flow[None]:
            yield from _checkpoint_saved(loop)
            yield from flow

        def on_exit(kind: object, error: BaseException | None, traceback: object) -> None:
            is_paused = isinstance(error, GraphInterrupt)
            if not is_paused and (error or loop.status != "done"):
                return
            if flow := last_write(loop.checkpoint["id"] if is_paused else None):
                drive = run_async if isinstance(loop, AsyncPregelLoop) else run_sync
                loop.submit(drive, after_checkpoint(flow))

        loop.stack.push(on_exit)

    def wind_up(self, error: BaseException) -> Flow[None]:
        """Cancel the tasks and wait for the writes, which anyio's cancel keeps LangGraph from."""
        if isinstance(self._loop, AsyncPregelLoop):
            leave = partial(self._loop.stack.__aexit__, type(error), error, error.__traceback__)
            yield from perform(lambda: None, leave)
        with suppress(Exception):  # the run has an error to raise already
            yield from _checkpoint_saved(self._loop)


def tells_of_pause(chunk: Any) -> bool:
    """Whether a chunk of any stream mode and version has `__interrupt__`."""
    if isinstance(chunk, tuple) and chunk:
        chunk = chunk[-1]
    if isinstance(chunk, dict) and "ns" in chunk and "data" in chunk:
        return bool(chunk.get("interrupts")) or tells_of_pause(chunk["data"])
    return isinstance(chunk, dict) and INTERRUPT in chunk


def is_on_graph_server(config: Mapping[str, Any]) -> bool:
    """Whether the graph server started the run. It queues the runs of a thread itself."""
    return {"assistant_id", "graph_id", "run_id"} <= set(config.get("configurable", {}))


def committed_state(graph: Any, saver: Any, config: Mapping[str, Any]) -> Flow[tuple[Any, Any]]:
    """The values that a new input is added to, without an unfinished superstep's, and versions."""
    settings = config["configurable"]
    where = {**settings, "thread_id": str(settings["thread_id"]), "checkpoint_ns": ""}
    if (saved := (yield from storage_call(saver, "get_tuple", {"configurable": where}))) is None:
        return {}, {}
    at = {"configurable": {**where, **saved.config["configurable"]}}
    return (yield from storage_call(graph, "get_state", at)).values, _versions_in(saved)


def _versions_in(saved: CheckpointTuple, is_resumed: bool = False) -> dict[str, Any]:
    """The writes beside it that a run applies change their keys too, though they have none."""
    updated = (key for task, key, _ in saved.pending_writes or () if is_resumed or task == NO_TASK)
    return {**saved.checkpoint["channel_versions"], **dict.fromkeys(updated, "updated")}


def is_read_through_a_queue(config: Mapping[str, Any]) -> bool:
    """Whether `astream_events` or `astream_log` runs the graph, so no reader holds it up."""
    callbacks = config.get("callbacks") or ()
    queues = _AstreamEventsCallbackHandler | LogStreamCallbackHandler
    return any(isinstance(handler, queues) for handler in getattr(callbacks, "handlers", callbacks))
