"""The config that a node hands to whatever it calls.

It lives in LangChain's context variable, so it also reaches calls that are not passed a config.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager, CallbackManager
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config


def current_config() -> RunnableConfig:
    return var_child_runnable_config.get() or {}


def setting(key: str, default: Any = None) -> Any:
    """One entry of the current config's `configurable`."""
    return current_config().get("configurable", {}).get(key, default)


@contextmanager
def using(config: RunnableConfig) -> Iterator[None]:
    token = var_child_runnable_config.set(config)
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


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
        config["callbacks"] = manager = _own_manager(config)
        for handler in callbacks:
            manager.add_handler(handler, inherit=True)
        if keep_callback:
            manager.handlers = list(filter(keep_callback, manager.handlers))
            manager.inheritable_handlers = list(filter(keep_callback, manager.inheritable_handlers))
    return using(config)


def _own_manager(config: RunnableConfig) -> BaseCallbackManager:
    callbacks = config.get("callbacks")
    if isinstance(callbacks, BaseCallbackManager):
        return callbacks.copy()
    return CallbackManager(list(callbacks or ()), list(callbacks or ()))
