"""The builder that a factory declares its nodes to. It supplies the whole contract."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Generic, TypeAlias, TypeVar, Unpack

from langgraph.cache.base import BaseCache
from langgraph.channels import LastValue
from langgraph.constants import END, START
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer
from typing_extensions import TypedDict

from agentpatterns._base.bounds import Bound
from agentpatterns._base.flow import Flow
from agentpatterns._base.outcome import Outcome
from agentpatterns._base.stored import ASIDE, JOURNAL
from agentpatterns._base.validation import require_instance
from agentpatterns._base.values import is_lazy, typed_dict
from agentpatterns._core.builder.graph import Context, Graph, PatternStateGraph
from agentpatterns._core.builder.node import DETAILS, ENDING, Body, Next, NodeContext, pattern_node
from agentpatterns._core.state.keys import MESSAGES, OUTCOMES, Keys
from agentpatterns._core.state.parsed import PlainValue, register
from agentpatterns._core.steps.data_keys import DataKeys
from agentpatterns._core.steps.kinds import Child, as_child
from agentpatterns._core.steps.spec import PatternSpec, Var, spec_of

T = TypeVar("T")
Rewrap: TypeAlias = Callable[[Any], Graph]

APOLOGY = "Sorry, I could not finish that."


class GraphOptions(TypedDict, Generic[Context], total=False):
    """The keyword arguments that every factory takes.

    Attributes:
        state_schema: A TypedDict, dataclass or Pydantic class with the keys that the pattern's
            steps read and write. Without one, the state is `messages` and whatever its child
            patterns declare.
        context_schema: The type of `runtime.context`. By default it is the one that the pattern's
            steps declare, if they agree.
        checkpointer: Makes the graph remember threads and lets it pause. A nested pattern uses
            the outermost graph's.
        store: For tools, budgets that outlast a turn, and pending approvals.
        cache: A LangGraph cache, for the `cache_policy` of a map in the pattern.
        name: The graph's name in traces and diagrams.
    """

    state_schema: type[Any] | None
    context_schema: type[Context] | None
    checkpointer: Checkpointer
    store: BaseStore | None
    cache: BaseCache[Any] | None
    name: str | None


def return_its_result(ctx: NodeContext) -> Flow[Next]:
    """The body of a step that ends the pattern and gives it its status."""
    result = yield from ctx.run()
    ctx.keep(result)
    return result.ending()


def _close(ctx: NodeContext) -> Flow[Next]:
    ctx.keep((yield from ctx.run()))
    return ctx[ENDING]


def _given_by(step: Child) -> frozenset[str]:
    if isinstance(step.step, str):
        return frozenset({"messages"})
    return spec.gives if (spec := spec_of(step.step)) else frozenset()


def _read_if_lazy(reader: Callable[[Any], Any], value: object) -> object:
    """Make a nested pattern's input fit to be saved. Only that pattern may refuse other input."""
    return reader(value) if is_lazy(value) else value


class Pattern:
    """Collects keys and nodes, and compiles them. The first node declared is the entry.

    With an `input_key` or an `output_key`, its nodes still read and publish messages.

    Attributes:
        needs: The keys that its own nodes must read. A parent that lacks one is refused.
        gives: The keys that its own nodes put a result in. A parent must have one of these, or
            one that a step writes.
    """

    def __init__(
        self,
        kind: str,
        *,
        has_messages: bool = True,
        input_key: str = "messages",
        output_key: str = "messages",
        **options: Unpack[GraphOptions],
    ) -> None:
        if unknown := options.keys() - GraphOptions.__annotations__.keys():
            raise TypeError(
                f"The {kind} got an unexpected keyword argument {min(unknown)!r}. Besides its own, "
                f"it takes {', '.join(GraphOptions.__annotations__)}."
            )
        require_instance("name", options.get("name"), str | None, "a str")
        require_instance("store", options.get("store"), BaseStore | None, "a LangGraph store")
        require_instance("cache", options.get("cache"), BaseCache | None, "a LangGraph cache")
        require_instance("context_schema", options.get("context_schema"), type | None, "a class")
        self.keys = Keys(options.get("state_schema"))
        self._kind = kind
        self._options = options
        self._parses = False
        self._children: dict[str, Child] = {}
        self._nodes: dict[str, dict[str, Any]] = {}
        self._edges: list[tuple[str, str]] = []
        self._vars: dict[str, Var[Any]] = {}
        self._readers: dict[str, Callable[[Any], Any]] = {}
        self.declare(DETAILS)
        if has_messages:
            self.keys.declare("messages", MESSAGES)
        self.needs: set[str] = set()
        self.gives: set[str] = set()
        self._working: dict[str, Child] = {}  # the steps that share its keys, closing ones aside
        self._data: DataKeys | None = None
        if (input_key, output_key) != ("messages", "messages"):
            self._use_data_keys(DataKeys(input_key, output_key))

    def _use_data_keys(self, data: DataKeys) -> None:
        self._data = data
        self.declare(Var(ASIDE, [], Annotated[list, operator.add]))
        self.keys.declare(data.input)
        self.keys.declare(data.output)

    def var(self, name: str, initial: T) -> Var[T]:
        """Declare a private value, which starts each turn as `initial` and survives a pause."""
        self.declare(var := Var(f"_{name}", initial))
        return var

    def declare(self, *vars: Var[Any]) -> None:
        """Declare private values that were made beforehand."""
        self._vars.update({var.key: var for var in vars})

    def reads(self, key: str, reader: Callable[[Any], Any]) -> None:
        """Declare a public key whose input `reader` checks or converts before it is saved."""
        self.keys.declare(key)
        self._readers[key] = reader

    def parses(self, schema: type[Any], *, is_reply: bool = True) -> None:
        """Declare that the pattern writes `structured_response`, by default from its reply."""
        self._parses = True
        self._data = self._data and replace(self._data, parses_reply=is_reply)
        self.gives.add("structured_response")
        self.keys.declare("structured_response", schema | None)
        register(schema)

    def node(
        self,
        name: str,
        body: Body,
        *,
        to: Sequence[str] = (END,),
        shows: Any = None,
        defer: bool = False,
    ) -> None:
        """Add a node. `to` lists where it may go, for the diagram; `shows` is a graph it calls."""
        action = pattern_node(name, body, shows)
        self._nodes[name] = {"action": action, "destinations": tuple(to) or None, "defer": defer}

    def step(
        self,
        name: str,
        step: object,
        body: Body = return_its_result,
        *,
        to: Sequence[str] = (END,),
        argument: str | None = None,
    ) -> Child:
        """Add a node for a user's step, which `body` runs with `ctx.run()`."""
        child = self._working[name] = as_child(name, step, argument)
        if child.spec:
            for key, hint in child.spec.keys.hints.items():
                self.keys.declare(key, hint)
            for key, reader in child.spec.readers.items():
                self._readers.setdefault(key, partial(_read_if_lazy, reader))
        return self.child(child, body, to=to)

    def child(
        self, child: Child, body: Body = return_its_result, *, to: Sequence[str] = (END,)
    ) -> Child:
        """Add a node for a child that keeps its keys to itself."""
        self._children[child.node] = child
        self.node(child.node, body, to=to, shows=child.graph)
        return child

    def closing(
        self, name: str, step: object, body: Body = _close, *, argument: str | None = None
    ) -> Child:
        """Add a step such as `on_exhausted`, for `ctx.close_with(name, outcome)`."""
        self.declare(ENDING)
        self.step(name, step, body, argument=argument)
        return self._working.pop(name)

    def edge(self, source: str, target: str) -> None:
        """Always go on to `target`, once for all tasks of a superstep, as a join needs."""
        self._edges.append((source, target))

    def compile(
        self,
        *,
        bound: Bound,
        supersteps: int,
        max_concurrency: int | None = None,
        handoffs: Sequence[str] | None = None,
        rewrap: Mapping[str, Rewrap] | None = None,
        handle: Any = None,
    ) -> Graph:
        """Build the graph. `PatternSpec` explains the arguments."""
        if handoffs is None:
            handoffs = [to for child in self._children.values() for to in child.handoffs]
        builder = self._state_graph()
        below = [child.spec for child in self._children.values() if child.spec]
        wrapped = self._spec_at(*self._working) if len(self._working) == 1 else None
        builder.spec = PatternSpec(
            kind=self._kind,
            keys=self.keys,
            vars=self._vars,
            readers=self._readers,
            children=self._children,
            bound=bound,
            supersteps=supersteps,
            max_concurrency=max_concurrency,
            parses=self._parses,
            parses_below="structured_response" in self.keys.hints
            and (self._parses or any(child.parses_below for child in below)),
            handoffs=tuple(handoffs),
            rewrap=self._with_data_keys(rewrap or {}),
            data=self._data,
            outputs=self._outputs(wrapped),
            needs=self._needs(wrapped),
            gives=self._gives(),
            handle=handle,
        )
        for name, node in self._nodes.items():
            builder.add_node(name, **node)
        for source, target in [(START, next(iter(self._nodes))), *self._edges]:
            builder.add_edge(source, target)
        return builder.compile(
            self._options.get("checkpointer"),
            store=self._options.get("store"),
            cache=self._options.get("cache"),
            name=self._options.get("name") or self._kind,
        )

    def _with_data_keys(self, rewrap: Mapping[str, Rewrap]) -> Mapping[str, Rewrap]:
        """The reply to a pending approval in any of its steps goes to the `output_key` too."""
        if (data := self._data) is None:
            return rewrap

        def around(node: str, step: Any) -> Graph:
            pattern = Pattern(
                self._kind, input_key=data.input, output_key=data.output, **self._options
            )
            child = pattern.step("step", rewrap[node](step) if node in rewrap else step)
            return pattern.compile(bound=child.bound, supersteps=1)

        return {node: partial(around, node) for node in self._working}

    def _spec_at(self, node: str) -> PatternSpec | None:
        return spec_of(self._working[node].step) if node in self._working else None

    def _outputs(self, wrapped: PatternSpec | None) -> frozenset[str]:
        own = [self._data.output] if self._data and not self._data.publishes else []
        return frozenset(own).union(wrapped.outputs if wrapped else ())

    def _needs(self, wrapped: PatternSpec | None) -> frozenset[str]:
        """Its own and those of the step that runs first. A later one may be given its keys."""
        first = wrapped or self._spec_at(next(iter(self._nodes)))
        needs = frozenset(self.needs).union(first.needs if first else ())
        if self._data and self._data.input != "messages":
            return needs - {"messages"} | {self._data.input}
        return needs

    def _gives(self) -> frozenset[str]:
        if self._data and not self._data.publishes:
            return frozenset({self._data.output} | self.gives & {"structured_response"})
        of_steps = [_given_by(step) for step in self._working.values()]
        return frozenset(self.gives).union(*of_steps) if all(of_steps) else frozenset()

    def _context_schema_of_steps(self) -> Any:
        """Only the outermost graph turns a dict into the class, so it must know theirs."""
        graphs = (child.graph for child in self._working.values())
        schemas = {getattr(graph, "context_schema", None) for graph in graphs} - {None}
        return schemas.pop() if len(schemas) == 1 else None

    def _state_graph(self) -> PatternStateGraph:
        data = self._data
        self.keys.hide({"messages"} - {data.input, data.output} if data else set())
        private = {key: var.hint for key, var in self._vars.items()}
        private[JOURNAL] = Annotated[list, operator.add]
        if clash := private.keys() & self.keys.hints.keys():
            raise ValueError(f"state_schema: the pattern uses {min(clash)!r}. Rename that key.")
        output = {**self.keys.public, "outcome": Outcome | None, "outcomes": OUTCOMES}
        builder = PatternStateGraph(
            typed_dict("State", {**self.keys.hints, **output, **private}),
            self._options.get("context_schema") or self._context_schema_of_steps(),
            input_schema=typed_dict("Input", self.keys.public),
            output_schema=typed_dict("Output", output),
        )
        for key in self.keys.hints:
            if type(channel := builder.channels[key]) is LastValue:
                builder.channels[key] = PlainValue(channel.ValueType, key)
        return builder
