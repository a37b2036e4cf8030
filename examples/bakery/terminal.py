"""What the commands share: their options, and the bot on its database."""

import argparse
import random
import signal
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.store.sqlite import SqliteStore

from .embeddings import LocalEmbeddings
from .graph import build_bakery
from .ledger import Ledger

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
            saver = stack.enter_context(SqliteSaver.from_conn_string(str(path)))
            store = stack.enter_context(SqliteStore.from_conn_string(str(path)))
            _create_missing_tables(saver)
            _create_missing_tables(store)
        except (OSError, sqlite3.Error) as error:
            raise SystemExit(f"error: cannot use --db {db}: {error}.") from None
        yield build_bakery(ledger, LocalEmbeddings(), model, checkpointer=saver, store=store)


def _create_missing_tables(part: Any) -> None:
    """`setup()` takes no lock, so of processes that start at once some lose and must try again."""
    for seconds in (0.02, 0.1, 0.3, 1):
        with suppress(Exception):  # the last try reports it
            part.setup()
            return
        time.sleep(random.uniform(seconds, 2 * seconds))
    part.setup()


@contextmanager
def ending_on_ctrl_c() -> Iterator[None]:
    """End the process at once, where a graph would wait for its model. The bot survives a crash."""
    before = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
