"""JSON in a model's reply: asking for it, finding it and validating it."""

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from langchain_core.messages import BaseMessage
from pydantic import BaseModel, ValidationError

from agentpatterns._core.messages.replies import reply_text, unfinished, without_thinking
from agentpatterns._core.messages.values import fault_in
from agentpatterns._core.models.fields import as_meant, unread_keys

Parsed = TypeVar("Parsed", bound=BaseModel)

# A bracket that opens JSON, or an attempt at it, unlike those in "{name}" or "[see below]".
_OPENING = re.compile(r"""\{\s*(?:["'}]|\w+\s*:|//|\Z)|\[\s*(?:[\[\]{"\d-]|true|false|null|\Z)""")
_STRING_OR_BRACKET = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|[\[\]{}]', re.DOTALL)
_CITATION_OR_CHECKBOX = re.compile(r"\[[\d\s,-]*\]")

_MAX_PROBLEMS = 20
_MAX_PROBLEM_CHARS = 500


class _UnreadableError(ValueError):
    """Says what is wrong, in words meant for the model."""


def read_json(text: str) -> Any | None:
    """The one JSON value in `text`, bare, fenced or amid prose.

    `None` if there is none, if there are several that differ, or if one is malformed or cut off.
    """
    try:
        return _find_json(text, could_be_answer=lambda span: span == "[]")
    except _UnreadableError:
        return None


def parse_into(schema: type[Parsed], text: str) -> tuple[Parsed | None, list[str]]:
    """The instance that `text` describes and no problems, or `None` and what the model must fix."""
    try:
        value = _find_json(text, could_be_answer=partial(_is_valid, schema))
    except _UnreadableError as error:
        return None, [str(error)[:_MAX_PROBLEM_CHARS]]
    parsed, problems = _validated(schema, value)
    if problems and (meant := as_meant(schema, value)) != value:
        return _validated(schema, meant)
    return parsed, problems


def parse_reply(schema: type[Parsed], reply: BaseMessage) -> tuple[Parsed | None, list[str]]:
    """Read a model's reply as an instance of a Pydantic class.

    The JSON may be bare, fenced, wrapped or amid prose, as long as it has one meaning.

    Returns:
        The instance and no problems, or `None` and the problems, worded for the model.
    """
    if fault := unfinished(reply):
        return None, [f"The reply was {fault.replace('_', ' ')}. Reply again, more briefly."]
    return parse_into(schema, reply_text(reply))


def format_instructions(schema: type[BaseModel]) -> str:
    """The part of a prompt that asks for JSON which `parse_into` will accept."""
    described = json.dumps(schema.model_json_schema(), ensure_ascii=False)
    return f"Reply with only JSON that is valid under this JSON Schema:\n{described}"


def problems_of(error: ValidationError) -> list[str]:
    """What a model must fix, briefly, and without the values that it gave."""
    problems = []
    for detail in error.errors(include_url=False, include_input=False)[:_MAX_PROBLEMS]:
        field = ".".join(map(str, detail["loc"]))
        problem = f"{field}: {detail['msg']}" if field else detail["msg"]
        problems.append(problem[:_MAX_PROBLEM_CHARS])
    return problems


def _validated(schema: type[Parsed], value: Any) -> tuple[Parsed | None, list[str]]:
    if fault := fault_in(value):
        return None, [f"The JSON in the reply cannot be used: {fault}"]
    try:
        # Validated as JSON, so that a strict schema takes a date or an enum written as a string.
        parsed = schema.model_validate_json(json.dumps(value))
    except ValidationError as error:
        return None, problems_of(error)
    unread = islice(unread_keys(parsed, value), _MAX_PROBLEMS)
    problems = [problem[:_MAX_PROBLEM_CHARS] for problem in unread]
    return None if problems else parsed, problems


def _is_valid(schema: type[BaseModel], span: str) -> bool:
    try:
        schema.model_validate_json(span)
    except ValidationError:
        return False
    return True


def _find_json(text: str, could_be_answer: Callable[[str], bool]) -> Any:
    try:
        return _decode(text)
    except _UnreadableError:
        spans = list(dict.fromkeys(_bracketed(without_thinking(text))))

    answers = (s for s in spans if not _CITATION_OR_CHECKBOX.fullmatch(s) or could_be_answer(s))
    spans = list(answers) or spans
    if not spans:
        raise _UnreadableError("The reply contains no JSON.")
    first = _decode(spans[0])
    if any(_decode(span) != first for span in spans[1:]):
        raise _UnreadableError("The reply contains more than one JSON value. Give only one.")
    return first


def _bracketed(text: str) -> Iterator[str]:
    """Each outermost span that looks like JSON. What is inside a broken one is never looked at."""
    end = 0
    while opening := _OPENING.search(text, end):
        end = _closing(text, opening.start())
        yield text[opening.start() : end]


def _closing(text: str, start: int) -> int:
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text, start):
        if token[0] in ("{", "["):
            depth += 1
        elif token[0] in ("}", "]"):
            depth -= 1
        if depth == 0:
            return token.end()
    raise _UnreadableError("The JSON in the reply is cut off: a bracket is never closed.")


def _decode(source: str) -> Any:
    try:
        # Not strict, because models put real line breaks in strings.
        value = json.loads(source, strict=False, object_pairs_hook=_unambiguous_object)
        json.dumps(value, allow_nan=False)  # Python reads NaN and Infinity, which JSON has not
    except RecursionError:
        raise _UnreadableError("The JSON in the reply is nested too deeply.") from None
    except ValueError as error:
        raise _UnreadableError(f"The JSON in the reply is not valid: {error}.") from None
    return value


def _unambiguous_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for key, value in pairs:
        if key in merged and merged[key] != value:
            raise ValueError(f"the key {key!r} has two values")
        merged[key] = value
    return merged
