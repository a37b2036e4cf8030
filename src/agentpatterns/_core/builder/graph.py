"""The compiled graph that every factory returns."""

import operator
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, closing
from dataclasses import replace
from functools import cached_property, partial
from typing import Annotated, Any, TypeAlias

from langchain_core.runnables import RunnableConfig
from langgraph.channels import BinaryOperatorAggregate, EphemeralValue, LastValue
from langgraph.constants import START
from langgraph.graph import StateGraph, add_messages
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, GraphOutput, StateUpdate
from typing_extensions import TypeVar

from agentpatterns._base.errors import InvalidInputError, MisuseError
from agentpatterns._base.flow import Flow, method, perform, run_async, run_sync
from agentpatterns._base.outcome import Outcome
from agentpatterns._base.stored import JOURNAL
from agentpatterns._base.values import typed_dict
from agentpatterns._core.builder.invocation import Invocation, read_messages
from agentpatterns._core.state.journal import JournalTap, entries_for, hand_back
from agentpatterns._core.state.keys import OUTCOMES, Keys
from agentpatterns._core.state.message_changes import MessagesChannel
from agentpatterns._core.state.parsed import PlainValue
from agentpatterns._core.steps.placement import receiver_of
from agentpatterns._core.steps.spec import PatternSpec, Var
from agentpatterns._core.turns.lease import Lease
from agentpatterns._langgraph.drawing import Drawing, drawing_of
from agentpatterns._langgraph.editing import Updates, update_in_place
from agentpatterns._langgraph.graphs import saver_of, with_channel
from agentpatterns._langgraph.nested_storage import ReadsWholeMessages
from agentpatterns._langgraph.runs import is_read_through_a_queue, tells_of_pause
from agentpatterns._langgraph.shortcuts import entering, take_shortcuts, without_start
from agentpatterns._langgraph.tasks import (
    calling_node,
    checkpointer_of,
    effective_config,
    is_resume,
    task_namespace,
)

Context = TypeVar("Context", bound=Any, default=Any)

Graph: TypeAlias = CompiledStateGraph[Any, Context, Any, Any]

_INVOKED = "_agentpatterns_invoked"  # an argument that LangGraph's `invoke` passes on to `stream`


class PatternGraph(ReadsWholeMessages):
    """Returns its whole state when it runs alone, and only its changes when it is nested."""

    builder: "PatternStateGraph"
    runs_out = True  # a deadline lets it end by itself

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return run_sync(self._invocation(input, config, kwargs))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await run_async(self._invocation(input, config, kwargs))

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Any]:
        if _is_streamed_as_node(config, kwargs):
            yield self.invoke(input, config)
            return
        invocation = Invocation(self, self.builder.spec, config, input)
        invocation.is_invoked = kwargs.pop(_INVOKED, False)
        outlet = _Outlet(invocation, config)
        try:
            input = run_sync(_begun(invocation, input, kwargs))
            chunks: Any = super().stream(input, invocation.own_config(), **kwargs)
            with closing(chunks):
                for chunk in filter(outlet.lets_out, chunks):
                    with outlet:
                        yield chunk
        except BaseException as error:
            run_sync(invocation.end(error))
            raise
        run_sync(invocation.end())
        yield from outlet.held

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        if _is_streamed_as_node(config, kwargs):
            yield await self.ainvoke(input, config)
            return
        invocation = Invocation(self, self.builder.spec, config, input)
        outlet = _Outlet(invocation, config)
        try:
            input = await run_async(_begun(invocation, input, kwargs))
            chunks: Any = super().astream(input, invocation.own_config(), **kwargs)
            async with aclosing(chunks):
                async for chunk in chunks:
                    if outlet.lets_out(chunk):
                        with outlet:
                            yield chunk
        except BaseException as error:
            await run_async(invocation.end(error))
            raise
        await run_async(invocation.end())
        for chunk in outlet.held:
            yield chunk

    def get_graph(self, config: RunnableConfig | None = None, *, xray: int = False) -> Drawing:
        return run_sync(drawing_of(self, config, xray))

    async def aget_graph(
        self, config: RunnableConfig | None = None, *, xray: int = False
    ) -> Drawing:
        return await run_async(drawing_of(self, config, xray))

    def bulk_update_state(self, config: RunnableConfig, supersteps: Updates) -> RunnableConfig:
        return run_sync(self._updating(config, supersteps))

    async def abulk_update_state(
        self, config: RunnableConfig, supersteps: Updates
    ) -> RunnableConfig:
        return await run_async(self._updating(config, supersteps))

    def _updating(self, config: RunnableConfig, supersteps: Updates) -> Flow[RunnableConfig]:
        def apply(steps: Updates) -> Flow[RunnableConfig]:
            return perform(
                partial(CompiledStateGraph.bulk_update_state, self, config, steps),
                partial(CompiledStateGraph.abulk_update_state, self, config, steps),
            )

        if not (supersteps and all(supersteps)):  # LangGraph refuses it
            return (yield from apply(supersteps))
        if [len(updates) for updates in supersteps] == [1]:
            supersteps = [[(yield from self._with_journal(config, supersteps[0][0]))]]
        return (yield from update_in_place(self, config, supersteps, apply))

    def _with_journal(self, config: RunnableConfig, update: StateUpdate) -> Flow[StateUpdate]:
        """A nested run hands back only the changes that its journal has."""
        values = update[0]
        if isinstance(values, Command) and not values.goto:  # one that has it chooses what runs
            update = StateUpdate(values := values.update, *update[1:])
        if not (isinstance(values, dict) and task_namespace(config) and checkpointer_of(config)):
            return update
        history = []
        if "messages" in values:
            values = {**values, "messages": read_messages(values["messages"])}
            history = (yield from method(self, "get_state", config)).values.get("messages", [])
        entries = entries_for(values.items(), self.builder.spec.keys, history)
        return StateUpdate({**values, JOURNAL: entries}, *update[1:])

    def _invocation(
        self, input: Any, config: RunnableConfig | None, kwargs: dict[str, Any]
    ) -> Flow[Any]:
        caller: Any = effective_config(self.config, config)
        receiver = receiver_of(self.builder.spec, caller, input)
        journal = JournalTap()
        graph = self if receiver is None else with_channel(self, JOURNAL, journal)
        has_history = self.checkpointer is True or (
            calling_node(caller) is None and saver_of(self, caller)
        )
        has_breakpoint = self.interrupt_before_nodes or kwargs.get("interrupt_before")
        if not (has_history or has_breakpoint or is_resume(input)):
            graph = without_start(graph)
        output = yield from perform(
            partial(CompiledStateGraph.invoke, graph, input, config, **kwargs, **{_INVOKED: True}),
            partial(CompiledStateGraph.ainvoke, graph, input, config, **kwargs),
        )
        if receiver is None or kwargs.get("stream_mode", "values") != "values":
            return output
        final = output.value if isinstance(output, GraphOutput) else output
        if final["outcome"] is None:
            raise MisuseError(
                f"The pattern at {receiver.node!r} had stopped at a step that it no longer has. "
                "Give the step its old name until the turn has ended, or send a new message."
            )
        changes = hand_back(journal.entries, self.builder.spec.keys, final, receiver)
        return replace(output, value=changes) if isinstance(output, GraphOutput) else changes


class _Outlet:
    """Gives out the chunks of a stream. Its block is the time in which the reader has one.

    Attributes:
        held: The chunks from a pause on. The reader may answer at once, so they wait until the
            thread is free.
    """

    def __init__(self, invocation: Invocation, config: RunnableConfig | None) -> None:
        self._invocation = invocation
        self._config = config or {}
        self.held: list[Any] = []

    @cached_property
    def _lease(self) -> Lease | None:
        is_held_up = self._invocation.is_root and not is_read_through_a_queue(self._config)
        return self._invocation.turn.lease if is_held_up else None

    def lets_out(self, chunk: Any) -> bool:
        if self._lease and (self.held or tells_of_pause(chunk)):
            self.held.append(chunk)
        return not self.held

    def __enter__(self) -> None:
        if self._lease:
            self._lease.idle_since = time.monotonic()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._lease:
            self._lease.idle_since = None
        if error and self._invocation.is_root:  # before LangGraph waits for its tasks
            self._invocation.turn.stop()


class PatternStateGraph(StateGraph[Any, Any, Any, Any]):
    """Compiles to a `PatternGraph` that shows only its public keys."""

    spec: PatternSpec

    def compile(self, *args: Any, **kwargs: Any) -> Graph:
        # A turn's first write resets private keys too, but they are no part of the input schema.
        public, self.input_schema = self.input_schema, self.state_schema
        try:
            graph = super().compile(*args, **kwargs)
        finally:
            self.input_schema = public
        graph.channels[START] = EphemeralValue(public)
        graph.stream_channels = graph.output_channels
        graph.__class__ = PatternGraph
        take_shortcuts(graph)
        return graph


def state_graph(keys: Keys, vars: Mapping[str, Var[Any]], context_schema: Any) -> PatternStateGraph:
    """One with a pattern's public and private keys, and no nodes yet."""
    private = {key: var.hint for key, var in vars.items()}
    private[JOURNAL] = Annotated[list, operator.add]
    if clash := private.keys() & keys.hints.keys():
        raise ValueError(f"state_schema: the pattern uses {min(clash)!r}. Rename that key.")
    output = {**keys.public, "outcome": Outcome | None, "outcomes": OUTCOMES}
    builder = PatternStateGraph(
        typed_dict("State", {**keys.hints, **output, **private}),
        context_schema,
        input_schema=typed_dict("Input", keys.public),
        output_schema=typed_dict("Output", output),
    )
    for key in keys.hints:
        if type(channel := builder.channels[key]) is LastValue:
            builder.channels[key] = PlainValue(channel.ValueType, key)
        elif type(channel) is BinaryOperatorAggregate and channel.operator is add_messages:
            builder.channels[key] = MessagesChannel(channel.ValueType, add_messages)
            builder.channels[key].key = key
    return builder


def _begun(invocation: Invocation, input: Any, kwargs: dict[str, Any]) -> Flow[Any]:
    """Start the run, and give the input for LangGraph."""
    if isinstance(input, Command) and input == Command():  # LangGraph would fail obscurely
        raise InvalidInputError(
            "The Command is empty, and None is no answer to a pause. Pass one as resume=."
        )
    writes = input if is_resume(input) else invocation.first_writes(input)
    return entering(invocation.graph, (yield from invocation.begin(writes, kwargs.get("context"))))


def _is_streamed_as_node(config: RunnableConfig | None, kwargs: dict[str, Any]) -> bool:
    """Under `astream_events` a parent streams its nodes, and takes the last chunk as the update."""
    return not kwargs and calling_node(config) is not None
