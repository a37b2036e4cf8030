"""A test that takes `connection` or `database` runs once for each backend."""

from types import SimpleNamespace

import pytest

from tests.integration.backends import BACKENDS, Connection
from tests.integration.servers import Postgres, Valkey

collect_ignore = ["served.py"]  # only the server imports it


def pytest_generate_tests(metafunc):
    """A test that takes no `run` makes sync calls, so it meets only the sync backends."""
    if "backend" in metafunc.fixturenames:
        takes_any = "run" in metafunc.fixturenames or metafunc.cls is None
        names = [name for name, backend in BACKENDS.items() if takes_any or not backend.is_async]
        if metafunc.cls:  # the ordinary suites are long, and SQLite's two savers share their SQL
            names.remove("sqlite")
        metafunc.parametrize("backend", names)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def valkey():
    with Valkey() as server:
        yield server


@pytest.fixture
def sqlite(tmp_path):
    """A new folder: there is nothing to empty, and no server to restart."""
    return SimpleNamespace(url=str(tmp_path), empty=lambda: None, restart=lambda: None)


@pytest.fixture
def database(request, backend):
    database = request.getfixturevalue(BACKENDS[backend].database)
    database.empty()
    return database


@pytest.fixture
def connection(backend, database):
    with Connection(backend, database.url) as connection:
        connection.set_up()
        yield connection
