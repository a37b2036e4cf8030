"""The kinds of step, and how each runs to a `Result`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from langchain_core.messages import AIMessage
from langchain_core.runnables import (
    Runnable,
    RunnableParallel,
    RunnableSequence,
    RunnableWithFallbacks,
)
from langchain_core.runnables.base import RunnableBindingBase
from langgraph.errors import GraphInterrupt
from langgraph.graph import StateGraph, add_messages
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel
from langgraph.pregel.protocol import PregelProtocol

from agentpatterns._base.bounds import Bound, calls, in_sequence, unknown
from agentpatterns._base.errors import can_handle
from agentpatterns._base.flow import Flow, invoke
from agentpatterns._base.functions import UserFunction
from agentpatterns._base.outcome import amended
from agentpatterns._base.values import fields_of
from agentpatterns._core.limits.visibility import muted, speaking
from agentpatterns._core.messages.calls import close_open_calls
from agentpatterns._core.models.chat import is_chat_model
from agentpatterns._core.state.keys import Keys
from agentpatterns._core.state.message_changes import identified
from agentpatterns._core.state.reducers import reducer_of, seed
from agentpatterns._core.steps.agent_state import AgentState
from agentpatterns._core.steps.discovery import find_graph
from agentpatterns._core.steps.handoff import ends_at_handoff, handoff_targets
from agentpatterns._core.steps.partial_output import own_recursion_limit, run_graph
from agentpatterns._core.steps.real_writes import save_for_the_resume, with_real_writes
from agentpatterns._core.steps.result import (
    Result,
    Shown,
    read_final_state,
    read_returned,
    read_writes,
    writes_of,
)
from agentpatterns._core.steps.spec import PatternSpec, spec_of
from agentpatterns._core.steps.synthetic_messages import (
    history_for,
    with_originals,
    without_synthetic,
)
from agentpatterns._langgraph.agents import is_model_name, with_keys_exposed
from agentpatterns._langgraph.graphs import is_langchain_agent
from agentpatterns._langgraph.tools import tools_of

T = TypeVar("T")

Step: TypeAlias = str | Callable[..., Any] | Runnable[Any, Any]
"""What a pattern runs: a pattern or compiled graph, a function or Runnable, or a fixed reply."""

NOT_RUN = "This call was not completed, because a limit was reached."


class Child(ABC):
    """A step under its node name.

    Attributes:
        step: The step as the user gave it.
        graph: The graph that x-ray shows for it, if any.
        spec: That graph's spec, if it is a pattern.
    """

    def __init__(self, node: str, step: Any) -> None:
        self.node = node
        self.step = step
        self.graph = find_graph(step)
        self.spec: PatternSpec | None = spec_of(self.graph)

    @property
    def bound(self) -> Bound:
        return self._bound().at(self.node)

    @property
    def handoffs(self) -> tuple[str, ...]:
        """The agents that it is known to be able to hand the conversation to."""
        return self.spec.handoffs if self.spec else handoff_targets(tools_of(self.graph))

    @property
    def hints(self) -> Mapping[str, Any]:
        """The state keys that it declares for the pattern that runs it."""
        return self.spec.keys.hints if self.spec else {}

    @property
    def lasting_keys(self) -> Collection[str]:
        """Those of them that must last from turn to turn."""
        return self.spec.lasting_keys if self.spec else ()

    @property
    def parses(self) -> bool:
        """Whether it writes `structured_response`."""
        return self.spec.parses_below if self.spec else "structured_response" in self.hints

    @abstractmethod
    def _bound(self) -> Bound: ...

    @abstractmethod
    def run(self, keys: Keys, state: Mapping[str, Any]) -> Flow[Result]: ...


class FixedReply(Child):
    def _bound(self) -> Bound:
        return calls(0, "fixed reply")

    def run(self, keys: Keys, state: Mapping[str, Any]) -> Flow[Result]:
        yield from ()
        return Result(identified(AIMessage(self.step)))


class Function(Child):
    """A function or a Runnable, from state to an update or a reply."""

    def __init__(self, node: str, step: Any) -> None:
        super().__init__(node, step)
        self._function = UserFunction(
            node, step, "state -> update or reply", offers=("store", "writer"), or_runnable=True
        )

    def _bound(self) -> Bound:
        return unknown("function")

    def run(self, keys: Keys, state: Mapping[str, Any]) -> Flow[Result]:
        view = keys.view(state)
        shown = Shown(type(view), fields_of(view) or {})
        with muted():
            returned = yield from self._function(view, state=view)
        return read_returned(returned, keys, state, self.node, shown)


class NestedPattern(Child):
    spec: PatternSpec

    def _bound(self) -> Bound:
        return self.spec.bound

    def run(self, keys: Keys, state: Mapping[str, Any]) -> Flow[Result]:
        with own_recursion_limit():
            writes = writes_of((yield from invoke(self.step, state)), self.node)
        result = read_writes(writes, keys, state, self.node)
        if not (outputs := sorted(self.spec.answer_keys)):
            return result
        written = list(dict(writes))
        late = written[written.index("messages") :] if result.messages else written
        return replace(result, output_keys=outputs, late_keys=[k for k in late if k in outputs])


class ForeignGraph(Child):
    """A compiled graph that shares state keys, and returns all of its state."""

    graph: CompiledStateGraph[Any, Any, Any, Any]

    def __init__(self, node: str, step: Any) -> None:
        super().__init__(node, step)
        self._agent = AgentState(self.graph) if is_langchain_agent(self.graph) else None

    @property
    def hints(self) -> Mapping[str, Any]:
        return self._agent.hints if self._agent else {}

    @property
    def lasting_keys(self) -> Collection[str]:
        return self._agent.shared if self._agent else ()

    def _bound(self) -> Bound:
        return unknown("foreign graph")

    def run(self, keys: Keys, state: Mapping[str, Any]) -> Flow[Result]:
        accepted = self.graph.builder.schemas[self.graph.builder.input_schema]
        given = {key: state[key] for key in keys.hints if key in state and key in accepted}
        real = given.get("messages", [])
        if shown := history_for(self.graph, real):
            given["messages"] = shown
        recalled = (yield from self._agent.recall(real)) if self._agent else {}
        input = {key: self._seed(key, value) for key, value in {**recalled, **given}.items()}
        own_keys = self._agent.own if self._agent else []
        step = with_keys_exposed(self.step, own_keys) if own_keys else self.step
        updates: list[Mapping[str, Any]] = []
        with speaking(), _explaining_absence(accepted.keys() - keys.hints.keys(), keys):
            if self.step is self.graph:
                try:
                    run = yield from run_graph(step, input, ends_at_handoff(step, shown), updates)
                except GraphInterrupt:
                    yield from save_for_the_resume(updates, keys)
                    raise
                final, stopped, below = run.output, run.stopped, run.transcripts_below()
            else:
                final, stopped, below = (yield from invoke(step, input)), None, iter(())
        before, after = without_synthetic(given), without_synthetic(fields_of(final) or {})
        result = with_originals(read_final_state(after, keys, before, self.node), shown, real)
        result = yield from with_real_writes(result, updates, keys, before)
        if self._agent:
            yield from self._agent.remember(recalled, after, real)
        if stopped is None:
            return result
        parts = ([*part, *close_open_calls(part, NOT_RUN)] for part in (result.messages, *below))
        closed = identified([message for part in parts for message in part])
        ended = amended(result.outcome, status="exhausted", reason=stopped)
        return replace(result, messages=closed, outcome=ended)

    def _seed(self, key: str, value: Any) -> Any:
        channel = self.graph.channels[key]
        # Merged by id, so a graph with a memory of its own keeps it.
        return value if reducer_of(channel) is add_messages else seed(channel, value)


@contextmanager
def _explaining_absence(withheld: Collection[str], keys: Keys) -> Iterator[None]:
    """Say why a graph's own key had no value. Only a note, as the key may be a private one."""
    try:
        yield
    except KeyError as error:
        for key in withheld:
            if error.args == (key,):
                error.add_note(str(keys.unknown(key)))
        raise


class Fallbacks(Child):
    """`Runnable.with_fallbacks`, whose own loop would take a pause or a stop for a failure."""

    def __init__(self, node: str, step: RunnableWithFallbacks[Any, Any]) -> None:
        super().__init__(node, step)
        self._attempts = [as_child(node, runnable) for runnable in step.runnables]

    @property
    def hints(self) -> Mapping[str, Any]:
        return {key: hint for attempt in self._attempts for key, hint in attempt.hints.items()}

    @property
    def lasting_keys(self) -> Collection[str]:
        return [key for attempt in self._attempts for key in attempt.lasting_keys]

    def _bound(self) -> Bound:
        return in_sequence(*(attempt._bound() for attempt in self._attempts))

    def run(self, keys: Keys, state: Mapping[str, Any]) -> Flow[Result]:
        return falling_back(self.step, (attempt.run(keys, state) for attempt in self._attempts))


def falling_back(chain: RunnableWithFallbacks[Any, Any], attempts: Iterable[Flow[T]]) -> Flow[T]:
    """The first of `attempts` that does not fail in a way that `chain` handles."""
    errors: list[BaseException] = []
    for attempt in attempts:
        try:
            return (yield from attempt)
        except chain.exceptions_to_handle as error:
            if not can_handle(error):
                raise
            errors.append(error)
    raise errors[0]


def as_child(node: str, step: object, argument: str | None = None) -> Child:
    """Check a step, and say which `argument` is at fault if it is none."""
    inner = step
    while isinstance(inner, RunnableBindingBase):
        inner = inner.bound
    if isinstance(step, str):
        if is_model_name(step):
            raise ValueError(
                f"{argument or node} is {step!r}, which would be sent to the user as a fixed "
                f"reply. To have that model reply, use make_tool_agent_subgraph({step!r}, [])."
            )
        return FixedReply(node, step)
    if isinstance(step, RunnableWithFallbacks) and not (step.exception_key or _fix_for(step)):
        return Fallbacks(node, step)  # before patterns, as it has the attributes of its first
    if spec_of(step):
        return NestedPattern(node, step)
    if isinstance(inner, CompiledStateGraph) and not spec_of(inner):
        return ForeignGraph(node, step)
    if fix := _fix_for(inner):
        raise TypeError(f"{argument or node} must be a step, not a {type(step).__name__}: {fix}.")
    return Function(node, step)


def _starts_with_model(chain: RunnableSequence[Any, Any]) -> bool:
    first = chain.first  # with `include_raw`, the model is one of a dict of steps
    starts = first.steps__.values() if isinstance(first, RunnableParallel) else [first]
    return any(map(is_chat_model, starts))


def _fix_for(step: object) -> str | None:
    if isinstance(step, StateGraph):
        return "call .compile() on it"
    if is_chat_model(step):
        return "to have a model reply, use make_tool_agent_subgraph(model, [])"
    if isinstance(step, RunnableSequence) and _starts_with_model(step):
        return (
            "a model cannot read the state. In place of with_structured_output(Schema), use "
            "make_retry_loop(model, Schema) or make_tool_agent_subgraph(model, [], "
            "response_format=Schema)"
        )
    if isinstance(step, PregelProtocol) and not isinstance(step, Pregel):
        return "wrap it in wrap_foreign_subgraph()"
    if not (callable(step) or isinstance(step, Runnable)):
        return "pass a pattern, a compiled graph, a function of state, a Runnable or a fixed reply"
    return None
