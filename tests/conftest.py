import gc
import signal

import pytest
from hypothesis import HealthCheck, settings
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from tests.support import Runner

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A background job starts with Ctrl-C ignored, and would pass that on to the tests' processes.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk every module and every test
    gc.set_threshold(20_000)


class Clock:
    def __init__(self):
        self._now = 1024.0

    def monotonic(self):
        return self._now

    def advance(self, seconds):
        self._now += seconds


@pytest.fixture(params=["sync", "async"])
def run(request):
    """`run(graph, input, config)` through `invoke`, then through `ainvoke`."""
    return Runner(is_async=request.param == "async")


@pytest.fixture
def saver():
    return InMemorySaver()


@pytest.fixture
def store():
    return InMemoryStore()


@pytest.fixture
def waits(monkeypatch):
    """The backoffs that `with_recovery` asked for, which are not waited out."""
    asked = []

    def sleep(seconds):
        asked.append(seconds)
        yield from ()

    monkeypatch.setattr("agentpatterns._patterns.recovery.sleep", sleep)
    return asked


@pytest.fixture
def clock(monkeypatch):
    """The time by which deadlines go. It stands still, so a slow machine misses none."""
    clock = Clock()
    for module in ("_core.limits.deadline", "_budget.meter", "_patterns.recovery"):
        monkeypatch.setattr(f"agentpatterns.{module}.time", clock)
    return clock
