"""Keeping items' values in LangGraph's cache, under keys that are the same in every process."""

import hashlib
import pickle
from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.cache.base import BaseCache
from langgraph.runtime import get_runtime
from langgraph.types import CachePolicy

from agentpatterns._base.errors import MisuseError
from agentpatterns._base.flow import Flow, running_out
from agentpatterns._base.functions import UserFunction
from agentpatterns._base.scope import current_config
from agentpatterns._base.values import fields_of
from agentpatterns._langgraph.fan_out import cache_in_reach, cache_namespace
from agentpatterns._langgraph.savers import storage_call
from agentpatterns._langgraph.tasks import node_path
from agentpatterns._patterns.map_reduce.fingerprint import fingerprint
from agentpatterns._patterns.map_reduce.values import status_of

_DEFAULT_KEY_FUNC: object = CachePolicy().key_func
_OF_THE_RUN = ("_", "checkpoint_", "thread_id", "run_id", "langgraph_request_id")  # prefixes


class ItemKeys:
    """Says which items of one map may share a value, and for how long."""

    def __init__(self, policy: CachePolicy[Any], mapper: UserFunction, name: str | None) -> None:
        # LangGraph's default pickles the item, which gives other bytes in another process.
        key_func = None if policy.key_func is _DEFAULT_KEY_FUNC else policy.key_func
        if mapper.takes and key_func is None:
            raise ValueError(
                f"mapper takes {mapper.takes[0]}, so equal items may have different values. Say "
                "which may share one, with CachePolicy(key_func=...). It gets the item, and may "
                f"take {mapper.takes[0]} too."
            )
        self.key_func = UserFunction.optional("key_func", key_func, "item -> str")
        self.ttl = policy.ttl
        self.mapper = fingerprint([name, mapper.function], as_first_seen=True)


class ItemCache:
    """The cache of one run, which is the map's own or an enclosing graph's."""

    def __init__(self, keys: ItemKeys) -> None:
        if (cache := cache_in_reach()) is None:
            raise MisuseError(
                "The map has a cache_policy, but there is no cache. Pass cache= to the map or to "
                "a graph around it."
            )
        self._cache: BaseCache[Any] = cache
        self._keys = keys
        caller = None if keys.key_func else _caller()
        self._map = _hashed([node_path()[:-1], keys.mapper, caller])

    def value_for(
        self, item: Any, state: Callable[[], Any], run: Callable[[], Flow[Any]]
    ) -> Flow[Any]:
        """The item's cached value, or else that of `run()`, which is cached if it is good."""
        if key_func := self._keys.key_func:
            item = yield from key_func(item, state=state() if "state" in key_func.takes else None)
        key = (cache_namespace("map"), _hashed([self._map, item]))
        if key in (found := (yield from self._call("get", [key]))):
            return found[key]
        value = yield from run()
        if status_of(value) == "ok":
            yield from self._call("set", {key: (value, self._keys.ttl)})
        return value

    def _call(self, name: str, argument: object) -> Flow[Any]:
        return running_out(storage_call(self._cache, name, argument))


def _caller() -> str:
    """Whom the run is for. Any function in the mapper may read that, as a filter does."""
    settings = current_config()["configurable"].items()
    own = {name: value for name, value in settings if not name.startswith(_OF_THE_RUN)}
    return fingerprint([get_runtime().context, sorted(own.items())])


def _hashed(value: object) -> str:
    return hashlib.sha256(_canonical(value).encode()).hexdigest()


def _canonical(value: object) -> str:
    """Text that equal values share, whatever the order of their keys and members."""
    if value is None or type(value) in (str, bytes, int, float, bool):
        return ascii(value)
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_canonical, value))}]"
    if isinstance(value, Mapping | set | frozenset):
        members = value.items() if isinstance(value, Mapping) else value
        return f"{{{','.join(sorted(map(_canonical, members)))}}}"
    if not isinstance(value, type) and (fields := fields_of(value)) is not None:
        if isinstance(value, BaseMessage):
            del fields["id"]  # LangGraph gives it a random one, in place
        extra = getattr(value, "model_extra", None)
        return type(value).__qualname__ + _canonical([fields, extra])
    try:
        return pickle.dumps(value).hex()
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise MisuseError(
            f"A {type(value).__name__} in an item cannot be made into a cache key. Pass "
            "CachePolicy(key_func=...), a function that gives an item's key as text."
        ) from error
