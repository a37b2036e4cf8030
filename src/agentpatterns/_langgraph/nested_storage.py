"""Saving a nested pattern without saving its parent's conversation again.

A nested pattern starts with the messages of the checkpoint that its task started from. Its own
checkpoints name that one in place of those messages, and a read puts them back. While a turn is
paused or cut short, the checkpoint that is named is its graph's latest, so nothing older is needed.

A new run is also spared the read of its own namespace, which must be empty.
"""

import operator
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.channels import BinaryOperatorAggregate, DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.base import Checkpoint, CheckpointTuple
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.graph import add_messages
from langgraph.graph.state import CompiledStateGraph

from agentpatterns._base.errors import MisuseError
from agentpatterns._base.flow import Flow, method, run_async, run_sync
from agentpatterns._base.scope import ScopeKey
from agentpatterns._base.stored import INHERITED
from agentpatterns._langgraph.encoding import MessageEncoder
from agentpatterns._langgraph.levels import loops_around
from agentpatterns._langgraph.savers import InterceptedSaver, channels_at
from agentpatterns._langgraph.tasks import NO_TASK, TASK_ID, may_be_resumed, task_namespace

_OPENED = "_agentpatterns_opened"
_LASTING_CHANNELS = (BinaryOperatorAggregate, DeltaChannel, TranscriptChannel)
# It also replays the writes of a `DeltaChannel`, where the graph that has one is not at hand.
_USUAL_CHANNEL = BinaryOperatorAggregate[Any](list, add_messages)

NESTED_RUN: "ScopeKey[NestedRun | None]" = ScopeKey(None)


class _Inherited(NamedTuple):
    """The first `length` of a checkpoint's `total` messages. It is stored as a list."""

    namespace: str
    checkpoint_id: str
    length: int
    total: int


@dataclass(frozen=True)
class _Parent:
    """The checkpoint that a task started from. `messages` is None if it may have others."""

    namespace: str
    checkpoint_id: str
    channel: Any
    messages: list[Any] | None

    @staticmethod
    def of(loop: Any) -> "_Parent":
        channel = loop.channels.get("messages")
        is_saved = loop.checkpointer and isinstance(channel, _LASTING_CHANNELS)
        # The update of a `Command` changes the channel, and makes no checkpoint.
        is_updated = any(w[:2] == (NO_TASK, "messages") for w in loop.checkpoint_pending_writes)
        value = channel.get() if is_saved and not is_updated and channel.is_available() else None
        return _Parent(
            task_namespace(loop.config),
            loop.checkpoint["id"],
            loop.specs.get("messages"),
            value if type(value) is list else None,
        )


class NestedRun:
    """One run of a pattern that is a node or a step, and that starts afresh at every turn."""

    def __init__(self, caller: Any) -> None:
        loop = next(loops_around(caller))
        self.parent = _Parent.of(loop)
        self._task = caller["configurable"][TASK_ID]
        self._opened: set[str] = vars(loop).setdefault(_OPENED, set())
        is_loaded = loop.checkpoint["id"] == loop.checkpoint_id_saved
        self._is_new_task = not (is_loaded or may_be_resumed(caller))

    @staticmethod
    def making(config: RunnableConfig) -> "NestedRun | None":
        """The run that makes a saver call, unless one of its nodes or a graph below it does."""
        run = NESTED_RUN.get(config)
        return run if run and run._task == config["configurable"].get(TASK_ID) else None

    def is_first_in(self, namespace: str) -> bool:
        """Whether nothing can have been saved there. A retry comes to the same namespace again."""
        is_first = self._is_new_task and namespace not in self._opened
        self._opened.add(namespace)
        return is_first

    def shortened(self, value: Any) -> Any:
        if isinstance(value, _DeltaSnapshot):
            return _DeltaSnapshot(self.shortened(value.value))
        parent = self.parent
        if type(value) is not list or not parent.messages:
            return value
        length = len(list(takewhile(bool, map(operator.is_, value, parent.messages))))
        if not length:
            return value
        inherited = [parent.namespace, parent.checkpoint_id, length, len(parent.messages)]
        return [{INHERITED: inherited}, *value[length:]]


class NestingSaver(InterceptedSaver):
    """`saver`, which is given only what nested patterns add, and gives whole messages back.

    Args:
        root_channel: The outermost graph's channel for `messages`, if that is known.
    """

    def __init__(self, saver: Any, root_channel: Any = None) -> None:
        super().__init__(saver, (), lambda call, _: call)
        self._root_channel = root_channel
        self._encoder = MessageEncoder(saver)

    def with_allowlist(self, allowlist: Any) -> "NestingSaver":
        return NestingSaver(self._saver.with_allowlist(allowlist), self._root_channel)

    def get_tuple(self, config: RunnableConfig) -> Any:
        return run_sync(self._get_tuple(config))

    async def aget_tuple(self, config: RunnableConfig) -> Any:
        return await run_async(self._get_tuple(config))

    def get_delta_channel_history(self, *, config: RunnableConfig, channels: Any) -> Any:
        return run_sync(self._history(config, channels))

    async def aget_delta_channel_history(self, *, config: RunnableConfig, channels: Any) -> Any:
        return await run_async(self._history(config, channels))

    def put(self, config: RunnableConfig, *args: Any) -> Any:
        return run_sync(self._put(config, *args))

    async def aput(self, config: RunnableConfig, *args: Any) -> Any:
        return await run_async(self._put(config, *args))

    def list(self, config: RunnableConfig, **options: Any) -> Iterator[CheckpointTuple]:
        read: dict[_Inherited, Any] = {}
        for saved in [*self._saver.list(config, **options)]:  # a saver may be locked as it lists
            yield run_sync(self._whole(saved, config, read))

    async def alist(self, config: RunnableConfig, **options: Any) -> AsyncIterator[CheckpointTuple]:
        read: dict[_Inherited, Any] = {}
        for saved in [saved async for saved in self._saver.alist(config, **options)]:
            yield await run_async(self._whole(saved, config, read))

    def _put(
        self, config: RunnableConfig, checkpoint: Checkpoint, metadata: Any, versions: Any
    ) -> Flow[Any]:
        values = checkpoint["channel_values"]
        if "messages" in values and (run := NestedRun.making(config)):
            values = {**values, "messages": run.shortened(values["messages"])}
        reducer = None if task_namespace(config) else getattr(self._root_channel, "operator", None)
        values = self._encoder.encode(values, versions, keeps_old=reducer is add_messages)
        checkpoint = {**checkpoint, "channel_values": values}
        return (yield from method(self._saver, "put", config, checkpoint, metadata, versions))

    def _get_tuple(self, config: RunnableConfig) -> Flow[CheckpointTuple | None]:
        run = NestedRun.making(config)
        is_empty = run and run.is_first_in(task_namespace(config))
        if not is_empty and (saved := (yield from method(self._saver, "get_tuple", config))):
            return (yield from self._whole(saved, config, {}))
        return None

    def _history(self, config: RunnableConfig, channels: Any) -> Flow[Any]:
        found = yield from method(
            self._saver, "get_delta_channel_history", config=config, channels=channels
        )
        if "seed" not in found.get("messages", ()):
            return found
        seed = yield from self._restored(found["messages"]["seed"], config, {})
        return {**found, "messages": {**found["messages"], "seed": seed}}

    def _whole(
        self, saved: CheckpointTuple, config: RunnableConfig, read: dict[_Inherited, Any]
    ) -> Flow[CheckpointTuple]:
        values = saved.checkpoint["channel_values"]
        if "messages" not in values:
            return saved
        values = {
            **values,
            "messages": (yield from self._restored(values["messages"], config, read)),
        }
        return saved._replace(checkpoint={**saved.checkpoint, "channel_values": values})

    def _restored(self, value: Any, config: Any, read: dict[_Inherited, Any]) -> Flow[Any]:
        if isinstance(value, _DeltaSnapshot):
            return _DeltaSnapshot((yield from self._restored(value.value, config, read)))
        first = value[0] if type(value) is list and value else None
        if not (isinstance(first, dict) and INHERITED in first):
            return value
        inherited = _Inherited(*first[INHERITED])
        if inherited not in read:
            messages = yield from self._messages_at(inherited, config)
            if len(messages) < inherited.total:
                raise MisuseError(
                    "This checkpoint of a nested pattern shares its messages with its parent's "
                    f"checkpoint {inherited.checkpoint_id}, which has been deleted or changed. "
                    "Read the thread's latest state instead."
                )
            # Counted from the end, since a reducer that is not at hand may have dropped old ones.
            read[inherited] = messages[-inherited.total :][: inherited.length]
        return [*read[inherited], *value[1:]]

    def _messages_at(self, inherited: _Inherited, config: Any) -> Flow[Sequence[Any]]:
        channel = None if inherited.namespace else self._root_channel
        run = NESTED_RUN.get(config)
        if run and run.parent.checkpoint_id == inherited.checkpoint_id:
            if run.parent.messages is not None:
                return run.parent.messages
            channel = run.parent.channel
        where = {
            **{key: value for key, value in config["configurable"].items() if key != TASK_ID},
            "checkpoint_ns": inherited.namespace,
            "checkpoint_id": inherited.checkpoint_id,
        }
        if (saved := (yield from self._get_tuple({"configurable": where}))) is None:
            return []
        specs = {"messages": channel or _USUAL_CHANNEL}
        channels = yield from channels_at(saved.checkpoint, specs, self, {"configurable": where})
        messages: Sequence[Any] = channels["messages"].get()
        return messages


class ReadsWholeMessages(CompiledStateGraph[Any, Any, Any, Any]):
    """A graph whose `get_state`, `get_state_history` and `update_state` see whole messages."""

    def _state_checkpointer(self, config: RunnableConfig) -> Any:
        saver: Any = super()._state_checkpointer(config)
        if type(saver) is NestingSaver:
            return saver
        is_root = saver is self.checkpointer
        return NestingSaver(saver, self.channels.get("messages") if is_root else None)
