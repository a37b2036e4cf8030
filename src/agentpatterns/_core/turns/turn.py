"""What all the patterns in one run share, so that its turn is safe to cut short.

The `Turn` stops calls once nobody waits for them or the thread is lost, and records what finished.
How it begins and ends depends on the outermost graph, which is the subject of `roots`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from langgraph.checkpoint.base import get_checkpoint_id
from langgraph.errors import GraphDrained

from agentpatterns._base.errors import can_handle
from agentpatterns._base.flow import Flow, running_out, to_the_end
from agentpatterns._base.scope import ScopeKey
from agentpatterns._base.stored import WORK_NAMESPACE
from agentpatterns._core.limits.stop import Stop
from agentpatterns._core.state.replacements import Replacement
from agentpatterns._core.turns.finished_work import Record, WorkLog, turn_mark
from agentpatterns._core.turns.lease import Lease
from agentpatterns._core.turns.replaced import Replaced
from agentpatterns._langgraph.encoding import with_quicker_serializer
from agentpatterns._langgraph.nested_storage import NestingSaver
from agentpatterns._langgraph.records import Thread
from agentpatterns._langgraph.runs import RootRun, is_abandoned
from agentpatterns._langgraph.savers import (
    ALL_WRITES,
    READS,
    InterceptedSaver,
    from_storage,
    is_outdated,
    storage_call,
)
from agentpatterns._langgraph.sqlite import in_one_trip, sharing_commits
from agentpatterns._langgraph.tasks import CHECKPOINTER, task_namespace

T = TypeVar("T")

SHOWN_WORDS = ScopeKey[Sequence[list[str]]](())  # the pieces of each message that a reader has had
_TURN: "ScopeKey[Turn | None]" = ScopeKey(None)


class Abandoned(GraphDrained):
    """Nobody waits for the run. As after a drain, the task is left to run again on a resume."""

    def __init__(self) -> None:
        super().__init__("the run was cancelled")


class Turn(ABC):
    """Lasts for one run of the outermost graph, so a pause ends it and the resume begins another.

    Attributes:
        saver: The user's saver, as the graphs below are to use it.
        lease: None under a hand-written root, and if the caller queues the turns.
    """

    def __init__(
        self, saver: Any, config: Mapping[str, Any], *, has_messages: bool, root_channel: Any = None
    ) -> None:
        self.lease: Lease | None = None
        self.saver: NestingSaver | None = None
        self.thread: Thread | None = None
        self._work: WorkLog | None = None
        if saver:
            self.thread = Thread(in_one_trip(saver), str(config["configurable"]["thread_id"]))
            own = in_one_trip(with_quicker_serializer(sharing_commits(saver)))
            self._work = WorkLog(Thread(own, self.thread.id)) if has_messages else None
            reading = InterceptedSaver(own, READS, self._read)
            self.saver = NestingSaver(
                InterceptedSaver(reading, ALL_WRITES, self._write), root_channel
            )
        self._replaced = Replaced()
        self._root: RootRun | None = None
        self._asked: str | None = None
        self._saving: set[Future[None]] = set()
        self._failure: Exception | None = None
        self._is_resumed = self._is_stopped = self._has_ended = self._paused_inside = False

    @staticmethod
    def around(config: Mapping[str, Any] | None = None) -> "Turn | None":
        return _TURN.get(config)

    def setting(self, config: Mapping[str, Any]) -> dict[str, object]:
        """The entries of `configurable` that put everything below into this turn."""
        scope = _TURN.setting(self, config)
        if self.lease:
            scope = self.lease.setting({"configurable": scope})
        return {**scope, CHECKPOINTER: self.saver} if self.saver else scope

    def lending(self, config: Any) -> Any:
        """`config`, for work that is done before the run's own, while it has the thread."""
        return self.lease.lending(config) if self.lease else config

    def stop(self) -> None:
        """Start no further call."""
        self._is_stopped = True

    def note_pause(self, config: Mapping[str, Any]) -> Flow[None]:
        """The pattern that was called with `config` has paused."""
        self._paused_inside = True
        yield from ()

    def note_progress(self) -> None:  # noqa: B027
        """The current task has done something that must not be done twice."""

    # When new input has discarded a pause.

    def follows_review(self) -> Flow[bool | None]:
        """Whether the run before paused for a reviewer, said once. None if no record is kept."""
        if self._is_resumed:
            return False
        return (yield from self._work.take_review()) if self._work else None

    def came_after(self, checkpoint_id: str) -> bool:
        """Whether this run began later than that checkpoint."""
        return True

    # While it runs.

    def enter_node(self) -> None:
        self.raise_if_over()

    def raise_if_over(self) -> None:
        if self._failure:
            raise self._failure
        if self._is_stopped or is_abandoned():
            raise Abandoned

    def check(self) -> Flow[None]:
        """Raise unless a call may start."""
        self.raise_if_over()
        if self.lease and not self.lease.is_trusted:
            yield from self._fatally(running_out(self.lease.check()))

    def record(self, record: Record) -> Flow[None]:
        """Save a record that begins something, as a part of this turn."""
        if self._work and self._root:
            if not self._work.has_records:
                self._asked = turn_mark(self._root.messages)
            yield from self._save(self._work.begin({**record, "asked": self._asked}, self._asked))

    def record_result(self, record: Record) -> Flow[None]:
        """It is saved even after a cancel, as the next turn needs it all the more."""
        self.note_progress()
        if self._work and self._work.has_records:
            yield from self._save(self._work.add(record))

    def hold_results(self, reply: str, *, is_held: bool) -> Flow[None]:
        """Keep the tool results that make up a guarded reply from later turns, or let them go."""
        if self._work and self._work.has_records:
            yield from self._save(self._work.hold_results(reply, is_held))

    def keep_replacement(self, replacement: Replacement) -> Flow[None]:
        """Have a guard's replacement of a user's message hold even if the turn is cut short."""
        if work := self._work:
            adding = self._replaced.add(replacement, lambda it: self._save(work.keep_replaced(it)))
            yield from running_out(adding)

    def watch_task(self, work: Flow[T]) -> Flow[T]:
        """Run `work`. If it raises, the calls below the task join the thread, handled or not."""
        task = task_namespace()
        yield from self.note_start(task)
        try:
            result = yield from work
        except Exception as error:
            yield from self.note_error(task, error)
            raise
        self.note_progress()
        return result

    def note_start(self, task: str) -> Flow[None]:
        if self._work:
            yield from running_out(self._if_held(self._work.note_start(task)))

    def note_error(self, task: str, error: BaseException) -> Flow[None]:
        if self._work and (can_handle(error) or isinstance(error, Stop)):
            yield from running_out(self._if_held(self._work.note_failure(task)))

    def _follow(self, root: RootRun) -> None:
        self._root = root
        if self._work:
            self._asked = turn_mark(root.messages) if root.is_resumed else None
        root.on_rest(self._on_rest)

    @abstractmethod
    def _on_rest(self, paused_at: str | None) -> Flow[None] | None:
        """The outermost graph has finished, or has paused at that checkpoint."""

    def _closing(self, paused_at: str | None) -> Flow[None] | None:
        """The last write of a run whose patterns have all handed up their messages."""
        if self._work and self._work.has_records:
            return self._if_held(self._work.add({"closed": paused_at or ""}))
        return None

    def _save(self, write: Flow[None]) -> Flow[None]:
        """A write that goes on after a cancel, and that the end of the turn waits for."""

        def awaited() -> Flow[None]:
            self._saving.add(done := Future[None]())
            done.set_running_or_notify_cancel()
            try:
                yield from self._if_held(write)
            finally:
                self._saving.discard(done)
                done.set_result(None)

        return to_the_end(awaited())

    def _read(self, read: Flow[Any], config: Any) -> Flow[Any]:
        """The late write of a run that lost the thread must not hide what came after it."""
        if self._has_ended:  # its writes are dropped, so it could wait for one of them for ever
            raise Abandoned
        saved = yield from from_storage(read)
        if self.lease and self.thread and is_outdated(saved, config, self.lease.latest):
            yield from self.thread.restore_order("")
            saved = yield from storage_call(self.thread.saver, "get_tuple", config)
        return saved

    def _write(self, write: Flow[Any], config: Any) -> Flow[Any]:
        """A task that outlives the run must not write over the next turn."""
        if self._has_ended:
            return config
        namespace = task_namespace(config)
        saved = yield from self._if_held(from_storage(write), namespace)
        if saved and self.lease and not namespace:
            self.lease.latest = get_checkpoint_id(saved) or ""
        return saved

    def _if_held(self, write: Flow[T], namespace: str = WORK_NAMESPACE) -> Flow[T]:
        """Raise in place of a write if another run has taken the thread from this one."""
        if self.lease and not (self._has_ended or self.lease.is_trusted):
            yield from self._fatally(self.lease.check())
        result = yield from self._fatally(write)
        if self.lease and self.thread and not self.lease.is_trusted:  # it may have landed late
            yield from self.thread.restore_order(namespace)
        return result

    def _fatally(self, flow: Flow[T]) -> Flow[T]:
        """A write whose error ends the turn, even if other code swallows it."""
        try:
            return (yield from flow)
        except Exception as error:
            self._failure = self._failure or error
            raise
