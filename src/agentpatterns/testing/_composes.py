"""`assert_composes`, and the settings that it runs a graph in."""

import asyncio
import dataclasses
import operator
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, get_type_hints

from langchain_core.messages import convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.constants import START
from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command
from pydantic import BaseModel, ConfigDict, Field, create_model

from agentpatterns._base.values import own_copy, same, typed_dict
from agentpatterns._core.builder.graph import Graph
from agentpatterns._core.messages.calls import calls_of, close_open_calls
from agentpatterns._core.state.keys import OUTCOMES
from agentpatterns._core.state.message_changes import identified, with_id
from agentpatterns._core.state.reducers import reducer_of
from agentpatterns._core.steps.spec import spec_of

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

_MAX_PAUSES = 100


def _hints(graph: Graph) -> dict[str, Any]:
    """The keys that a parent shares with the graph."""
    builder = graph.builder
    hints: dict[str, Any] = {}
    for schema in (builder.input_schema, builder.output_schema):
        declared = get_type_hints(schema, include_extras=True)
        hints |= {key: declared[key] for key in builder.schemas[schema] if key in builder.channels}
    if spec_of(graph):
        del hints["outcome"]
    return {"outcomes": OUTCOMES, **hints}


def _defaults(graph: Any) -> dict[str, Any]:
    """The defaults in the state classes of the graph and of those inside it."""
    defaults: dict[str, Any] = {}
    for _, inner in graph.get_subgraphs():
        defaults |= _defaults(inner) if isinstance(inner, CompiledStateGraph) else {}
    schema = spec.keys.state_class if (spec := spec_of(graph)) else graph.builder.state_schema
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        return defaults | dict(schema.model_construct())
    for field in dataclasses.fields(schema) if dataclasses.is_dataclass(schema) else ():
        if field.default_factory is not dataclasses.MISSING:
            defaults[field.name] = field.default_factory()
        elif field.default is not dataclasses.MISSING:
            defaults[field.name] = field.default
    return defaults


def _fields(graph: Graph, field: Callable[..., Any]) -> list[tuple[str, Any, Any]]:
    """The keys of a parent that is a class. Each has the graph's own default, or else None."""
    defaults = _defaults(graph)
    return [
        (key, hint, field(default_factory=lambda key=key: own_copy(defaults.get(key))))
        for key, hint in _hints(graph).items()
    ]


def _typed_dict(graph: Graph) -> Any:
    return typed_dict("Parent", _hints(graph))


def _appending(graph: Graph) -> Any:
    return typed_dict("Parent", {**_hints(graph), "messages": Annotated[list, operator.add]})


def _dataclass(graph: Graph) -> Any:
    return dataclasses.make_dataclass("Parent", _fields(graph, dataclasses.field))


def _pydantic(graph: Graph) -> Any:
    fields: dict[str, Any] = {key: (hint, field) for key, hint, field in _fields(graph, Field)}
    return create_model("Parent", __config__=ConfigDict(arbitrary_types_allowed=True), **fields)


def _builder(schema: Callable[[Graph], Any], graph: Graph) -> StateGraph[Any]:
    return StateGraph(schema(graph)).add_node(NODE, graph).add_edge(START, NODE)


def _under(schema: Callable[[Graph], Any], graph: Graph) -> Graph:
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


def assert_composes(
    build: Callable[[], Graph] | Graph,
    input: Mapping[str, Any],
    *,
    resume: Any = None,
    context: Any = None,
    ignore: tuple[str, ...] = (),
    async_only: bool = False,
) -> None:
    """Assert that a graph gives the same result however it is run and wherever it is put.

    The graph plays two turns of `input` on one thread, alone. It must then end each turn in the
    same state through `stream`, `ainvoke`, `astream` and `astream_events`; as a node of a
    TypedDict, a dataclass and a Pydantic parent; under a parent that appends messages with
    `operator.add`; and beside a sibling that writes to the keys which it leaves alone. No turn
    may leave a tool call unanswered.

    Messages are compared by type, text and tool calls, and outcomes by status and reason.

    Args:
        build: A function that builds the graph. It is called for each turn, so that scripted
            models start afresh. A graph whose models answer by function can be given as it is.
        input: The input of each turn. Put something in every key that has a reducer, or doubling
            cannot show.
        resume: The answer to each pause, or a function from the pause's value to its answer.
        context: The runtime context.
        ignore: Keys that differ from run to run, such as times.
        async_only: Run only through the async methods.

    Raises:
        AssertionError: Naming the setting, the turn and the key that differed.

    Example:
        >>> from agentpatterns import make_tool_agent_subgraph
        >>> from agentpatterns.testing import ScriptedChatModel
        >>> def build():
        ...     return make_tool_agent_subgraph(ScriptedChatModel(["We open at 7."]), [])
        >>> assert_composes(build, {"messages": [("user", "When do you open?")]})
    """
    fresh = (lambda: build) if isinstance(build, CompiledStateGraph) else build
    trial = _Trial(fresh, input, resume, context, ignore)
    ways = [way for way in WAYS if way.startswith("a") or not async_only]
    # On a thread of its own, so that it can run an event loop from inside an async test too.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(_check, trial, ways).result()


@dataclass(frozen=True)
class _Trial:
    build: Callable[[], Graph]
    input: Mapping[str, Any]
    resume: Any
    context: Any
    ignore: tuple[str, ...]

    def two_turns(self, place: Callable[[Graph], Graph], way: str) -> list[dict[str, Any]]:
        saver, store = InMemorySaver(), InMemoryStore()
        config: RunnableConfig = {"configurable": {"thread_id": str(uuid.uuid4())}}
        states = []
        for _ in range(2):
            graph = self.build().copy({"checkpointer": None})
            root = place(graph).copy({"checkpointer": saver, "store": graph.store or store})
            states.append(self._comparable(self._turn(root, config, way)))
        return states

    def _turn(self, graph: Graph, config: RunnableConfig, way: str) -> dict[str, Any]:
        input: Any = {key: own_copy(value) for key, value in self.input.items()}
        if "messages" in input:
            input["messages"] = [with_id(message) for message in identified(input["messages"])]
        for _ in range(_MAX_PAUSES):
            state = WAYS[way](graph, input, config, context=self.context)
            pauses = graph.get_state(config).interrupts
            if not pauses:
                return state
            if self.resume is None:
                raise AssertionError(f"it paused with {pauses[0].value!r}: pass resume=")
            answer = self.resume if callable(self.resume) else lambda _: self.resume
            input = Command(resume={pause.id: answer(pause.value) for pause in pauses})
        raise AssertionError(f"it was still paused after {_MAX_PAUSES} answers")

    def _comparable(self, state: dict[str, Any]) -> dict[str, Any]:
        ended = state.get("outcome") or state.get("outcomes", {}).get(NODE)
        kept = {k: v for k, v in state.items() if k not in (*self.ignore, "outcome", "outcomes")}
        if "messages" in kept:
            messages = convert_to_messages(kept["messages"])
            if unanswered := close_open_calls(messages, ""):
                raise AssertionError(f"a call to {unanswered[0].name!r} has no result")
            kept["messages"] = [
                (m.type, m.text, *((call["name"], call["args"]) for call in calls_of(m)))
                for m in messages
            ]
        is_outcome = isinstance(ended, dict)
        return {**kept, "outcome": (ended["status"], ended["reason"]) if is_outcome else ended}


def _check(trial: _Trial, ways: list[str]) -> None:
    first, *others = ways
    with _naming(f"alone, through {first}"):
        expected = trial.two_turns(lambda graph: graph, first)
    for way in others:
        with _naming(f"alone, through {way}"):
            _compare(expected, trial.two_turns(lambda graph: graph, way))
    for parent, place in PARENTS.items():
        with _naming(f"under {parent}"):
            _compare(expected, trial.two_turns(place, first))
    untouched = [k for k, v in trial.input.items() if all(same(s.get(k), v) for s in expected)]
    for way in (first, "astream_events"):
        with _naming(f"beside a sibling, through {way}"):
            _compare(expected, trial.two_turns(lambda g: beside_a_sibling(g, untouched), way))


def _compare(expected: list[dict[str, Any]], found: list[dict[str, Any]]) -> None:
    for turn, (wanted, got) in enumerate(zip(expected, found, strict=True), start=1):
        for key, value in wanted.items():
            if not same(value, got.get(key)):
                raise AssertionError(
                    f"after turn {turn}, {key!r} is {got.get(key)!r}, but alone it is {value!r}"
                )


@contextmanager
def _naming(setting: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        problem = error if isinstance(error, AssertionError) else f"it raised {error!r}"
        raise AssertionError(f"The graph does not compose {setting}: {problem}.") from error
