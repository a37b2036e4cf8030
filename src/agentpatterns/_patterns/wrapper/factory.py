"""A graph with its own state keys, as a step of a graph with others."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Unpack

from langchain_core.runnables import Runnable
from langgraph.constants import END
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.pregel.remote import RemoteGraph

from agentpatterns._core.graph import Graph
from agentpatterns._core.pattern import GraphOptions, Pattern
from agentpatterns._core.steps.discovery import find_graph
from agentpatterns._patterns.wrapper.child import NODE, Wrapped
from agentpatterns._patterns.wrapper.remote import PAUSE, RemoteView, call_remote
from agentpatterns._patterns.wrapper.translation import Translation


def wrap_foreign_subgraph(
    graph: Runnable[Any, Any],
    *,
    to_child: Callable[[Any], Any] | Mapping[str, str],
    from_child: Callable[[Any], Any] | Mapping[str, str],
    **options: Unpack[GraphOptions],
) -> Graph:
    """Use a graph that has its own state keys as a step, by translating its input and output.

    The config, context, store, callbacks and pauses pass through. Nothing of the child's state
    reaches the parent but what `from_child` gives.

    A `RemoteGraph` gets a new thread on its server for each turn, unless its own config names one;
    the detail `remote_thread_id` has it. Its pauses become local ones, and an answer that the
    server refuses raises `InvalidDecisionError` and can be corrected. The context must be JSON.
    Its mappings are not checked, as that would take a request. Budgets and callbacks cannot see
    its calls, and its reply comes whole.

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
        A graph that ends as the child does if that is a pattern, and otherwise `ok`.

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
    return _wrapper(graph, translation, options)


def _wrapper(graph: Runnable[Any, Any], translation: Translation, options: GraphOptions) -> Graph:
    pattern = Pattern("wrapper", options)
    translation.declare_in(pattern.keys)
    child = Wrapped(graph, translation)
    if isinstance(child.graph, Pregel):
        pattern.child(child)
    else:
        if isinstance(child.graph, RemoteGraph):
            child.graph = RemoteView.of(child.graph)
        pattern.scratch(PAUSE)
        pattern.child(child, partial(call_remote, graph, translation), to=[NODE, END])
    rewrap = partial(_wrapper, translation=translation, options=options)
    return pattern.compile(bound=child.bound, supersteps=2, rewrap={NODE: rewrap})
