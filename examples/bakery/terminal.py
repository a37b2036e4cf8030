"""What the commands share: their options, and the bot on its database."""

import argparse
import signal
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langgraph.graph.state import CompiledStateGraph

from examples.bakery.graph import build_bakery
from examples.bakery.ledger import Ledger
from examples.embeddings import LocalEmbeddings
from examples.storage import open_storage

Bot: TypeAlias = CompiledStateGraph[Any]


def add_db_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--db", type=Path, default="bakery.db", help="default: %(default)s")


def add_thread_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--thread", default="default", help="the conversation's name")


def config_of(thread: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread}}


@contextmanager
def open_bot(db: Path, model: BaseChatModel | None = None, *, create: bool = True) -> Iterator[Bot]:
    """The bot, with its conversations, waiting refunds and payments in one SQLite file."""
    path = db.absolute()  # so that ":memory:" is a file too, which all three can share
    with ExitStack() as stack:
        try:
            if not (create or db.exists()):
                raise SystemExit(f"error: there is no database {db}. Name the chat's with --db.")
            ledger = Ledger(path)
            storage = stack.enter_context(open_storage(str(path)))
        except (OSError, sqlite3.Error, RuntimeError) as error:
            raise SystemExit(f"error: cannot use --db {db}: {error.__cause__ or error}.") from None
        yield build_bakery(ledger, LocalEmbeddings(), model, **storage)


@contextmanager
def ending_on_ctrl_c() -> Iterator[None]:
    """End the process at once, where a graph would wait for its model. The bot survives a crash."""
    before = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
