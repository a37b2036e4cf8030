"""A pattern's node: what its body works with, and how LangGraph runs it."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, reduce
from typing import Annotated, Any, TypeAlias, TypeVar, cast

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.channels import DeltaChannel
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, Send

from agentpatterns._base.errors import MissingCheckpointerError, ParentCommandError
from agentpatterns._base.flow import Flow, run_async, run_sync
from agentpatterns._base.functions import READ_STATE
from agentpatterns._base.outcome import Outcome, merge_details, outcome
from agentpatterns._base.scope import using
from agentpatterns._base.stored import DETAILS_KEY, ENDING_KEY, JOURNAL
from agentpatterns._base.values import same
from agentpatterns._core.builder.invocation import Invocation
from agentpatterns._core.limits.deadline import under_any_deadline
from agentpatterns._core.limits.stop import Stop, raise_if_stopped
from agentpatterns._core.limits.visibility import announce, muted
from agentpatterns._core.state.journal import as_updates, entries_for
from agentpatterns._core.state.message_changes import identified, identified_for_replay
from agentpatterns._core.state.reducers import Write, settle
from agentpatterns._core.state.replacements import edits_for
from agentpatterns._core.steps.data_keys import NO_RESULT, output_writes
from agentpatterns._core.steps.placement import running_step, whole_state
from agentpatterns._core.steps.result import Result, laid_over
from agentpatterns._core.steps.spec import Var
from agentpatterns._langgraph.tasks import checkpointer_of, read_state, was_sent

T = TypeVar("T")

DETAILS = Var[dict[str, Any]](DETAILS_KEY, {}, Annotated[dict, merge_details])
ENDING = Var[Outcome | None](ENDING_KEY, None)

Next: TypeAlias = Outcome | str | Send | Sequence[str | Send] | None
"""What a body returns: an outcome to end the pattern, where to go, or None to follow its edges."""


class NodeContext:
    """One task of one node. Nothing that it writes is visible before the node ends.

    Attributes:
        payload: The argument of the `Send` that started the task, if one did.
    """

    def __init__(self, node: str, input: Any, config: RunnableConfig) -> None:
        self.node = node
        self.config = config
        self.invocation = Invocation.of(config)
        self.keys = self.invocation.spec.keys
        self.payload: Any = None
        self._writes: list[Write] = []
        if was_sent(config):
            self.payload = input
        else:
            self._values = self._with_conversation(input)

    @cached_property
    def _values(self) -> dict[str, Any]:
        values = read_state(self.config, self.invocation.graph.builder.channels)
        return self._with_conversation(values)

    def _with_conversation(self, values: dict[str, Any]) -> dict[str, Any]:
        if data := self.invocation.spec.data:
            values, writes = data.opened(values, self.keys)
            self._writes.extend(writes)
        return values

    def __getitem__(self, var: Var[T]) -> T:
        """A private value, as it was when the node began."""
        return cast(T, self._values.get(var.key, var.initial))

    def __setitem__(self, var: Var[T], value: T) -> None:
        """Write a private value, through its reducer if it has one."""
        self.write(var.key, value)

    @cached_property
    def state(self) -> dict[str, Any]:
        """The public keys that have a value, as they were when the node began."""
        return {k: v for k, v in self._values.items() if k in self.keys.hints or k == "outcomes"}

    @property
    def messages(self) -> list[BaseMessage]:
        return list(self._values.get("messages", ()))

    def view(self, after: Result | None = None) -> Any:
        """The state for a user's callable, optionally as it would be `after` a result."""
        writes = after.all_writes() if after else ()
        return self.keys.view(self.keys.apply(self.state, writes))

    def run(self, overlay: Mapping[str, Any] | None = None) -> Flow[Result]:
        """Run this node's step on the state, with `overlay` laid over it, and commit nothing.

        A step that a limit stops, or keeps from starting, gives an `exhausted` result.
        """
        state = {**self.state, **(overlay or {})}
        is_synthetic = overlay is not None and "messages" in overlay
        if is_synthetic:
            state["messages"] = identified_for_replay(state["messages"], self.messages)
        try:
            raise_if_stopped()
            child = self.invocation.spec.children[self.node]
            changed = (k for k, v in (overlay or {}).items() if not same(self.state.get(k), v))
            with laid_over(changed), running_step(child.step):
                result = yield from self.invocation.turn.watch_task(child.run(self.keys, state))
        except Stop as stop:
            return Result(outcome=outcome("exhausted", stop.reason))
        return self._without_edits_to_synthetic(result, state) if is_synthetic else result

    def _without_edits_to_synthetic(self, result: Result, state: Mapping[str, Any]) -> Result:
        if not result.edits or result.edits[0].id == REMOVE_ALL_MESSAGES:
            return replace(result, edits=[])
        real = {message.id: message for message in self.messages}
        shown = {message.id for message in state["messages"] if real.get(message.id) == message}
        return replace(result, edits=[edit for edit in result.edits if edit.id in shown])

    def keep(self, result: Result) -> None:
        """Write what a step did, and pass its details up."""
        if result.edits:
            self.write("messages", result.edits)
        self.publish(result.messages)
        self._writes.extend(result.writes)
        self.pass_up(result.outcome)

    def publish(self, messages: Iterable[BaseMessage]) -> None:
        if added := identified(list(messages)):
            self.write("messages", added)
            announce(added)

    def write(self, key: str, value: Any) -> None:
        """Write to a key of the state, through its reducer if it has one."""
        self._writes.append((key, value))

    def reset(self, var: Var[Any]) -> None:
        """Put a private value back to its initial one."""
        self.write(var.key, self.invocation.reset(var))

    def pass_up(self, details: Mapping[str, Any]) -> None:
        """Have `handoff`, `approvals` and `usage` appear in this and every enclosing outcome."""
        if passing := merge_details({}, details):
            self[DETAILS] = passing

    def close_with(self, node: str, ending: Outcome) -> str:
        """Go to a closing step, after which the pattern ends as `ending` says."""
        self[ENDING] = ending
        return node

    def conclude(self, next: Next) -> Command[Any] | list[Command[Any]]:
        """What the node returns to LangGraph."""
        if (due := self.invocation.replacements) and (edits := edits_for(due, self.messages)):
            self._writes.insert(0, ("messages", edits))
        if isinstance(next, dict) and self.invocation.spec.outputs:
            self._write_outputs(next)
        if data := self.invocation.spec.data:
            self._writes = data.set_aside(self._writes, self.messages)
        writes = self._final_writes(next) if isinstance(next, dict) else self._writes
        writes = settle(writes, self.invocation.graph.channels)
        if self.invocation.hands_back:
            touches_messages = any(key == "messages" for key, _ in writes)
            history = self.messages if touches_messages else ()
            if entries := entries_for(writes, self.keys, history):
                writes.append((JOURNAL, entries))
        first, *more = as_updates(writes)
        command: Command[Any] = Command(
            update=first, goto=() if next is None or isinstance(next, dict) else next
        )
        return [command, *(Command(update=update) for update in more)] if more else command

    def _write_outputs(self, ending: Outcome) -> None:
        """An `output_key` gets the result or None: never an apology or an earlier turn's value."""
        spec = self.invocation.spec
        gave_up = ending["status"] in NO_RESULT or self[ENDING] is not None
        results: dict[str, Any] = dict.fromkeys(spec.outputs if gave_up else ())
        if (data := spec.data) and not data.publishes:
            results[data.output] = None if gave_up else data.result_in(self._writes, self.messages)
            if gave_up:
                self._writes = [write for write in self._writes if write[0] != data.output]
        self._writes += output_writes(self._writes, results, self.keys, self._values)

    def _final_writes(self, ending: Outcome) -> list[Write]:
        vars = self.invocation.spec.vars
        new_details = (value for key, value in self._writes if key == DETAILS.key)
        details = reduce(merge_details, new_details, self[DETAILS])
        writes = [(key, value) for key, value in self._writes if key not in vars]
        writes.append(("outcome", {**ending, **{k: details[k] for k in details.keys() - ending}}))
        if self.invocation.remembers:  # or every later checkpoint of the thread would carry them
            # An empty DeltaChannel too: reading one walks the thread back to its last reset.
            channels = self.invocation.graph.channels
            writes.extend(
                (key, self.invocation.reset(var))
                for key, var in vars.items()
                if self[var] or isinstance(channels[key], DeltaChannel)
            )
        return writes


Body: TypeAlias = Callable[[NodeContext], Flow[Next] | Next]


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
            try:
                next = body(ctx)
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
        return ctx.conclude(next)

    return FlowNode(name, flow, graph)
