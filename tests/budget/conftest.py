import pytest

from tests.budget.helpers import Blocker


@pytest.fixture
def blocker(request):
    has_clock = "clock" in request.fixturenames
    blocker = Blocker(request.getfixturevalue("clock") if has_clock else None)
    yield blocker
    blocker.released.set()
