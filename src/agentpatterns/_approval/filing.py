"""The requests that pending gates have filed in the store."""

import base64
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from langgraph.store.base import BaseStore

from agentpatterns._approval.attempts import digest
from agentpatterns._approval.decisions import Request, Verdict, has_expired
from agentpatterns._approval.pause import TERMS, VERDICT
from agentpatterns._approval.thread import Thread
from agentpatterns._approval.trail import Trail, compacted, expanded, path_of
from agentpatterns._core.errors import AgentPatternsError
from agentpatterns._core.flow import Flow, method
from agentpatterns._core.reducers import same

_VERSION = 1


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
        key, gate = request["key"], path_of(trail)
        if request["args"] and (earlier := (yield from self._equal_to(request, gate))):
            return earlier.request["key"]
        page = self.thread.page(key)
        if VERDICT in (yield from page.read()):  # a replay of a turn whose request was resolved
            return key
        value = {
            "version": _VERSION,
            "filed_at": time.time(),
            "gate": gate,
            "request": self._pack(request),
            "trail": self._pack(compacted(trail)),
        }
        yield from page.claim(TERMS, request["terms"])
        yield from method(self.store, "put", self._namespace, key, value, index=False)
        return (yield from self._one_of_equals(request, gate)) if request["args"] else key

    def listed(self) -> Flow[list[Filed]]:
        """The requests that wait for a decision, or whose action has not finished, oldest first."""
        return (yield from self._still_listed((yield from self._values())))

    def find(self, key: str) -> Flow[Filed | None]:
        item = yield from method(self.store, "get", self._namespace, key)
        return next(iter((yield from self._still_listed([item.value] if item else []))), None)

    def trail_of(self, filed: Filed) -> Trail:
        return expanded(self._unpack(filed.packed_trail))

    def remove(self, key: str) -> Flow[None]:
        yield from method(self.store, "delete", self._namespace, key)

    @property
    def _namespace(self) -> tuple[str, ...]:
        # A thread id may hold characters that a namespace may not, or that a search expands.
        return ("agentpatterns", "approvals", digest(self.thread.id))

    def _still_listed(self, values: Iterable[dict[str, Any]]) -> Flow[list[Filed]]:
        found: list[Filed] = []
        for value in values:
            if value["version"] > _VERSION:
                raise AgentPatternsError("A newer agentpatterns filed this request: upgrade.")
            request: Request = self._unpack(value["request"])
            record = yield from self.thread.page(request["key"]).read()
            # With no page, the thread has been deleted since.
            if VERDICT in record or (record and not has_expired(request["terms"])):
                found.append(Filed(request, record.get(VERDICT), value["trail"]))
        return found

    def _equal_to(self, request: Request, gate: str) -> Flow[Filed | None]:
        args = self._unpack(self._pack(request["args"]))  # as stored: a tuple comes back a list
        equal = (
            value
            for value in (yield from self._values())
            if value["gate"] == gate and same(self._unpack(value["request"])["args"], args)
        )
        return next(iter((yield from self._still_listed(equal))), None)

    def _one_of_equals(self, request: Request, gate: str) -> Flow[str]:
        """Of equal requests that parallel tasks have filed at once, keep the first to claim it."""
        key, page = request["key"], self.thread.page(digest(gate, request["args"]))
        while (first := (yield from page.claim("filed", key))) != key:
            if (yield from self.find(first)):
                yield from self.remove(key)
                return str(first)
            yield from page.release("filed", first)
        return key

    def _values(self) -> Flow[list[dict[str, Any]]]:
        # Not by offset: a record that is removed between two pages would hide another.
        limit = 64
        while True:
            items = yield from method(self.store, "search", self._namespace, limit=limit)
            if len(items) < limit:
                return sorted((item.value for item in items), key=lambda value: value["filed_at"])
            limit *= 4

    def _pack(self, value: Any) -> dict[str, str]:
        encoding, data = self.thread.saver.serde.dumps_typed(value)
        return {"encoding": encoding, "data": base64.b64encode(data).decode()}

    def _unpack(self, packed: dict[str, str]) -> Any:
        data = base64.b64decode(packed["data"])
        return self.thread.saver.serde.loads_typed((packed["encoding"], data))
