"""The savers and stores of each database, sync and async, behind one way of opening them."""

import asyncio
import inspect
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from anyio.from_thread import start_blocking_portal
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.store.postgres import AsyncPostgresStore, PostgresStore
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore
from langgraph_checkpoint_aws import AsyncValkeySaver, AsyncValkeyStore, ValkeySaver, ValkeyStore

import tests.quick_sqlite  # noqa: F401

CONNECTIONS = 200  # a Valkey saver's pool raises when it is empty, and holds 10 by default


@dataclass(frozen=True)
class Backend:
    """`database` names the fixture whose `url` the saver and the store are opened with."""

    database: str
    is_async: bool
    open_saver: object
    open_store: object


def pooled(saver):
    return partial(saver.from_conn_string, pool_size=CONNECTIONS)


BACKENDS = {
    "postgres": Backend(
        "postgres", False, PostgresSaver.from_conn_string, PostgresStore.from_conn_string
    ),
    "async postgres": Backend(
        "postgres", True, AsyncPostgresSaver.from_conn_string, AsyncPostgresStore.from_conn_string
    ),
    "valkey": Backend("valkey", False, pooled(ValkeySaver), ValkeyStore.from_conn_string),
    "async valkey": Backend(
        "valkey", True, pooled(AsyncValkeySaver), AsyncValkeyStore.from_conn_string
    ),
    "sqlite": Backend(
        "sqlite",
        False,
        lambda folder: SqliteSaver.from_conn_string(f"{folder}/threads.db"),
        lambda folder: SqliteStore.from_conn_string(f"{folder}/store.db"),
    ),
    "async sqlite": Backend(
        "sqlite",
        True,
        lambda folder: AsyncSqliteSaver.from_conn_string(f"{folder}/threads.db"),
        lambda folder: AsyncSqliteStore.from_conn_string(f"{folder}/store.db"),
    ),
}


class Connection(ExitStack):
    """An open saver and store. Async ones belong to an event loop that lasts as long as they do."""

    def __init__(self, name, url, **saver_options):
        super().__init__()
        backend = BACKENDS[name]
        self.name, self.url, self.is_async = name, url, backend.is_async
        self._portal = self.enter_context(start_blocking_portal())
        self.saver = self._open(backend.open_saver(url, **saver_options))
        self.store = self._open(backend.open_store(url))

    def set_up(self):
        """Create the tables."""
        for part in (self.saver, self.store):
            if hasattr(part, "setup") and inspect.isawaitable(started := part.setup()):
                self.wait(started)

    def wait(self, awaitable):
        """`asyncio.run`, on the lasting loop."""
        return self._portal.call(asyncio.wait_for, awaitable, None)

    def call(self, owner, name, *args, **kwargs):
        """Call `owner.name` or its async twin, whichever suits the backend."""
        if self.is_async:
            return self.wait(getattr(owner, f"a{name}")(*args, **kwargs))
        return getattr(owner, name)(*args, **kwargs)

    def add_sync_methods(self):
        """Valkey's async saver and store have none, and tests inspect threads with sync calls."""
        for name in ("get_tuple", "put", "put_writes"):
            setattr(self.saver, name, partial(self.call, self.saver, name))
        for name in ("batch", "get", "put", "delete", "search"):
            setattr(self.store, name, partial(self.call, self.store, name))

    def _open(self, context):
        wrap = self._portal.wrap_async_context_manager if self.is_async else lambda sync: sync
        return self.enter_context(wrap(context))
