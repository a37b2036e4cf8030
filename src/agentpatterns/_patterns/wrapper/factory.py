"""A graph with keys of its own, as a step or a node of any other."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Unpack, cast

from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable
from langgraph.constants import END
from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel
from langgraph.pregel.remote import RemoteGraph

from agentpatterns._base.bounds import Bound, unknown
from agentpatterns._base.flow import Flow, invoke
from agentpatterns._base.outcome import amended, outcome
from agentpatterns._base.values import fields_of
from agentpatterns._core.builder.graph import Context, Graph
from agentpatterns._core.builder.options import GraphOptions
from agentpatterns._core.builder.pattern import Pattern
from agentpatterns._core.limits.stop import stop_reason
from agentpatterns._core.limits.visibility import muted
from agentpatterns._core.messages.replies import unfinished
from agentpatterns._core.state.keys import Keys
from agentpatterns._core.state.message_changes import (
    change_from_write,
    identified,
    identified_for_replay,
)
from agentpatterns._core.state.reducers import seed
from agentpatterns._core.steps.agent_state import AgentState
from agentpatterns._core.steps.discovery import find_graph
from agentpatterns._core.steps.handoff import ends_at_handoff, handoff_in
from agentpatterns._core.steps.kinds import Child
from agentpatterns._core.steps.partial_output import run_graph
from agentpatterns._core.steps.placement import wrapping
from agentpatterns._core.steps.result import Result, own_outcomes_in
from agentpatterns._core.steps.spec import spec_of
from agentpatterns._core.steps.synthetic_messages import (
    history_for,
    without_repairs,
    without_synthetic,
)
from agentpatterns._langgraph.agents import with_keys_exposed
from agentpatterns._langgraph.graphs import is_langchain_agent
from agentpatterns._patterns.wrapper.remote import PAUSE, RemoteView, call_remote, named_thread
from agentpatterns._patterns.wrapper.translation import Translation

NODE = "step"


def wrap_foreign_subgraph(
    graph: Runnable[Any, Any],
    *,
    to_child: Callable[..., Any] | Mapping[str, str],
    from_child: Callable[..., Any] | Mapping[str, str],
    **options: Unpack[GraphOptions[Context]],
) -> Graph[Context]:
    """Use a graph that has its own state keys as a step, by translating its input and output.

    The config, context, store, callbacks and pauses pass through. Nothing of the child's state
    reaches the parent but what `from_child` gives.

    A `RemoteGraph` gets a new thread on its server for each turn and each item of a map; the detail
    `remote_thread_id` has it. A thread that its own config names serves one conversation only. A
    run that fails or is cancelled on the server raises `RemoteException`, and a timeout or a cancel
    here cancels it there. Its pauses become local ones, and an answer that the server refuses
    raises `InvalidDecisionError` and can be corrected. The context must be JSON. Its mappings are
    not checked, as that would take a request. Budgets and callbacks cannot see its calls, and its
    reply comes whole.

    Args:
        graph: A compiled graph, a pattern or a `RemoteGraph`.
        to_child: A function `state -> input`, sync or async, or `{child_key: parent_key}`. It
            runs again when a pause is resumed.
        from_child: A function `output -> update | reply`, or `{parent_key: child_key}`. Text that
            is mapped to `messages` is the reply. A key that is mapped both ways comes back as its
            change, so nothing doubles under a reducer; a function, like a node, must return only
            what is new. Mappings need no `state_schema`, and leave out keys that have no value.
        **options: See `GraphOptions`.

    Returns:
        A graph that ends as the child does if that is a pattern, and otherwise `ok`. It is `failed`
        if the child's `messages` end on a reply that was cut off or refused.

    Raises:
        ValueError: If a mapping names a key that the child does not take or give.

    Example:
        >>> from typing import TypedDict
        >>> from langgraph.graph import START, StateGraph
        >>> class Ticket(TypedDict):
        ...     message: str
        ...     reply: str
        >>> desk = StateGraph(Ticket)
        >>> _ = desk.add_node("file", lambda ticket: {"reply": f"Filed: {ticket['message']}"})
        >>> step = wrap_foreign_subgraph(
        ...     desk.add_edge(START, "file").compile(),
        ...     to_child=lambda state: {"message": state["messages"][-1].text},
        ...     from_child={"messages": "reply"},
        ... )
        >>> step.invoke({"messages": "My cake is late"})["messages"][-1].text
        'Filed: My cake is late'
    """
    if not isinstance(graph, Runnable) or find_graph(graph) is None:
        fix = ": call .compile() on it" if isinstance(graph, StateGraph) else ""
        raise TypeError(
            f"graph must be a compiled graph or a RemoteGraph, not a {type(graph).__name__}{fix}."
        )
    translation = Translation(to_child, from_child)
    translation.check_against(graph)
    if not isinstance(find_graph(graph), Pregel):
        _check_remote(graph, translation)
    return _wrapper(graph, translation, options)


def _check_remote(graph: object, translation: Translation) -> None:
    if not isinstance(graph, RemoteGraph):
        raise TypeError(
            f"graph must be the RemoteGraph itself, not a {type(graph).__name__} around it. For "
            "retries and fallbacks, put the wrapper in with_recovery()."
        )
    if named_thread(graph) and (keys := set(translation.round_trips()) - {"messages"}):
        raise ValueError(
            f"{min(keys)!r} is mapped both ways, but the RemoteGraph names a thread, which keeps "
            "its own value from turn to turn and could double it. Take thread_id out of the "
            "RemoteGraph's config, or map the key one way."
        )


def _wrapper(graph: Runnable[Any, Any], translation: Translation, options: GraphOptions) -> Graph:
    pattern = Pattern("wrapper", **options)
    translation.declare_in(pattern.keys)
    if not callable(translation.from_child):
        pattern.gives.update(translation.from_child)
    child = Wrapped(graph, translation)
    if child.spec and not callable(translation.to_child):
        for key in child.spec.readers.keys() & translation.to_child.keys():
            pattern.passes_on(translation.to_child[key], child.spec.readers[key])
    if isinstance(child.graph, Pregel):
        pattern.child(child)
    else:
        child.graph = RemoteView.of(cast(RemoteGraph, graph))
        pattern.declare(PAUSE)
        pattern.child(child, partial(call_remote, graph, translation), to=[NODE, END])
    rewrap = partial(_wrapper, translation=translation, options=options)
    return pattern.compile(bound=child.bound, supersteps=2, rewrap={NODE: rewrap})


class Wrapped(Child):
    def __init__(self, graph: Runnable[Any, Any], translation: Translation) -> None:
        super().__init__(NODE, graph)
        self._translation = translation
        self._wrapping = translation.around(graph)
        is_agent = isinstance(graph, CompiledStateGraph) and is_langchain_agent(graph)
        self._agent = AgentState(self.step, shares=False) if is_agent else None

    def _bound(self) -> Bound:
        spec = spec_of(self.step)
        return spec.bound if spec else unknown("foreign graph")

    def run(self, keys: Keys, state: Mapping[str, Any]) -> Flow[Result]:
        with muted(), wrapping(self._wrapping):
            input = yield from self._translation.input(self.step, keys, state)
            if self._agent and self._agent.own and isinstance(input, dict):
                output, stopped, details = yield from self._run_agent(self._agent, input, state)
            elif isinstance(self.step, Pregel) and not self.spec:
                output, stopped, details = yield from _run_foreign(self.step, input, state)
            else:
                output, stopped, details = (yield from invoke(self.step, input)), None, {}
        writes, ended = own_outcomes_in(output, NODE)
        if spec_of(self.step) and ended["status"] == "exhausted":
            stopped = stop_reason()
        if stopped:
            ended = {**ended, **outcome("exhausted", stopped)}
        read = self._translation.unfinished_result if stopped else self._translation.result
        result = yield from read(output, keys, state, NODE)
        ended = amended(result.outcome, **details) | ended
        if ended["status"] == "ok" and (fault := _unfinished_in(output, input)):
            ended = amended(ended, status="failed", reason=fault)
        return replace(result, writes=[*result.writes, *writes], outcome=ended)

    def _run_agent(
        self, agent: AgentState, input: dict[str, Any], state: Mapping[str, Any]
    ) -> Flow[tuple[Any, str | None, dict[str, str]]]:
        """Its keys last from turn to turn, except for those that `to_child` gives it."""
        messages = identified(input.get("messages", []))
        recalled = yield from agent.recall(messages)
        own = {key: seed(self.step.channels[key], value) for key, value in recalled.items()}
        graph = with_keys_exposed(self.step, agent.own)
        ran = yield from _run_foreign(graph, {**own, **input}, state)
        yield from agent.remember(recalled, fields_of(ran[0]) or {}, messages)
        return ran


def _unfinished_in(output: Any, input: Any) -> str | None:
    """Why the child's own reply is no answer. `from_child` may pass on only its text."""
    given, after = ((fields_of(side) or {}).get("messages") for side in (input, output))
    last = after[-1] if isinstance(after, list) and after else None
    fault = unfinished(last) if isinstance(last, AIMessage) else None
    return None if fault and isinstance(given, list) and last in given else fault


def _run_foreign(
    graph: Pregel[Any, Any, Any, Any], input: Any, state: Mapping[str, Any]
) -> Flow[tuple[Any, str | None, dict[str, str]]]:
    """Its output, the limit that stopped it and its handoff.

    If it is given the conversation, it sees that as it would as a step.
    """
    real = input.get("messages") if isinstance(input, dict) else None
    if not (real and isinstance(real, list) and real[-1:] == state.get("messages", [])[-1:]):
        run = yield from run_graph(graph, input)
        return run.output, run.stopped, {}
    real = identified_for_replay(real, state["messages"])
    shown = history_for(graph, real)
    until = ends_at_handoff(graph, shown)
    run = yield from run_graph(graph, {**input, "messages": shown}, until=until)
    if not (isinstance(run.output, dict) and "messages" in run.output):
        return run.output, run.stopped, {}
    messages = without_repairs(identified(without_synthetic(run.output)["messages"]), shown, real)
    target = handoff_in(change_from_write(real, messages).added)
    return {**run.output, "messages": messages}, run.stopped, {"handoff": target} if target else {}
