"""Retries that share one back-off, so that a rate limit slows a map and fails none of its items."""

import sys
import time
from collections.abc import Callable
from functools import partial

from langgraph.types import RetryPolicy

from agentpatterns._base.flow import Flow, T, sleep
from agentpatterns._core.limits.stop import raise_if_stopped
from agentpatterns._core.models.transient import is_rate_limit, retry_after, retry_delay
from agentpatterns._core.turns.attempts import in_attempts

_LOOK_EVERY = 0.1  # seconds


class _TryAgain(Exception):
    """Asks `in_attempts` for another attempt. The back-off has decided whether and when."""


_ON_REQUEST = RetryPolicy(
    initial_interval=0, max_attempts=sys.maxsize, jitter=False, retry_on=_TryAgain
)


class Backoff:
    """What the calls of one run know of the provider's rate limit.

    Attributes:
        opens_at: The moment on the monotonic clock before which no call may start.
        running: An entry for each call under way. Threads can change a list without a lock.
    """

    def __init__(self, raise_if_ended: Callable[[], None]) -> None:
        self._raise_if_ended = raise_if_ended
        self.opens_at = 0.0
        self.successes = 0
        self.running: list[None] = []

    def retrying(self, policy: RetryPolicy, work: Callable[[], Flow[T]]) -> Flow[T]:
        """Run `work()` until it succeeds or `policy` gives up."""
        return in_attempts(_ON_REQUEST, partial(_Attempts(self, policy).next, work))

    def run(self, work: Callable[[], Flow[T]], not_before: float) -> Flow[T]:
        while (seconds := max(not_before, self.opens_at) - time.monotonic()) > 0:
            yield from self.wait(min(seconds, _LOOK_EVERY))
        self.running.append(None)
        try:
            value = yield from work()
            self.successes += 1
            return value
        finally:
            self.running.pop()

    def wait(self, seconds: float) -> Flow[None]:
        yield from sleep(seconds)
        raise_if_stopped()
        self._raise_if_ended()


class _Attempts:
    """One call's attempts. A rate limit counts as one only while no other call succeeds."""

    def __init__(self, backoff: Backoff, policy: RetryPolicy) -> None:
        self._backoff = backoff
        self._policy = policy
        self._errors = self._refusals = self._successes_seen = 0
        self._not_before = 0.0

    def next(self, work: Callable[[], Flow[T]]) -> Flow[T]:
        try:
            return (yield from self._backoff.run(work, self._not_before))
        except Exception as error:
            if not (yield from self._may_repeat(error)):
                raise
        raise _TryAgain

    def _may_repeat(self, error: Exception) -> Flow[bool]:
        backoff, number = self._backoff, self._errors + self._refusals + 1
        is_last = number >= self._policy.max_attempts
        delay = retry_delay(self._policy._replace(max_attempts=number + 1), error, number)
        if delay is None:
            return False
        now = time.monotonic()
        if is_rate_limit(error):
            backoff.opens_at = max(backoff.opens_at, now + (retry_after(error) or delay))
            # A call that was let through may take longer than all of this one's attempts.
            while is_last and backoff.running and backoff.successes == self._successes_seen:
                yield from backoff.wait(_LOOK_EVERY)
            if backoff.successes != self._successes_seen:
                self._successes_seen, self._refusals = backoff.successes, 0
                return True
            self._refusals += 1
        else:
            self._errors += 1
        self._successes_seen, self._not_before = backoff.successes, now + delay
        return not is_last
