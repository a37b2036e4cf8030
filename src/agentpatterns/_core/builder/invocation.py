"""One call of a pattern: where it stands among other graphs, and what it starts from."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, TypeVar, cast

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.graph.state import CompiledStateGraph

from agentpatterns._base.errors import InvalidInputError, MissingThreadError
from agentpatterns._base.flow import Flow
from agentpatterns._base.scope import ScopeKey, with_handlers
from agentpatterns._base.stored import FORMAT_KEY, FORMAT_VERSION, JOURNAL
from agentpatterns._base.values import fields_of, same_objects
from agentpatterns._core.messages.history import split_turn
from agentpatterns._core.state.journal import entries_for, entries_for_parents
from agentpatterns._core.state.keys import READ_ENCLOSING
from agentpatterns._core.state.message_changes import LAST_INDEX, LastIndex, identified
from agentpatterns._core.state.reducers import reducer_of, seed, value_after
from agentpatterns._core.state.replacements import Replacement, with_replacements_made
from agentpatterns._core.steps.placement import destinations, receiver_of
from agentpatterns._core.steps.spec import PatternSpec, Var
from agentpatterns._core.turns.attempts import number_in_last_attempt
from agentpatterns._core.turns.calls import CallWatcher
from agentpatterns._core.turns.roots import Missing, TurnBelowRoot, TurnOfPattern
from agentpatterns._core.turns.turn import Turn
from agentpatterns._langgraph.editing import without_replay
from agentpatterns._langgraph.fan_out import numbered
from agentpatterns._langgraph.graphs import (
    DEFAULT_RECURSION_LIMIT,
    DefaultLimit,
    overwrite,
    overwritten,
)
from agentpatterns._langgraph.nested_storage import NESTED_RUN, NestedRun
from agentpatterns._langgraph.save_queue import MAY_QUEUE
from agentpatterns._langgraph.tasks import (
    calling_node,
    effective_config,
    is_resume,
    passed_on_to_tasks,
    task_namespace,
)
from agentpatterns._langgraph.tools import number_by_call

T = TypeVar("T")

_INVOCATION: "ScopeKey[Invocation | None]" = ScopeKey(None)

# For features above the core. Each gets the outermost pattern's invocation, config, input and
# context when its run on a thread starts, and gives the input to go on with.
ON_START: "list[Callable[[Invocation, Any, Any, Any], Flow[Any]]]" = []


class Invocation(ExitStack):
    """Lasts for one `invoke` or `stream`, so a pause ends it and the resume begins another."""

    turn: Turn
    watcher: CallWatcher
    is_invoked = False  # by `invoke`, so that no reader can hold it up
    _number: int | None = None  # among the graphs of its task, where LangGraph's would not do

    def __init__(
        self,
        graph: CompiledStateGraph[Any, Any, Any, Any],
        spec: PatternSpec,
        config: RunnableConfig | None,
        input: Any,
    ) -> None:
        super().__init__()
        self.graph = graph
        self.spec = spec
        self.replacements: list[Replacement] = []  # by guards below it, for its nodes to make
        self._given = config or {}
        self._caller = effective_config(graph.config, config)
        self._shared: dict[Callable[[], Any], Any] = {}
        self._lock = threading.RLock()
        self._messages_read: Sequence[BaseMessage] = ()
        self.is_root = is_root = calling_node(self._caller) is None
        self._enclosing = None if is_root else _INVOCATION.get(self._caller)
        self._receiver = receiver_of(spec, self._caller, input)
        self.hands_back = self._receiver is not None
        self.remembers = bool(graph.checkpointer) if is_root else graph.checkpointer is True
        if is_root and self.remembers and "thread_id" not in self._caller.get("configurable", {}):
            raise MissingThreadError

    @staticmethod
    def around(config: RunnableConfig) -> "Invocation | None":
        """That of the nearest pattern that encloses a task, if one does."""
        return _INVOCATION.get(config)

    @staticmethod
    def of(config: RunnableConfig) -> "Invocation":
        """That of the pattern whose node is running."""
        return cast(Invocation, _INVOCATION.get(config))

    def enclosing(self) -> Iterator["Invocation"]:
        """Those of the patterns around this one, from the nearest outwards."""
        if outer := _INVOCATION.get(self._caller):
            yield outer
            yield from outer.enclosing()

    def shared(self, make: Callable[[], T]) -> T:
        """One `make()` for all tasks of this run. Use `callback` to release it afterwards."""
        with self._lock:
            if make not in self._shared:
                self._shared[make] = make()
            return cast(T, self._shared[make])

    def begin(self, input: Any, context: Any = None) -> Flow[Any]:
        """Start the turn, or join the one that is running. Give the input for LangGraph."""
        is_resumed = is_resume(input)
        data = self.spec.data
        converses = "messages" in self.spec.keys.public and (data is None or data.publishes)
        missing = Missing()
        if self._enclosing:
            self.turn, self.watcher = self._enclosing.turn, self._enclosing.watcher
        elif self.is_root:
            self.turn = TurnOfPattern(self.graph, self._caller, has_messages=converses)
            missing = yield from self.turn.begin(self.graph, self._caller, is_resumed=is_resumed)
            if is_resumed and self.turn.thread:
                self._given = yield from without_replay(self.turn.thread, self.graph, self._given)
        else:
            self.turn = turn = yield from TurnBelowRoot.of(self._caller)
            if not is_resumed:
                input = turn.with_replacements(input)
                missing = self._missing_below_root(turn, input, converses=converses)
        if not self._enclosing:
            self.watcher = CallWatcher(self.turn)
            for hook in ON_START if self.turn.thread else ():
                input = yield from hook(self, self._caller, input, context)
        if not self.is_root:
            yield from self.turn.note_start(task_namespace(self._caller))
        if not (self.is_root or self.remembers):  # which needs the same namespace at every turn
            self._number = number_by_call(self._caller)
            if self._number is None:
                self._number = yield from number_in_last_attempt(self._caller)
        input = self._with_updates(input, missing) if missing.updates else input
        return self._with_missing(input, missing.messages) if missing.messages else input

    def _missing_below_root(self, turn: TurnBelowRoot, input: Any, *, converses: bool) -> Missing:
        """What this pattern is to hand up, of the work of a turn that was cut short."""
        missing, receiver = Missing(), self._receiver
        if receiver and converses and receiver.shares("messages"):
            missing = Missing(turn.missing_from(overwritten(input.get("messages", []))[1]))
        if receiver and not receiver.is_function:
            keys = filter(destinations, self.spec.keys.public)
            missing = missing._replace(updates=turn.take_updates(keys))
        return missing

    def _with_updates(self, writes: dict[str, Any], missing: Missing) -> dict[str, Any]:
        """Make the writes of the tools that finished in a turn that was cut short."""
        keys, writes = self.spec.keys, dict(writes)
        roots = (self._receiver or self.graph).channels  # a nested pattern's may lack the reducer
        for key in missing.updates.keys() & keys.public.keys():
            given, lost = [writes[key]] if key in writes else [], missing.updates[key]
            # The root is given the user's newer write, and a nested pattern its parent's value.
            in_order = [*lost, *given] if self.is_root else [*given, *lost]
            after = value_after(reducer_of(roots[key]), missing.values, key, in_order)
            writes[key] = seed(self.graph.channels[key], after)
            if not self.is_root:
                journal = overwritten(writes.get(JOURNAL, []))[1]
                writes[JOURNAL] = overwrite([*journal, *entries_for_parents(key, lost, keys)])
        return writes

    def _with_missing(
        self, writes: dict[str, Any], missing: Sequence[BaseMessage]
    ) -> dict[str, Any]:
        """Put what a turn that was cut short had finished before the user's new message."""
        replaces, given = overwritten(writes.get("messages", []))
        if self.is_root:
            return writes if replaces else {**writes, "messages": [*missing, *given]}
        earlier, current = split_turn(given)
        messages = [*earlier, *missing, *current]
        added = entries_for([("messages", missing)], self.spec.keys, ())
        return {
            **writes,
            "messages": overwrite(messages) if replaces else messages,
            JOURNAL: overwrite([*overwritten(writes.get(JOURNAL, []))[1], *added]),
        }

    def end(self, error: BaseException | None = None) -> Flow[None]:
        self.close()
        if not hasattr(self, "turn"):
            return
        if self.is_root and isinstance(self.turn, TurnOfPattern):
            yield from self.turn.end(error)
        elif isinstance(error, GraphInterrupt):
            yield from self.turn.note_pause(self._caller)
        elif error:
            yield from self.turn.note_error(task_namespace(self._caller), error)

    def own_config(self) -> RunnableConfig:
        """The caller's config with the limits that the pattern's own supersteps need."""
        config = self._given.copy()
        scope = _INVOCATION.setting(self, self._caller)
        scope = READ_ENCLOSING.setting(self._read_enclosing, {"configurable": scope})
        if self.turn.saver:
            # The tasks of a wide fan-out would all wait for whichever empties the queue.
            may_queue = self.is_invoked and not self.spec.max_concurrency
            scope = MAY_QUEUE.setting(may_queue, {"configurable": scope})
            if not self.is_root:
                scope = NESTED_RUN.setting(self._nested_run(), {"configurable": scope})
        if not self._enclosing:
            scope = LAST_INDEX.setting(LastIndex(), {"configurable": scope})
            scope = self.turn.setting({"configurable": scope})
            config["callbacks"] = with_handlers(config, [self.watcher])
            config["metadata"] = {**config.get("metadata", {}), FORMAT_KEY: FORMAT_VERSION}
        if self._number is not None:
            scope = {**scope, **numbered(self._number, self._caller)}
        config["configurable"] = {**config.get("configurable", {}), **scope}
        config["recursion_limit"] = max(self._recursion_limit, self.spec.supersteps + 2)
        if self.spec.max_concurrency:
            config["max_concurrency"] = self.spec.max_concurrency
        return config

    def _nested_run(self) -> NestedRun | None:
        """None for a pattern that must store everything: a function may change what it passes."""
        if self._receiver is None or self._receiver.is_function or self.remembers:
            return None
        return NestedRun(self._caller)

    def _read_enclosing(self, key: str, default: Any) -> Any:
        if self._receiver is None:
            return default
        return self._receiver.get(key, READ_ENCLOSING.get(self._caller)(key, default))

    def config_for_children(self, task_config: RunnableConfig) -> RunnableConfig:
        """A task's config with the caller's limits put back."""
        config = passed_on_to_tasks(task_config)
        config["recursion_limit"] = self._recursion_limit
        config.pop("max_concurrency", None)
        if limit := self._caller.get("max_concurrency"):
            config["max_concurrency"] = limit
        return config

    @property
    def _recursion_limit(self) -> int:
        limit: int = self._caller.get("recursion_limit", DEFAULT_RECURSION_LIMIT)
        # LangGraph marks its own default with a subclass of int too.
        return limit if type(limit) is int else DefaultLimit(limit)

    def first_writes(self, input: Any) -> dict[str, Any]:
        """The input, narrowed to the pattern's keys, with whatever starts a turn afresh."""
        given = fields_of(input)
        if given is None:
            raise InvalidInputError(
                f"The input must be a dict with keys from {sorted(self.spec.keys.public)}, "
                f"not a {type(input).__name__}."
            )
        writes = {key: given[key] for key in self.spec.keys.public if key in given}
        shared = {key for key in given if self._receiver and self._receiver.shares(key)}
        if given and not writes and not shared:  # a parent's own state may well share no key
            raise InvalidInputError(
                f"The input has {sorted(map(str, given))}, and none of the keys that this pattern "
                f"takes: {sorted(self.spec.keys.public)}. Use one of those, or name yours in "
                "input_key= or state_schema=."
            )
        for key in writes.keys() & self.spec.readers.keys():
            writes[key] = self.spec.readers[key](writes[key])
        if "messages" in writes:
            writes["messages"] = self._read_messages(writes["messages"])
        for key in (writes.keys() & shared) - ({"messages"} if self.remembers else set()):
            writes[key] = seed(self.graph.channels[key], writes[key])
        if self.remembers:
            stale = (var for var in self.spec.vars.values() if not var.kept_if_abandoned)
            writes.update({var.key: self.reset(var) for var in stale})
            writes.update({"outcomes": overwrite({}), JOURNAL: overwrite([])})
        if self._forgets_structured_response(writes):
            writes["structured_response"] = None
            writes[JOURNAL] = overwrite([["structured_response", None]])
        return {**writes, "outcome": None}

    def _read_messages(self, write: Any) -> Any:
        """Most patterns pass on the history that they were given, which has been read."""
        outer = self._enclosing
        if not (outer and type(write) is list and same_objects(write, outer._messages_read)):
            write = read_messages(write)
        self._messages_read = tuple(overwritten(write)[1])
        return write

    def reset(self, var: Var[Any]) -> Any:
        return seed(self.graph.channels[var.key], var.initial)

    def _forgets_structured_response(self, given: Mapping[str, Any]) -> bool:
        key, spec = "structured_response", self.spec
        if not self.hands_back:
            return spec.parses_below or (key in spec.keys.hints and key not in given)
        # An enclosing pattern has cleared last turn's, so a value here is an earlier step's.
        is_outermost = self._enclosing is None
        is_stale = is_outermost and given.get(key) is not None
        return spec.parses or (spec.parses_below and is_stale)


def read_messages(write: Any) -> Any:
    """Fail before anything is checkpointed, so that a bad message cannot spoil the thread."""
    replaces, value = overwritten(write)
    try:
        messages = identified(value)
    except (ValueError, NotImplementedError) as error:
        raise InvalidInputError(f"'messages' holds a non-message: {error}") from error
    messages = with_replacements_made(messages)
    return overwrite(messages) if replaces else messages
