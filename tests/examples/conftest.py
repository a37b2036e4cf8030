import sys
from importlib import import_module

import pytest

from tests.wire.conftest import loopback_server, provider  # noqa: F401


@pytest.fixture
def example(monkeypatch, capsys, tmp_path):
    """`example("newsroom", "A tip.")` runs it in this process, in `tmp_path`, for its output."""
    monkeypatch.chdir(tmp_path)

    def run_example(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        main = import_module(f"examples.{name}").main
        if "." in name:
            import_module(f"examples.{name.partition('.')[0]}.command").run(main)
        else:
            main()
        return capsys.readouterr().out

    return run_example


@pytest.fixture
def model_options(provider, monkeypatch):  # noqa: F811
    """The options that aim an example at the loopback server."""
    monkeypatch.setenv(f"{provider.name.upper()}_API_KEY", provider.api_key)
    return "--model", f"{provider.name}:{provider.model_name}", "--base-url", provider.base_url
