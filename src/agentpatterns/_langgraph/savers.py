"""Reaching the user's checkpointer and store, and standing in for them below one node."""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from functools import partial, wraps
from typing import Any, TypeAlias, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint, CheckpointTuple, get_checkpoint_id
from langgraph.pregel._checkpoint import achannels_from_checkpoint, channels_from_checkpoint
from langgraph.store.base import Item
from langgraph.store.memory import InMemoryStore

from agentpatterns._base.errors import mark_as_storage_error
from agentpatterns._base.flow import Flow, method, perform, run_async, run_sync
from agentpatterns._base.scope import configured, setting
from agentpatterns._langgraph.tasks import CHECKPOINTER, task_namespace

T = TypeVar("T")

READS = ("get_tuple", "get_delta_channel_history")
TASK_WRITES = ("put_writes",)
ALL_WRITES = ("put", *TASK_WRITES)

Interceptor: TypeAlias = Callable[[Flow[Any], Any], Flow[Any]]


class InterceptedSaver:
    """`saver`, with `methods` and their async twins run through `intercept(call, config)`."""

    def __init__(self, saver: Any, methods: Collection[str], intercept: Interceptor) -> None:
        self._saver = saver
        self._methods = methods
        self._intercept = intercept

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # LangGraph asks isinstance()
        return self._saver.__class__  # type: ignore[no-any-return]

    def with_allowlist(self, allowlist: Any) -> "InterceptedSaver":
        saver = self._saver.with_allowlist(allowlist)
        return InterceptedSaver(saver, self._methods, self._intercept)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._saver, name)
        if name.removeprefix("a") not in self._methods:
            return attribute
        drive = run_sync if name in self._methods else run_async

        @wraps(attribute)  # LangGraph reads the signature
        def intercepted(*args: Any, **kwargs: Any) -> Any:
            call = partial(attribute, *args, **kwargs)
            return drive(
                self._intercept(perform(call, call), args[0] if args else kwargs["config"])
            )

        vars(self)[name] = intercepted
        return intercepted


def from_storage(flow: Flow[T]) -> Flow[T]:
    """A call of the saver or the store, whose errors no error option may handle."""
    try:
        return (yield from flow)
    except Exception as error:
        mark_as_storage_error(error)
        raise


def storage_call(storage: object, name: str, /, *args: Any, **kwargs: Any) -> Flow[Any]:
    """`method`, for a saver or a store."""
    return from_storage(method(storage, name, *args, **kwargs))


def channels_at(
    checkpoint: Checkpoint, specs: Mapping[str, Any], saver: Any, config: RunnableConfig
) -> Flow[Mapping[str, Any]]:
    """New channels with a checkpoint's values. A `DeltaChannel` asks `saver` for its writes."""
    channels, _ = yield from perform(
        partial(channels_from_checkpoint, specs, checkpoint, saver=saver, config=config),
        partial(achannels_from_checkpoint, specs, checkpoint, saver=saver, config=config),
    )
    return channels


def is_outdated(saved: object, asked: Any, latest: str) -> bool:
    """Whether a read of the outermost graph's latest checkpoint gave one from before `latest`."""
    if not isinstance(saved, CheckpointTuple) or saved.checkpoint["id"] >= latest:
        return False
    return not (task_namespace(asked) or get_checkpoint_id(asked))


def using_saver(saver: Any) -> AbstractContextManager[None]:
    """Have the graphs that are called inside the block save to `saver`, if there is one."""
    return configured(configurable={CHECKPOINTER: saver} if saver else None)


def can_store(value: object) -> bool:
    """Whether the running graph's checkpointer could save `value`. True if it has none."""
    serializer = getattr(setting(CHECKPOINTER), "serde", None)
    try:
        if serializer is not None:
            serializer.dumps_typed(value)
    except Exception:  # each serializer raises its own
        return False
    return True


def items_in_memory(store: InMemoryStore, namespace: tuple[str, ...]) -> list[Item]:
    """In one step. Its `search` walks every namespace, and raises if another thread adds one."""
    return list(store._data[namespace].values())


def class_name(saver: object) -> str:
    """In full, so that a saver is known without importing its package."""
    return f"{saver.__class__.__module__}.{saver.__class__.__name__}"
