"""A checkpointer and a store, in one SQLite file or in memory."""

import random
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.memory import InMemoryStore

from agentpatterns import GraphOptions

from .tool import Plan


@contextmanager
def open_storage(file: str | None) -> Iterator[GraphOptions]:
    """`checkpointer` and `store`, to pass to the outermost graph. With no file, in memory."""
    serde = JsonPlusSerializer(allowed_msgpack_modules=[Plan])  # the state holds this class
    if file is None:
        yield {"checkpointer": InMemorySaver(serde=serde), "store": InMemoryStore()}
        return
    from langgraph.checkpoint.sqlite import SqliteSaver  # the tour runs without this package
    from langgraph.store.sqlite import SqliteStore

    path = str(Path(file).absolute())  # so that ":memory:" is a file too, which both share
    with SqliteSaver.from_conn_string(path) as saver, SqliteStore.from_conn_string(path) as store:
        saver.serde = serde
        _create_missing_tables(saver)
        _create_missing_tables(store)
        yield {"checkpointer": saver, "store": store}


def _create_missing_tables(part: Any) -> None:
    """`setup()` takes no lock, so of processes that start at once some lose and must try again."""
    for seconds in (0.02, 0.1, 0.3, 1):
        with suppress(Exception):  # the last try reports it
            part.setup()
            return
        time.sleep(random.uniform(seconds, 2 * seconds))
    part.setup()
