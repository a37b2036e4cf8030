"""A checkpointer and a store from one address: a SQLite file, or a PostgreSQL or Redis URL."""

import random
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.base import BaseStore, SearchItem
from langgraph.store.memory import InMemoryStore

from agentpatterns import GraphOptions

POSTGRES_PACKAGES = 'langgraph-checkpoint-postgres "psycopg[binary]"'
REDIS_PACKAGES = '"langgraph-checkpoint-aws[valkey]"'


@contextmanager
def open_storage(address: str | None, *classes: type) -> Iterator[GraphOptions]:
    """`checkpointer` and `store`, to pass to the outermost graph. With no address, in memory.

    `classes` are those of yours that the state holds. LangGraph wants them named before it loads
    them from a checkpoint.
    """
    with ExitStack() as stack:
        try:
            checkpointer, store = map(stack.enter_context, _connections(address))
            for part in (checkpointer, store):
                if hasattr(part, "setup"):
                    _create_missing_tables(part)
        except Exception as error:  # the drivers share no base class
            raise RuntimeError(f"cannot open the database: {error}") from error
        checkpointer.serde = JsonPlusSerializer(allowed_msgpack_modules=classes)
        yield {"checkpointer": checkpointer, "store": store}


def all_items(store: BaseStore, namespace: tuple[str, ...]) -> list[SearchItem]:
    """Oldest first. Left to itself, `search` gives only ten."""
    limit = 100
    while len(items := store.search(namespace, limit=limit)) == limit:
        limit *= 10
    return sorted(items, key=lambda item: item.created_at)


def _create_missing_tables(part: Any) -> None:
    """`setup()` takes no lock, so of processes that start at once some lose and must try again."""
    for seconds in (0.02, 0.1, 0.3, 1):
        with suppress(Exception):  # the last try reports it
            part.setup()
            return
        time.sleep(random.uniform(seconds, 2 * seconds))
    part.setup()


def _connections(address: str | None) -> tuple[Any, Any]:
    if address is None:
        return InMemorySaver(), nullcontext(InMemoryStore())
    scheme, is_url, _ = address.partition("://")
    if not is_url:
        with _needing("langgraph-checkpoint-sqlite orjson"):
            from langgraph.checkpoint.sqlite import SqliteSaver
            from langgraph.store.sqlite import SqliteStore
        path = str(Path(address).absolute())  # so that ":memory:" is a file too, which both share
        return SqliteSaver.from_conn_string(path), SqliteStore.from_conn_string(path)
    if scheme in ("postgres", "postgresql"):
        with _needing(POSTGRES_PACKAGES):
            from langgraph.checkpoint.postgres import PostgresSaver
            from langgraph.store.postgres import PostgresStore
        return PostgresSaver.from_conn_string(address), PostgresStore.from_conn_string(address)
    if scheme in ("redis", "rediss", "valkey", "valkeys"):
        # These work with any Redis or Valkey. langgraph-checkpoint-redis needs server modules.
        with _needing(REDIS_PACKAGES):
            from langgraph_checkpoint_aws.checkpoint.valkey.saver import ValkeySaver
            from langgraph_checkpoint_aws.store.valkey.store import ValkeyStore
        # The pool raises when it is empty, and its default of 10 is too few for nested graphs.
        saver = ValkeySaver.from_conn_string(address, pool_size=200)
        return saver, ValkeyStore.from_conn_string(address)
    raise ValueError(f"give a SQLite file, postgresql://... or redis://..., not {scheme}://...")


@contextmanager
def _needing(packages: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(f"its driver is missing: pip install {packages}") from error
