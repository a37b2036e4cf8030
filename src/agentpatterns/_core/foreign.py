"""Running a compiled graph that the library did not build."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import aclosing, closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

from langgraph.graph import add_messages
from langgraph.pregel import Pregel

from agentpatterns._core.config import current_config, using
from agentpatterns._core.deadline import has_deadline
from agentpatterns._core.engine import DefaultLimit
from agentpatterns._core.flow import Flow, perform
from agentpatterns._core.messages import identified
from agentpatterns._core.reducers import reduce, reducer_of
from agentpatterns._core.stop import Stop


@dataclass
class GraphRun:
    """How far a graph got: its output and, if a limit stopped it, why."""

    output: Any = None
    stopped: str | None = None
    _uncommitted: list[Mapping[str, Any]] = field(default_factory=list)

    def observe(self, mode: str, chunk: Any) -> None:
        if self.stopped:
            return  # from a thread that a deadline abandoned
        if mode == "values":
            self.output, self._uncommitted = chunk, []
            return
        for update in chunk.values():
            parts = update if isinstance(update, list) else [update]
            self._uncommitted.extend(part for part in parts if isinstance(part, dict))

    def salvage(self, graph: Pregel[Any, Any, Any, Any], reason: str) -> None:
        """Keep the writes of tasks that finished beside the one that was stopped."""
        self.stopped = reason
        self.output = output = dict(self.output) if isinstance(self.output, dict) else {}
        for update in self._uncommitted:
            for key, write in update.items():
                reducer = reducer_of(graph.channels.get(key)) if key in output else None
                write = identified(write) if reducer is add_messages else write
                output[key] = reduce(reducer, output.get(key), [write])


def run_graph(
    graph: Pregel[Any, Any, Any, Any], input: Any, until: Callable[[Any], bool] | None = None
) -> Flow[GraphRun]:
    """Like `invoke`, except that a `Stop` returns the work that was finished.

    The graph is left early, between two supersteps, once `until` holds for its state.
    """
    if has_deadline():  # or a node that finished may go unreported while its sibling hangs
        graph = copy.copy(graph)
        graph.stream_eager = True
    run = GraphRun()
    options: dict[str, Any] = {
        "stream_mode": ["values", "updates"],
        "output_keys": graph.output_channels,
    }

    def is_last(mode: str, chunk: Any) -> bool:
        run.observe(mode, chunk)
        return until is not None and mode == "values" and until(chunk)

    def consume() -> None:
        chunks: Any = graph.stream(input, current_config(), **options)
        with closing(chunks):
            for mode, chunk in chunks:
                if is_last(mode, chunk):
                    break

    async def aconsume() -> None:
        chunks: Any = graph.astream(input, current_config(), **options)
        async with aclosing(chunks):
            async for mode, chunk in chunks:
                if is_last(mode, chunk):
                    break

    try:
        with own_recursion_limit():
            yield from perform(consume, aconsume)
    except Stop as stop:
        run.salvage(graph, stop.reason)
    return run


@contextmanager
def own_recursion_limit() -> Iterator[None]:
    """Let a graph's `with_config(recursion_limit=...)` stand if the caller chose no limit."""
    config = current_config().copy()
    if isinstance(config.get("recursion_limit"), DefaultLimit):
        del config["recursion_limit"]
    with using(config):
        yield
