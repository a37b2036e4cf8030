"""The requests that pending gates have filed in the store.

A page of the ledger indexes them, so deleting a thread cancels its requests. A store's `search`
would not do: it is paged, and `InMemoryStore`'s fails while another thread writes.
"""

import base64
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from langgraph.store.base import BaseStore, GetOp

from agentpatterns._approval.attempts import digest
from agentpatterns._approval.decisions import Request, Verdict, has_expired
from agentpatterns._approval.pause import TERMS, VERDICT
from agentpatterns._approval.thread import Thread
from agentpatterns._approval.trail import Trail, compacted, expanded, path_of
from agentpatterns._core.errors import AgentPatternsError
from agentpatterns._core.flow import Flow, method
from agentpatterns._core.state.reducers import same

_VERSION = 1
_INDEX = "filed"


@dataclass(frozen=True)
class Filed:
    """A request in the store. Its id is its key."""

    request: Request
    verdict: Verdict | None
    packed_trail: Any


@dataclass(frozen=True)
class Cabinet:
    """One thread's filed requests. Records are JSON, with users' values in the saver's encoding."""

    store: BaseStore
    thread: Thread

    def file(self, request: Request, trail: Trail) -> Flow[str]:
        """File the request, unless an equal one is listed. Return the id of the one that is."""
        key, page = request["key"], self.thread.page(request["key"])
        subject = [path_of(trail), request["args"]]
        if request["args"] and (equal := (yield from self._equal_to(subject))):
            # That one may have only just been filed, and be about to give way to a third.
            return (yield from self._one_of_equals(equal[0].request["key"], subject))
        if VERDICT in (yield from page.read()):  # a replay of a turn whose request was resolved
            return key
        packed = {"request": self._pack(request), "trail": self._pack(compacted(trail))}
        record = {"version": _VERSION, **packed}
        yield from page.claim(TERMS, request["terms"])
        yield from self.thread.page(_INDEX).claim(key, {"subject": subject, "at": time.time()})
        yield from method(self.store, "put", self._namespace, key, record, index=False)
        return (yield from self._one_of_equals(key, subject)) if request["args"] else key

    def listed(self) -> Flow[list[Filed]]:
        """The requests that wait for a decision, or whose action has not finished, oldest first."""
        index = yield from self.thread.page(_INDEX).read()
        return (yield from self._still_listed(sorted(index, key=lambda key: index[key]["at"])))

    def find(self, key: str) -> Flow[Filed | None]:
        return next(iter((yield from self._still_listed([key]))), None)

    def trail_of(self, filed: Filed) -> Trail:
        return expanded(self._unpack(filed.packed_trail))

    def remove(self, key: str) -> Flow[None]:
        yield from method(self.store, "delete", self._namespace, key)

    @property
    def _namespace(self) -> tuple[str, ...]:
        # A thread id may hold characters that a namespace may not.
        return ("agentpatterns", "approvals", digest(self.thread.id))

    def _still_listed(self, keys: Iterable[str]) -> Flow[list[Filed]]:
        reads = [GetOp(self._namespace, key) for key in keys]
        found: list[Filed] = []
        for item in filter(None, (yield from method(self.store, "batch", reads)) if reads else ()):
            if item.value["version"] > _VERSION:
                raise AgentPatternsError("A newer agentpatterns filed this request: upgrade.")
            request: Request = self._unpack(item.value["request"])
            record = yield from self.thread.page(item.key).read()
            # With no page, the thread has been deleted since.
            if VERDICT in record or (record and not has_expired(request["terms"])):
                found.append(Filed(request, record.get(VERDICT), item.value["trail"]))
        return found

    def _equal_to(self, subject: list[Any]) -> Flow[list[Filed]]:
        as_stored = self._unpack(self._pack(subject))  # a tuple comes back as a list
        index = yield from self.thread.page(_INDEX).read()
        equal = [key for key, entry in index.items() if same(entry["subject"], as_stored)]
        return (yield from self._still_listed(equal))

    def _one_of_equals(self, key: str, subject: list[Any]) -> Flow[str]:
        """Of equal requests that parallel tasks have filed at once, keep the first to claim it."""
        page = self.thread.page(digest(subject))
        while (first := (yield from page.claim("first", key))) != key:
            if (yield from self.find(first)):
                yield from self.remove(key)
                return str(first)
            yield from page.release("first", first)
        return key

    def _pack(self, value: Any) -> dict[str, str]:
        encoding, data = self.thread.saver.serde.dumps_typed(value)
        return {"encoding": encoding, "data": base64.b64encode(data).decode()}

    def _unpack(self, packed: dict[str, str]) -> Any:
        data = base64.b64decode(packed["data"])
        return self.thread.saver.serde.loads_typed((packed["encoding"], data))
