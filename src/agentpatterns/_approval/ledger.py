"""Compare-and-swap on a checkpointer, so that of decisions made at once exactly one stands.

`put_writes` keeps the first write for a checkpoint, task and index. A claim writes and then reads
back what was kept. Each page is an empty checkpoint in a namespace of its own beside the thread's
history, so a rewind leaves it alone and `delete_thread` removes it.
"""

import threading
import uuid
from dataclasses import dataclass
from itertools import count
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointMetadata, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver

from agentpatterns._core.flow import Flow, method

_NAMESPACE = "agentpatterns-ledger-"
_CHECKPOINT_ID = "00000000-0000-6000-8000-000000000000"
_METADATA: CheckpointMetadata = {"source": "update", "step": -1, "parents": {}}
_IN_MEMORY = threading.Lock()  # that saver looks for an earlier write and writes in two steps


@dataclass(frozen=True)
class Page:
    """Named slots. A slot keeps the first value that is claimed, until that is released."""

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
            yield from method(self.saver, "put", self._address(), blank, _METADATA, {})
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
        namespace = _NAMESPACE + self.title
        return {"configurable": {"thread_id": self.thread_id, "checkpoint_ns": namespace, **more}}

    def _entries(self) -> Flow[dict[str, Any] | None]:
        address = self._address(checkpoint_id=_CHECKPOINT_ID)
        saved = yield from method(self.saver, "get_tuple", address)
        return saved and {label: value for _, label, value in saved.pending_writes or ()}

    def _write(self, label: str, value: Any) -> Flow[None]:
        address = self._address(checkpoint_id=_CHECKPOINT_ID)
        task_id = str(uuid.uuid5(uuid.NAMESPACE_OID, label))
        if isinstance(self.saver, InMemorySaver):
            with _IN_MEMORY:
                self.saver.put_writes(address, [(label, value)], task_id)
        else:
            yield from method(self.saver, "put_writes", address, [(label, value)], task_id)


def _current(name: str, entries: dict[str, Any]) -> str:
    """Nothing can be overwritten, so each release moves a slot on to a new label."""
    return next(f"{name}#{n}" for n in count() if f"{name}#{n}#released" not in entries)
