"""What happens around each call that may have an effect, the library's own and anyone else's."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.tracers.context import register_configure_hook
from langgraph.types import Command

from agentpatterns._base.flow import Flow, in_event_loop
from agentpatterns._base.values import fields_of
from agentpatterns._core.limits.deadline import count_as_running
from agentpatterns._core.messages.results import safe_result, value_text
from agentpatterns._core.state.message_changes import identified
from agentpatterns._core.state.reducers import Write
from agentpatterns._core.steps.placement import destinations
from agentpatterns._core.turns.idempotency import asked_for, is_own_call, key_of_foreign_call
from agentpatterns._core.turns.turn import Turn
from agentpatterns._langgraph.callbacks import FlowCallback, hide_refusals
from agentpatterns._langgraph.graphs import overwrite, overwritten
from agentpatterns._langgraph.runs import RootRun, checkpoints_saved, on_graphs_event_loop
from agentpatterns._langgraph.save_queue import with_earlier_saves, with_next_saves
from agentpatterns._langgraph.tasks import task_namespace

_watching: ContextVar["CallWatcher | None"] = ContextVar("agentpatterns_calls", default=None)
_MAX_RESULT_CHARS = 50_000
_REPLY_KEYS = ("messages", "structured_response")


def begin_call(key: str, call: ToolCall) -> Flow[None]:
    """Call this last before an effect. A crash after it leaves the call's key as it is."""
    if turn := Turn.around():
        yield from turn.check()
        plain = {"id": call["id"], "name": call["name"], "args": call["args"]}
        record = {"key": key, "task": task_namespace(), "call": plain}
        yield from with_earlier_saves(turn.record(record))
        yield from checkpoints_saved()
        yield from turn.check()


def finish_call(key: str, result: ToolMessage, **more: Any) -> Flow[None]:
    """For the flow of a pattern's node."""
    return with_next_saves(_record_result(key, result, **more))


def _record_result(key: str, result: ToolMessage, **more: Any) -> Flow[None]:
    if turn := Turn.around():
        plain = {"content": result.content, "status": result.status}
        yield from turn.record_result({"key": key, "result": plain, **more})


def updates_to_keep(writes: Iterable[Write]) -> dict[str, Any]:
    """What `finish_call` takes so that a tool's writes join the thread along with its result.

    Each has the version of its key in the outermost graph. For as long as that stays the same, the
    write has not arrived there, and neither has a newer one.
    """
    kept = [
        [to.key, overwrite(value) if replaces else value, RootRun().version(to.key), to.reducer_at]
        for key, (replaces, value) in ((key, overwritten(write)) for key, write in writes)
        if key not in _REPLY_KEYS
        for to in destinations(key, replaces=replaces)
        if to.key not in _REPLY_KEYS
    ]
    return {"updates": kept} if kept else {}


class CallWatcher(BaseCallbackHandler):
    """Refuses the calls of a run that is over, and records those that a foreign agent makes."""

    raise_error = run_inline = True
    ignore_chain = ignore_retriever = ignore_custom_event = True

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self.tool_runs: set[UUID] = set()  # those that are running
        self._keys: dict[UUID, str] = {}
        self._on_threads: dict[UUID, Future[None]] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Have it hear of the calls that bring their own callbacks too."""
        token = _watching.set(self)
        try:
            yield
        finally:
            _watching.reset(token)

    @FlowCallback
    def on_chat_model_start(self, *_: Any, **__: Any) -> Flow[None] | None:
        return self._check()

    on_llm_start = on_chat_model_start

    def on_llm_new_token(self, *_: Any, **__: Any) -> None:
        self._turn.raise_if_over()

    @FlowCallback
    def on_tool_start(
        self, tool: Any, text: str, *, run_id: UUID, **details: Any
    ) -> Flow[None] | None:
        self.tool_runs.add(run_id)
        call_id, turn = details.get("tool_call_id"), self._turn
        if not call_id or is_own_call(call_id):
            return self._check()
        if not in_event_loop() and (running := count_as_running()):
            self._on_threads[run_id] = running
        if not (turn.saver and Turn.around() is turn):
            return self._check()
        self._keys[run_id] = key = key_of_foreign_call(call_id)
        call = asked_for(call_id) or {"id": call_id, "name": tool["name"], "args": {}}
        return on_graphs_event_loop(begin_call(key, call))

    @FlowCallback
    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> Flow[None] | None:
        self._note_end(run_id)
        if key := self._keys.pop(run_id, None):
            result = next(results_of_tool(output), None) or ToolMessage("Done.", tool_call_id="")
            result = safe_result(result, _MAX_RESULT_CHARS)
            updates = updates_to_keep(_writes_of_tool(output))
            return on_graphs_event_loop(_record_result(key, result, **updates))
        return None

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._note_end(run_id)

    def _note_end(self, run_id: UUID) -> None:
        self.tool_runs.discard(run_id)
        if running := self._on_threads.pop(run_id, None):
            running.set_result(None)

    def _check(self) -> Flow[None] | None:
        self._turn.raise_if_over()
        lease = self._turn.lease
        return on_graphs_event_loop(self._turn.check()) if lease and not lease.is_trusted else None


def _writes_of_tool(output: Any) -> Iterator[Write]:
    for part in output if isinstance(output, list) else [output]:
        if isinstance(part, Command) and not part.graph:
            yield from (fields_of(part.update) or {}).items()


def results_of_tool(output: Any) -> Iterator[ToolMessage]:
    """A tool gives a message, commands that hold one, or a bare value if it had no call id."""
    if isinstance(output, ToolMessage):
        yield output
    elif isinstance(output, Command):
        written = overwritten((fields_of(output.update) or {}).get("messages", []))[1]
        yield from (message for message in identified(written) if isinstance(message, ToolMessage))
    elif isinstance(output, list) and output and isinstance(output[0], ToolMessage | Command):
        for part in output:
            yield from results_of_tool(part)
    else:
        yield ToolMessage(value_text(output), tool_call_id="")


register_configure_hook(_watching, inheritable=True)
hide_refusals(CallWatcher)
