"""Keeping items' values in LangGraph's cache, under keys that are the same in every process."""

import dataclasses
import hashlib
import inspect
import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from langchain_core.load import Serializable
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableLambda
from langgraph.cache.base import BaseCache
from langgraph.pregel import Pregel
from langgraph.types import CachePolicy

from agentpatterns._base.errors import MisuseError
from agentpatterns._base.flow import Flow, running_out
from agentpatterns._base.functions import UserFunction
from agentpatterns._base.values import fields_of
from agentpatterns._langgraph.fan_out import cache_in_reach, cache_namespace
from agentpatterns._langgraph.savers import storage_call
from agentpatterns._langgraph.tasks import node_path
from agentpatterns._patterns.map_reduce.values import status_of

_DEFAULT_KEY_FUNC: object = CachePolicy().key_func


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
        self.mapper = _hashed([name, list(_identity(mapper.function, {}))])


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
        self._map = _hashed([node_path()[:-1], keys.mapper])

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


def _identity(work: object, seen: dict[int, object]) -> Iterator[object]:
    """The names in a mapper, and the text and numbers that it was built with, such as a prompt.

    Names alone would give the French translator the values of the German one. What can change
    while it runs, such as a list that it adds to, is left out.
    """
    if type(work) in (str, int, float):
        yield work
    elif id(work) not in seen:
        seen[id(work)] = work
        named = work if inspect.isroutine(work) or inspect.isclass(work) else type(work)
        yield named.__qualname__
        for part in _fixed_parts(work):
            yield from _identity(part, seen)


def _fixed_parts(work: Any) -> list[object]:
    if isinstance(work, partial):
        return [work.func, *work.args, *work.keywords.items()]
    if inspect.isfunction(work):
        code = work.__code__
        parts: list[object] = [work.__module__, work.__defaults__]
        if work.__name__ == "<lambda>":  # which has only its code for a name
            parts += [code.co_code.hex(), code.co_names, code.co_consts]
        for cell in work.__closure__ or ():
            with suppress(ValueError):  # a variable that is assigned later
                parts.append(cell.cell_contents)
        return parts
    if inspect.isroutine(work):
        return [getattr(work, "__self__", None), getattr(work, "__func__", None)]
    if isinstance(work, Pregel):
        return [work.name, *((name, node.bound) for name, node in work.nodes.items())]
    if isinstance(work, Serializable):  # prompts, models and chains
        return [_frozen(work.to_json().get("kwargs"))]
    if hasattr(work, "afunc") or isinstance(work, RunnableLambda):  # or a graph's node
        return [getattr(work, "func", None), getattr(work, "afunc", None)]
    if dataclasses.is_dataclass(work) and not isinstance(work, type):
        return list((fields_of(work) or {}).values()) if _is_frozen(work) else []
    return list(work) if isinstance(work, tuple) else []


def _is_frozen(instance: Any) -> bool:
    return bool(instance.__dataclass_params__.frozen)


def _frozen(value: object) -> object:
    if isinstance(value, dict | list):
        return tuple(map(_frozen, value.values() if isinstance(value, dict) else value))
    return value
