"""The builder that a factory declares its nodes to. It supplies the whole contract."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

from langgraph.constants import END, START
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer
from typing_extensions import TypedDict

from agentpatterns._core.arguments import require_instance
from agentpatterns._core.blueprint import Blueprint, Scratch
from agentpatterns._core.bounds import Bound
from agentpatterns._core.flow import Flow
from agentpatterns._core.graph import Graph, PatternStateGraph
from agentpatterns._core.node import Body, pattern_node
from agentpatterns._core.outcome import Outcome, merge_details
from agentpatterns._core.state.journal import JOURNAL
from agentpatterns._core.state.keys import MESSAGES, OUTCOMES, Keys, typed_dict
from agentpatterns._core.steps.kinds import Child, as_child
from agentpatterns._core.turn import DETAILS, ENDING, Next, Turn

APOLOGY = "Sorry, I could not finish that."


class GraphOptions(TypedDict, total=False):
    """The keyword arguments that every factory takes.

    Attributes:
        state_schema: A TypedDict, dataclass or Pydantic class with the keys that the pattern's
            steps read and write. Without one, the state is `messages` and whatever its child
            patterns declare.
        context_schema: The type of `runtime.context`.
        checkpointer: Makes the graph remember threads and lets it pause. A nested pattern uses
            the outermost graph's.
        store: For tools, budgets that outlast a turn, and pending approvals.
        name: The graph's name in traces and diagrams.
    """

    state_schema: type[Any] | None
    context_schema: type[Any] | None
    checkpointer: Checkpointer
    store: BaseStore | None
    name: str | None


def return_its_result(turn: Turn) -> Flow[Next]:
    """The body of a step that ends the pattern and gives it its status."""
    result = yield from turn.run_step()
    turn.commit(result)
    return result.ending()


def _close(turn: Turn) -> Flow[Next]:
    turn.commit((yield from turn.run_step()))
    ending: Outcome = turn[ENDING]
    return ending


class Pattern:
    """Collects keys and nodes, and compiles them. The first node declared is the entry."""

    def __init__(self, kind: str, options: GraphOptions, *, has_messages: bool = True) -> None:
        if unknown := options.keys() - GraphOptions.__annotations__.keys():
            raise TypeError(
                f"The {kind} got an unexpected keyword argument {min(unknown)!r}. Besides its own, "
                f"it takes {', '.join(GraphOptions.__annotations__)}."
            )
        require_instance("name", options.get("name"), str | None, "a str")
        require_instance("store", options.get("store"), BaseStore | None, "a LangGraph store")
        require_instance("context_schema", options.get("context_schema"), type | None, "a class")
        self.keys = Keys(options.get("state_schema"))
        self._kind = kind
        self._options = options
        self._parses = False
        self._children: dict[str, Child] = {}
        self._nodes: dict[str, dict[str, Any]] = {}
        self._edges: list[tuple[str, str]] = []
        self._scratch: dict[str, Scratch] = {}
        self._readers: dict[str, Callable[[Any], Any]] = {}
        self.scratch(DETAILS, {}, Annotated[dict, merge_details])
        if has_messages:
            self.keys.declare("messages", MESSAGES)

    def scratch(
        self, key: str, initial: Any = None, hint: Any = Any, *, kept_if_abandoned: bool = False
    ) -> None:
        """Declare a private key, which starts each turn as `initial` and survives a pause.

        `hint` may carry a reducer or a channel. With `kept_if_abandoned`, the next turn sees what
        a turn that never ended left there. Put users' text in a list or a dict: PostgreSQL's saver
        keeps a bare `str` in a JSON column, which refuses a NUL.
        """
        self._scratch[key] = Scratch(initial, hint, kept_if_abandoned)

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
        """Add a node for a user's step, which `body` runs with `turn.run_step()`."""
        child = as_child(name, step, argument)
        if child.blueprint:
            for key, hint in child.blueprint.keys.hints.items():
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
        """Add a step such as `on_exhausted`, for `turn.close_with(name, outcome)`."""
        self.scratch(ENDING)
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
        """Build the graph. `Blueprint` explains the arguments."""
        if handoffs is None:
            handoffs = [to for child in self._children.values() for to in child.handoffs]
        builder = self._state_graph()
        below = [child.blueprint for child in self._children.values() if child.blueprint]
        builder.blueprint = Blueprint(
            kind=self._kind,
            keys=self.keys,
            scratch=self._scratch,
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
            name=self._options.get("name") or self._kind,
        )

    def _state_graph(self) -> PatternStateGraph:
        private = {key: scratch.hint for key, scratch in self._scratch.items()}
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
