"""The builder that a factory declares its nodes to. It supplies the whole contract."""

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar, Unpack

from langgraph.constants import END, START

from agentpatterns._base.bounds import Bound
from agentpatterns._base.flow import Flow, is_async
from agentpatterns._base.functions import UserFunction
from agentpatterns._base.stored import ASIDE, JOURNAL
from agentpatterns._base.validation import require_count, require_function, require_instance
from agentpatterns._base.values import is_lazy
from agentpatterns._core.builder.declarations import (
    Declaration,
    bound_of,
    can_loop,
    require_destinations,
    supersteps_of,
)
from agentpatterns._core.builder.enforcement import RUNS, STARTED, Enforcement, vars_of
from agentpatterns._core.builder.flow_node import pattern_node
from agentpatterns._core.builder.graph import Graph, state_graph
from agentpatterns._core.builder.lasting import RESTORED, WAITING
from agentpatterns._core.builder.node import DETAILS, ENDING, Body, Next, NodeContext
from agentpatterns._core.builder.options import GraphOptions, require_options
from agentpatterns._core.builder.parallel import RESULTS
from agentpatterns._core.models.chat import ChatModel, as_chat_model
from agentpatterns._core.state.keys import MESSAGES, Keys
from agentpatterns._core.state.parsed import register
from agentpatterns._core.steps.data_keys import DataKeys
from agentpatterns._core.steps.discovery import patterns_in
from agentpatterns._core.steps.kinds import Child, Step, as_child
from agentpatterns._core.steps.route import Route, free_name, node_names, require_routes
from agentpatterns._core.steps.spec import PatternSpec, Var, spec_of

T = TypeVar("T")
Rewrap: TypeAlias = Callable[[Any], Graph]

_OWN_KEYS = {JOURNAL, *(var.key for var in (ENDING, RUNS, STARTED, RESULTS, RESTORED, WAITING))}

APOLOGY = "Sorry, I could not finish that."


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


def _destinations(to: Sequence[str]) -> tuple[str, ...]:
    return (to,) if isinstance(to, str) else tuple(dict.fromkeys(to))


class _Node(NamedTuple):
    body: Body
    to: tuple[str, ...]
    shows: Any


class Pattern:
    """Collects a pattern's values and nodes, and compiles them to a graph that keeps the contract.

    The first node that is declared is the entry. `worst_case` and the recursion limit follow from
    the declarations, and a node that breaks its own raises `MisuseError`.

    Args:
        kind: What the pattern is called in error messages, and in traces unless it has a `name`.
        has_messages: False for a pattern that holds no conversation.
        input_key: The key that holds the request. The nodes still read it as a message.
        output_key: The key that gets the reply. The nodes still publish it as a message.
        **options: See `GraphOptions`.

    Example:
        >>> from agentpatterns.authoring import Pattern
        >>> def relay(ctx):
        ...     result = yield from ctx.run()
        ...     ctx.keep(result)
        ...     return result.ending(words=len(result.text.split()))
        >>> pattern = Pattern("counter")
        >>> pattern.node("relay", relay, step="We open at 7.")
        >>> pattern.compile().invoke({"messages": "When?"})["outcome"]
        {'status': 'ok', 'reason': None, 'words': 4}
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
        require_options(kind, options)
        self.keys = Keys(options.get("state_schema"))
        self._kind = kind
        self._options = options
        self._parses = False
        self._has_routes = False
        self._children: dict[str, Child] = {}
        self._nodes: dict[str, _Node] = {}
        self._declared: dict[str, Declaration] = {}
        self._groups: dict[str, dict[str, Step]] = {}  # the steps of each `parallel`
        self._reserved: set[str] = set()
        self._enforcement: Enforcement | None = None
        self._max_concurrency: int | None = None
        self._edges: list[tuple[str, str]] = []
        self._vars: dict[str, Var[Any]] = {}
        self._readers: dict[str, Callable[[Any], Any]] = {}
        self.declare(DETAILS)
        if has_messages:
            self.keys.declare("messages", MESSAGES)
        # The keys that its own nodes must read, and those that they put a result in. A parent must
        # have all of the first, and one of the second or one that a step writes.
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

    def var(self, name: str, initial: T, *, lasts: bool = False) -> Var[T]:
        """Declare a private value, which starts each turn as `initial` and survives a pause.

        Args:
            name: Its name in checkpoints, so it must stay the same from release to release.
            initial: Plain data. Later values may also hold messages and `Result`s.
            lasts: Keeps it from turn to turn, wherever the pattern is nested, if the outermost
                graph has a checkpointer. In a map's item, a tool or a `Send` it starts afresh.
        """
        var = Var(f"_{name}", initial, kept_if_abandoned=lasts, lasts=lasts, is_packed=True)
        if var.key in self._vars or var.key in _OWN_KEYS:
            raise ValueError(f"The {self._kind} already has a value named {name!r}. Rename it.")
        self.declare(var, *([RESTORED, WAITING] if lasts else []))
        return var

    def declare(self, *vars: Var[Any]) -> None:
        """Declare private values that were made beforehand."""
        self._vars.update({var.key: var for var in vars})

    def reads(self, key: str, reader: Callable[[Any], Any]) -> None:
        """Declare a public key whose input `reader` checks or converts before it is saved."""
        self.keys.declare(key)
        self._readers[key] = reader

    def passes_on(self, key: str, reader: Callable[[Any], Any]) -> None:
        """Declare that a key's value goes to a nested pattern, which `reads` it with `reader`."""
        self._readers.setdefault(key, partial(_read_if_lazy, reader))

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
        step: Step | None = None,
        to: Sequence[str] = (),
        model_calls: int = 0,
        max_runs: int = 1,
        limit: str = "max_runs",
        shows: Any = None,
    ) -> None:
        """Add a node.

        Args:
            name: Its name in diagrams, outcome paths and checkpoints.
            body: A generator or a plain function that takes a `NodeContext`. It returns the name
                of the next node, an `outcome(...)`, or `ctx.close_with(...)`.
            step: What `ctx.run()` runs, at most once in each run of the node.
            to: The nodes that it may go to. Any node may end the pattern: add `END` to have the
                diagram show that.
            model_calls: The most times that one run of it calls `ctx.ask` and `ctx.answer`.
            max_runs: The most times that it runs in a turn. Going to it once more ends the
                pattern `exhausted`.
            limit: The reason of that outcome: the name of your argument that sets `max_runs`.
            shows: A graph that the body calls by other means, for x-ray diagrams.
        """
        require_count("model_calls", model_calls, least=0)
        child = None if step is None else self._adopt(name, step)
        declared = Declaration(name, _destinations(to), model_calls, max_runs, limit, child)
        self._add(declared, body, child.graph if child else shows)

    def parallel(
        self,
        name: str,
        steps: Mapping[str, Step],
        body: Body,
        *,
        to: Sequence[str] = (),
        model_calls: int = 0,
        max_runs: int = 1,
        limit: str = "max_runs",
        max_tasks: int | None = None,
        max_concurrency: int | None = None,
        draft: bool = True,
    ) -> None:
        """Add steps that run side by side, and a node that then finds them in `ctx.results`.

        Going to `name` runs all of the steps, and `ctx.fan_out` runs some. If one pauses, those
        that have finished do not run again. The arguments not listed here are those of `node`.

        Args:
            steps: The steps, by name.
            max_tasks: Declares that `ctx.fan_out` hands out tasks, and the most of them in a turn.
            max_concurrency: The most steps that run at once.
            draft: False lets a step that runs alone stream its reply. You must then keep it.
        """
        require_instance("steps", steps, Mapping, "a dict from names to steps")
        require_routes("steps", {key: Route(step) for key, step in steps.items()})
        require_count("model_calls", model_calls, least=0)
        require_count("max_tasks", max_tasks, optional=True)
        require_count("max_concurrency", max_concurrency, optional=True)
        if not self._nodes:  # a run begins at one node
            self.node(f"{name}_start", lambda ctx: name, to=[name])
        self._groups[name] = dict(steps)
        if max_concurrency:
            self._max_concurrency = min(max_concurrency, self._max_concurrency or max_concurrency)
        declared = Declaration(name, _destinations(to), model_calls, max_runs, limit)
        self._add(replace(declared, max_tasks=max_tasks, drafts=draft), body)

    def _add(self, declared: Declaration, body: Body, shows: Any = None) -> None:
        name = declared.node
        require_instance("The name of a node", name, str, "a str")
        if name in self._nodes:
            raise ValueError(f"The {self._kind} has two nodes named {name!r}. Rename one.")
        require_function(f"The body of {name!r}", body, "ctx -> next", optional=False)
        if is_async(body) or inspect.isasyncgenfunction(body):
            raise TypeError(
                f"The body of {name!r} is an async def. Write it with def, and `yield from` in "
                "place of `await`: it then serves both invoke and ainvoke. To call an async "
                "function, write `yield from ctx.call(function, ...)`."
            )
        require_count(declared.limit, declared.max_runs)
        self._declared[name] = declared
        self._nodes[name] = _Node(body, declared.to, shows)

    def _adopt(self, name: str, step: object, argument: str | None = None) -> Child:
        child = self._children[name] = self._working[name] = as_child(name, step, argument)
        for key, hint in child.hints.items():
            self.keys.declare(key, hint)
        for key, reader in (child.spec.readers if child.spec else {}).items():
            self.passes_on(key, reader)
        return child

    def routes(
        self, argument: str, routes: Mapping[str, Step | Route], *, or_steps: bool = False
    ) -> dict[str, Route]:
        """Check a factory's argument that names its steps, and set those names aside for them.

        Returns:
            The routes under their node names, which differ only where LangGraph reserves a name.
            With `or_steps`, a bare step is accepted and made a `Route`.
        """
        checked: Any = routes
        if or_steps:
            expected = 'a dict from names to steps, such as {"draft": step}'
            require_instance(argument, routes, Mapping, expected)
            checked = {n: s if isinstance(s, Route) else Route(s) for n, s in routes.items()}
        require_routes(argument, checked)
        nodes = node_names(checked)
        for name, route in checked.items():
            as_child(name, route.step, f"{argument}[{name!r}]")
        self._reserved.update(nodes.values())
        self._has_routes = True
        return {nodes[name]: route for name, route in checked.items()}

    def free_name(self, name: str) -> str:
        """A name like `name` for a node of your own, which gives way to those of `routes`."""
        self._reserved.add(name := free_name(name, {*self._reserved, *self._nodes}))
        return name

    def model(self, argument: str, model: object) -> ChatModel:
        """Check a factory's argument that is a chat model or `"provider:name"`."""
        return as_chat_model(argument, model)

    def function(self, argument: str, function: Any, shape: str) -> Callable[..., Any] | None:
        """Check a factory's argument that is None or a function, such as `"state -> bool"`.

        Returns:
            What to give to `ctx.call`.
        """
        return UserFunction.optional(argument, function, shape)

    def count(self, argument: str, value: int, *, least: int = 1) -> int:
        """Check a factory's argument that is a whole number."""
        require_count(argument, value, least=least)
        return value

    def files_requests(self, node: str) -> bool:
        """Whether the node's step is, or visibly holds, an approval gate with `mode="pending"`.

        Approving such a request runs only the gate's action, and no node that would follow it.
        """
        held = patterns_in(self._children[node].graph)
        return any(
            spec.kind == "approval_gate" and "on_pending" in spec.children for _, spec in held
        )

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
        return self.child(self._adopt(name, step, argument), body, to=to)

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
        """Add a step such as `on_exhausted`, which replies after `ctx.close_with(name, ...)`."""
        self.declare(ENDING)
        child = self._adopt(name, step, argument)
        self._add(Declaration(name, step=child, closes=True), body, child.graph)
        return self._working.pop(name)

    def edge(self, source: str, target: str) -> None:
        """Always go on to `target`, once for all tasks of a superstep, as a join needs."""
        self._edges.append((source, target))

    def compile(
        self,
        *,
        last_step: str | None = None,
        bound: Bound | None = None,
        supersteps: int = 0,
        max_concurrency: int | None = None,
        handoffs: Sequence[str] | None = None,
        rewrap: Mapping[str, Rewrap] | None = None,
        hides_messages: bool = False,
        handle: Any = None,
    ) -> Graph:
        """Build the graph. If its steps run in a line, give the node of the `last_step`."""
        # The other arguments are those of `PatternSpec`, for the library's own patterns. One that
        # gives its `bound` answers for it, so its declarations are not enforced.
        if not self._nodes:
            raise ValueError(f"The {self._kind} has no nodes. Add one with pattern.node(...).")
        if bound is None:
            self._enforce()
            bound, supersteps = bound_of(self._declared), supersteps_of(self._declared)
            if self._parses:  # an action that is approved later must see the object as it was
                rewrap = dict.fromkeys(self._working, lambda step: step)
        lasting_keys = {key for child in self._children.values() for key in child.lasting_keys}
        lasting_keys &= self.keys.hints.keys()
        if lasting_keys:
            self.declare(RESTORED)
        if handoffs is None:
            handoffs = [to for child in self._children.values() for to in child.handoffs]
        data = self._data
        self.keys.hide({"messages"} - {data.input, data.output} if data else set())
        context_schema = self._options.get("context_schema") or self._context_schema_of_steps()
        builder = state_graph(self.keys, self._vars, context_schema)
        wrapped = self._spec_at(*self._working) if len(self._working) == 1 else None
        last = None if self._has_routes else wrapped
        builder.spec = PatternSpec(
            kind=self._kind,
            keys=self.keys,
            vars=self._vars,
            readers=self._readers,
            children=self._children,
            bound=bound,
            supersteps=supersteps,
            max_concurrency=max_concurrency or self._max_concurrency,
            parses=self._parses,
            parses_below="structured_response" in self.keys.hints
            and (self._parses or any(child.parses for child in self._children.values())),
            lasting_keys=frozenset(lasting_keys),
            handoffs=tuple(handoffs),
            rewrap=self._with_data_keys(rewrap or {}),
            data=self._data,
            outputs=self._outputs(wrapped),
            has_routes=self._has_routes,
            last_step=self._spec_at(last_step) if last_step else last,
            needs=self._needs(wrapped),
            gives=self._gives(),
            hides_messages=hides_messages,
            handle=handle,
        )
        for name, node in self._nodes.items():
            to = self._drawn_from(name)
            builder.add_node(name, pattern_node(name, node.body, node.shows), destinations=to)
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

    def _enforce(self) -> None:
        """Wrap each body, and add the nodes of parallel steps now that all others have names."""
        if self._enforcement:
            return
        require_destinations(self._declared)
        self._enforcement = rules = Enforcement(self._declared, can_loop(self._declared))
        if rules.counts_runs:
            self.declare(RUNS)
        for name, node in self._nodes.items():
            self._nodes[name] = node._replace(body=partial(rules.run_node, node.body))
        for name, steps in self._groups.items():
            group = self._declared[name]
            self.declare(RESULTS, *vars_of(group))
            for key, step in steps.items():
                taken = [*self._nodes, *(other for other in steps if other != key)]
                child = self._adopt(free_name(key, taken), step, f"steps[{key!r}]")
                group.together[key] = child
                body = partial(rules.run_beside_others, group)
                self._nodes[child.node] = _Node(body, (), child.graph)
                self.edge(child.node, name)

    def _drawn_from(self, name: str) -> tuple[str, ...] | None:
        """Where the diagram's arrows from a node go. One to a `parallel` goes to its steps."""
        ends: list[str] = []
        for to in self._nodes[name].to:
            steps = self._declared[to].together.values() if to in self._groups else ()
            ends += [step.node for step in steps] or [to]
        has_edge = any(source == name for source, _ in self._edges)
        return tuple(ends) or (None if has_edge else (END,))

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
