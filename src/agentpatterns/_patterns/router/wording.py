"""The shape of a message: where its clauses are, and whether one leans on what came before.

The word lists are English. They only propose, and embeddings decide, so in other languages
sentences are still told apart and the shortest follow-ups are still placed. `evals/word_lists.py`
measures what each list is worth.
"""

import re
from itertools import islice
from typing import NamedTuple

STOPS = ".?!\u3002\uff1f\uff01"
PAUSES = ",; \t\r\n\u3001\uff0c\uff1b"

_MAX_CLAUSES = 12
_MAX_FOLLOW_UP_WORDS = 8
_MAX_BARE_WORDS = 2


def _words_like(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE | re.VERBOSE)


_AUXILIARY = """is|are|was|were|am|do|does|did|can|could|will|would|should|shall|may|has|have
    |isn|aren|don|doesn|won"""
_REQUEST = rf"""(?:just\ )?(?:{_AUXILIARY}|whats?|when|wheres?|which|who|whose|why|how
    |please|tell|write|give|send|show|make|book|cancel|check|find|help|let|explain|recommend
    |suggest|translate|play|sing|set|add|change|call|draw|list|remind|compose|solve|get
    |\w+\ (?:me|us)|(?:i|we)(?:.d|\ would|\ also)?\ (?:want|need|like))\b"""
_JOINER = r"(?:and\ also|and\ then|and|also|plus|but|btw|by\ the\ way)\b,?\ *"

_BOUNDARY = _words_like(
    rf"""(?:(?<=[.?!;])\s+|(?<=[\u3002\uff1f\uff01\uff1b])|\n\s*)(?:(?:oh,?\ )?{_JOINER})?
    |,\ {_JOINER}|\ (?=(?:and|plus)\ ){_JOINER}|,\ (?={_REQUEST})"""
)
_ONLY_JOINER = _words_like(rf"(?:{_JOINER})?")
_CONDITION = _words_like(r"(?:(?:only|even)\ )?(?:if|unless|once|in\ case)\b[^,]*,")
_OPENS_REQUEST = _words_like(_REQUEST)
_PRONOUN = _words_like(
    r"""\b(?:it|its|they|them|he|him|she|her|those|these|ones?|instead|else|either|same|again
    |(?:that|this)(?=\W*$|\ (?:is|be|have|has|come|contain)\b)
    |(?:is|does|was|will)\ (?:that|this))\b"""
)
_OWN_SUBJECT = _words_like(
    r"\b(?:(?:me|us)\ an?|time\ is\ it|it\ (?:going\ to\ )?(?:rain|snow)(?:ing)?|it\ true)\b"
)
_SMALL_TALK = _words_like(
    r"""(?:hi|hello|hey|thanks|thank\ you|bye|goodbye|good\ \w+|how\ are\ you|please
    |(?:(?:can|could|will|would)\ you\ |please\ )*(?:help|advise|check|confirm|let\ me\ know)
    |(?:can|could|may)\ i\ ask(?:\ you)?\ (?:something|a\ question)
    |what\ (?:can|should|do)\ (?:i|we)\ do|what\ happened|what(?:.?s|\ is)\ going\ on)
    (?:\ (?:me|us|out|there|please|today|now|doing|asap|thanks))*\W*"""
)
_CONTINUES = _words_like(
    r"""\W*+(?:(?:ok|okay|thanks|great|oh|so)\W++)*
    (?:(?:and\ |but\ )?(?:what|how)\ about|and|or|but|also|even|then
    |(?=(?:in|on|at|for|with|without|from)\b|the(?:\ \w+){1,2}\W*$)
    |(?=.*\b(?:too|as\ well)\W*$))\b\W*"""
)
# In scripts that have no spaces, two characters pass for a word.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{1,2}|\w+(?:['-]\w+)*")


class Clause(NamedTuple):
    """A span of the message.

    Attributes:
        asks: Whether it is a question or command that can stand alone.
        continues: Whether only a word parts it from the clause before, as in "nuts and eggs".
    """

    start: int
    end: int
    asks: bool
    continues: bool


def clauses(message: str) -> list[Clause]:
    """The message's sentences and coordinated clauses. Past a limit, the rest is one clause."""
    found: list[Clause] = []
    start, continues = 0, False
    for boundary in islice(_BOUNDARY.finditer(message), _MAX_CLAUSES - 1):
        if _CONDITION.fullmatch(message, start, boundary.start() + 1):
            continue  # "if it is late," belongs to what follows
        end = boundary.start()
        found.append(Clause(start, end, _asks(message[start:end]), continues))
        start, continues = boundary.end(), message[end - 1].isalnum() and message[end] == " "
    found.append(Clause(start, len(message), _asks(message[start:]), continues))
    return [clause for clause in found if _WORD.search(message, clause.start, clause.end)]


def only_joins(text: str) -> bool:
    """Whether it says nothing but that another clause follows, as ", and " does."""
    return bool(_ONLY_JOINER.fullmatch(text.strip(STOPS + PAUSES)))


def is_follow_up(message: str) -> bool:
    """Whether it lacks a subject of its own, as "and on Sundays?" and "is it vegan?" do."""
    return is_fragment(message) or (
        _at_most(_MAX_FOLLOW_UP_WORDS, message) and points_back(message)
    )


def is_fragment(message: str) -> bool:
    """Whether it only swaps a detail of the previous message, as "and the plum cake?" does."""
    if not _at_most(_MAX_FOLLOW_UP_WORDS, message) or points_back(message):
        return False
    if opening := _CONTINUES.match(message):
        return not _asks(message[opening.end() :])
    return _at_most(_MAX_BARE_WORDS, message) and not _SMALL_TALK.fullmatch(message)


def points_back(text: str) -> bool:
    """Whether it has a word, such as "it", that stands for something said before."""
    return bool(_PRONOUN.search(text)) and not _OWN_SUBJECT.search(text)


def _asks(clause: str) -> bool:
    is_request = _OPENS_REQUEST.match(clause) and not _at_most(_MAX_BARE_WORDS, clause)
    return bool(is_request) and not (points_back(clause) or _SMALL_TALK.fullmatch(clause))


def _at_most(count: int, text: str) -> bool:
    return next(islice(_WORD.finditer(text), count, None), None) is None
