"""A LangGraph node made from a body, which is written once for sync and async runs."""

from collections.abc import Callable, Generator
from typing import Any, TypeAlias

from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.errors import GraphInterrupt, ParentCommand

from agentpatterns._core.config import using
from agentpatterns._core.deadline import under_any_deadline
from agentpatterns._core.engine.graphs import checkpointer_of
from agentpatterns._core.errors import MissingCheckpointerError, ParentCommandError
from agentpatterns._core.flow import Flow, run_async, run_sync
from agentpatterns._core.outcome import outcome
from agentpatterns._core.stop import Stop
from agentpatterns._core.turn import Next, Turn

Body: TypeAlias = Callable[[Turn], Flow[Next] | Next]


class FlowNode(RunnableLambda[Any, Any]):
    """Runs `(input, config) -> Flow`, and shows LangGraph the graph that the flow calls.

    It is a `RunnableLambda` only because LangGraph looks for subgraphs in `deps`. The inherited
    methods would add a traced run to every node and impose a recursion limit of 25.
    """

    def __init__(
        self, name: str, flow: Callable[[Any, RunnableConfig], Flow[Any]], graph: Any = None
    ) -> None:
        super().__init__(flow, name=name)
        self._flow = flow
        self._graph = graph

    @property
    def deps(self) -> list[Runnable[Any, Any]]:
        return [] if self._graph is None else [self._graph]

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return run_sync(self._flow(input, config or {}))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await run_async(self._flow(input, config or {}))

    stream = Runnable.stream
    astream = Runnable.astream


def pattern_node(name: str, body: Body, graph: Any) -> FlowNode:
    def flow(input: Any, config: RunnableConfig) -> Flow[Any]:
        turn = Turn(name, input, config)
        with using(turn.run.config_for_children(config)):
            try:
                next = body(turn)
                if isinstance(next, Generator):
                    next = yield from under_any_deadline(next)
            except Stop as stop:
                next = outcome("exhausted", stop.reason)
            except GraphInterrupt:
                if checkpointer_of(config) is None:
                    raise MissingCheckpointerError from None
                raise
            except ParentCommand:  # LangGraph would write its update, past any check, and end there
                raise ParentCommandError(name) from None
        return turn.conclude(next)

    return FlowNode(name, flow, graph)
