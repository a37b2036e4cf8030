"""Stand-ins for LangGraph's SQLite savers, which store the same with less waiting.

Each is a shallow copy, as a saver's `with_allowlist` makes, so the user's own is never changed. A
subclass gets none, and nor does a saver whose methods somebody has wrapped.
"""

import copy
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import copy_context
from functools import partial, wraps
from typing import Any

from agentpatterns._langgraph.savers import ALL_WRITES

_PACKAGE = "langgraph.checkpoint.sqlite"
SQLITE = f"{_PACKAGE}.SqliteSaver"
_ASYNC_SQLITE = f"{_PACKAGE}.aio.AsyncSqliteSaver"
_IN_ONE_TRIP = ("get_tuple", *ALL_WRITES)


class _Batch(threading.local):
    """While it is open, it takes this thread's statements in place of a cursor.

    They are executed by the next real cursor, so no transaction outlasts the saver's lock.
    """

    def __init__(self) -> None:
        self.is_open = False
        self.statements: list[tuple[str, list[Any]]] = []

    def execute(self, sql: str, parameters: Sequence[Any]) -> None:
        self.statements.append((sql, [parameters]))

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self.statements.append((sql, list(rows)))


batch = _Batch()


def sharing_commits(saver: Any) -> Any:
    """`saver`, or a `SqliteSaver` that writes to the `batch` while that is open."""
    if not _is_unchanged(saver, SQLITE, ALL_WRITES):
        return saver
    twin = copy.copy(saver)
    twin.cursor = partial(_cursor, saver)
    return twin


@contextmanager
def _cursor(saver: Any, transaction: bool = True) -> Iterator[Any]:
    if transaction and batch.is_open:
        yield batch
        return
    earlier, batch.statements = batch.statements, []
    try:
        with saver.cursor(transaction or bool(earlier)) as cursor:
            for statement in earlier:
                cursor.executemany(*statement)
            yield cursor
    except BaseException:
        # A full disk rolls them all back, though it may have room for a tool's result.
        for statement in earlier:
            with saver.cursor() as cursor:
                cursor.executemany(*statement)
        raise


def in_one_trip(saver: Any) -> Any:
    """`saver`, or an `AsyncSqliteSaver` that goes to its connection's thread once for a call.

    Its own methods go there and back for each of opening, executing, fetching and closing.
    """
    if not _is_unchanged(saver, _ASYNC_SQLITE, [f"a{name}" for name in _IN_ONE_TRIP]):
        return saver
    twin = copy.copy(saver)
    for name in _IN_ONE_TRIP:
        setattr(twin, f"a{name}", wraps(getattr(saver, f"a{name}"))(partial(_trip, saver, name)))
    twin.with_allowlist = lambda allowed: in_one_trip(saver.with_allowlist(allowed))
    return twin


async def _trip(saver: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    await saver.setup()
    plain = object.__new__(sys.modules[_PACKAGE].SqliteSaver)
    vars(plain).update(vars(saver), conn=saver.conn._conn, lock=nullcontext())
    async with saver.lock:
        return await saver.conn._execute(copy_context().run, getattr(plain, name), *args, **kwargs)


def _is_unchanged(saver: object, kind: str, methods: Iterable[str]) -> bool:
    """Whether it is of that very class, with those methods as its module defines them."""
    module = type(saver).__module__
    return f"{module}.{type(saver).__name__}" == kind and all(
        getattr(getattr(saver, name), "__globals__", {}).get("__name__") == module
        for name in methods
    )
