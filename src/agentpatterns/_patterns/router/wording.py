"""The shape of a message: where its clauses are, and whether one leans on what came before.

The word lists are English. They only propose: embeddings decide, so in other languages sentences
are still told apart and very short follow-ups are still placed.
"""

import re
from typing import NamedTuple

_MAX_CLAUSES = 12
_MAX_FRAGMENT_WORDS = 8
_MAX_BARE_WORDS = 3

_QUESTION = (
    "what|whats|when|where|wheres|which|who|whose|why|how|is|are|was|were|am|do|does|did|can|could"
    "|will|would|should|shall|may|has|have|isn|aren|don|doesn|won"
)
_COMMAND = (
    "please|tell|write|give|send|show|make|book|cancel|check|find|help|let|explain|recommend"
    "|suggest|translate|play|sing|set|add|change|call|draw|list|remind|compose|solve|get"
)
_REQUEST = (
    rf"(?:{_QUESTION}|{_COMMAND}|\w+ (?:me|us)|(?:i|we)(?:.d| would| also)? (?:want|need|like))\b"
)
_JOINER = r"(?:and also|and then|and|also|plus|but|btw|by the way)"

_BOUNDARY = re.compile(
    rf"(?:(?<=[.?!;]) +|(?<=[\u3002\uff1f\uff01\uff1b])|\s*\n\s*)(?:(?:oh,? )?{_JOINER}\b,? *)?"
    rf"|,? (?:and also|and then|and|plus)\b,? +|, {_JOINER}\b,? +|, (?={_REQUEST})",
    re.IGNORECASE,
)
_OPENS_REQUEST = re.compile(_REQUEST, re.IGNORECASE)
_REFERS_BACK = re.compile(
    r"\b(?:it|its|they|them|those|these|ones?|instead|else|either|too|same|again"
    r"|(?:that|this)(?=\W*$| (?:is|be|have|has|come|contain)\b)"
    r"|(?:is|does|was|will) (?:that|this))\b",
    re.IGNORECASE,
)
_PLEASANTRY = re.compile(
    r"(?:how are you|(?:(?:can|could|will|would) you |please )*"
    r"(?:help|advise|check|confirm|let me know)"
    r"|please|what (?:can|should|do) (?:i|we) do|what happened|what.?s going on|what is going on)"
    r"(?: (?:me|us|out|please|today|now|doing|asap|thanks))*\W*",
    re.IGNORECASE,
)
_CONTINUES = re.compile(
    r"\W*(?:(?:ok|okay|thanks|great|oh|so)\W+)*"
    r"(?:(?:and |but )?(?:what|how) about|and|or|but|also|same (?:for|with)|even|then"
    r"|(?=(?:the|in|on|at|for|with|without|from)\b))\b\W*",
    re.IGNORECASE,
)
_WORD = re.compile(r"\w+(?:['-]\w+)*")


class Clause(NamedTuple):
    """A span of the message. It `asks` if it is a question or command that can stand alone."""

    start: int
    end: int
    asks: bool


def clauses(message: str) -> list[Clause]:
    spans: list[tuple[int, int]] = []
    start = 0
    for boundary in _BOUNDARY.finditer(message):
        if len(spans) < _MAX_CLAUSES - 1 and _WORD.search(message, start, boundary.start()):
            spans.append((start, boundary.start()))
            start = boundary.end()
    if _WORD.search(message, start):
        spans.append((start, len(message)))
    return [Clause(start, end, _asks(message[start:end])) for start, end in spans]


def _asks(clause: str) -> bool:
    is_dependent = _REFERS_BACK.search(clause) or _PLEASANTRY.fullmatch(clause)
    is_request = _OPENS_REQUEST.match(clause) and len(_WORD.findall(clause)) > 2
    return bool(is_request and not is_dependent)


def is_elliptical(message: str) -> bool:
    """Whether it lacks a subject of its own, as "and on Sundays?" and "is it vegan?" do."""
    words = len(_WORD.findall(message))
    if words > _MAX_FRAGMENT_WORDS:
        return False
    if _REFERS_BACK.search(message):
        return True
    if opening := _CONTINUES.match(message):
        return not _asks(message[opening.end() :])
    return words <= _MAX_BARE_WORDS and not _asks(message)
