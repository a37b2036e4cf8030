import gc
import signal

import pytest
from hypothesis import HealthCheck, settings
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

import tests.quick_sqlite  # noqa: F401
from agentpatterns._core.turns import lease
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
    patterns = ("_patterns.recovery", "_patterns.tool_agent.loop")
    for module in ("_core.limits.deadline", "_budget.meter", *patterns):
        monkeypatch.setattr(f"agentpatterns.{module}.time", clock)
    return clock


@pytest.fixture
def renewals(monkeypatch):
    """The flows that would renew each lease. None runs unless the test runs it."""
    beats = []

    def start(beat):
        beats.append(beat)
        yield from ()
        return lambda: None

    monkeypatch.setattr(lease._heart, "start", start)
    return beats


@pytest.fixture
def lasting_leases(monkeypatch, renewals):
    """Leases that neither lapse nor need renewing, so only a release frees a thread."""
    for name in ("_TRUSTED", "_WATCHED", "_STAMPED"):
        monkeypatch.setattr(lease, name, 3600)
