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
