"""The ids and times of all threads' open requests, which is all that the store is told of them."""

from dataclasses import dataclass
from typing import Any, TypedDict, cast

from langgraph.store.base import BaseStore, Item, Op, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from agentpatterns._base.flow import Flow, event_loop
from agentpatterns._base.stored import INBOX_NAMESPACE
from agentpatterns._budget.ledger import Storage
from agentpatterns._core.turns.attempts import digest
from agentpatterns._langgraph.savers import items_in_memory

_ALL = 2**31 - 1  # in one query, as items would move between two


class Notice(TypedDict):
    """It only points to a request. Whether that is still open is for its thread to say."""

    thread_id: str
    id: str
    created_at: str
    expires_at: str | None


@dataclass(frozen=True)
class Inbox:
    store: BaseStore

    def add(self, notice: Notice) -> Flow[None]:
        """It is given no TTL, whatever the store's default is."""
        key = digest(notice["thread_id"], notice["id"])
        yield from self.batch([PutOp(INBOX_NAMESPACE, key, dict(notice), index=False)])

    def remove(self, thread_id: str, id: str) -> Flow[None]:
        yield from self.batch([PutOp(INBOX_NAMESPACE, digest(thread_id, id), None)])

    def notices(self) -> Flow[list[Notice]]:
        """Oldest first, which is an order that no store can search in."""
        notices = [cast(Notice, item.value) for item in (yield from self.items(INBOX_NAMESPACE))]
        return sorted(notices, key=sort_key)

    def items(self, namespace: tuple[str, ...]) -> Flow[list[Item]]:
        if isinstance(self.store, InMemoryStore):
            return items_in_memory(self.store, namespace)
        [items] = yield from self.batch([SearchOp(namespace, limit=_ALL, refresh_ttl=False)])
        return list(items)

    def batch(self, operations: list[Op]) -> Flow[list[Any]]:
        return (yield from Storage(self.store, (yield from event_loop())).batch(operations))


def sort_key(notice: Notice) -> tuple[str, str, str]:
    return notice["created_at"], notice["thread_id"], notice["id"]
