import pytest
from langgraph.store.memory import InMemoryStore

from tests.budget import programs
from tests.budget.helpers import Blocker


@pytest.fixture
def blocker(request):
    has_clock = "clock" in request.fixturenames
    blocker = Blocker(request.getfixturevalue("clock") if has_clock else None)
    yield blocker
    blocker.released.set()


@pytest.fixture(params=["memory", "sqlite"])
def store(request, tmp_path):
    if request.param == "memory":
        yield InMemoryStore()
    else:
        with programs.sqlite_store(tmp_path) as store:
            yield store
