import pytest

from tests.wire.provider import FORMATS, Provider
from tests.wire.server import LoopbackServer


@pytest.fixture(scope="session")
def loopback_server():
    server = LoopbackServer()
    yield server
    server.close()


@pytest.fixture(params=list(FORMATS))
def provider(request, loopback_server, monkeypatch):
    """Each provider in turn.

    For one alone, use `@pytest.mark.parametrize("provider", ["openai"], indirect=True)`.
    """
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    provider = Provider(request.param, loopback_server)
    yield provider
    provider.closed.set()
    assert not provider.faults, f"{provider.name} refused requests: {provider.faults}"
