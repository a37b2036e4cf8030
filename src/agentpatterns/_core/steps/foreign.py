"""Running a compiled graph that the library did not build."""

import copy
from collections.abc import Callable, Iterator
from contextlib import aclosing, closing, contextmanager
from typing import Any

from langgraph.pregel import Pregel

from agentpatterns._core.config import current_config, using
from agentpatterns._core.deadline import has_deadline
from agentpatterns._core.engine.graphs import DefaultLimit
from agentpatterns._core.flow import Flow, perform
from agentpatterns._core.steps.salvage import GraphRun, conversing_subgraphs
from agentpatterns._core.stop import Stop, can_be_stopped


def run_graph(
    graph: Pregel[Any, Any, Any, Any], input: Any, until: Callable[[Any], bool] | None = None
) -> Flow[GraphRun]:
    """Like `invoke`, except that a `Stop` returns the work that was finished.

    The graph is left early, between two supersteps, once `until` holds for its state.
    """
    if has_deadline():  # or a node that finished may go unreported while its sibling hangs
        graph = copy.copy(graph)
        graph.stream_eager = True
    run = GraphRun(graph)
    looks_below = can_be_stopped() and bool(conversing_subgraphs(graph))
    options: dict[str, Any] = {
        "stream_mode": ["values", "updates"],
        "output_keys": graph.output_channels,
        "subgraphs": looks_below,
    }

    def is_last(part: Any) -> bool:
        mode, chunk = part[-2:]
        is_state = run.observe(part[0] if looks_below else (), mode, chunk)
        return is_state and until is not None and until(chunk)

    def consume() -> None:
        chunks: Any = graph.stream(input, current_config(), **options)
        with closing(chunks):
            for part in chunks:
                if is_last(part):
                    break

    async def aconsume() -> None:
        chunks: Any = graph.astream(input, current_config(), **options)
        async with aclosing(chunks):
            async for part in chunks:
                if is_last(part):
                    break

    try:
        with own_recursion_limit():
            yield from perform(consume, aconsume)
    except Stop as stop:
        run.salvage(stop.reason)
    return run


@contextmanager
def own_recursion_limit() -> Iterator[None]:
    """Let a graph's `with_config(recursion_limit=...)` stand if the caller chose no limit."""
    config = current_config().copy()
    if isinstance(config.get("recursion_limit"), DefaultLimit):
        del config["recursion_limit"]
    with using(config):
        yield
