"""What the body of a node works with: the state, its step, and the writes it has made so far."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any, TypeAlias

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels import DeltaChannel
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, Send

from agentpatterns._core.engine.graphs import read_state, was_sent
from agentpatterns._core.flow import Flow
from agentpatterns._core.outcome import Outcome, merge_details, outcome
from agentpatterns._core.run import Run
from agentpatterns._core.state.journal import JOURNAL, as_updates, entries_for
from agentpatterns._core.state.messages import identified, identified_for_replay
from agentpatterns._core.state.reducers import Write, same, settle
from agentpatterns._core.steps.result import Result
from agentpatterns._core.steps.updates import laid_over
from agentpatterns._core.stop import Stop, raise_if_stopped
from agentpatterns._core.voice import announce

DETAILS = "_details"
ENDING = "_ending"

Next: TypeAlias = Outcome | str | Send | Sequence[str | Send] | None
"""What a body returns: an outcome to end the pattern, where to go, or None to follow its edges."""


class Turn:
    """One task of one node. Nothing that it writes is visible before the node ends.

    Attributes:
        payload: The argument of the `Send` that started the task, if one did.
    """

    def __init__(self, node: str, input: Any, config: RunnableConfig) -> None:
        self.node = node
        self.config = config
        self.run = Run.of(config)
        self.keys = self.run.blueprint.keys
        self.payload: Any = None
        self._writes: list[Write] = []
        if was_sent(config):
            self.payload = input
        else:
            self._values = input

    @cached_property
    def _values(self) -> dict[str, Any]:
        return read_state(self.config, self.run.graph.builder.channels)

    def __getitem__(self, key: str) -> Any:
        """A scratch value, as it was when the node began."""
        return self._values.get(key, self.run.blueprint.scratch[key].initial)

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

    def run_step(self, overlay: Mapping[str, Any] | None = None) -> Flow[Result]:
        """Run this node's step on the state, with `overlay` laid over it, and commit nothing.

        A step that a limit stops, or keeps from starting, gives an `exhausted` result.
        """
        state = {**self.state, **(overlay or {})}
        stands_in = overlay is not None and "messages" in overlay
        if stands_in:
            state["messages"] = identified_for_replay(state["messages"], self.messages)
        try:
            raise_if_stopped()
            with laid_over(k for k, v in (overlay or {}).items() if not same(self.state.get(k), v)):
                result = yield from self.run.blueprint.children[self.node].run(self.keys, state)
        except Stop as stop:
            return Result(outcome=outcome("exhausted", stop.reason))
        return self._without_edits_to_stand_ins(result, state) if stands_in else result

    def _without_edits_to_stand_ins(self, result: Result, state: Mapping[str, Any]) -> Result:
        if not result.edits or result.edits[0].id == REMOVE_ALL_MESSAGES:
            return replace(result, edits=[])
        real = {message.id: message for message in self.messages}
        shown = {message.id for message in state["messages"] if real.get(message.id) == message}
        return replace(result, edits=[edit for edit in result.edits if edit.id in shown])

    def commit(self, result: Result) -> None:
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
        """Write to a public or a scratch key, through its reducer if it has one."""
        self._writes.append((key, value))

    def reset(self, key: str) -> None:
        """Put a scratch key back to its initial value."""
        self.write(key, self.run.reset(key))

    def pass_up(self, details: Mapping[str, Any]) -> None:
        """Have `handoff`, `approvals` and `usage` appear in this and every enclosing outcome."""
        if passing := merge_details({}, details):
            self.write(DETAILS, passing)

    def close_with(self, node: str, ending: Outcome) -> str:
        """Go to a closing step, after which the pattern ends as `ending` says."""
        self.write(ENDING, ending)
        return node

    def conclude(self, next: Next) -> Command[Any] | list[Command[Any]]:
        """What the node returns to LangGraph."""
        writes = self._final_writes(next) if isinstance(next, dict) else self._writes
        writes = settle(writes, self.run.graph.channels)
        if self.run.hands_back:
            touches_messages = any(key == "messages" for key, _ in writes)
            history = self.messages if touches_messages else ()
            if entries := entries_for(writes, self.keys, history):
                writes.append((JOURNAL, entries))
        first, *more = as_updates(writes)
        command: Command[Any] = Command(
            update=first, goto=() if next is None or isinstance(next, dict) else next
        )
        return [command, *(Command(update=update) for update in more)] if more else command

    def _final_writes(self, ending: Outcome) -> list[Write]:
        scratch = self.run.blueprint.scratch
        new_details = (value for key, value in self._writes if key == DETAILS)
        details = reduce(merge_details, new_details, self[DETAILS])
        writes = [(key, value) for key, value in self._writes if key not in scratch]
        writes.append(("outcome", {**ending, **{k: details[k] for k in details.keys() - ending}}))
        if self.run.remembers:  # or every later checkpoint of the thread would carry them
            # An empty DeltaChannel too: reading one walks the thread back to its last reset.
            channels = self.run.graph.channels
            stale = (key for key in scratch if self[key] or isinstance(channels[key], DeltaChannel))
            writes.extend((key, self.run.reset(key)) for key in stale)
        return writes
