"""The keys that a pattern sees, and the view of them that users' functions get."""

import dataclasses
import operator
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Annotated, Any, NotRequired, get_type_hints

from langchain_core.messages import AnyMessage
from langgraph.channels import Topic
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import StateGraph, add_messages
from pydantic import BaseModel
from typing_extensions import TypedDict, is_typeddict

from agentpatterns._base.errors import UnknownKeyError
from agentpatterns._base.outcome import Outcome, may_hold_outcomes, merge_outcomes
from agentpatterns._base.scope import ScopeKey
from agentpatterns._base.values import fields_of, own_copy, typed_dict
from agentpatterns._core.state.reducers import Reducer, Write, reduce, reducer_of

MESSAGES = Annotated[list[AnyMessage], add_messages]
OUTCOMES = Annotated[dict[str, Outcome], merge_outcomes]
_OUTCOME_KEYS = ("outcome", "outcomes")

# Like `dict.get`, on the state of the graphs that the running pattern hands its changes to.
READ_ENCLOSING = ScopeKey[Callable[[str, Any], Any]](lambda key, default: default)


class PatternState(TypedDict):
    """A `TypedDict` for a hand-written graph that wants to know how the patterns in it ended.

    Attributes:
        messages: The conversation, under `add_messages`.
        outcomes: The outcome of each nested pattern, by node path, such as `"support"` and
            `"support/allergy"`. A new outcome replaces everything under its path.

    Example:
        >>> from langgraph.graph import START, StateGraph
        >>> from agentpatterns import Route, make_router
        >>> support = make_router(None, {"hours": Route("At 7.", when="open")}, fallback="Sorry?")
        >>> shop = StateGraph(PatternState).add_node("support", support).add_edge(START, "support")
        >>> shop.compile().invoke({"messages": "Hello"})["outcomes"]["support"]["status"]
        'fallback'
    """

    messages: MESSAGES
    outcomes: NotRequired[OUTCOMES]


class StateView(dict[str, Any]):
    """The state as a function gets it: a dict that explains a missing key."""

    def __init__(self, values: Mapping[str, Any], keys: "Keys") -> None:
        super().__init__(values)
        self._keys = keys
        self._enclosing = READ_ENCLOSING.get()

    def get(self, key: str, default: Any = None) -> Any:
        """A key that the pattern does not declare has the value that an enclosing graph gave it."""
        if key in self or key in self._keys.hints or key in _OUTCOME_KEYS:
            return super().get(key, default)
        return own_copy(self._enclosing(key, default))

    def __missing__(self, key: str) -> Any:
        # The library writes this one, so the user has no schema that should have named it.
        if key == "structured_response" and (parsed := self.get(key)) is not None:
            return parsed
        if key in self._keys.hints:
            raise UnknownKeyError(
                f"State key {key!r} has no value yet. Pass it in the input (each enclosing graph "
                f"needs it in its state_schema= too), or read it with state.get({key!r})."
            )
        raise self._keys.unknown(key)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Keys:
    """The public keys of one pattern: those of its schema, its own, and its child patterns'."""

    def __init__(self, schema: type[Any] | None) -> None:
        self.hints: dict[str, Any] = {}
        self.reducers: dict[str, Reducer | None] = {}
        self.state_class = None if schema is None or is_typeddict(schema) else schema
        self._fields, self._managed = _read(schema) if schema is not None else ({}, set())
        for key, hint in self._fields.items():
            if key not in _OUTCOME_KEYS:
                self.declare(key, hint)
            elif not may_hold_outcomes(hint):
                raise ValueError(f"state_schema: the pattern writes {key!r}. Rename that key.")
        self._hidden: Set[str] = frozenset()

    @property
    def public(self) -> dict[str, Any]:
        """The hints of the keys that the pattern takes and returns."""
        return {key: hint for key, hint in self.hints.items() if key not in self._hidden}

    def hide(self, keys: Set[str]) -> None:
        """Keep just these for the pattern's nodes and steps, unless the user's schema has them."""
        self._hidden = keys - self._fields.keys()

    def declare(self, key: str, hint: Any = Any) -> None:
        """Add a key. The first declaration stands, unless only a later one has a reducer."""
        channel = StateGraph(typed_dict("Key", {key: hint})).channels[key]
        if isinstance(channel, Topic | TranscriptChannel):
            raise ValueError(
                f"state_schema: {key!r} is a {type(channel).__name__}, a channel that a pattern "
                "cannot have. Give the pattern a schema in which that key has a reducer, such as "
                "operator.add or add_messages. Your own graph can keep its channel."
            )
        reducer = reducer_of(channel)
        if key == "messages" and reducer in (None, operator.add):
            hint, reducer = MESSAGES, add_messages
        upgrades = reducer and not self.reducers.get(key) and key not in self._fields
        if key not in self.hints or upgrades:
            self.hints[key], self.reducers[key] = hint, reducer

    def unknown(self, key: object) -> UnknownKeyError:
        if key in self._managed:
            return UnknownKeyError(
                f"{key!r} is a value that LangGraph manages, and a pattern does not pass it on: "
                "it sets its own recursion limit. Use the pattern's max_ argument, or a Budget."
            )
        return UnknownKeyError(
            f"{key!r} is not a key of this pattern's state, which has {sorted(self.hints)}. "
            "Declare it in a schema, and pass that as state_schema= to the innermost pattern "
            "or wrapper that uses the key: one that encloses it does not pass its schema down."
        )

    def view(self, values: Mapping[str, Any]) -> Any:
        """The state in the user's own type, with containers copied so that it can be changed."""
        public = {
            key: own_copy(value)
            for key, value in values.items()
            if key in self.hints or key == "outcomes"
        }
        if self.state_class is None:
            return StateView(public, self)
        return self.state_class(**{key: public[key] for key in self._fields if key in public})

    def typed(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """The values as a function would find them: a class converts them and has defaults."""
        return {**values, **(fields_of(self.view(values)) or {})} if self.state_class else values

    def apply(self, values: Mapping[str, Any], writes: Iterable[Write]) -> dict[str, Any]:
        """The state as it would be after `writes`."""
        reducers = {**self.reducers, "outcomes": merge_outcomes}
        after = dict(values)
        for key, write in writes:
            after[key] = reduce(reducers[key] if key in after else None, after.get(key), [write])
        return after


def _read(schema: type[Any]) -> tuple[dict[str, Any], set[str]]:
    """The hints of a schema's stored keys, and its managed keys, such as `RemainingSteps`."""
    is_schema = isinstance(schema, type) and (
        is_typeddict(schema) or dataclasses.is_dataclass(schema) or issubclass(schema, BaseModel)
    )
    if not is_schema:
        raise TypeError(
            f"state_schema must be a TypedDict, dataclass or Pydantic class, not {schema!r}."
        )
    hints, graph = get_type_hints(schema, include_extras=True), StateGraph(schema)
    return {key: hints[key] for key in graph.channels}, set(graph.managed)
