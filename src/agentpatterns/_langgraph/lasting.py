"""Values that a nested graph keeps from one turn to the next.

LangGraph starts a subgraph afresh on every call, and the root's state has no room for it. So the
values lie in a namespace of their own in the checkpointer, named after the nodes that lead to the
graph. Each version points to the one before, which is how a rewound thread finds its own.
"""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, empty_checkpoint

from agentpatterns._base.flow import Flow, running_out
from agentpatterns._base.scope import ScopeKey, current_config, setting
from agentpatterns._base.stored import LASTING_NAMESPACE
from agentpatterns._langgraph.levels import Level, enclosing_levels
from agentpatterns._langgraph.records import RECORD_METADATA, Thread
from agentpatterns._langgraph.runs import checkpoints_saved
from agentpatterns._langgraph.savers import storage_call
from agentpatterns._langgraph.tasks import checkpointer_of, was_sent

_CHANNEL = "version"
_RENEW_AFTER = 100  # supersteps of the root, which is then as far as a read searches back

# The namespaces of the enclosing `Send`s that are their node's only task in their superstep.
LONE_TASKS = ScopeKey[tuple[str, ...]](())


@dataclass(frozen=True)
class LastingValues:
    """The values of the graph that the innermost of `levels` calls."""

    saver: Any
    address: dict[str, Any]
    levels: Sequence[Level]

    @staticmethod
    def of(levels: Sequence[Level], name: str, below: Sequence[str] = ()) -> "LastingValues | None":
        """None if there is no checkpointer, or among `Send`s that cannot be told apart.

        `below` leads on to a graph that is not running, from the graph that the last level calls.
        """
        saver = checkpointer_of(current_config())
        sent = (level.namespace for level in levels if was_sent(level._task))
        if not (saver and (levels or below)) or any(task not in LONE_TASKS.get() for task in sent):
            return None
        path = [*(level.node for level in levels), *below, name]
        place = uuid.uuid5(uuid.NAMESPACE_OID, "|".join(path))
        address = {
            "thread_id": str(setting("thread_id")),
            "checkpoint_ns": LASTING_NAMESPACE + place.hex,
        }
        return LastingValues(saver, address, enclosing_levels() if below else levels)

    def caller_has(self, key: str) -> bool:
        return key in self.levels[-1]._loop.channels

    def read(self) -> Flow[dict[str, Any]]:
        """The values as they were before this call of the graph."""
        saved = yield from self._latest()
        if saved is None:
            return {}
        version = _version(saved)
        if self.levels[0].step - version["step"] > _RENEW_AFTER:
            yield from self.write(version["values"])
        return dict(version["values"])

    def set_at(self, key: str) -> Flow[str | None]:
        """If the value of `key` is true, a stamp that sorts the versions by their age."""
        saved = yield from self._latest(key)
        return saved.checkpoint["id"] if saved and _version(saved)["values"].get(key) else None

    def write(self, values: dict[str, Any]) -> Flow[None]:
        before = yield from running_out(self._latest())
        said = self._user_messages()
        checkpoint = empty_checkpoint()
        checkpoint["channel_versions"] = {_CHANNEL: checkpoint["id"]}
        versions = checkpoint["channel_versions"]
        checkpoint["channel_values"][_CHANNEL] = {
            "values": values,
            "caller": self.levels[-1].namespace,
            "root_task": self.levels[0].namespace,
            "step": self.levels[0].step,
            "progress": self._progress(),
            "said": [*said[:1], *said[-1:]],
        }
        parent = {"checkpoint_id": before.checkpoint["id"]} if before else {}
        address = {"configurable": {**self.address, **parent}}
        yield from running_out(
            storage_call(self.saver, "put", address, checkpoint, RECORD_METADATA, versions)
        )

    def _latest(self, key: str | None = None) -> Flow[CheckpointTuple | None]:
        address: RunnableConfig | None = {"configurable": self.address}
        while address:
            reading = storage_call(self.saver, "get_tuple", address)
            saved: CheckpointTuple | None = yield from reading
            if saved is None or (yield from self._is_past(saved, key)):
                return saved
            address = saved.parent_config
        return None

    def _is_past(self, saved: CheckpointTuple, key: str | None) -> Flow[bool]:
        """False for a version of this very call, or of a turn that a rewind has undone.

        If the caller wants only `key`, a version in which that is false is not worth a search.
        """
        version = _version(saved)
        if version["root_task"] == self.levels[0].namespace:
            return bool(version["caller"] != self.levels[-1].namespace)
        if version["progress"] >= self._progress():
            return False
        # Trimming takes the first message before the last. A rewind takes the last.
        first, last = version["said"] or (None, None)
        said = self._user_messages()
        if last in said or first in said:
            return last in said
        if key and not version["values"].get(key):
            return True
        # Both are gone, or there never were any. A rewound root has taken that step again since.
        yield from checkpoints_saved()
        root = Thread(self.saver, self.address["thread_id"])
        found = yield from root.recent("", 1, step=version["step"] - 1)
        return all(start.checkpoint["id"] < saved.checkpoint["id"] for start in found)

    def _progress(self) -> int:
        """How far the root has come. Its step would not do, as a replay adds one for the fork."""
        root = self.levels[0]
        latest = str(max(root._loop.checkpoint["channel_versions"].values(), default=""))
        count = latest.partition(".")[0]  # savers write a version as a count, or count.random
        return int(count) if count.isdigit() else root.step

    def _user_messages(self) -> list[str | None]:
        root = self.levels[0]
        messages = (root.state().get("messages") if root.has_keys else None) or ()
        return [message.id for message in messages if getattr(message, "type", None) == "human"]


def _version(saved: CheckpointTuple) -> dict[str, Any]:
    version: dict[str, Any] = saved.checkpoint["channel_values"][_CHANNEL]
    return version
