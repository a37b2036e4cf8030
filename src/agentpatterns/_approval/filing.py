"""Where a thread's requests are kept, paused and filed alike.

A request has claims of its own in the checkpointer: its `Entry` and, once it is decided, the
verdict. While it is open, the thread's index lists it and the store's inbox points to it. They are
written in that order, so whatever points to a request finds it.
"""

import base64
import time
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import MAX_PREC, Context, Decimal
from typing import Any, NotRequired, TypedDict

from langgraph.runtime import get_runtime
from langgraph.store.base import BaseStore, PutOp

from agentpatterns._approval.decisions import EXPIRED, Request, as_iso, has_expired, new_verdict
from agentpatterns._approval.gate_path import GatePath, compacted, expanded, name_of_path
from agentpatterns._approval.inbox import Inbox, Notice
from agentpatterns._approval.index import Listing, RequestIndex
from agentpatterns._base.errors import AgentPatternsError
from agentpatterns._base.flow import Flow
from agentpatterns._base.stored import (
    APPROVALS_NAMESPACE,
    ENTRY,
    FILED_INDEX,
    GATE_PATH,
    REQUEST_VERSION,
    STATES_SUFFIX,
    SUCCESSOR,
    VERDICT,
)
from agentpatterns._base.values import same
from agentpatterns._core.turns.attempts import digest
from agentpatterns._langgraph.editing import updated_since
from agentpatterns._langgraph.records import Claims, Thread


class Entry(TypedDict):
    """A request as it was put to a person.

    Attributes:
        position: Of a paused one, among parallel tasks.
        nodes: That lead to a paused one, as far as x-ray shows them.
        checkpoints: Those of the nested graphs around a paused one, by namespace.
    """

    version: int
    request: Request
    listing: Listing
    position: NotRequired[list[str]]
    nodes: NotRequired[list[str]]
    checkpoints: NotRequired[dict[str, str]]


def new_entry(
    id: str, request: Request, *, paused_at: str | None, subject: str = "", at: str = ""
) -> Entry:
    listing = Listing(
        id=id,
        subject=subject or id,
        created_at=at or as_iso(time.time()),
        expires_at=request["terms"]["expires_at"],
        paused_at=paused_at,
    )
    return Entry(version=REQUEST_VERSION, request=request, listing=listing)


def entry_in(record: Mapping[str, Any]) -> Entry | None:
    """From a request's claims. One that version 0.1 or a foreign graph asked for has none."""
    entry: Entry | None = record.get(ENTRY)
    if entry and entry["version"] > REQUEST_VERSION:
        raise AgentPatternsError("A newer agentpatterns made this request: upgrade.")
    return entry


@dataclass(frozen=True)
class ThreadRequests:
    """Without a store there is no inbox."""

    thread: Thread
    store: BaseStore | None

    @staticmethod
    def current() -> "ThreadRequests | None":
        thread = Thread.current()
        return ThreadRequests(thread, get_runtime().store) if thread else None

    @property
    def index(self) -> RequestIndex:
        return RequestIndex(self.thread)

    def open(self, entry: Entry) -> Flow[str]:
        """List a request, unless an equal one is listed. Give the id of the one that is."""
        entry = yield from self.thread.claims(entry["listing"]["id"]).claim(ENTRY, entry)
        return (yield from self._announce((yield from self.index.add(entry["listing"]))))

    def close_predecessor(self, id: str, paused_at: str) -> Flow[None]:
        """After an update a run asks again. An equal request in that place now leads to `id`."""
        asked = _what_and_where((yield from self.thread.claims(id).read())[ENTRY])
        for other, listing in (yield from self.index.read()).items():
            if other == id or not (then := listing["paused_at"]) or has_expired(listing):
                continue
            # The request of a run that was ended, or that a new message replaced, has no successor.
            if then == paused_at or (yield from updated_since(self.thread, "", then, paused_at)):
                record = yield from self.thread.claims(other).read()
                entry = entry_in(record)
                if entry and VERDICT not in record and same(_what_and_where(entry), asked):
                    yield from self.thread.claims(other).claim(SUCCESSOR, id)
                    yield from self.close(other)

    def close(self, id: str) -> Flow[None]:
        yield from self.index.remove(id)
        yield from self.leave_inbox(id)

    def leave_inbox(self, id: str) -> Flow[None]:
        if self.store:
            yield from Inbox(self.store).remove(self.thread.id, id)

    def close_if_expired(self, listing: Listing) -> Flow[bool]:
        """Expiry is a verdict like any other, so a decision at the last moment wins or is stale."""
        if not has_expired(listing):
            return False
        expiry = new_verdict(listing["id"], {"type": EXPIRED})
        verdict = yield from self.thread.claims(listing["id"]).claim(VERDICT, expiry)
        if is_expired := verdict["decision"]["type"] == EXPIRED:
            yield from self.close(listing["id"])
        return bool(is_expired)

    def file(self, request: Request, gate_path: GatePath, shown: object) -> Flow[str]:
        """Give the id of the request, or that of an open one of its gate that has `shown` too."""
        key = request["key"]
        if VERDICT in (yield from self.thread.claims(key).read()):  # a replay of a resolved turn
            return key
        yield from self.adopt_older()
        subjects = [key] if shown is None else _subjects(request, gate_path, shown)
        for listing in (yield from self.index.read()).values():
            if not (yield from self.close_if_expired(listing)) and listing["subject"] in subjects:
                return (yield from self._announce(listing))
        yield from self.keep_path(key, gate_path)
        return (yield from self.open(new_entry(key, request, paused_at=None, subject=subjects[0])))

    def states(self, id: str) -> Claims:
        """Apart from the request's own claims, which are read whenever it is listed."""
        return self.thread.claims(id + STATES_SUFFIX)

    def keep_path(self, id: str, gate_path: GatePath) -> Flow[None]:
        yield from self.states(id).claim(GATE_PATH, compacted(gate_path))

    def has_had_other_than(self, id: str | None) -> Flow[bool]:
        has_had = yield from self.index.has_had_other_than(id)
        return has_had or bool((yield from self.thread.claims(FILED_INDEX).read()))

    def adopt_older(self) -> Flow[None]:
        """Move the requests that version 0.1 filed in the store to the checkpointer."""
        older = (yield from self.thread.claims(FILED_INDEX).read()) if self.store else {}
        if not (older and self.store):
            return
        inbox = Inbox(self.store)
        for item in (yield from inbox.items(self._older_namespace)):
            if item.key in older:
                request = self._unpack(item.value["request"])
                gate_path = expanded(self._unpack(item.value["trail"]))
                subject = _subjects(request, gate_path, [request["args"]])[0]
                subject, at = subject if request["args"] else "", as_iso(older[item.key]["at"])
                entry = new_entry(item.key, request, paused_at=None, subject=subject, at=at)
                yield from self.keep_path(item.key, gate_path)
                yield from self.open(entry)
                yield from inbox.batch([PutOp(item.namespace, item.key, None)])

    def forget(self) -> Flow[None]:
        """Remove all that the store has of them, even if the checkpointer has lost the thread."""
        if not self.store:
            return
        inbox = Inbox(self.store)
        for notice in (yield from inbox.notices()):
            if notice["thread_id"] == self.thread.id:
                yield from self.leave_inbox(notice["id"])
        for item in (yield from inbox.items(self._older_namespace)):
            yield from inbox.batch([PutOp(item.namespace, item.key, None)])

    def _announce(self, listing: Listing) -> Flow[str]:
        if self.store:
            expires_at = listing["expires_at"]
            notice = Notice(
                thread_id=self.thread.id,
                id=listing["id"],
                created_at=listing["created_at"],
                expires_at=as_iso(expires_at) if expires_at else None,
            )
            yield from Inbox(self.store).add(notice)
        return listing["id"]

    @property
    def _older_namespace(self) -> tuple[str, ...]:
        return (*APPROVALS_NAMESPACE, digest(self.thread.id))

    def _unpack(self, packed: dict[str, str]) -> Any:
        data = base64.b64decode(packed["data"])
        return self.thread.saver.serde.loads_typed((packed["encoding"], data))


def _what_and_where(entry: Entry) -> list[object]:
    shown = [entry["request"].get(key) for key in ("name", "code", "args", "description")]
    return [*shown, entry.get("nodes"), entry.get("position")]


def _subjects(request: Request, gate_path: GatePath, shown: object) -> list[str]:
    """Its own, and the one that it would have had under version 0.1, which knew no code."""
    what = [name_of_path(gate_path), request["name"], _by_value(shown)]
    return [digest(what, request.get("code", [])[:1]), digest(what, [])]


def _by_value(value: object) -> object:
    """450, 450.0 and Decimal("450.00") are one amount."""
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return Decimal(str(value)).normalize(Context(prec=MAX_PREC))
    if isinstance(value, Mapping):
        return {key: _by_value(item) for key, item in value.items()}
    return list(map(_by_value, value)) if isinstance(value, list | tuple) else value
