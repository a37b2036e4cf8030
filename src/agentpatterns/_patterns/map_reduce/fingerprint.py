"""Telling one mapper from another by its code and its data, in the same way in every process.

Names alone would give the French translator the values of the German one. But a mapper may also
count its calls, and must not become another by running. So what it can change in place counts as
this process first saw it. Of an installed package's object, only the text counts, as the rest is
connections and clocks.
"""

import dataclasses
import hashlib
import inspect
import re
import sys
import weakref
from argparse import Namespace
from collections.abc import Iterable, Mapping
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any, get_args
from uuid import UUID

from langchain_core.load import Serializable
from langchain_core.runnables import Runnable
from langgraph.pregel import Pregel
from pydantic import BaseModel

from agentpatterns._base.code import closure_of, names_in
from agentpatterns._base.values import fields_of
from agentpatterns._core.steps.spec import spec_of

_PLAIN = (type(None), str, bytes, int, float, Decimal, date, timedelta, PurePath, UUID, Enum)
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}

# By the id of an object, for as long as it lives: the value and the print of each of its parts.
_first_seen: dict[int, dict[str, tuple[object, str]]] = {}


def fingerprint(value: object, *, as_first_seen: bool = False) -> str:
    """Text that two values share only if they hold the same code and data."""
    return _Walk(as_first_seen).print_of(value)


class _Walk:
    def __init__(self, as_first_seen: bool) -> None:
        self._as_first_seen = as_first_seen
        self._seen: dict[int, tuple[object, str]] = {}  # kept, so that no id is used again

    def print_of(self, value: object) -> str:
        if isinstance(value, _PLAIN):
            return ascii(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, ""  # for a part that leads back here
            named = value if inspect.isroutine(value) or inspect.isclass(value) else type(value)
            prints = [getattr(named, "__qualname__", ""), *map(self.print_of, self._parts(value))]
            self._seen[id(value)] = value, hashlib.sha256(ascii(prints).encode()).hexdigest()
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Iterable[object]:
        match value:
            case list() | tuple():
                return tuple(value)
            case set() | frozenset():
                return sorted(map(self.print_of, tuple(value)))
            case dict():
                return tuple(value.items())
            case re.Pattern():
                return value.pattern, value.flags
            case partial():
                return value.func, value.args, value.keywords
            case CodeType():
                return value.co_code, value.co_names, value.co_consts
            case FunctionType():
                return self._of_function(value)
        return _of_definition(value) or self._of_object(value)

    def _of_function(self, function: FunctionType) -> Iterable[object]:
        code = function.__code__
        variables = {str(n): default for n, default in enumerate(function.__defaults__ or ())}
        variables |= function.__kwdefaults__ or {}
        variables |= closure_of(function)
        if not _is_ours(function):
            known = function.__globals__
            named = {name: known[name] for name in names_in(code) if name in known}
            variables |= _texts_in(named) if _is_installed(function) else named
            yield code
        yield function.__module__
        for name, value in variables.items():
            yield name, self._settled(function, name, value, unless_rebound=True)

    def _of_object(self, instance: Any) -> Iterable[object]:
        kind = type(instance)
        slots = {name: getattr(instance, name, None) for name in getattr(kind, "__slots__", ())}
        attributes = fields_of(instance) or {**getattr(instance, "__dict__", {}), **slots}
        is_data = isinstance(instance, Mapping | BaseModel | SimpleNamespace | Namespace)
        is_open = is_data or dataclasses.is_dataclass(kind) or isinstance(instance, Runnable)
        if inspect.ismodule(instance) or (_is_installed(kind) and not (is_open or _is_ours(kind))):
            attributes = _texts_in(attributes)
        yield kind, kind.tobytes(instance) if hasattr(kind, "tobytes") else None  # an array
        for name, value in attributes.items():
            yield name, value if isinstance(value, str) else self._settled(instance, name, value)

    def _settled(
        self, owner: object, name: str, value: object, *, unless_rebound: bool = False
    ) -> str:
        """The print of a part of `owner`, as it was when it was first seen there."""
        may_change = not unless_rebound or isinstance(value, list | dict | set)
        if not (self._as_first_seen and may_change and type(owner).__weakrefoffset__):
            return self.print_of(value)
        if id(owner) not in _first_seen:
            weakref.finalize(owner, _first_seen.pop, id(owner), None)
        parts = _first_seen.setdefault(id(owner), {})
        if name not in parts or (unless_rebound and parts[name][0] is not value):
            parts[name] = value if unless_rebound else None, self.print_of(value)
        return parts[name][1]


def _of_definition(value: Any) -> list[object]:
    """The parts of a class, a graph, a chain, a method or a type hint. Nothing for other values."""
    if isinstance(value, type):
        return [value.__module__, *_of_class(value)]
    if isinstance(value, Pregel):
        return [*_of_graph(value)]
    if isinstance(value, Serializable):  # also prompts, models and retrievers
        # A model's parameters are those that LangChain's own cache goes by.
        described = value.to_json().get("kwargs")
        return [type(value), described or getattr(value, "_identifying_params", fields_of(value))]
    if inspect.isroutine(value):
        return [getattr(value, name, None) for name in ("__self__", "__func__", "__wrapped__")]
    return [*get_args(value)]


def _of_class(kind: type) -> Iterable[object]:
    for base in kind.__mro__:
        if not (_is_installed(base) or _is_ours(base)):
            for name, member in vars(base).items():
                if inspect.isroutine(member) or isinstance(member, str):
                    yield name, member
    if issubclass(kind, BaseModel) and not issubclass(kind, Serializable):
        for name, field in kind.model_fields.items():
            yield name, field.annotation, field.description, field.metadata


def _of_graph(graph: Any) -> Iterable[object]:
    yield graph.name, graph.config, {name: node.bound for name, node in graph.nodes.items()}
    if spec := spec_of(graph):
        yield spec.data, [child.step for child in spec.children.values()]
    elif builder := getattr(graph, "builder", None):
        yield builder.edges, builder.branches


def _texts_in(attributes: Mapping[str, object]) -> dict[str, object]:
    public = ((name, value) for name, value in attributes.items() if not name.startswith("_"))
    return {name: value for name, value in public if isinstance(value, str)}


def _is_ours(named: type | FunctionType) -> bool:
    return str(named.__module__).partition(".")[0] == "agentpatterns"


def _is_installed(named: type | FunctionType) -> bool:
    is_standard = str(named.__module__).partition(".")[0] in sys.stdlib_module_names
    file = getattr(sys.modules.get(named.__module__), "__file__", None) or ""
    return is_standard or not _PACKAGE_FOLDERS.isdisjoint(PurePath(file).parts)
