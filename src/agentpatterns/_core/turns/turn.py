"""What all the patterns in one run share, so that its turn is safe to cut short.

The outermost pattern makes the `Turn`. Under a hand-written root, the first that runs makes it for
the others too. It holds the thread, stops calls once nobody waits for them, and records what
finished.
"""

import threading
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from langchain_core.messages import BaseMessage
from langgraph.errors import GraphDrained

from agentpatterns._base.errors import can_handle
from agentpatterns._base.flow import Flow, running_out, to_the_end
from agentpatterns._base.scope import ScopeKey
from agentpatterns._base.slots import Slots
from agentpatterns._core.limits.stop import Stop
from agentpatterns._core.messages.history import last_user_message
from agentpatterns._core.state.replacements import Replacement, edits_for
from agentpatterns._core.turns.finished_work import Record, WorkLog, marked, turn_mark
from agentpatterns._core.turns.lease import Lease
from agentpatterns._langgraph.nested_storage import NestingSaver
from agentpatterns._langgraph.records import Thread
from agentpatterns._langgraph.runs import RootRun, committed_messages, is_abandoned
from agentpatterns._langgraph.savers import ALL_WRITES, READS, InterceptedSaver, from_storage
from agentpatterns._langgraph.tasks import CHECKPOINTER, checkpointer_of, task_namespace

T = TypeVar("T")

SHOWN_WORDS = ScopeKey[Sequence[list[str]]](())  # the pieces of each message that a reader has had
_TURN: "ScopeKey[Turn | None]" = ScopeKey(None)


class Abandoned(GraphDrained):
    """Nobody waits for the run. As after a drain, the task is left to run again on a resume."""

    def __init__(self) -> None:
        super().__init__("the run was cancelled")


class Turn:
    """Lasts for one run of the outermost graph, so a pause ends it and the resume begins another.

    Attributes:
        saver: The user's saver, as the graphs below are to use it.
        lease: None under a hand-written root, and if the caller queues the turns.
    """

    def __init__(self, saver: Any, config: Mapping[str, Any], *, has_messages: bool) -> None:
        self.lease: Lease | None = None
        self.saver: InterceptedSaver | None = None
        self.thread: Thread | None = None
        self._work: WorkLog | None = None
        if saver:
            self.thread = Thread(saver, str(config["configurable"]["thread_id"]))
            self._work = WorkLog(self.thread) if has_messages else None
            reading = InterceptedSaver(saver, READS, lambda call, _: from_storage(call))
            self.saver = NestingSaver(InterceptedSaver(reading, ALL_WRITES, self._write))
        self._shown = SHOWN_WORDS.get(config)
        self._root: RootRun | None = None
        self._lock = threading.Lock()
        self._setting_up = Slots(1)
        self._missing: list[BaseMessage] | None = None
        self._asked: str | None = None
        self._started_from: str | None = None
        self._failure: Exception | None = None
        self._owns_lease = self._is_resumed = self._is_below_root = False
        self._is_stopped = self._has_ended = self._is_finished = self._paused_inside = False

    @staticmethod
    def around(config: Mapping[str, Any] | None = None) -> "Turn | None":
        return _TURN.get(config)

    def setting(self, config: Mapping[str, Any]) -> dict[str, object]:
        """The entries of `configurable` that put everything below into this turn."""
        scope = _TURN.setting(self, config)
        if self.lease:
            scope = self.lease.setting({"configurable": scope})
        return {**scope, CHECKPOINTER: self.saver} if self.saver else scope

    # When a pattern is the outermost graph.

    def begin(
        self, graph: Any, config: Mapping[str, Any], *, is_resumed: bool
    ) -> Flow[list[BaseMessage]]:
        """Wait for the thread, and give the messages that an earlier turn failed to add to it."""
        self._is_resumed, self.lease = is_resumed, Lease.lent(config)
        if self.thread and not self.lease and (lease := Lease.wanted(self.thread, config)):
            self.lease, self._owns_lease = lease, True
            yield from lease.take(config)
        if not (self.thread and self._work):
            return []
        was_settled = self.lease is not None and self.lease.is_settled
        if self.lease:
            self.lease.is_settled = False
        if was_settled or not (yield from self._work.read()) or is_resumed:
            return []
        if not (left_open := self._work.left_open()):
            return []
        history = yield from committed_messages(graph, self.thread.saver, config)
        return self._work.take_over(left_open, marked(history))

    def lending(self, config: Any) -> Any:
        """`config`, for work that is done before the run's own, while it has the thread."""
        return self.lease.lending(config) if self.lease else config

    def stop(self) -> None:
        """Start no further call."""
        self._is_stopped = True

    def end(self, error: BaseException | None, replacements: Sequence[Replacement]) -> Flow[None]:
        """Give the thread back. Raise a saver's error that LangGraph hid while it paused."""
        if error:
            self.stop()
        if self.thread:
            yield from to_the_end(self._wind_up(error, replacements))
        self._root = None
        if self._failure and (error is None or isinstance(error, Abandoned)):
            raise self._failure

    def _wind_up(
        self, error: BaseException | None, replacements: Sequence[Replacement]
    ) -> Flow[None]:
        try:
            if self._root and error and not isinstance(error, Exception):
                yield from self._root.wind_up(error)
                for words in filter(str.strip, map("".join, self._shown)):
                    yield from self.record({"key": uuid.uuid4().hex, "words": words})
            if self._root and replacements and not self._is_finished:
                for edit in edits_for(replacements, marked(self._root.messages)):
                    yield from self.record({"key": edit.id, "edit": edit})
        finally:
            self._has_ended = True
            if self.lease and self._work and self._is_finished and not error:
                self.lease.is_settled = not self._work.has_failures
            if self.lease and self._owns_lease:
                yield from self.lease.release()

    # Under a hand-written root.

    @staticmethod
    def below_root(config: Mapping[str, Any]) -> Flow["Turn"]:
        """The turn of the root's run that `config` is a task of."""
        root = RootRun(config)
        has_messages = root.messages is not None
        turn = root.shared(lambda: Turn(checkpointer_of(config), config, has_messages=has_messages))
        if turn._missing is None:
            yield from turn._setting_up.holding(turn._set_up_below(root, config))
        return turn

    def _set_up_below(self, root: RootRun, config: Mapping[str, Any]) -> Flow[None]:
        if self._missing is not None:
            return
        self._is_below_root, self.lease = True, Lease.lent(config)
        self._is_resumed, self._started_from = root.is_resumed, root.started_from
        missing: list[BaseMessage] = []
        if self._work:
            has_page = yield from self._work.read()
            self._follow(root)
            if has_page and not (root.is_resumed and self._work.carry_on(self._asked)):
                left_open = self._work.left_open(root.started_from)
                missing = self._work.take_over(left_open, marked(root.messages))
        self._missing = missing

    def missing_from(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        """What an earlier turn failed to add, if `messages` are the thread's and still lack it."""
        if not (self._missing and self._root):
            return []
        theirs, ours = last_user_message(messages), last_user_message(marked(self._root.messages))
        known = {message.id for message in messages}
        if not (theirs and ours and theirs.content == ours.content):
            return []
        return [message for message in self._missing if message.id not in known]

    def note_pause(self) -> None:
        self._paused_inside = True

    # When new input has discarded a pause.

    def follows_review(self) -> Flow[bool | None]:
        """Whether the run before paused for a reviewer, said once. None if no record is kept."""
        if self._is_resumed:
            return False
        return self._work and (yield from self._work.take_review())

    def came_after(self, checkpoint_id: str) -> bool:
        return not self._is_below_root or checkpoint_id <= (self._started_from or "")

    # While it runs.

    def enter_node(self) -> None:
        self.raise_if_over()
        if self._root is None and self.thread and not (self._is_below_root or self._has_ended):
            with self._lock:
                if self._root is None:
                    self._follow(RootRun())
                    if self._work and self._is_resumed:
                        self._work.carry_on(self._asked)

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
            self._asked = self._asked if self._work.has_records else self._current_mark(self._root)
            yield from self._save({**record, "asked": self._asked})

    def record_result(self, record: Record) -> Flow[None]:
        """It is saved even after a cancel, as the next turn needs it all the more."""
        if self._work and self._work.has_records:
            yield from self._save(record)

    def hold_results(self, reply: str, *, is_held: bool) -> Flow[None]:
        """Keep the tool results that make up a guarded reply from later turns, or let them go."""
        if self._work and self._work.has_records:
            yield from to_the_end(self._fatally(self._work.hold_results(reply, is_held)))

    def watch_task(self, work: Flow[T]) -> Flow[T]:
        """Run `work`. If it raises, the calls below the task join the thread, handled or not."""
        task = task_namespace()
        yield from self.note_start(task)
        try:
            return (yield from work)
        except Exception as error:
            yield from self.note_error(task, error)
            raise

    def note_start(self, task: str) -> Flow[None]:
        if self._work:
            yield from running_out(self._fatally(self._work.note_start(task)))

    def note_error(self, task: str, error: BaseException) -> Flow[None]:
        if self._work and (can_handle(error) or isinstance(error, Stop)):
            yield from running_out(self._fatally(self._work.note_failure(task)))

    def _follow(self, root: RootRun) -> None:
        self._root = root
        if self._work:
            self._asked = self._current_mark(root) if root.is_resumed else None
        root.on_rest(self._closing)

    def _closing(self, paused_at: str | None) -> Flow[None] | None:
        self._is_finished = paused_at is None
        has_handed_up = self._is_finished or (self._is_below_root and not self._paused_inside)
        if self._work and self._work.has_records and has_handed_up:
            return self._fatally(self._work.add({"closed": paused_at or ""}))
        return None

    def _save(self, record: Record) -> Flow[None]:
        assert self._work is not None
        return to_the_end(self._fatally(self._work.add(record, self._asked)))

    @staticmethod
    def _current_mark(root: RootRun) -> str | None:
        return turn_mark(marked(root.messages))

    def _write(self, write: Flow[Any], config: Any) -> Flow[Any]:
        """A task that outlives the run must not write over the next turn."""
        if self._has_ended:
            return config
        if self.lease and not self.lease.is_trusted:
            yield from self._fatally(self.lease.check())
        return (yield from self._fatally(from_storage(write)))

    def _fatally(self, flow: Flow[T]) -> Flow[T]:
        """A write whose error ends the turn, even if other code swallows it."""
        try:
            return (yield from flow)
        except Exception as error:
            self._failure = self._failure or error
            raise
