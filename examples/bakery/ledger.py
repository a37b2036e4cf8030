"""The refunds that have been paid. It stands in for a payment service."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any


class Ledger:
    """Kept outside the conversation, so that no new thread, rewind or crash forgets a payment."""

    def __init__(self, path: str | Path) -> None:
        self._path = path
        self._execute(
            "CREATE TABLE IF NOT EXISTS refunds (order_id TEXT PRIMARY KEY, rupees INT, key TEXT)"
        )

    def pay(self, order_id: str, rupees: int, key: str) -> bool:
        """Pay an order at most once. True if `key` is what paid it, now or before a crash."""
        self._execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", order_id, rupees, key)
        return self._execute("SELECT key FROM refunds WHERE order_id = ?", order_id) == [(key,)]

    def paid(self) -> dict[str, int]:
        """Rupees, by order id."""
        return dict(self._execute("SELECT order_id, rupees FROM refunds"))

    def _execute(self, sql: str, *values: object) -> list[Any]:
        # A connection each time, as steps run on several threads.
        with closing(sqlite3.connect(self._path, isolation_level=None)) as connection:
            return connection.execute(sql, values).fetchall()
