"""The pages of the docs that need servers."""

import pytest

from tests.docs.runner import PAGES, needs_servers, read, run_page


@pytest.mark.parametrize("name", [name for name in PAGES if needs_servers(read(name))])
def test_page(name, postgres, valkey, tmp_path, monkeypatch):
    for variable, server in {"POSTGRES_URL": postgres, "REDIS_URL": valkey}.items():
        server.empty()
        monkeypatch.setenv(variable, server.url)
    run_page(read(name), tmp_path, monkeypatch)
