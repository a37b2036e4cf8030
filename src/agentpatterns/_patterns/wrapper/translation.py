"""`to_child` and `from_child`, each a function or a mapping of keys."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.graph.state import CompiledStateGraph

from agentpatterns._base.errors import InvalidInputError
from agentpatterns._base.flow import Flow, call
from agentpatterns._base.validation import require_function, require_instance
from agentpatterns._base.values import fields_of, own_copy
from agentpatterns._core.messages.calls import close_open_calls
from agentpatterns._core.state.keys import Keys
from agentpatterns._core.state.message_changes import identified
from agentpatterns._core.state.reducers import invert, seed
from agentpatterns._core.steps.kinds import NOT_RUN
from agentpatterns._core.steps.result import Result, read_returned, read_writes

_OUTCOME_KEYS = {"outcome", "outcomes"}


@dataclass(frozen=True)
class Translation:
    to_child: Callable[[Any], Any] | Mapping[str, str]
    from_child: Callable[[Any], Any] | Mapping[str, str]

    def __post_init__(self) -> None:
        _require_side("to_child", self.to_child, "state -> input, or {child_key: parent_key}")
        _require_side("from_child", self.from_child, "output -> update, or {parent_key: child_key}")
        if reserved := _OUTCOME_KEYS & _mapping(self.from_child).keys():
            raise ValueError(f"from_child: the wrapper writes {min(reserved)!r}. Use another key.")

    def check_against(self, graph: object) -> None:
        if isinstance(graph, CompiledStateGraph):
            schemas = graph.builder.schemas
            taken, given = schemas[graph.builder.input_schema], schemas[graph.builder.output_schema]
            _require_keys("to_child", _mapping(self.to_child), taken, "{child_key: parent_key}")
            read = _mapping(self.from_child).values()
            _require_keys("from_child", read, given, "{parent_key: child_key}")

    def declare_in(self, keys: Keys) -> None:
        for key in (*_mapping(self.to_child).values(), *_mapping(self.from_child)):
            if key not in _OUTCOME_KEYS:
                # Typed, a key is state that the child changed, not a value that it delivers.
                keys.declare(key, object if self._goes_both_ways(key) else Any)

    def input(self, graph: object, keys: Keys, state: Mapping[str, Any]) -> Flow[Any]:
        if callable(self.to_child):
            return (yield from call(self.to_child, keys.view(state)))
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
            return read_returned((yield from call(self.from_child, output)), keys, state, node)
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


def _mapping(side: Callable[[Any], Any] | Mapping[str, str]) -> Mapping[str, str]:
    return {} if callable(side) else side


def _require_side(argument: str, side: object, shape: str) -> None:
    if not isinstance(side, Mapping):
        require_function(argument, side, shape, optional=False)
        return
    for key in (*side, *side.values()):
        require_instance(f"Each key and value of {argument}", key, str, "the name of a state key")


def _require_keys(argument: str, used: Collection[str], known: Collection[str], shape: str) -> None:
    if unknown := set(used) - set(known):
        raise ValueError(
            f"{argument} names {min(unknown)!r}, which the graph does not have there. The mapping "
            f"is {shape}, and the graph's keys are {sorted(known)}."
        )
