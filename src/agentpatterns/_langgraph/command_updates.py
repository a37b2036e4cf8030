"""What `Command(update=...)` has written to a paused thread.

Unlike `update_state`, it makes no checkpoint, so the paused tasks keep their ids. Its writes wait
beside the outermost graph's checkpoint until that superstep ends.
"""

from collections.abc import Collection, Mapping
from typing import Any

from langgraph.channels import LastValue
from langgraph.types import Command

from agentpatterns._base.errors import MisuseError
from agentpatterns._base.flow import Flow, method
from agentpatterns._langgraph.levels import loops_around
from agentpatterns._langgraph.records import Thread
from agentpatterns._langgraph.savers import channels_at
from agentpatterns._langgraph.tasks import NO_TASK


class CommandUpdates:
    """Those in the superstep of the outermost graph that the current task runs in.

    Attributes:
        keys: The key of each write, oldest first.
        are_own: Whether the task's own graph is the outermost.
    """

    def __init__(self) -> None:
        *inner, self._root = loops_around()
        writes, channels = list(self._root.checkpoint_pending_writes), self._root.channels
        self._writes = [(k, v) for task, k, v in writes if task == NO_TASK and k in channels]
        self.keys = [key for key, _ in self._writes]
        self.are_own = not inner

    @property
    def sent_now(self) -> int:
        """How many of the writes came with the input of this very run."""
        command = self._root.input
        written = command._update_as_tuples() if isinstance(command, Command) else ()
        return sum(key in self._root.channels for key, _ in written)

    def value_now(self, key: str) -> Any:
        channel = self._root.channels[key]
        return channel.get() if channel.is_available() else None

    def values_after(self, count: int, keys: Collection[str]) -> Flow[dict[str, Any]]:
        """After that many of the writes. They are read again, as a reducer may work in place."""
        root = self._root
        saved = yield from method(root.checkpointer, "get_tuple", root.checkpoint_config)
        specs = {key: root.specs[key] for key in keys}
        channels = yield from channels_at(saved.checkpoint, specs, root.checkpointer, saved.config)
        for key, value in self._writes[:count]:
            if key in channels:
                channels[key].update([value])
        return {key: channel.get() for key, channel in channels.items() if channel.is_available()}


def refuse_second_write(thread: Thread, channels: Mapping[str, Any], input: object) -> Flow[None]:
    """LangGraph would save both values of a key without a reducer, and then fail in every run."""
    written = input._update_as_tuples() if isinstance(input, Command) else ()
    if not (plain := {key for key, _ in written if isinstance(channels.get(key), LastValue)}):
        return
    saved = yield from thread.checkpoint("")
    for task, key, _ in (saved and saved.pending_writes) or ():
        if task == NO_TASK and key in plain:
            raise MisuseError(
                f"An earlier Command(update=...) has written {key!r} in this pause, and LangGraph "
                "takes only one value. Nothing was changed. Leave it out, or use update_state."
            )
