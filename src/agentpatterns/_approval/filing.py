"""The requests that pending gates have filed in the store.

The thread's claims index them, so deleting a thread cancels its requests. A store's `search`
would not do: it is paged, and `InMemoryStore`'s fails while another thread writes.
"""

import base64
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from langgraph.store.base import BaseStore, GetOp

from agentpatterns._approval.decisions import Request, Verdict, has_expired
from agentpatterns._approval.gate_path import GatePath, compacted, expanded, name_of_path
from agentpatterns._base.errors import AgentPatternsError
from agentpatterns._base.flow import Flow, method
from agentpatterns._base.stored import (
    APPROVALS_NAMESPACE,
    FILED_INDEX,
    FILED_VERSION,
    TERMS,
    VERDICT,
)
from agentpatterns._base.values import same
from agentpatterns._core.turns.attempts import digest
from agentpatterns._langgraph.records import Thread


@dataclass(frozen=True)
class Filed:
    """A request in the store. Its id is its key."""

    request: Request
    verdict: Verdict | None
    packed_path: Any


@dataclass(frozen=True)
class FiledRequests:
    """One thread's filed requests. Records are JSON, with users' values in the saver's encoding."""

    store: BaseStore
    thread: Thread

    def file(self, request: Request, gate_path: GatePath) -> Flow[str]:
        """File the request, unless an equal one is listed. Return the id of the one that is."""
        key, claims = request["key"], self.thread.claims(request["key"])
        subject = [name_of_path(gate_path), request["args"]]
        if request["args"] and (equal := (yield from self._equal_to(subject))):
            # That one may have only just been filed, and be about to give way to a third.
            return (yield from self._one_of_equals(equal[0].request["key"], subject))
        if VERDICT in (yield from claims.read()):  # a replay of a turn whose request was resolved
            return key
        packed = {"request": self._pack(request), "trail": self._pack(compacted(gate_path))}
        record = {"version": FILED_VERSION, **packed}
        yield from claims.claim(TERMS, request["terms"])
        yield from self.thread.claims(FILED_INDEX).claim(
            key, {"subject": subject, "at": time.time()}
        )
        yield from method(self.store, "put", self._namespace, key, record, index=False)
        return (yield from self._one_of_equals(key, subject)) if request["args"] else key

    def listed(self) -> Flow[list[Filed]]:
        """The requests that wait for a decision, or whose action has not finished, oldest first."""
        index = yield from self.thread.claims(FILED_INDEX).read()
        return (yield from self._still_listed(sorted(index, key=lambda key: index[key]["at"])))

    def find(self, key: str) -> Flow[Filed | None]:
        return next(iter((yield from self._still_listed([key]))), None)

    def path_to(self, filed: Filed) -> GatePath:
        return expanded(self._unpack(filed.packed_path))

    def remove(self, key: str) -> Flow[None]:
        yield from method(self.store, "delete", self._namespace, key)

    @property
    def _namespace(self) -> tuple[str, ...]:
        # A thread id may hold characters that a namespace may not.
        return (*APPROVALS_NAMESPACE, digest(self.thread.id))

    def _still_listed(self, keys: Iterable[str]) -> Flow[list[Filed]]:
        reads = [GetOp(self._namespace, key) for key in keys]
        found: list[Filed] = []
        for item in filter(None, (yield from method(self.store, "batch", reads)) if reads else ()):
            if item.value["version"] > FILED_VERSION:
                raise AgentPatternsError("A newer agentpatterns filed this request: upgrade.")
            request: Request = self._unpack(item.value["request"])
            record = yield from self.thread.claims(item.key).read()
            # With no claims, the thread has been deleted since.
            if VERDICT in record or (record and not has_expired(request["terms"])):
                found.append(Filed(request, record.get(VERDICT), item.value["trail"]))
        return found

    def _equal_to(self, subject: list[Any]) -> Flow[list[Filed]]:
        as_stored = self._unpack(self._pack(subject))  # a tuple comes back as a list
        index = yield from self.thread.claims(FILED_INDEX).read()
        equal = [key for key, entry in index.items() if same(entry["subject"], as_stored)]
        return (yield from self._still_listed(equal))

    def _one_of_equals(self, key: str, subject: list[Any]) -> Flow[str]:
        """Of equal requests that parallel tasks have filed at once, keep the first to claim it."""
        claims = self.thread.claims(digest(subject))
        while (first := (yield from claims.claim("first", key))) != key:
            if (yield from self.find(first)):
                yield from self.remove(key)
                return str(first)
            yield from claims.release("first", first)
        return key

    def _pack(self, value: Any) -> dict[str, str]:
        encoding, data = self.thread.saver.serde.dumps_typed(value)
        return {"encoding": encoding, "data": base64.b64encode(data).decode()}

    def _unpack(self, packed: dict[str, str]) -> Any:
        data = base64.b64decode(packed["data"])
        return self.thread.saver.serde.loads_typed((packed["encoding"], data))
