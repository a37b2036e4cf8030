"""The events of a turn: what a browser may be told of it, and nothing else."""

from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

from langchain_core.runnables import RunnableConfig
from langgraph.types import Interrupt
from typing_extensions import TypedDict

from agentpatterns._approval.decisions import EXPIRED
from agentpatterns._approval.reviewing import apending_approvals, pending_approvals
from agentpatterns._base.flow import Flow, perform
from agentpatterns._base.outcome import Status, is_outcome, outcome
from agentpatterns._base.values import fields_of
from agentpatterns._core.limits.visibility import GIVEN_UP
from agentpatterns._langgraph.tasks import Path
from agentpatterns._streaming.listener import ToolChanged, ToolListener
from agentpatterns._streaming.reader import Reader

# The reason of any other rejection may be a reviewer's message.
_OWN_REJECTIONS = (EXPIRED, "input_checks", "output_checks")


class TextEvent(TypedDict):
    type: Literal["text"]
    text: str


class ToolStartedEvent(TypedDict):
    type: Literal["tool_started"]
    id: str
    name: str


class ToolFinishedEvent(TypedDict):
    type: Literal["tool_finished"]
    id: str
    name: str
    status: Literal["success", "error"]


class ProgressEvent(TypedDict):
    type: Literal["progress"]
    done: int
    failed: int
    total: int


class ApprovalEvent(TypedDict):
    type: Literal["approval"]
    id: str
    name: str


class DoneEvent(TypedDict):
    type: Literal["done"]
    status: Status | Literal["paused"]
    reason: str | None


TurnEvent: TypeAlias = (
    TextEvent | ToolStartedEvent | ToolFinishedEvent | ProgressEvent | ApprovalEvent | DoneEvent
)
"""What `stream_turn` yields. Its `type` says which other keys it has."""


class TurnReader:
    """Reads a run's streams for its events. Each is built here, so nothing gets in unasked."""

    def __init__(self, graph: Any, input: Any, config: RunnableConfig | None) -> None:
        self._graph, self._thread = graph, config or {}
        self._reply = Reader(graph, input, config, ToolListener())
        self.config = self._reply.config
        self._running: dict[tuple[Path, str], ToolChanged] = {}
        self._pauses: list[Interrupt] | None = None
        self._filed: set[str | None] = set()
        self._reviewers_messages: list[str | None] = []
        self._outcome = outcome("ok")

    def read(self, path: Path, mode: str, chunk: Any) -> Iterator[TurnEvent]:
        if mode == "updates":  # a task has ended, so a call of its that raised is not tried again
            for (where, _), call in list(self._running.items()):
                if where == path and call.state == "raised":
                    yield from self._read_tool(path, call._replace(state="error"))
            if not path and "__interrupt__" in chunk:
                self._pauses = [*(self._pauses or ()), *chunk["__interrupt__"]]
        for text in self._reply.read(path, mode, chunk):
            yield TextEvent(type="text", text=text)
        if mode == "values":
            self._read_outcome(path, (fields_of(chunk) or {}).get("outcome"))
        elif isinstance(chunk, ToolChanged):
            yield from self._read_tool(path, chunk)
        elif mode == "custom" and isinstance(chunk, dict):
            yield from self._read_report(path, chunk)

    def rest(self) -> Flow[list[TurnEvent]]:
        texts = yield from self._reply.rest()
        events: list[TurnEvent] = [TextEvent(type="text", text=text) for text in texts]
        for (path, _), call in list(self._running.items()):  # a limit stopped these
            events += self._read_tool(path, call._replace(state="error"))
        return [*events, *(yield from self._approvals()), self._done()]

    def _read_report(self, path: Path, report: dict[str, Any]) -> Iterator[TurnEvent]:
        if report.get("type") == "map_progress":
            match {"failed": 0, **report}:  # a user's own event may have this type too
                case {"done": int(done), "failed": int(failed), "total": int(total)}:
                    yield ProgressEvent(type="progress", done=done, failed=failed, total=total)
        elif GIVEN_UP in report and (call := self._running.get((path, report[GIVEN_UP]))):
            yield from self._read_tool(path, call._replace(state="error"))

    def _read_tool(self, path: Path, call: ToolChanged) -> Iterator[TurnEvent]:
        before = self._running.pop((path, call.id), None)
        if before is None and call.state != "started":
            return  # it outlived its timeout, which was reported as its end
        if call.state == "success" or call.state == "error":
            yield ToolFinishedEvent(
                type="tool_finished", id=call.id, name=call.name, status=call.state
            )
        elif call.state != "paused":
            self._running[path, call.id] = call
            if call.state == "started" and not (before and before.state == "raised"):
                yield ToolStartedEvent(type="tool_started", id=call.id, name=call.name)

    def _read_outcome(self, path: Path, value: Any) -> None:
        """The outermost pattern ends last, also where a hand-written root keeps no outcome."""
        if not is_outcome(value):
            return
        ended = outcome(**value)
        if ended["status"] == "pending":
            self._filed.add(ended.get("request_id"))
        is_reviewed = ended["status"] == "rejected" and "approvals" in ended
        if is_reviewed and ended["reason"] not in _OWN_REJECTIONS:
            self._reviewers_messages.append(ended["reason"])
        if self._reply.is_audible(path):
            self._outcome = ended

    def _approvals(self) -> Flow[list[ApprovalEvent]]:
        """The requests that this run filed or is paused at, as `pending_approvals` knows them."""
        graph, thread, pauses = self._graph, self._thread, self._pauses or ()
        if not (graph.checkpointer and (self._filed or pauses)):
            return []
        ids = {*self._filed, *(pause.id for pause in pauses)}
        requests = yield from perform(
            lambda: pending_approvals(graph, thread), lambda: apending_approvals(graph, thread)
        )
        return [  # the calls of a batched pause have its id and a number
            ApprovalEvent(type="approval", id=request.id, name=request.name)
            for request in requests
            if request.decision is None and ids & {request.id, request.id.rpartition("-")[0]}
        ]

    def _done(self) -> DoneEvent:
        if self._pauses is not None:
            return DoneEvent(type="done", status="paused", reason=None)
        status, reason = self._outcome["status"], self._outcome["reason"]
        is_safe = isinstance(reason, str) and reason not in self._reviewers_messages
        return DoneEvent(type="done", status=status, reason=reason if is_safe else None)
