"""A pattern's node: what its body works with, and the update that its writes come to."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial, reduce
from typing import Annotated, Any, TypeAlias, TypeVar, cast

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels import DeltaChannel
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, Send

from agentpatterns._base.flow import Flow
from agentpatterns._base.functions import UserFunction
from agentpatterns._base.outcome import Outcome, merge_details, outcome
from agentpatterns._base.stored import DETAILS_KEY, ENDING_KEY, JOURNAL
from agentpatterns._base.values import same
from agentpatterns._core.builder.declarations import Declaration
from agentpatterns._core.builder.fitting import send_fitted, was_compacted
from agentpatterns._core.builder.invocation import Invocation
from agentpatterns._core.builder.parallel import refuse_conflicts
from agentpatterns._core.builder.task_memo import recall, remember
from agentpatterns._core.limits.stop import Stop, raise_if_stopped
from agentpatterns._core.limits.visibility import announce, held, muted
from agentpatterns._core.messages.calls import calls_of
from agentpatterns._core.messages.cuts import Material
from agentpatterns._core.messages.history import GrowingHistory, last_user_message
from agentpatterns._core.messages.reading import with_text
from agentpatterns._core.messages.replies import unfinished
from agentpatterns._core.models.chat import (
    ChatModel,
    Model,
    answer,
    as_chat_model,
    ask,
    is_chat_model,
)
from agentpatterns._core.models.tool_use import TakenIds, fault_of
from agentpatterns._core.state.journal import as_updates, entries_for
from agentpatterns._core.state.message_changes import (
    as_messages,
    by_id,
    identified,
    identified_for_replay,
)
from agentpatterns._core.state.parsed import keep_intact
from agentpatterns._core.state.reducers import Write, seed, settle
from agentpatterns._core.state.reducers import reduce as reduce_writes
from agentpatterns._core.state.replacements import Unchecked, edits_for
from agentpatterns._core.steps.data_keys import (
    STATUSES_WITHOUT_RESULT,
    output_writes,
    results_among,
)
from agentpatterns._core.steps.placement import running_step
from agentpatterns._core.steps.result import Result, laid_over, packed, unpacked
from agentpatterns._core.steps.route import Route, rule_holds
from agentpatterns._core.steps.spec import Var
from agentpatterns._core.turns.attempts import digest
from agentpatterns._core.turns.idempotency import place_of_run, with_key
from agentpatterns._langgraph.tasks import read_state, was_sent

T = TypeVar("T")

DETAILS = Var[dict[str, Any]](DETAILS_KEY, {}, Annotated[dict, merge_details])
ENDING = Var[Outcome | None](ENDING_KEY, None)

Next: TypeAlias = Outcome | str | Send | Sequence[str | Send] | None
"""What a body returns: the name of the next node, or an outcome to end the pattern with."""
# Only the library's own patterns, which declare their edges and bounds, return the other forms.

Chosen: TypeAlias = Collection[str] | Mapping[str, tuple[str, Mapping[str, Any]]]


class NodeContext:
    """What a node's body works with. Nothing that it writes is saved before the node ends.

    `ctx[var]` reads a private value, and `ctx[var] = value` sets it. The methods that may wait
    (`run`, `ask`, `answer`, `call` and `holds`) are used with `yield from`.

    Attributes:
        node: The name of the node.
        results: In the body of a `Pattern.parallel`, what each of its steps did, by name.
    """

    declared: Declaration | None = None  # None in a pattern that works out its own bound
    chosen: Chosen | None = None
    is_closing = False

    def __init__(self, node: str, input: Any, config: RunnableConfig) -> None:
        self.node = node
        self.config = config
        self.invocation = Invocation.of(config)
        self.keys = self.invocation.spec.keys
        self.payload: Any = None  # the argument of the `Send` that started the task, if one did
        self.results: dict[str, Result] = {}
        self._kept: dict[str, list[Write]] = {}
        self._steps_run = self._models_asked = 0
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
        """A private value. One that is not from `Pattern.var` is as it was when the node began."""
        value = self._values.get(var.key, var.initial)
        if var.is_packed:
            value = unpacked(next((v for k, v in reversed(self._writes) if k == var.key), value))
        return cast(T, value)

    def __setitem__(self, var: Var[T], value: T) -> None:
        """Write a private value, through its reducer if it has one."""
        self._writes.append((var.key, packed(value) if var.is_packed else value))

    @cached_property
    def state(self) -> dict[str, Any]:
        """The public keys that have a value, with what this node has kept or written so far."""
        public = {*self.keys.hints, "outcomes"}
        state = {key: value for key, value in self._values.items() if key in public}
        writes = [write for write in self._writes if write[0] in public] if self.declared else []
        return self.keys.apply(state, writes) if writes else state

    @property
    def messages(self) -> list[BaseMessage]:
        """The conversation."""
        return list(self.state.get("messages", ())) if self.declared else self._history

    @property
    def user_message(self) -> BaseMessage | None:
        """The user's latest message."""
        return last_user_message(self.messages)

    @property
    def _history(self) -> list[BaseMessage]:
        return list(self._values.get("messages", ()))

    def view(self, after: Result | None = None) -> Any:
        """The state for a user's callable, optionally as it would be `after` a result."""
        writes = after.all_writes() if after else ()
        return self.keys.view(self.keys.apply(self.state, writes))

    def run(
        self,
        overlay: Mapping[str, Any] | None = None,
        /,
        *,
        draft: bool = False,
        idempotency_key: str | None = None,
        **keys: Any,
    ) -> Flow[Result]:
        """Run this node's step. Nothing of what it does reaches the state until it is kept.

        A step that a limit stops, or keeps from starting, gives an `exhausted` result.

        Args:
            overlay: The same as `keys`, as a dict.
            draft: Keeps the step's words off every stream, as they may yet be dropped.
            idempotency_key: What `idempotency_key()` gives in the step. Make it with `new_key` in
                an earlier node, and keep it in a private value. No guard then repeats the step.
            **keys: State keys that the step sees other values of, such as `messages=[task]`.
        """
        overlay = {**(overlay or {}), **keys}
        if self.declared:
            self._count_run(self.declared, overlay)
        work = self._run(overlay)
        with held() if draft else nullcontext():
            result = yield from with_key(idempotency_key, work) if idempotency_key else work
        if not self.declared:
            return result
        # What it spent, and what people decided, counts whether or not the result is kept.
        self.pass_up(result.without_detail("handoff").outcome)
        return result.without_detail("usage").without_detail("approvals").failed_if_unfinished()

    def new_key(self, *intent: object) -> str:
        """A key for an effect. A retry of the pattern gets the same one for an equal `intent`."""
        return digest(place_of_run(), intent)

    def _count_run(self, declared: Declaration, overlay: Mapping[str, Any]) -> None:
        if declared.step is None:
            raise declared.broken("called ctx.run(), but has no step", "Declare one with step=")
        if self._steps_run:
            raise declared.broken(
                "called ctx.run() twice",
                "To run its step again, go to the node again: put it in to=, and set max_runs=",
            )
        self._steps_run += 1
        if unknown := overlay.keys() - self.keys.hints.keys():
            raise self.keys.unknown(min(unknown))

    def _run(self, overlay: Mapping[str, Any]) -> Flow[Result]:
        state = {**self.state, **overlay}
        is_synthetic = "messages" in overlay
        if is_synthetic:
            state["messages"] = identified_for_replay(state["messages"], self.messages)
        try:
            raise_if_stopped()
            child = self.invocation.spec.children[self.node]
            changed = (k for k, v in overlay.items() if not same(self.state.get(k), v))
            with laid_over(changed), running_step(child.step):
                result = yield from self.invocation.turn.watch_task(child.run(self.keys, state))
        except Stop as stop:
            return Result(outcome=outcome("exhausted", stop.reason))
        if readers := self.invocation.spec.readers:  # no saver can keep a generator of items
            writes = [(k, readers[k](v) if k in readers else v) for k, v in result.writes]
            result = replace(result, writes=writes)
        return self._without_edits_to_synthetic(result, state) if is_synthetic else result

    def _without_edits_to_synthetic(self, result: Result, state: Mapping[str, Any]) -> Result:
        if not result.edits or result.edits[0].id == REMOVE_ALL_MESSAGES:
            return replace(result, edits=[])
        real = by_id(self.messages)
        shown = {message.id for message in state["messages"] if real.get(message.id) == message}
        return replace(result, edits=[edit for edit in result.edits if edit.id in shown])

    def ask(
        self, model: Model, instructions: str, messages: Sequence[BaseMessage] | None = None
    ) -> Flow[AIMessage]:
        """Call a model for the pattern's own use, such as a verdict. No stream shows the reply.

        A conversation that has outgrown the model is cut. A reply that was cut off or refused comes
        back with no text, as does that to a message which is too long for the model.

        Args:
            model: A chat model, or `"provider:name"`.
            instructions: The system prompt.
            messages: What follows it, in place of the conversation.
        """
        reply = yield from self._call_model(ask, model, instructions, messages)
        return with_text(reply, "") if unfinished(reply) else reply

    def answer(
        self, model: Model, instructions: str, messages: Sequence[BaseMessage] | None = None
    ) -> Flow[Result]:
        """Like `ask`, but for the reply to the user: its tokens stream, and you keep the result.

        The result is `failed`, and has no reply, if the model was cut off, refused or said nothing,
        or if the message is too long for it.
        """
        reply = yield from self._call_model(answer, model, instructions, messages)
        reply = TakenIds().distinct(reply, self.messages)
        fault = fault_of(reply) or ("empty" if calls_of(reply) else None)
        return Result(outcome=outcome("failed", fault)) if fault else Result([reply])

    def _call_model(
        self,
        send: Callable[[ChatModel, list[BaseMessage]], Flow[AIMessage]],
        model: Model,
        instructions: str,
        messages: Sequence[BaseMessage] | None,
    ) -> Flow[AIMessage]:
        self._models_asked += 1
        if self.declared and self._models_asked > self.declared.model_calls:
            raise self.declared.broken(
                f"called a model more often than its model_calls={self.declared.model_calls}",
                f"Declare model_calls={self._models_asked} or more, so that worst_case counts it",
            )
        # If the node's step pauses, the body starts again and must get the same reply.
        memo = f"reply {self._models_asked}" if self.declared and self.declared.step else None
        reply: AIMessage | None = (yield from recall(memo)) if memo else None
        if reply is None:
            raise_if_stopped()
            history = self.messages if messages is None else as_messages(list(messages))
            model = as_chat_model("model", model)
            # A user's code that is given the conversation could change a message in place.
            is_hidden = self.invocation.spec.hides_messages
            known = self.invocation.shared(GrowingHistory) if is_hidden else GrowingHistory()
            build = partial(known.prepare, system=instructions, model=model)
            material = Material(history, build, question=self.user_message)
            reply = yield from send_fitted(partial(send, model), material)
            if memo and not self._steps_run:
                yield from remember(memo, reply)
        return reply

    def call(self, function: Callable[..., Any], /, *args: Any) -> Flow[Any]:
        """Call a user's function, sync or async. `worst_case` counts it as no model call.

        After `args`, it may take `runtime`, `config` or `state` by name. Where you pass
        `ctx.state`, it gets a copy of the state in the type of the pattern's `state_schema`.
        """
        if self.declared and is_chat_model(getattr(function, "__self__", function)):
            raise self.declared.broken(
                "gave a model to ctx.call", "Use ctx.ask(model, ...), and declare model_calls="
            )
        if not isinstance(function, UserFunction):
            shape = f"{', '.join(['argument'] * len(args))} -> value"
            name = getattr(function, "__name__", "function")
            function = UserFunction(name, function, shape, or_runnable=len(args) == 1)
        with muted():
            return (yield from function(*(self.view() if a is self.state else a for a in args)))

    def holds(self, route: Route) -> Flow[bool]:
        """Whether the route has a `when`, and that is true of the state."""
        return rule_holds(route, self)

    def keep(self, *results: Result, messages: bool = True) -> None:
        """Write what steps did, in order, and show their replies.

        Args:
            *results: From `run`, `answer` or `results`.
            messages: False keeps only their writes to other keys.

        Raises:
            MisuseError: If two steps of a `Pattern.parallel` set a key that has no reducer.
        """
        if self.declared and (wrong := [r for r in results if not isinstance(r, Result)]):
            raise self.declared.broken(
                f"gave a {type(wrong[0]).__name__} to ctx.keep",
                "Give it what `yield from ctx.run()` gave. To reply with text, use ctx.say(text)",
            )
        if self.results:
            self._refuse_conflicts(results, messages)
        late = {key for result in results for key in result.late_keys}
        # Edits go first: one that writes the history anew must not undo another step's reply.
        for result in results:
            if result.edits and messages:
                self.write("messages", result.edits)
            self._writes.extend(write for write in result.writes if write[0] not in late)
            self.pass_up((result if messages else result.without_detail("handoff")).outcome)
        self.publish(message for result in results for message in result.messages if messages)
        self._writes.extend(w for result in results for w in result.writes if w[0] in late)
        self._forget_state()

    def _refuse_conflicts(self, results: Sequence[Result], messages: bool) -> None:
        names = {id(result): name for name, result in self.results.items()}
        for result in results:
            name = names.get(id(result), f"result {len(self._kept) + 1}")
            self._kept[name] = result.writes if messages else result.own_writes()
        refuse_conflicts(self.keys, self._kept.items(), "keep the two from running together")

    def say(self, text: str) -> None:
        """Reply to the user with fixed words."""
        self.publish([AIMessage(text)])

    def publish(self, messages: Iterable[BaseMessage]) -> None:
        if added := identified(list(messages)):
            self.write("messages", added)
            announce(added)

    def write(self, key: str, value: Any) -> None:
        """Write to a key of the state, through its reducer if it has one."""
        if self.declared and key not in self.keys.hints and key not in self.invocation.spec.vars:
            raise self.keys.unknown(key)
        self._writes.append((key, value))
        self._forget_state()

    def _forget_state(self) -> None:
        if self.declared:
            vars(self).pop("state", None)

    def restore(self, values: Mapping[str, Any]) -> None:
        """Begin from values that an earlier turn left, where the input has none."""
        channels = self.invocation.graph.channels
        for key, value in values.items():
            if not self._values.get(key):
                self._values[key] = value
                self._writes.append((key, seed(channels[key], value)))

    def before_and_after(self, keys: Collection[str]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The values of `keys` when the node began, and as its writes leave them."""
        before = {key: self._values[key] for key in keys if key in self._values}
        after = dict(before)
        for key, write in (write for write in self._writes if write[0] in keys):
            reducer = self.keys.reducers.get(key) if key in after else None
            after[key] = reduce_writes(reducer, after.get(key), [write])
        return before, after

    def reset(self, var: Var[Any]) -> None:
        """Put a private value back to its initial one."""
        self.write(var.key, self.invocation.reset(var))

    def clear_results(
        self, nodes: Collection[str] | None = None, *, also: Collection[str] = ()
    ) -> None:
        """Put None in the `output_key` of steps that gave no result, so that no old one stays.

        Args:
            nodes: The nodes of those steps, by default all. A key that another step has too stays.
            also: More keys to clear, such as that of a map whose result was withheld.
        """
        spec = self.invocation.spec
        stale = spec.result_keys.union(also) - spec.needs
        for node, child in spec.children.items():
            if child.spec and nodes is not None and node not in nodes:
                stale -= child.spec.result_keys
        self._writes += output_writes(self._writes, dict.fromkeys(stale), self.keys, self._values)
        self._forget_state()

    def pass_up(self, details: Mapping[str, Any]) -> None:
        """Have `handoff`, `approvals` and `usage` appear in this and every enclosing outcome."""
        if passing := merge_details({}, details):
            self[DETAILS] = passing

    def close_with(self, node: str, ending: Outcome) -> str:
        """Go to a closing step, after which the pattern ends as `ending` says."""
        self[ENDING], self.is_closing = ending, True
        return node

    def fan_out(self, node: str, chosen: Chosen) -> str:
        """Go to a `Pattern.parallel`, and choose what it runs. Return this from the body.

        Args:
            node: Its name.
            chosen: The names of the steps that are to run. Or, if it has `max_tasks`, a dict of
                tasks, `{key: (step_name, overlay)}`, in which a step may come more than once.
                Each sees its overlay as in `run`, and its result is under its key.
        """
        self.chosen = chosen
        return node

    def conclude(self, next: Next) -> Command[Any] | list[Command[Any]]:
        """What the node returns to LangGraph."""
        if was_compacted(self.invocation):
            self.pass_up({"compacted": True})
        unchecked = self.invocation.shared(Unchecked).copy() if isinstance(next, dict) else {}
        due = [*self.invocation.replacements, *unchecked.values()]
        if due and (edits := edits_for(due, self.messages)):
            self._writes.insert(0, ("messages", edits))
        if isinstance(next, dict) and self.invocation.spec.outputs:
            self._write_outputs(next)
        if data := self.invocation.spec.data:
            self._writes = data.set_aside(self._writes, self._history)
        writes = self._final_writes(next) if isinstance(next, dict) else self._writes
        writes = settle(writes, self.invocation.graph.channels)
        if self.invocation.spec.parses_below:
            keep_intact(writes, self.config)
        if self.invocation.hands_back:
            touches_messages = any(key == "messages" for key, _ in writes)
            history = self._history if touches_messages else ()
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
        gave_up = ending["status"] in STATUSES_WITHOUT_RESULT or self[ENDING] is not None
        results: dict[str, Any] = dict.fromkeys(
            spec.outputs if gave_up and not spec.has_routes else ()
        )
        if (data := spec.data) and not data.publishes:
            results[data.output] = None if gave_up else data.result_in(self._writes, self._history)
            if gave_up:
                self._writes = [write for write in self._writes if write[0] != data.output]
            elif results[data.output] is None and data.output not in dict(self._writes):
                below = results_among(self._writes, spec.result_keys)  # a step's own `output_key`
                results[data.output] = below[-1] if below else None
        self._writes += output_writes(self._writes, results, self.keys, self._values)

    def _final_writes(self, ending: Outcome) -> list[Write]:
        vars = self.invocation.spec.vars
        new_details = (value for key, value in self._writes if key == DETAILS.key)
        details = reduce(merge_details, new_details, self[DETAILS])
        writes = [(key, value) for key, value in self._writes if key not in vars or vars[key].lasts]
        writes.append(("outcome", {**ending, **{k: details[k] for k in details.keys() - ending}}))
        if self.invocation.remembers:  # or every later checkpoint of the thread would carry them
            # An empty DeltaChannel too: reading one walks the thread back to its last reset.
            channels = self.invocation.graph.channels
            writes.extend(
                (key, self.invocation.reset(var))
                for key, var in vars.items()
                if not var.lasts
                and (self._values.get(key) or isinstance(channels[key], DeltaChannel))
            )
        return writes


Body: TypeAlias = Callable[[NodeContext], Flow[Next] | Next]
