"""How a turn begins and ends, under each kind of outermost graph.

A pattern that is outermost takes the thread before its run, and gives it back afterwards. A
hand-written root does neither, so the first pattern that runs below it makes the turn for all.
"""

import threading
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from agentpatterns._base.errors import ThreadBusyError
from agentpatterns._base.flow import Flow, result_of, to_the_end
from agentpatterns._base.slots import Slots
from agentpatterns._core.messages.history import last_user_message
from agentpatterns._core.turns.finished_work import identified_by_position
from agentpatterns._core.turns.lease import Lease
from agentpatterns._core.turns.turn import SHOWN_WORDS, Abandoned, Turn
from agentpatterns._langgraph.editing import mark_progress, refuse_restart, root_task
from agentpatterns._langgraph.graphs import overwrite, overwritten, saver_of
from agentpatterns._langgraph.records import Thread
from agentpatterns._langgraph.runs import RootRun, committed_state, raise_hidden_errors
from agentpatterns._langgraph.tasks import checkpointer_of, task_namespace


class Missing(NamedTuple):
    """What a turn that was cut short had finished.

    Attributes:
        updates: Its tools' writes, by key.
        values: The thread's state, where the input is added to that.
    """

    messages: Sequence[BaseMessage] = ()
    updates: Mapping[str, list[Any]] = {}
    values: Mapping[str, Any] = {}


class TurnOfPattern(Turn):
    """The turn of a run whose outermost graph is a pattern."""

    def __init__(self, graph: Any, config: Any, *, has_messages: bool) -> None:
        saver, channel = saver_of(graph, config), graph.channels.get("messages")
        super().__init__(saver, config, has_messages=has_messages, root_channel=channel)
        self._shown = SHOWN_WORDS.get(config)
        self._lock = threading.Lock()
        self._owns_lease = self._is_finished = self._is_empty = False

    def begin(self, graph: Any, config: Mapping[str, Any], *, is_resumed: bool) -> Flow[Missing]:
        """Wait for the thread, and give what an earlier turn failed to add to it."""
        self._is_resumed, self.lease = is_resumed, Lease.lent(config)
        if self.thread and not self.lease and (lease := Lease.wanted(self.thread, config)):
            self.lease, self._owns_lease = lease, True
            yield from lease.take(config)
        if not (self.thread and self._work):
            return Missing()
        was_settled = self.lease is not None and self.lease.is_settled
        if self.lease:
            self.lease.is_settled = False
        else:
            yield from Lease(self.thread).unsettle()
        if was_settled or (yield from self._finds_it_empty(self.thread)):
            return Missing()
        if not (yield from self._work.read()) or is_resumed:
            return Missing()
        if not (left_open := self._work.left_open()):
            return Missing()
        values, versions = yield from committed_state(graph, self.thread.saver, config)
        messages = self._work.take_over(left_open, identified_by_position(values.get("messages")))
        return Missing(messages, self._work.updates_due(versions, values, graph.nodes), values)

    def _finds_it_empty(self, thread: Thread) -> Flow[bool]:
        """A new thread has no work to look for, and LangGraph need not read it a second time."""
        if self.lease and self._owns_lease and self.lease.is_first:
            self._is_empty = (yield from thread.checkpoint("")) is None
        return self._is_empty

    def _read(self, read: Flow[Any], config: Any) -> Flow[Any]:
        is_empty, self._is_empty = self._is_empty and not task_namespace(config), False
        return None if is_empty else (yield from super()._read(read, config))

    def enter_node(self) -> None:
        """LangGraph's run cannot be reached until one of its tasks starts."""
        super().enter_node()
        if self._root is None and self.thread and not self._has_ended:
            with self._lock:
                if self._root is None:
                    self._follow(RootRun())
                    if self._work and self._is_resumed:
                        self._work.carry_on(self._asked)

    def end(self, error: BaseException | None) -> Flow[None]:
        """Give the thread back. Raise a saver's error that LangGraph hid while it paused."""
        if error:
            self.stop()
        if self.thread:
            yield from to_the_end(self._wind_up(error))
        self._root = None
        if self._failure and (error is None or isinstance(error, Abandoned)):
            raise self._failure

    def _on_rest(self, paused_at: str | None) -> Flow[None] | None:
        self._is_finished = paused_at is None
        return self._closing(None) if self._is_finished else None

    def _wind_up(self, error: BaseException | None) -> Flow[None]:
        try:
            with suppress(ThreadBusyError):  # a run that has lost the thread has nothing to add
                yield from self._record_the_rest(error)
            for saving in self._saving.copy():
                yield from result_of(saving)
        finally:
            self._has_ended = True
            if self.lease and self._work and self._is_finished and not error:
                self.lease.is_settled = not self._work.has_failures
            if self.lease and self._owns_lease:
                yield from self.lease.release()

    def _record_the_rest(self, error: BaseException | None) -> Flow[None]:
        if self._root and error and not isinstance(error, Exception):
            yield from self._root.wind_up(error)
            for words in filter(str.strip, map("".join, self._shown)):
                yield from self.record({"key": uuid.uuid4().hex, "words": words})


class TurnBelowRoot(Turn):
    """The turn of a run whose outermost graph is hand-written."""

    def __init__(self, root: RootRun, config: Mapping[str, Any]) -> None:
        super().__init__(checkpointer_of(config), config, has_messages=root.messages is not None)
        self.lease = Lease.lent(config)
        self._is_resumed, self._started_from = root.is_resumed, root.started_from
        self._setting_up = Slots(1)
        self._missing: list[BaseMessage] | None = None
        self._updates: dict[str, tuple[list[Any], object]] = {}  # each with its key's version
        self._progressed: set[str] = set()  # tasks of the root

    @staticmethod
    def of(config: Mapping[str, Any]) -> Flow["TurnBelowRoot"]:
        """The turn of the root's run that `config` is a task of."""
        root = RootRun(config)
        turn = root.shared(lambda: TurnBelowRoot(root, config))
        if root.follows_update and turn.thread:
            yield from refuse_restart(turn.thread, config)
        if turn._missing is None:
            yield from turn._setting_up.holding(turn._set_up(root))
        return turn

    def missing_from(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        """What an earlier turn failed to add, if `messages` are the thread's and still lack it."""
        if not (self._missing and self._root):
            return []
        theirs = last_user_message(messages)
        ours = last_user_message(identified_by_position(self._root.messages))
        known = {message.id for message in messages}
        if not (theirs and ours and theirs.content == ours.content):
            return []
        return [message for message in self._missing if message.id not in known]

    def with_replacements(self, input: dict[str, Any]) -> dict[str, Any]:
        """A pattern's input, without what a guard replaced in a turn that was cut short."""
        if not (self._replaced.were_left and self._root and "messages" in input):
            return input
        replaces, given = overwritten(input["messages"])
        messages = self._replaced.made_in(given, self._root)
        return {**input, "messages": overwrite(messages) if replaces else messages}

    def take_updates(self, keys: Iterable[str]) -> dict[str, list[Any]]:
        """The writes to `keys` that an earlier turn lost. Only the first to ask gets them."""
        if not (self._updates and (root := self._root)):
            return {}
        taken = {key: due for key in keys if (due := self._updates.pop(key, None))}
        # This turn's input or nodes may have given a key without a reducer a newer value.
        return {
            key: writes
            for key, (writes, version) in taken.items()
            if root.reduces(key) or root.version(key) == version
        }

    def note_progress(self) -> None:
        self._progressed.add(root_task())

    def note_pause(self, config: Mapping[str, Any]) -> Flow[None]:
        if self._failure:
            raise self._failure
        raise_hidden_errors(config)
        yield from super().note_pause(config)
        if self.thread and (task := root_task(config)) in self._progressed:
            self._progressed.discard(task)
            yield from mark_progress(self.thread, config)

    def came_after(self, checkpoint_id: str) -> bool:
        return checkpoint_id <= (self._started_from or "")

    def _set_up(self, root: RootRun) -> Flow[None]:
        if self._missing is not None:
            return
        missing: list[BaseMessage] = []
        if self._work:
            has_page = yield from self._work.read()
            self._follow(root)
            if has_page and not (root.is_resumed and self._work.carry_on(self._asked)):
                left_open = self._work.left_open(root.started_from)
                missing = self._work.take_over(left_open, identified_by_position(root.messages))
            if (left := self._work.replaced()) and (lacked := self._replaced.take_over(left, root)):
                yield from self._save(self._work.keep_replaced(lacked, is_saved=True))
            if self.thread and self._work.has_updates:
                versions = yield from root.versions_at_start(self.thread.saver)
                values = root.values()
                due = self._work.updates_due(versions, values, root.nodes)
                self._updates = {key: (writes, versions.get(key)) for key, writes in due.items()}
        self._missing = missing

    def _on_rest(self, paused_at: str | None) -> Flow[None] | None:
        return None if paused_at and self._paused_inside else self._closing(paused_at)
