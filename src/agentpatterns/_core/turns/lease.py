"""One turn at a time on a thread, across processes, on nothing but the user's checkpointer.

The lease is a log that only grows. The saver keeps the first write to a place, so writing entry n
and reading it back is a compare-and-swap. Taking, renewing, releasing and taking over are all that
one operation, and the last entry says who has the thread.
"""

import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, NotRequired, TypeVar
from weakref import WeakSet

from langchain_core.runnables import RunnableConfig
from typing_extensions import TypedDict

from agentpatterns._base.errors import MisuseError, ThreadBusyError
from agentpatterns._base.flow import Flow, sleep, to_the_end
from agentpatterns._base.heart import Heart
from agentpatterns._base.scope import ScopeKey
from agentpatterns._base.stored import LEASE_NAMESPACE
from agentpatterns._base.validation import require_instance
from agentpatterns._langgraph.records import Page, Pages, Thread
from agentpatterns._langgraph.runs import is_on_graph_server
from agentpatterns._langgraph.tasks import effective_config

T = TypeVar("T")

_DEFAULT_WAIT = 60
_PAGE = 8  # entries
_LATE_RENEWALS = 3  # in a row, each of which had lapsed when it was read back, end a run

# All in seconds. The holder's trust ends before a takeover, even on a clock that is 5 s off.
_BEAT = 2  # between renewals
_TRUSTED = 9  # a holder acts on an entry for this long, and must then renew it first
_WATCHED = 10  # a waiter takes over an entry that it has watched for this long,
_STAMPED = 14.5  # or whose stamp is this old
_IDLE = 2  # a stream that nobody has read for this long is no longer renewed
_LONGEST_PAUSE = 0.25  # between a waiter's looks

_OWNERS = ScopeKey[tuple[str, ...]](())  # of the leases that are held around a task
_LENT: "ScopeKey[Lease | None]" = ScopeKey(None)
_heart = Heart(lambda: _BEAT)
_tried_savers: WeakSet[type] = WeakSet()


class _Entry(TypedDict):
    """`is_settled` is what the last run knew: that no finished work is missing from the thread."""

    owner: str | None
    at: float
    is_settled: bool
    latest: NotRequired[str]


class _Tail(NamedTuple):
    """The first free place of the log, the page that it is on, and the entry before it."""

    place: int
    page: Page
    last: _Entry


class Lease:
    """The right to run on a thread.

    Attributes:
        is_settled: Read from the last release, and passed on with this one.
        is_first: Whether no run has held the thread before.
        latest: The id of the newest checkpoint that a holder has saved. It is passed on too.
        idle_since: When the run's stream gave out a chunk, if it has not been asked for the next.
    """

    def __init__(self, thread: Thread) -> None:
        self.is_settled = self.is_first = False
        self.latest = ""
        self.idle_since: float | None = None
        self._thread = thread
        self._log = Pages(thread, LEASE_NAMESPACE)
        self._owner = uuid.uuid4().hex
        self._tail: _Tail | None = None  # only ever one whose last entry is ours
        self._trusted_until = 0.0  # on the monotonic clock
        self._is_over = self._may_have_moved = False
        self._why_over = "was taken over by another run, so this one has stopped"
        self._stop_beating: Callable[[], object] = lambda: None

    @staticmethod
    def wanted(thread: Thread, config: Mapping[str, Any]) -> "Lease | None":
        """A lease that is yet to be taken, unless the caller queues the thread's turns itself."""
        locks = config["configurable"].get("lock_thread", True)
        require_instance("lock_thread", locks, bool, "True or False")
        return Lease(thread) if locks and not is_on_graph_server(config) else None

    @staticmethod
    def lent(config: Mapping[str, Any]) -> "Lease | None":
        """The lease of the `holding_thread` that started this run, if one did."""
        return _LENT.get(config)

    def setting(self, config: Mapping[str, Any]) -> dict[str, object]:
        """The scope of `config`, from inside which a run on this thread would wait for itself."""
        return _OWNERS.setting((*_OWNERS.get(), self._owner), config)

    def lending(self, config: RunnableConfig) -> RunnableConfig:
        """A config whose runs have the thread without waiting."""
        inside = {"configurable": self.setting(effective_config(config))}
        return {**config, "configurable": {**config["configurable"], **_LENT.setting(self, inside)}}

    def take(self, config: Mapping[str, Any]) -> Flow[None]:
        """Wait for the thread. Release it even if this raises, as a write may have landed."""
        patience = config["configurable"].get("max_thread_wait", _DEFAULT_WAIT)
        require_instance("max_thread_wait", patience, int | float, "a number of seconds")
        give_up_at, pause = time.monotonic() + patience, 0.005
        tail = yield from self._read()
        watched, since = tail.place, time.monotonic()
        while tail.last["owner"] != self._owner:
            now = time.monotonic()
            if tail.place != watched:
                watched, since = tail.place, now
            if tail.last["owner"] in _OWNERS.get():
                raise self._busy("was asked for from inside the run that has it")
            if _is_free(tail.last, watched_for=now - since):
                self.is_settled, self.latest = tail.last["is_settled"], tail.last.get("latest", "")
                self.is_first = tail.place == 0
                yield from self._write(tail, self._owner)
                yield from self._try_saver(tail)
                if self._log.may_expire:  # an old page could go in mid-turn, and free the thread
                    yield from self._log.keep(tail.page)
            elif now >= give_up_at:
                raise self._busy(f"is still busy with another run after {patience} s")
            else:
                pause = min(pause * 1.5, _LONGEST_PAUSE)
                yield from sleep(min(pause, give_up_at - now))
            tail = yield from self._read()
        self._trust(tail)
        self._may_have_moved = False
        self._stop_beating = yield from _heart.start(self.beat)

    @property
    def is_trusted(self) -> bool:
        """By both clocks: one can be set back, and the other stops while a machine sleeps."""
        if self._is_over or self._tail is None:
            return False
        age = time.time() - self._tail.last["at"]
        return age < _TRUSTED and time.monotonic() < self._trusted_until

    def check(self) -> Flow[None]:
        """Raise unless the thread is still ours. It asks the saver only if a renewal is overdue."""
        renewals = 0
        while not self.is_trusted:
            if renewals == _LATE_RENEWALS and not self._is_over:
                self._why_over = (
                    f"cannot be kept, as the checkpointer took over {_TRUSTED} s for each renewal "
                    "of its lock, so this run has stopped"
                )
                self._is_over = True
            if self._is_over:
                raise self._busy(self._why_over)
            yield from self._renew()
            renewals += 1

    def release(self) -> Flow[None]:
        self._is_over = True
        self._stop_beating()
        tail = (yield from self._read()) if self._may_have_moved else self._tail
        if tail and tail.last["owner"] == self._owner:
            yield from self._write(tail, None)

    def unsettle(self) -> Flow[None]:
        """For a run that takes no lease: have the next that does look for the work that it left."""
        tail = (yield from self._log.latest()) and (yield from self._read())
        if tail and tail.last["is_settled"]:
            yield from self._write(tail, None)

    def end_with(self, deletion: Flow[None]) -> Flow[None]:
        """Delete the thread, and the lease with it. A renewal or a release would be left behind."""
        self._is_over = True
        yield from deletion
        self._tail, self._may_have_moved = None, False

    def beat(self) -> Flow[None]:
        """An unread stream's renewal is dated back, so it lapses as a dead process's would."""
        idle_since = self.idle_since
        unread_for = 0 if idle_since is None else time.monotonic() - idle_since
        is_fresh = self._trusted_until - time.monotonic() > _TRUSTED - _BEAT / 4
        if not (self._is_over or is_fresh or unread_for > _IDLE):
            with suppress(Exception):  # `check` raises it, if it lasts
                yield from self._renew(unread_for)

    def _renew(self, age: float = 0) -> Flow[None]:
        assert self._tail is not None
        was_trusted = self.is_trusted
        yield from self._write(self._tail, self._owner, age)
        tail = yield from self._read()
        if was_trusted and not tail.last["at"] and not self._is_over:  # the log has expired
            yield from self._write(tail, self._owner)
            tail = yield from self._read()
        if tail.last["owner"] != self._owner:
            self._is_over = True
        elif self._is_over:  # this renewal took the place of the release
            yield from self._write(tail, None)
        else:
            self._trust(tail)

    def _trust(self, tail: _Tail) -> None:
        self._tail = tail
        self._trusted_until = time.monotonic() + tail.last["at"] + _TRUSTED - time.time()

    def _write(self, tail: _Tail, owner: str | None, age: float = 0) -> Flow[None]:
        self._may_have_moved = True
        entry = _Entry(owner=owner, at=time.time() - age, is_settled=self.is_settled and not owner)
        entry["latest"] = self.latest
        return self._log.write(tail.page.id, str(tail.place), entry)

    def _read(self) -> Flow[_Tail]:
        place, last = 0, _Entry(owner=None, at=0, is_settled=False)
        page = yield from self._log.latest()
        if page:
            place, last = page.head["first"], page.head["before"]
            while str(place) in page.entries:
                place, last = place + 1, page.entries[str(place)]
            if place < page.head["first"] + _PAGE:
                return _Tail(place, page, last)
        # Whoever opens a page writes the same, so a race does no harm. Valkey takes the page that
        # was put last for the latest. If that is an old one, it is full, and reading walks on.
        head = {"first": place, "before": last}
        opened = yield from self._log.open(head, place // _PAGE)
        if last["owner"] is None:  # the write that follows is read back anyway
            return _Tail(place, Page(opened, head, {}), last)
        return (yield from self._read())

    def _try_saver(self, tail: _Tail) -> Flow[None]:
        """Once for each class of saver, see that a second write to a place leaves the first."""
        if (kind := self._thread.saver.__class__) not in _tried_savers:
            decoy = {"owner": None, "at": time.time(), "is_settled": False, "is_decoy": True}
            yield from self._log.write(tail.page.id, str(tail.place), decoy)
            if "is_decoy" in (yield from self._read()).last:
                raise MisuseError(
                    f"{kind.__name__}.put_writes replaces an earlier write, so it cannot keep two "
                    "turns of a thread apart. Use a saver that keeps the first write, or queue the "
                    'turns yourself and pass {"configurable": {"lock_thread": False}}.'
                )
            _tried_savers.add(kind)

    def _busy(self, why: str) -> ThreadBusyError:
        return ThreadBusyError(f"Thread {self._thread.id!r} {why}.")


def _is_free(last: _Entry, *, watched_for: float) -> bool:
    age = time.time() - last["at"]
    if last["owner"]:
        return watched_for >= _WATCHED or age >= _STAMPED
    # Checkpoint ids are clock times, and the highest is the latest. A run whose clock is behind
    # the last release would be lost, so it waits until its clock has caught up.
    return age >= 0


def holding_thread(
    thread: Thread, config: RunnableConfig, work: Callable[[RunnableConfig], Flow[T]]
) -> Flow[T]:
    """Take the thread for `work`, which gets a config whose runs have it without waiting."""
    if (lease := Lease.wanted(thread, config)) is None:
        return (yield from work(config))
    try:
        yield from lease.take(config)
        return (yield from work(lease.lending(config)))
    finally:
        yield from to_the_end(lease.release())
