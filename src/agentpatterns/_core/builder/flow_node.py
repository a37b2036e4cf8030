"""How LangGraph runs a flow as a node, and what surrounds the body of a pattern's node."""

from collections.abc import Callable, Generator
from contextlib import nullcontext
from typing import Any

from langchain_core.messages import convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.errors import GraphInterrupt, ParentCommand

from agentpatterns._base.errors import MissingCheckpointerError, ParentCommandError
from agentpatterns._base.flow import Flow, run_async, run_sync
from agentpatterns._base.functions import READ_STATE
from agentpatterns._base.outcome import outcome
from agentpatterns._base.scope import using
from agentpatterns._core.builder.lasting import Keeper
from agentpatterns._core.builder.node import Body, NodeContext
from agentpatterns._core.builder.task_memo import recall_unchecked, remember_unchecked
from agentpatterns._core.limits.deadline import under_any_deadline
from agentpatterns._core.limits.stop import Stop
from agentpatterns._core.limits.visibility import muted
from agentpatterns._core.steps.placement import whole_state
from agentpatterns._langgraph.save_queue import saving_before_effects
from agentpatterns._langgraph.tasks import (
    channels_of_caller,
    checkpointer_of,
    may_be_resumed,
    read_state,
)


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
        return run_sync(saving_before_effects(self._flow(input, config or {}), config))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await run_async(self._flow(input, config or {}))

    stream = Runnable.stream
    astream = Runnable.astream


def pattern_node(name: str, body: Body, graph: Any) -> FlowNode:
    def flow(input: Any, config: RunnableConfig) -> Flow[Any]:
        ctx = NodeContext(name, input, config)
        data = ctx.invocation.spec.data
        with (
            using(ctx.invocation.config_for_children(config)),
            READ_STATE.set(ctx.view),
            whole_state(),
            ctx.invocation.watcher.watching(),
            muted() if data and not data.publishes else nullcontext(),
        ):
            ctx.invocation.turn.enter_node()
            if keeper := Keeper.of(ctx):
                yield from keeper.restore()
            if may_be_resumed(config):
                _rebuild_messages(config)
                yield from recall_unchecked(ctx.invocation)
            try:
                next = body(ctx)
                if isinstance(next, Generator):
                    next = yield from under_any_deadline(next)
            except Stop as stop:
                next = outcome("exhausted", stop.reason)
            except GraphInterrupt:
                if checkpointer_of(config) is None:
                    raise MissingCheckpointerError from None
                yield from remember_unchecked(ctx.invocation)
                raise
            except ParentCommand:  # LangGraph would write its update, past any check, and end there
                raise ParentCommandError(name) from None
            if keeper:
                yield from keeper.save(next)
        return ctx.conclude(next)

    return FlowNode(name, flow, graph)


def _rebuild_messages(config: RunnableConfig) -> None:
    """A strict serializer gives back a message of a class that it does not know as a dict."""
    keys = channels_of_caller(config).keys() & {"messages"}
    messages = read_state(config, keys).get("messages", [])
    if dict in map(type, messages):
        messages[:] = convert_to_messages(messages)  # in the channel, as later nodes read it too
