import sys
from dataclasses import dataclass

import pytest

from examples.bakery import chat, demo, manager, score, terminal, turns
from examples.bakery.command import run
from examples.bakery.embeddings import LocalEmbeddings
from examples.bakery.graph import build_bakery
from examples.bakery.ledger import Ledger
from tests.wire.conftest import loopback_server, provider  # noqa: F401

THREAD = terminal.config_of("1")


@dataclass
class Said:
    text: str
    status: str
    routes: list[str]
    tools: list[str]


class Customer:
    """Says things to the bot, on one thread."""

    def __init__(self, bot):
        self.bot = bot
        self.config = THREAD

    def __call__(self, *messages):
        for message in messages:
            before = len(self.bot.get_state(THREAD).values.get("messages", []))
            state = self.bot.invoke({"messages": message}, THREAD)
        return Said(
            text=state["messages"][-1].text,
            status=state["outcome"]["status"],
            routes=state["outcomes"]["step/step"]["routes"],
            tools=[m.name for m in state["messages"][before:] if m.type == "tool"],
        )


class RememberingEmbeddings(LocalEmbeddings):
    """The real model. It embeds the routes and the notes once for all the tests' bots."""

    def __init__(self):
        super().__init__(threads=1)
        self._seen = {}

    def embed_documents(self, texts):
        if tuple(texts) not in self._seen:
            self._seen[tuple(texts)] = super().embed_documents(texts)
        return self._seen[tuple(texts)]


@pytest.fixture(scope="session")
def embeddings():
    return RememberingEmbeddings()


@pytest.fixture
def db(tmp_path):
    return tmp_path / "bakery.db"


@pytest.fixture
def ledger(db):
    return Ledger(db)


@pytest.fixture
def customer_of(ledger, embeddings, saver, store):
    """`customer_of(model, **options)` talks to a bot that is built with those."""
    return lambda model, **options: Customer(
        build_bakery(ledger, embeddings, model, checkpointer=saver, store=store, **options)
    )


@pytest.fixture
def say(customer_of):
    """`say(*messages)` talks to the bot that has no model, and gives the last reply."""
    return customer_of(None)


@pytest.fixture
def command(monkeypatch, capsys, tmp_path, embeddings):
    """`command("manager", "list")` runs it in this process, in `db`'s folder, for its output."""
    modules = {"chat": chat, "demo": demo, "manager": manager, "score": score, "turns": turns}
    monkeypatch.chdir(tmp_path)
    for module in (terminal, score):
        monkeypatch.setattr(module, "LocalEmbeddings", lambda: embeddings)

    def run_command(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        run(modules[name].main)
        return capsys.readouterr().out

    return run_command
