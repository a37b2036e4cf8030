"""Stand-ins for LangGraph's SQLite savers, which store the same with less waiting.

Each is a shallow copy, as a saver's `with_allowlist` makes, so the user's own is never changed.
"""

import copy
import sys
import threading
from contextvars import copy_context
from functools import partial, wraps
from typing import Any

from agentpatterns._langgraph.savers import ALL_WRITES

_PACKAGE = "langgraph.checkpoint.sqlite"
SQLITE = f"{_PACKAGE}.SqliteSaver"


class _Commit(threading.local):
    is_put_off = False  # for the save that this thread is making


commit = _Commit()


def sharing_commits(saver: Any) -> Any:
    """`saver`, which heeds `commit.is_put_off` if it is a `SqliteSaver`."""
    if not _is_exactly(saver, _PACKAGE, "SqliteSaver"):
        return saver
    twin = copy.copy(saver)
    twin.cursor = lambda transaction=True: saver.cursor(transaction and not commit.is_put_off)
    return twin


def writing_in_one_trip(saver: Any) -> Any:
    """`saver`, or an `AsyncSqliteSaver` that goes to its connection's thread once for a write.

    Its own methods go there and back to open a cursor, to execute, to commit and to close.
    """
    if not _is_exactly(saver, module := f"{_PACKAGE}.aio", "AsyncSqliteSaver"):
        return saver
    twin = copy.copy(saver)
    for name in ALL_WRITES:
        method = getattr(saver, f"a{name}")
        if getattr(method, "__globals__", {}).get("__name__") == module:  # nobody has wrapped it
            setattr(twin, f"a{name}", wraps(method)(partial(_write, saver, name)))
    return twin


async def _write(saver: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    await saver.setup()
    plain = sys.modules[_PACKAGE].SqliteSaver(saver.conn._conn, serde=saver.serde)
    plain.is_setup = True
    async with saver.lock:
        return await saver.conn._execute(copy_context().run, getattr(plain, name), *args, **kwargs)


def _is_exactly(saver: object, module: str, name: str) -> bool:
    return (type(saver).__module__, type(saver).__name__) == (module, name)
