"""`to_child` and `from_child`, each a function or a mapping of keys."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from langchain_core.messages import AIMessage
from langgraph.graph.state import CompiledStateGraph

from agentpatterns._base.errors import InvalidInputError
from agentpatterns._base.flow import Flow
from agentpatterns._base.functions import UserFunction
from agentpatterns._base.validation import require_instance
from agentpatterns._base.values import fields_of, own_copy
from agentpatterns._core.messages.calls import close_open_calls
from agentpatterns._core.state.keys import Keys
from agentpatterns._core.state.message_changes import identified
from agentpatterns._core.state.reducers import invert, seed
from agentpatterns._core.steps.kinds import NOT_RUN
from agentpatterns._core.steps.placement import Wrapping
from agentpatterns._core.steps.result import Result, read_returned, read_writes

_OUTCOME_KEYS = {"outcome", "outcomes"}

Side: TypeAlias = Callable[..., Any] | Mapping[str, str]


class Translation:
    def __init__(self, to_child: Side, from_child: Side) -> None:
        self.to_child, self.from_child = to_child, from_child
        if isinstance(to_child, Mapping):
            _require_names("to_child", to_child)
        else:
            shape = "state -> input, or {child_key: parent_key}"
            self._to_child = UserFunction("to_child", to_child, shape)
        if isinstance(from_child, Mapping):
            _require_names("from_child", from_child)
        else:
            shape = "output -> update, or {parent_key: child_key}"
            self._from_child = UserFunction("from_child", from_child, shape)
        if reserved := _OUTCOME_KEYS & _mapping(self.from_child).keys():
            raise ValueError(f"from_child: the wrapper writes {min(reserved)!r}. Use another key.")

    def check_against(self, graph: object) -> None:
        if isinstance(graph, CompiledStateGraph):
            schemas = graph.builder.schemas
            taken, given = schemas[graph.builder.input_schema], schemas[graph.builder.output_schema]
            _require_keys("to_child", _mapping(self.to_child), taken, "{child_key: parent_key}")
            read = _mapping(self.from_child).values()
            _require_keys("from_child", read, given, "{parent_key: child_key}")

    def round_trips(self) -> list[str]:
        """The parent's keys that go to the child and come back from it."""
        return [key for key in _mapping(self.from_child) if self._goes_both_ways(key)]

    def around(self, graph: object) -> Wrapping:
        return Wrapping(graph, _mapping(self.from_child), self.round_trips())

    def declare_in(self, keys: Keys) -> None:
        for key in (*_mapping(self.to_child).values(), *_mapping(self.from_child)):
            if key not in _OUTCOME_KEYS:
                # Typed, a key is state that the child changed, not a value that it delivers.
                keys.declare(key, object if self._goes_both_ways(key) else Any)

    def input(self, graph: object, keys: Keys, state: Mapping[str, Any]) -> Flow[Any]:
        if callable(self.to_child):
            return (yield from self._to_child(keys.view(state)))
        channels = getattr(graph, "channels", {})
        state, input = keys.typed(state), {}
        for theirs, ours in self.to_child.items():
            if ours in state:
                is_state = ours != "messages" and self._goes_both_ways(ours)
                input[theirs] = seed(
                    channels.get(theirs) if is_state else None, own_copy(state[ours])
                )
        if self.to_child and not input:
            raise InvalidInputError(
                f"to_child reads {sorted(self.to_child.values())}, but the state has no value for "
                "any of them. Pass them in the input, or correct the mapping."
            )
        return input

    def result(self, output: Any, keys: Keys, state: Mapping[str, Any], node: str) -> Flow[Result]:
        if callable(self.from_child):
            return read_returned((yield from self._from_child(output)), keys, state, node)
        values = fields_of(output) or {}
        writes = []
        for ours, theirs in self.from_child.items():
            if theirs in values:
                writes += [(ours, w) for w in self._writes(ours, values[theirs], keys, state)]
        return read_writes(writes, keys, state, node)

    def unfinished_result(
        self, output: Any, keys: Keys, state: Mapping[str, Any], node: str
    ) -> Flow[Result]:
        """What can be kept of a child that a limit stopped: its writes and its tool results."""
        try:
            result = yield from self.result(output, keys, state, node)
        except (LookupError, AttributeError):  # `from_child` reads what was never written
            return Result()
        # A reply that is made from half a run may be anything, even the user's own words.
        kept = result.messages[:-1] if result.reply in result.messages[-1:] else result.messages
        return replace(result, messages=identified([*kept, *close_open_calls(kept, NOT_RUN)]))

    def _writes(self, key: str, value: Any, keys: Keys, state: Mapping[str, Any]) -> list[Any]:
        if key == "messages":
            return [AIMessage(value) if isinstance(value, str) else value] if value else []
        if key in state and self._goes_both_ways(key):
            return invert(keys.reducers[key], state[key], value)
        return [value]

    def _goes_both_ways(self, key: str) -> bool:
        return _mapping(self.to_child).get(_mapping(self.from_child).get(key, "")) == key


def _mapping(side: Side) -> Mapping[str, str]:
    return {} if callable(side) else side


def _require_names(argument: str, side: Mapping[str, str]) -> None:
    for key in (*side, *side.values()):
        require_instance(f"Each key and value of {argument}", key, str, "the name of a state key")


def _require_keys(argument: str, used: Collection[str], known: Collection[str], shape: str) -> None:
    if unknown := set(used) - set(known):
        raise ValueError(
            f"{argument} names {min(unknown)!r}, which the graph does not have there. The mapping "
            f"is {shape}, and the graph's keys are {sorted(known)}."
        )
