"""Requiring that the ids, prices or links in a reply came from a tool."""

import re
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from agentpatterns._base.validation import require_instance
from agentpatterns._checks.tool_recorder import known_results
from agentpatterns._checks.typography import as_displayed
from agentpatterns._core.messages.history import shorten, without_feedback
from agentpatterns._core.messages.reading import author_of, text_of
from agentpatterns._core.state.message_changes import messages_in

# An amount with separators or decimals, a date, or a time. The digits of an id begin none.
_NUMBER = re.compile(
    r"(?<!\d)(?<![A-Za-z]-)"
    r"(?:\d{1,3}(?:,\d{2,3})+(?:\.\d+)?|\d+(?:\.\d+)+|\d+(?:[-/]\d+){2,}|\d+(?::\d\d)+)(?!\d)"
)
_SEPARATORS = frozenset(",.:/-")
_NO_FRACTION = re.compile(r"\.0+")
_LONGEST_NUMBER = 40
_MAX_PROBLEMS = 20
_MAX_QUOTED_CHARS = 200


def grounded_in_tools(regex: str | re.Pattern[str]) -> Callable[[str, Any], list[str] | None]:
    """A check that every match of `regex` in the text also appears in a tool result.

    The results are those in the history, and those produced below the guard or retry loop this
    turn, published or not: in a private transcript, inside a supervisor's specialist, in an earlier
    attempt or before a pause. A specialist's reply is not one, and neither is what the user wrote.

    Matches are whole, so CR-1042 does not ground CR-104, and neither 1,200 nor 49.200 grounds 200.
    Markdown, escapes and typographic hyphens do not hide a match. Case counts unless `regex`
    ignores it. An error result that repeats its call's argument, as "no order CR-7" does, grounds
    it only if the user wrote it too: a model cannot make an id real by asking about it.

    Args:
        regex: What must not be made up, such as an order id.

    Example:
        >>> from langchain_core.messages import ToolMessage
        >>> state = {"messages": [ToolMessage("CR-1042 is delayed", tool_call_id="1")]}
        >>> check = grounded_in_tools(r"CR-\\d+")
        >>> check("CR-1042 comes tomorrow.", state) is None
        True
        >>> check("CR-104 comes tomorrow.", state)
        ['"CR-104" is in no tool result. Look it up, or leave it out.']
    """
    require_instance("regex", getattr(regex, "pattern", regex), str, "a str or a compiled pattern")
    try:
        pattern = re.compile(regex)
    except re.error as error:
        raise ValueError(f"regex is not a valid regular expression: {error}.") from None

    def grounded(text: str, state: Any) -> list[str] | None:
        claims = _claims(pattern, text)
        if not claims:
            return None
        made_up = islice(_ungrounded(pattern, claims, state), _MAX_PROBLEMS)
        quoted = [shorten(claim, _MAX_QUOTED_CHARS) for claim in made_up]
        return [f'"{q}" is in no tool result. Look it up, or leave it out.' for q in quoted] or None

    return grounded


def _claims(pattern: re.Pattern[str], text: str) -> list[str]:
    """The matches that a reader sees, and any that need the text as it was typed."""

    def matches(form: str) -> dict[str, None]:
        spans = (match.span() for match in pattern.finditer(form) if match[0])
        return dict.fromkeys(form[slice(*_with_whole_numbers(form, *span))] for span in spans)

    seen = matches(as_displayed(text))
    together = "\0".join(seen)
    return [*seen, *(c for c in matches(text) if c not in seen and as_displayed(c) not in together)]


def _ungrounded(pattern: re.Pattern[str], claims: Iterable[str], state: Any) -> Iterable[str]:
    messages = without_feedback(messages_in(state))
    results = known_results(messages)
    errors = [result for result in results if result["is_error"]]
    any_case = re.compile(pattern.pattern, pattern.flags | re.IGNORECASE)
    found = _Source(pattern, (result["result"] for result in results if not result["is_error"]))
    in_errors = _Source(pattern, (error["result"] for error in errors))
    asked = _Source(any_case, (error["args"] for error in errors))
    users_words = (text_of(m) for m in messages if errors and author_of(m) == "user")
    from_user = _Source(any_case, users_words)
    for claim in claims:
        if claim in found:
            continue
        if claim not in in_errors or (claim in asked and claim not in from_user):
            yield claim


class _Source:
    """Texts in which to look for a claim, whole."""

    def __init__(self, pattern: re.Pattern[str], texts: Iterable[str]) -> None:
        self._fold: Callable[[str], str] = str.casefold if pattern.flags & re.IGNORECASE else str
        self._matches: set[str] = set()
        forms = (form for text in texts for form in {text, as_displayed(text)})
        rest = (pattern.sub(self._take, form) for form in forms)
        # A pattern may need context that only the reply has, as `(?<=Rs )\d+` does.
        self._rest = self._fold("\0".join(rest))

    def _take(self, match: re.Match[str]) -> str:
        if not match[0] or not _is_whole(match.string, *match.span()):
            return match[0]
        self._matches.add(self._fold(match[0]))
        return "\0"

    def __contains__(self, claim: str) -> bool:
        claim = self._fold(claim)
        if claim in self._matches:
            return True
        start = -1
        while (start := self._rest.find(claim, start + 1)) >= 0:
            if _is_whole(self._rest, start, start + len(claim)):
                return True
        return False


def _is_whole(text: str, start: int, end: int) -> bool:
    """Whether the span cuts through no word and no number."""
    pairs = (text[edge - 1 : edge + 1] for edge in (start, end) if 0 < edge < len(text))
    if any(pair.isdigit() or (pair.isascii() and pair.isalpha()) for pair in pairs):
        return False
    return _with_whole_numbers(text, start, end) == (start, end)


def _with_whole_numbers(text: str, start: int, end: int) -> tuple[int, int]:
    """The span, widened to take in a number that it cuts. 450.00 is no more than 450."""
    if _SEPARATORS.isdisjoint(text[max(start - 1, 0) : start + 1] + text[end - 1 : end + 1]):
        return start, end
    for number in _NUMBER.finditer(text, max(start - _LONGEST_NUMBER, 0), end + _LONGEST_NUMBER):
        if number.start() < start < number.end():
            start = number.start()
        is_cut = number.start() < end < number.end()
        if is_cut and not _NO_FRACTION.fullmatch(text, end, number.end()):
            end = number.end()
    return start, end
