import pytest

from tests.budget.helpers import Blocker


@pytest.fixture
def blocker():
    blocker = Blocker()
    yield blocker
    blocker.released.set()
