import threading
import time
from collections import Counter

import pytest
from langgraph.types import RetryPolicy

from tests.patterns.map_reduce.support import mapped

TWICE = RetryPolicy(max_attempts=2, initial_interval=0, jitter=False)


class Limited(Exception):
    status_code = 429

    def __init__(self, seconds):
        self.headers = {"Retry-After": str(seconds)}


@pytest.mark.parametrize("batch_size", [1, 4])
def test_nothing_starts_until_the_providers_wait_is_over(run, batch_size):
    started = []

    def mapper(item):
        started.append(time.monotonic())
        if len(started) == 1:
            raise Limited(0.15)

    # The first item gives up at once, so it is another that has to wait.
    options = {"retry_policy": TWICE._replace(max_attempts=1), "on_error": "collect"}
    mapped(run, mapper, range(4), max_concurrency=1, batch_size=batch_size, **options)
    assert started[1] - started[0] >= 0.15


def test_an_item_does_not_fail_while_others_succeed(run):
    refused, started, calls = threading.Semaphore(0), threading.Barrier(5), Counter()

    def mapper(item):
        calls[item] += 1
        if calls[item] == 1:
            started.wait(20)
        if item != "unlucky":
            assert refused.acquire(timeout=20)  # so each of these ends after one refusal
        elif calls[item] <= 4:
            refused.release()
            raise Limited(0.01)
        return item

    items = ["unlucky", *"abcd"]
    assert mapped(run, mapper, items, retry_policy=TWICE)["result"] == items


def test_a_limit_that_lets_nothing_through_uses_up_the_attempts(run):
    calls = Counter()

    def mapper(item):
        calls[item] += 1
        raise Limited(0.01)

    state = mapped(run, mapper, range(3), retry_policy=TWICE, on_error="collect")
    assert (state["outcome"]["status"], calls) == ("failed", dict.fromkeys(range(3), 2))


@pytest.mark.parametrize("batch_size", [1, 2])
def test_an_error_ends_the_wait_of_the_other_items(run, batch_size):
    started = threading.Barrier(2)  # an item that had not started would wait for the hour too

    def mapper(item):
        started.wait(20)
        raise Limited(3600) if item == 0 else LookupError

    with pytest.raises(LookupError):
        mapped(run, mapper, [1, 0], retry_policy=TWICE, batch_size=batch_size)
