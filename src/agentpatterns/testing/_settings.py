"""The ways of running a graph, and the parents to put it in, that `assert_composes` tries."""

import asyncio
import dataclasses
import operator
from collections.abc import Callable, Collection
from functools import partial
from typing import Annotated, Any, get_type_hints

from langgraph.constants import START
from langgraph.graph import StateGraph
from pydantic import ConfigDict, create_model

from agentpatterns._core.blueprint import blueprint_of
from agentpatterns._core.graph import Graph
from agentpatterns._core.state.keys import OUTCOMES, typed_dict
from agentpatterns._core.state.reducers import reducer_of

NODE = "graph"


async def _astream(graph: Graph, *args: Any, **kwargs: Any) -> Any:
    return [state async for state in graph.astream(*args, stream_mode="values", **kwargs)][-1]


async def _astream_events(graph: Graph, *args: Any, **kwargs: Any) -> Any:
    return [event async for event in graph.astream_events(*args, **kwargs)][-1]["data"]["output"]


WAYS: dict[str, Callable[..., dict[str, Any]]] = {
    "invoke": lambda graph, *args, **kwargs: graph.invoke(*args, **kwargs),
    "stream": lambda graph, *a, **kwargs: [*graph.stream(*a, stream_mode="values", **kwargs)][-1],
    "ainvoke": lambda graph, *args, **kwargs: asyncio.run(graph.ainvoke(*args, **kwargs)),
    "astream": lambda *args, **kwargs: asyncio.run(_astream(*args, **kwargs)),
    "astream_events": lambda *args, **kwargs: asyncio.run(_astream_events(*args, **kwargs)),
}


def _hints(graph: Graph) -> dict[str, Any]:
    """The keys that a parent shares with the graph."""
    builder = graph.builder
    hints: dict[str, Any] = {}
    for schema in (builder.input_schema, builder.output_schema):
        declared = get_type_hints(schema, include_extras=True)
        hints |= {key: declared[key] for key in builder.schemas[schema] if key in builder.channels}
    if blueprint_of(graph):
        del hints["outcome"]
    return {"outcomes": OUTCOMES, **hints}


def _typed_dict(hints: dict[str, Any]) -> Any:
    return typed_dict("Parent", hints)


def _appending(hints: dict[str, Any]) -> Any:
    return _typed_dict({**hints, "messages": Annotated[list, operator.add]})


def _dataclass(hints: dict[str, Any]) -> Any:
    return dataclasses.make_dataclass("Parent", [(key, hint, None) for key, hint in hints.items()])


def _pydantic(hints: dict[str, Any]) -> Any:
    fields: dict[str, Any] = {key: (hint, None) for key, hint in hints.items()}
    return create_model("Parent", __config__=ConfigDict(arbitrary_types_allowed=True), **fields)


def _builder(schema: Callable[[dict[str, Any]], Any], graph: Graph) -> StateGraph[Any]:
    return StateGraph(schema(_hints(graph))).add_node(NODE, graph).add_edge(START, NODE)


def _under(schema: Callable[[dict[str, Any]], Any], graph: Graph) -> Graph:
    return _builder(schema, graph).compile()


PARENTS: dict[str, Callable[[Graph], Graph]] = {
    "a TypedDict parent": partial(_under, _typed_dict),
    "a dataclass parent": partial(_under, _dataclass),
    "a Pydantic parent": partial(_under, _pydantic),
    "a parent that appends messages with operator.add": partial(_under, _appending),
}


def beside_a_sibling(graph: Graph, untouched: Collection[str]) -> Graph:
    """A parent in whose one superstep another node rewrites the plain keys in `untouched`."""
    builder = _builder(_typed_dict, graph)
    plain = [k for k, c in builder.channels.items() if k in untouched and not reducer_of(c)]
    builder.add_node("sibling", lambda state: {key: state[key] for key in plain})
    return builder.add_edge(START, "sibling").compile()
