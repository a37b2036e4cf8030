"""A checkpointer and a store from one address: a SQLite file, or a PostgreSQL URL."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path

from agentpatterns import GraphOptions


def open_storage(address: str) -> AbstractAsyncContextManager[GraphOptions]:
    if address.startswith(("postgres://", "postgresql://")):
        return _postgres(address)
    if "://" in address:
        raise ValueError("the database must be a SQLite file or a postgresql:// URL.")
    return _sqlite(Path(address).absolute())


async def create_tables(address: str) -> None:
    """Call this once before the workers start, because `setup()` takes no lock."""
    async with open_storage(address) as storage:
        await storage["checkpointer"].setup()
        await storage["store"].setup()


@asynccontextmanager
async def _sqlite(path: Path) -> AsyncIterator[GraphOptions]:
    from aiosqlite import connect
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.store.sqlite.aio import AsyncSqliteStore

    # One connection writes at a time, and the others wait for up to `timeout` seconds.
    async with (
        connect(path, timeout=30) as threads,
        connect(path, timeout=30, isolation_level=None) as items,
    ):
        yield {"checkpointer": AsyncSqliteSaver(threads), "store": AsyncSqliteStore(items)}


@asynccontextmanager
async def _postgres(url: str) -> AsyncIterator[GraphOptions]:
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from langgraph.store.postgres.aio import AsyncPostgresStore
    from psycopg.rows import dict_row
    from psycopg_pool import AsyncConnectionPool

    async with AsyncConnectionPool(
        url,
        kwargs={"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row},
        check=AsyncConnectionPool.check_connection,  # so that it outlasts a database restart
        open=False,
    ) as pool:
        yield {"checkpointer": AsyncPostgresSaver(pool), "store": AsyncPostgresStore(pool)}
