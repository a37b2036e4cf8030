"""What the library keeps in the user's checkpointer beside the checkpoints.

There are two lifetimes. A `TaskLog` lies beside the checkpoint that a task started from, so another
turn, another round of a loop and a fork of the thread all start without it. A thread's
`Claims` and `Pages` lie in namespaces of their own, so a rewind leaves them alone and
`delete_thread` removes them.

All rely on `put_writes`, which keeps the first write for a checkpoint, a task id and an index.
"""

import threading
import uuid
from collections import defaultdict
from dataclasses import dataclass
from itertools import count
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    CheckpointMetadata,
    CheckpointTuple,
    PendingWrite,
    empty_checkpoint,
)
from langgraph.checkpoint.memory import InMemorySaver

from agentpatterns._base.flow import Flow, perform
from agentpatterns._base.scope import ScopeKey, current_config, setting
from agentpatterns._base.stored import CLAIMS_NAMESPACE
from agentpatterns._langgraph.savers import from_storage, storage_call
from agentpatterns._langgraph.tasks import (
    CHECKPOINTER,
    checkpointer_of,
    effective_config,
    task_origin,
)

_CHECKPOINT_ID = "00000000-0000-6000-8000-000000000000"
RECORD_METADATA: CheckpointMetadata = {"source": "update", "step": -1, "parents": {}}
_RECENT = 4  # checkpoints, among which the newest lies after a late one
_TTL_SETTINGS = ("ttl", "ttl_seconds", "ttl_config")
_IN_MEMORY = threading.RLock()  # that saver looks for an earlier write and writes in two steps


_THREAD: "ScopeKey[Thread | None]" = ScopeKey(None)


class TaskLog:
    """The records of the task that `config` belongs to, and of the others in its superstep."""

    def __init__(self, config: RunnableConfig) -> None:
        self._saver = checkpointer_of(config)
        self._checkpoint, self.task = task_origin(config)

    def append(self, channel: str, record: Any) -> Flow[None]:
        writer = str(uuid.uuid4())
        yield from storage_call(
            self._saver, "put_writes", self._checkpoint, [(channel, record)], writer
        )

    def read(self) -> Flow[defaultdict[str, list[Any]]]:
        """By channel and in no fixed order: the records, and the writes of tasks that ended."""
        saved = yield from storage_call(self._saver, "get_tuple", self._checkpoint)
        records = defaultdict(list)
        for _, channel, record in (saved and saved.pending_writes) or ():
            records[channel].append(record)
        return records

    def recent_writes(self, limit: int) -> Flow[list[list[PendingWrite]]]:
        """What tasks wrote beside each of this graph's latest checkpoints, the newest first."""
        here = self._checkpoint["configurable"]
        recent = yield from Thread(self._saver, here["thread_id"]).recent(
            here["checkpoint_ns"], limit
        )
        return [saved.pending_writes or [] for saved in recent]


@dataclass(frozen=True)
class Thread:
    """A conversation in a checkpointer."""

    saver: BaseCheckpointSaver[Any]
    id: str

    @staticmethod
    def current() -> "Thread | None":
        """The thread of the running task, or None if the run has no checkpointer."""
        saver = checkpointer_of(current_config())
        return Thread(saver, str(setting("thread_id"))) if saver else _THREAD.get()

    def claims(self, title: str) -> "Claims":
        return Claims(self.saver, self.id, title)

    def address(self, namespace: str, **more: str | None) -> RunnableConfig:
        """What a saver takes for a namespace. That of the outermost graph is `""`."""
        return {"configurable": {"thread_id": self.id, "checkpoint_ns": namespace, **more}}

    def checkpoint(self, namespace: str, **more: str | None) -> Flow[CheckpointTuple | None]:
        """The latest in a namespace, unless a `checkpoint_id` is given."""
        return storage_call(self.saver, "get_tuple", self.address(namespace, **more))

    def recent(
        self, namespace: str, limit: int | None, **metadata: Any
    ) -> Flow[list[CheckpointTuple]]:
        """A graph's latest checkpoints, from the one that the saver takes for the last."""
        graph = self.address(namespace)
        which: dict[str, Any] = {"limit": limit, "filter": metadata or None}

        async def alist() -> list[CheckpointTuple]:
            return [saved async for saved in self.saver.alist(graph, **which)]

        return from_storage(perform(lambda: list(self.saver.list(graph, **which)), alist))

    def restore_order(self, namespace: str) -> Flow[None]:
        """Valkey takes the last `put` for the latest. If that came late, put the newest again."""
        for _ in range(_RECENT):  # and look again, as this `put` may itself come late
            recent = yield from self.recent(namespace, _RECENT)
            newest = max(recent, key=lambda saved: saved.checkpoint["id"], default=None)
            if newest is None or newest is recent[0]:
                return
            parent = newest.parent_config or self.address(namespace)
            yield from storage_call(
                self.saver, "put", parent, newest.checkpoint, newest.metadata, {}
            )

    def adopt(self, config: RunnableConfig) -> RunnableConfig:
        """Have a run that is not checkpointed keep its records with this thread."""
        scope = _THREAD.setting(self, effective_config(config))
        given = {k: v for k, v in config.get("configurable", {}).items() if k != CHECKPOINTER}
        return {**config, "configurable": {**given, **scope}}


@dataclass(frozen=True)
class Claims:
    """Named slots, each of which keeps the first value that is claimed until that is released.

    A claim writes and then reads back what was kept, so of claims made at once exactly one stands.
    """

    saver: BaseCheckpointSaver[Any]
    thread_id: str
    title: str

    def read(self) -> Flow[dict[str, Any]]:
        """The value of each slot that has one."""
        entries = (yield from self._entries()) or {}
        names = dict.fromkeys(label.partition("#")[0] for label in entries)
        labels = {name: _current(name, entries) for name in names}
        return {name: entries[label] for name, label in labels.items() if label in entries}

    def claim(self, name: str, value: Any) -> Flow[Any]:
        """Put `value` in the slot if it is free, and return what the slot holds."""
        entries = yield from self._entries()
        if entries is None:
            blank = {**empty_checkpoint(), "id": _CHECKPOINT_ID}
            yield from storage_call(self.saver, "put", self._address(), blank, RECORD_METADATA, {})
            entries = {}
        label = _current(name, entries)
        if label not in entries:
            yield from self._write(label, value)
            entries = (yield from self._entries()) or {}
        return entries[label]

    def release(self, name: str, value: Any) -> Flow[None]:
        """Free the slot if it holds `value`."""
        entries = (yield from self._entries()) or {}
        label = _current(name, entries)
        if entries.get(label) == value:
            yield from self._write(f"{label}#released", True)

    def _address(self, **more: str) -> RunnableConfig:
        namespace = CLAIMS_NAMESPACE + self.title
        return {"configurable": {"thread_id": self.thread_id, "checkpoint_ns": namespace, **more}}

    def _entries(self) -> Flow[dict[str, Any] | None]:
        address = self._address(checkpoint_id=_CHECKPOINT_ID)
        saved = yield from storage_call(self.saver, "get_tuple", address)
        return saved and {label: value for _, label, value in saved.pending_writes or ()}

    def _write(self, label: str, value: Any) -> Flow[None]:
        address = self._address(checkpoint_id=_CHECKPOINT_ID)
        return _write_first(self.saver, address, label, value)


def _current(name: str, entries: dict[str, Any]) -> str:
    """Nothing can be overwritten, so each release moves a slot on to a new label."""
    return next(f"{name}#{n}" for n in count() if f"{name}#{n}#released" not in entries)


@dataclass(frozen=True)
class Page:
    """`head` is what the page was opened with, and `entries` what was written since, by label."""

    id: str
    head: Any
    entries: dict[str, Any]


@dataclass(frozen=True)
class Pages:
    """A record that only grows, and of which only the latest page is ever read.

    So a read costs the same however long the thread is, and older pages may expire.
    """

    thread: Thread
    namespace: str

    def latest(self) -> Flow[Page | None]:
        saved = yield from storage_call(self.thread.saver, "get_tuple", self._address())
        if saved is None:
            return None
        entries = {label: value for _, label, value in saved.pending_writes or ()}
        [head] = saved.checkpoint["channel_values"]["head"]
        return Page(saved.checkpoint["id"], head, entries)

    def open(self, head: Any, number: int | None = None) -> Flow[str]:
        """Begin a page and give its id. Pages are in the order of their numbers, or of time."""
        id = empty_checkpoint()["id"] if number is None else f"{_CHECKPOINT_ID[:-12]}{number:012x}"
        yield from self.keep(Page(id, head, {}))
        return id

    @property
    def may_expire(self) -> bool:
        """Whether the saver has a TTL, under any of the names that savers give it."""
        return any(getattr(self.thread.saver, name, None) for name in _TTL_SETTINGS)

    def keep(self, page: Page) -> Flow[None]:
        """Save a page's head. A TTL counts from this, however recent the page's entries are."""
        versions: ChannelVersions = {"head": page.id}
        values = {"channel_values": {"head": [page.head]}, "channel_versions": versions}
        checkpoint = {**empty_checkpoint(), "id": page.id, **values}
        yield from storage_call(
            self.thread.saver, "put", self._address(), checkpoint, RECORD_METADATA, versions
        )

    def write(self, page: str, label: str, value: Any) -> Flow[None]:
        """Add an entry, unless the page has one with this label."""
        return _write_first(self.thread.saver, self._address(checkpoint_id=page), label, value)

    def _address(self, **more: str) -> RunnableConfig:
        return self.thread.address(self.namespace, **more)


def _write_first(saver: Any, address: RunnableConfig, label: str, value: Any) -> Flow[None]:
    arguments = (address, [(label, value)], str(uuid.uuid5(uuid.NAMESPACE_OID, label)))
    if not isinstance(saver, InMemorySaver):
        return storage_call(saver, "put_writes", *arguments)

    def write() -> Flow[None]:
        yield from ()
        with _IN_MEMORY:
            saver.put_writes(*arguments)

    return from_storage(write())
