"""The builder that a factory declares its nodes to. It supplies the whole contract."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Generic, TypeVar, Unpack

from langgraph.cache.base import BaseCache
from langgraph.constants import END, START
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer
from typing_extensions import TypedDict

from agentpatterns._base.bounds import Bound
from agentpatterns._base.flow import Flow
from agentpatterns._base.outcome import Outcome
from agentpatterns._base.stored import JOURNAL
from agentpatterns._base.validation import require_instance
from agentpatterns._base.values import typed_dict
from agentpatterns._core.builder.graph import Context, Graph, PatternStateGraph
from agentpatterns._core.builder.node import DETAILS, ENDING, Body, Next, NodeContext, pattern_node
from agentpatterns._core.state.keys import MESSAGES, OUTCOMES, Keys
from agentpatterns._core.steps.kinds import Child, as_child
from agentpatterns._core.steps.spec import PatternSpec, Var

T = TypeVar("T")

APOLOGY = "Sorry, I could not finish that."


class GraphOptions(TypedDict, Generic[Context], total=False):
    """The keyword arguments that every factory takes.

    Attributes:
        state_schema: A TypedDict, dataclass or Pydantic class with the keys that the pattern's
            steps read and write. Without one, the state is `messages` and whatever its child
            patterns declare.
        context_schema: The type of `runtime.context`.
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


class Pattern:
    """Collects keys and nodes, and compiles them. The first node declared is the entry."""

    def __init__(
        self, kind: str, *, has_messages: bool = True, **options: Unpack[GraphOptions]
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

    def parses(self, schema: type[Any]) -> None:
        """Declare that the pattern writes `structured_response`."""
        self._parses = True
        self.keys.declare("structured_response", schema | None)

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
        child = as_child(name, step, argument)
        if child.spec:
            for key, hint in child.spec.keys.hints.items():
                self.keys.declare(key, hint)
        return self.child(child, body, to=to)

    def child(
        self, child: Child, body: Body = return_its_result, *, to: Sequence[str] = (END,)
    ) -> Child:
        """Add a node for a child that keeps its keys to itself."""
        self._children[child.node] = child
        self.node(child.node, body, to=to, shows=child.graph)
        return child

    def closing(self, name: str, step: object, *, argument: str | None = None) -> Child:
        """Add a step such as `on_exhausted`, for `ctx.close_with(name, outcome)`."""
        self.declare(ENDING)
        return self.step(name, step, _close, argument=argument)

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
        rewrap: Mapping[str, Callable[[Any], Graph]] | None = None,
        handle: Any = None,
    ) -> Graph:
        """Build the graph. `PatternSpec` explains the arguments."""
        if handoffs is None:
            handoffs = [to for child in self._children.values() for to in child.handoffs]
        builder = self._state_graph()
        below = [child.spec for child in self._children.values() if child.spec]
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
            rewrap=rewrap or {},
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

    def _state_graph(self) -> PatternStateGraph:
        private = {key: var.hint for key, var in self._vars.items()}
        private[JOURNAL] = Annotated[list, operator.add]
        if clash := private.keys() & self.keys.hints.keys():
            raise ValueError(f"state_schema: the pattern uses {min(clash)!r}. Rename that key.")
        output = {**self.keys.hints, "outcome": Outcome | None, "outcomes": OUTCOMES}
        return PatternStateGraph(
            typed_dict("State", {**output, **private}),
            self._options.get("context_schema"),
            input_schema=typed_dict("Input", self.keys.hints),
            output_schema=typed_dict("Output", output),
        )
