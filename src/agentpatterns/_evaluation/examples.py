"""Reading labelled messages, as they come out of a spreadsheet or a file."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from langchain_core.messages import BaseMessage

from agentpatterns._base.values import fields_of
from agentpatterns._core.state.keys import Keys
from agentpatterns._core.state.message_changes import identified
from agentpatterns._core.steps.spec import PatternSpec
from agentpatterns._patterns.router.decision import FALLBACK
from agentpatterns._patterns.router.reading import Labels

_BETWEEN_LABELS = re.compile(r"[,;|/+\n]")


@dataclass(frozen=True)
class Example:
    """A labelled message, as the conversation that a router decides on."""

    message: Any
    expected: tuple[str, ...]
    messages: list[BaseMessage]
    state: Mapping[str, Any]
    keys: Keys

    def view(self) -> Any:
        return self.keys.view({**self.state, "messages": self.messages})


def read_examples(pairs: object, labels: Labels, spec: PatternSpec) -> list[Example]:
    """Check them all, so that a slip in the last costs no model calls."""
    if isinstance(pairs, str | Mapping) or not isinstance(pairs, Iterable):
        raise TypeError(
            f"examples must be (message, expected) pairs, not a {type(pairs).__name__}. "
            "For a dict, pass its .items(), and for a file, its rows."
        )
    examples = [
        _example(f"examples[{n}]", pair, labels, spec)
        for n, pair in enumerate(pairs)
        if not _is_empty_row(pair)  # it would count as rightly sent to the fallback
    ]
    if not examples:
        raise ValueError("examples is empty: give at least one (message, expected) pair.")
    return examples


def _is_empty_row(row: object) -> bool:
    return isinstance(row, Sequence) and all(map(_is_empty_cell, row))


def _is_empty_cell(cell: object) -> bool:
    """A data frame has NaN where a file has nothing."""
    return (
        math.isnan(cell) if isinstance(cell, float) else isinstance(cell, str) and not cell.strip()
    )


def _example(where: str, pair: object, labels: Labels, spec: PatternSpec) -> Example:
    if isinstance(pair, str) or not isinstance(pair, Sequence) or len(pair) != 2:
        raise TypeError(f"{where} must be a (message, expected) pair, not {pair!r:.80}.")
    message, expected = pair
    state = _as_state(message, spec)
    try:
        messages = identified(state.get("messages", []))
    except (ValueError, NotImplementedError) as error:
        raise TypeError(
            f"{where} must start with a text, messages or a state, not {message!r:.80}."
        ) from error
    routes = dict.fromkeys(_routes(where, expected, labels))
    return Example(message, tuple(routes) or (FALLBACK,), messages, state, spec.keys)


def _as_state(given: object, spec: PatternSpec) -> Mapping[str, Any]:
    """The state that the router would see. `given` is that, or else only the request in it."""
    values = {} if isinstance(given, BaseMessage) else fields_of(given) or {}
    if spec.data and (key := spec.data.input) != "messages":
        return spec.data.opened(values if key in values else {key: given}, spec.keys)[0]
    is_message = {"role", "content"} <= values.keys()
    return values if values.keys() & spec.keys.hints and not is_message else {"messages": given}


def _routes(where: str, expected: Any, labels: Labels) -> list[str]:
    expected = expected.value if isinstance(expected, Enum) else expected
    if expected is None or _is_empty_cell(expected):
        return [FALLBACK]
    if not isinstance(expected, str) and isinstance(expected, Iterable):
        return [route for label in expected for route in _routes(where, label, labels)]
    text = str(expected)
    written = [text] if labels.find(text) else filter(str.strip, _BETWEEN_LABELS.split(text))
    found = {label.strip(): labels.find(label) for label in written}
    if unknown := [label for label, route in found.items() if route is None]:
        label = unknown[0] if any(found.values()) else text.strip()  # "N/A" is no list
        raise ValueError(
            f"{where} expects {label!r:.80}, which is no route. "
            f"Use one of {labels.names!r:.400}, or None for the fallback."
        )
    return [route for route in found.values() if route]
