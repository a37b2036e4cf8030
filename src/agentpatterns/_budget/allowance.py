"""One run's part in an allowance that other runs and processes share.

A call writes a claim, reads all claims, and starts only if it fits beside every one of them. Of any
two calls, the later reader sees the other's claim, so they cannot both take the last place.
"""

import asyncio
import logging
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from agentpatterns._base.flow import Flow
from agentpatterns._base.heart import Heart
from agentpatterns._budget.amounts import COUNTED, Amounts, at_most, lacking, less, only, total
from agentpatterns._budget.calls import Call
from agentpatterns._budget.ledger import Entry, Namespace, Reading, Storage, read_ledger
from agentpatterns._core.limits.deadline import Deadline

logger = logging.getLogger("agentpatterns")

T = TypeVar("T")
Patience: TypeAlias = Literal["any call", "other runs", "nobody"]
"""Whose replies a call can wait for without the risk that they are waiting for it."""

# All in seconds.
_BEAT = 2  # between renewals of a slow model call's claim, and between entries of a run's time
_COUNTS_AS_SPENT = 10  # a claim this old may be a dead process's, so nobody waits for it
_HANGS = 600  # a call this old is renewed no longer

_heart = Heart(lambda: _BEAT)


class Standing(NamedTuple):
    """What one claim is up against.

    Attributes:
        left: What is left of each limit, if no undecided claim and no reply takes any more.
        rivals: What those might take, by their keys.
    """

    left: Amounts
    rivals: dict[str, Amounts]

    def has_room(self, needs: Amounts, *, before: str | None = None) -> bool:
        """Whether `needs` fit beside all the rivals, or beside those that are older than a key."""
        held = (its for key, its in self.rivals.items() if before is None or key < before)
        return not lacking(less(self.left, total(*held)), needs)


class Allowance:
    """Writes this run's claims and entries.

    Attributes:
        seconds: Gives the run's time so far, which is entered along with whatever else is.
    """

    def __init__(self, storage: Storage, namespace: Namespace) -> None:
        self.seconds: Callable[[], float] = float
        self._storage = storage
        self._namespace = namespace
        self._claims: dict[str, tuple[Call, float]] = {}  # by key, with when it was made
        self._renewal: str | None = None
        self._unwritten: dict[str, Entry | None] = {}
        self._seconds_entered = 0.0
        self._lock = threading.RLock()

    def renewing(self, work: Flow[T]) -> Flow[T]:
        """Run `work`, and let other runs know that its slow calls are still worth waiting for."""
        stop = yield from _heart.start(self._renew)
        try:
            return (yield from work)
        finally:
            stop()
            self._queue({self._renewal: None} if self._renewal else {})

    def sharing_time(self, limit: float, deadline: Deadline, work: Flow[T]) -> Flow[T]:
        """Run `work` only until all runs together have used `limit` seconds."""

        def look() -> Flow[None]:
            self.enter(None, {}, {})
            with suppress(Exception):  # the entry is kept for the next write
                yield from self.write()
                if (yield from self.read()).spent["seconds"] >= limit:
                    deadline.at = min(deadline.at, time.monotonic())

        stop = yield from _heart.start(look)
        try:
            return (yield from work)
        finally:
            stop()

    def read(self) -> Flow[Reading]:
        return read_ledger(self._storage, self._namespace)

    def claim(self, call: Call, needs: Amounts, *, is_granted: bool = False) -> Flow[None]:
        self._claims[call.claim] = call, time.time()
        claim = Entry(spent=needs, is_finished=False, at=time.time(), is_granted=is_granted)
        return self.write({call.claim: claim})

    def withdraw(self, call: Call) -> None:
        if self._claims.pop(call.claim, None):
            self._queue({call.claim: None})

    def enter(self, call: Call | None, spent: Amounts, growth: Amounts) -> None:
        """Put what a call spent in the place of its claim, at the next write."""
        # A summary may have taken its first entry, so an abandoned call's bill needs a new one.
        key = call.claim if call and self._claims.pop(call.claim, None) else uuid.uuid4().hex
        with self._lock:
            before, self._seconds_entered = self._seconds_entered, self.seconds()
            spent = {**spent, "seconds": self._seconds_entered - before}
        self._queue({key: Entry(spent=spent, is_finished=True, growth=growth)})

    def write(self, claim: dict[str, Entry] | None = None) -> Flow[None]:
        """Save what is not yet in the store. If that fails twice, it is kept for the next write."""
        with self._lock:
            taken, self._unwritten = self._unwritten, {}
        try:
            try:
                yield from self._storage.put(self._namespace, taken | (claim or {}))
            except asyncio.InvalidStateError:
                raise
            except Exception:
                logger.warning("Could not record a budget's spending at first.", exc_info=True)
                yield from self._storage.put(self._namespace, taken | (claim or {}))
        except BaseException:
            self._queue(taken)
            raise

    def standing(
        self, call: Call, limits: Amounts, reading: Reading, patience: Patience
    ) -> Standing:
        spent, rivals = [reading.spent], {}
        for key, claim in reading.claims.items():
            if key == call.claim:
                continue
            is_own = key in self._claims
            is_old = time.time() - claim["at"] > _COUNTS_AS_SPENT
            if is_old and not (is_own and patience == "any call"):
                spent.append(at_most(claim["spent"], reading.growth, unknown=0))
                continue
            held = at_most(claim["spent"], reading.growth)
            if patience == "nobody" or (is_own and patience == "other runs"):
                held = only(COUNTED, held)
            if claim["is_granted"]:
                spent.append(counts := only(COUNTED, held))
                held = less(held, counts)
            rivals[key] = held
        return Standing(less(limits, total(*spent)), rivals)

    def _renew(self) -> Flow[None]:
        """In an item of its own, as a late write to a claim would undo its call's entry."""
        now, claims = time.time(), self._claims.copy().items()
        if slow := [key for key, (c, at) in claims if c.is_model and _BEAT < now - at < _HANGS]:
            self._renewal = self._renewal or uuid.uuid4().hex
            renewal = Entry(spent={}, is_finished=False, at=now, is_granted=False, renews=slow)
            with suppress(Exception):  # the claims then count as spent, which is safe
                yield from self._storage.put(self._namespace, {self._renewal: renewal})

    def _queue(self, entries: Mapping[str, Entry | None]) -> None:
        with self._lock:
            self._unwritten.update(entries)
