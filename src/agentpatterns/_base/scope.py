"""The config that a node hands to whatever it calls, and the library's scope inside it.

It lives in LangChain's context variable, so it also reaches calls that are not passed a config.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Final, Generic, TypeVar

from langchain_core.callbacks import (
    BaseCallbackHandler,
    BaseCallbackManager,
    CallbackManager,
    Callbacks,
)
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

T = TypeVar("T")

_SCOPE = "__agentpatterns"


class _Scope:
    """What the enclosing patterns have set, under the library's one key in `configurable`.

    It is no dataclass or dict, which Pydantic would copy out whenever a tool takes its runtime.
    """

    def __init__(self, values: Mapping[object, object]) -> None:
        self.values: Final = values


@dataclass(frozen=True, eq=False)
class ScopeKey(Generic[T]):
    """One value of the scope. The feature that it belongs to owns the key."""

    default: T

    def get(self, config: Mapping[str, Any] | None = None) -> T:
        """Its value in `config`, by default the current one."""
        return _scope_of(config).values.get(self, self.default)  # type: ignore[return-value]

    def set(self, value: T) -> AbstractContextManager[None]:
        """Give it `value` for everything that is called inside the block, at any depth."""
        return configured(configurable=self.setting(value))

    def setting(self, value: T, config: Mapping[str, Any] | None = None) -> dict[str, object]:
        """The entry of `configurable` that has the scope of `config`, and `value` in it."""
        return {_SCOPE: _Scope({**_scope_of(config).values, self: value})}


_EMPTY = _Scope({})


def _scope_of(config: Mapping[str, Any] | None) -> _Scope:
    settings = (current_config() if config is None else config).get("configurable", {})
    scope: _Scope = settings.get(_SCOPE, _EMPTY)
    return scope


def current_config() -> RunnableConfig:
    return var_child_runnable_config.get() or {}


def setting(key: str, default: Any = None) -> Any:
    """One entry of the current config's `configurable`."""
    return current_config().get("configurable", {}).get(key, default)


class _Using:
    """Not a `contextmanager`, which costs several times as much, as each node enters many."""

    __slots__ = ("_config", "_token")

    def __init__(self, config: RunnableConfig) -> None:
        self._config = config

    def __enter__(self) -> None:
        self._token = var_child_runnable_config.set(self._config)

    def __exit__(self, *_: object) -> None:
        var_child_runnable_config.reset(self._token)


def using(config: RunnableConfig) -> AbstractContextManager[None]:
    return _Using(config)


def configured(
    *,
    configurable: Mapping[str, Any] | None = None,
    metadata: Mapping[str, Any] | None = None,
    tags: Sequence[str] = (),
    callbacks: Sequence[BaseCallbackHandler] = (),
    keep_callback: Callable[[BaseCallbackHandler], bool] | None = None,
) -> AbstractContextManager[None]:
    """Add to the config of everything that is called inside the block, at any depth."""
    config = current_config().copy()
    if configurable:
        config["configurable"] = {**config.get("configurable", {}), **configurable}
    if metadata:
        config["metadata"] = {**config.get("metadata", {}), **metadata}
    if tags:
        config["tags"] = [*config.get("tags", ()), *tags]
    if callbacks or keep_callback:
        config["callbacks"] = manager = _own_manager(config, callbacks)
        if keep_callback:
            manager.handlers = list(filter(keep_callback, manager.handlers))
            manager.inheritable_handlers = list(filter(keep_callback, manager.inheritable_handlers))
    return using(config)


def with_handlers(config: RunnableConfig, handlers: list[BaseCallbackHandler]) -> Callbacks:
    """The callbacks of `config` and `handlers`, as `merge_configs` gives them at far more cost."""
    callbacks = config.get("callbacks")
    if isinstance(callbacks, BaseCallbackManager):
        return _own_manager(config, handlers)
    return [*(callbacks or ()), *handlers]  # given a manager, LangGraph would add no tracer


def _own_manager(
    config: RunnableConfig, handlers: Sequence[BaseCallbackHandler]
) -> BaseCallbackManager:
    callbacks = config.get("callbacks")
    if isinstance(callbacks, BaseCallbackManager):
        manager = callbacks.copy()
    else:
        manager = CallbackManager(list(callbacks or ()), list(callbacks or ()))
    for handler in handlers:
        manager.add_handler(handler, inherit=True)
    return manager
