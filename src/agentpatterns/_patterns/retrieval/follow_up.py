"""Follow-up questions without a model: what a message leaves to the one before, by its words.

The word lists are English. In another language nothing is seen to point back and every word is
required, so the branch errs towards abstaining.
"""

import re
from collections.abc import Sequence

from langchain_core.messages import BaseMessage, HumanMessage

from agentpatterns._core.messages.history import split_turn

_WORD = re.compile(r"\w+")
_PRONOUNS = {"it", "its", "they", "them", "their", "he", "him", "his", "she", "her"}
_DEMONSTRATIVES = {"this", "that", "these", "those"}
_OWN_SUBJECT = re.compile(
    r"""\b(?: the | your
      | it (?:\W+\w+){1,3}? \W+ (?:that|if|when|to\W+\w+) \W+ \w+  # is it safe to eat scones?
      | it \s+ (?:takes?|time) | time \s+ is \s+ it  # how long does it take?
      | that \s+ (?:i|we|you|there)  # note that I am away
    )\b""",
    re.VERBOSE,
)
_MOST_WORDS_BEFORE_PRONOUN = 1  # with more, the pronoun most likely stands for them
_MOST_WORDS = 4  # a message that says more is taken to stand alone
_FUNCTION_WORD = re.compile(
    r"""a|an|the|any|some|all|both|one|ones|other|else|more|many|much|same|no|not
    |i|me|my|we|us|our|you|your|it|its|they|them|their|he|him|his|she|her|this|that|these|those
    |what|which|who|whose|when|where|why|how|there|here
    |am|is|are|was|were|be|been|do|does|did|have|has|had|got|get|contain|contains
    |can|could|will|would|shall|should|may|might|must|isn|aren|doesn|don|s|t|d|ll|m|re|ve
    |about|as|at|by|for|from|in|of|on|to|with|and|or|but|so|if|then|also|too|instead|again
    |ok|okay|oh|yes|well|please|thanks|thank|tell|know""",
    re.VERBOSE,
)


def earlier_questions(messages: Sequence[BaseMessage]) -> list[str]:
    """What the user wrote in earlier turns, latest first."""
    earlier = reversed(split_turn(messages)[0])
    return [text for m in earlier if isinstance(m, HumanMessage) and (text := m.text.strip())]


def in_context(message: str, earlier: Sequence[str]) -> str:
    """`message` after the latest question that had a subject of its own."""
    previous = next((question for question in earlier if not points_back(question)), earlier[0])
    return f"{previous} {message}"


def points_back(message: str) -> bool:
    """Whether the message's subject is a pronoun, as in "does it have eggs?"."""
    return _words_before_pronoun(message) is not None


def is_about(message: str, passage: str) -> bool:
    """Whether a passage that was found with the previous question's help suits this message.

    That question matches its own passage whatever is added to it. So the passage has to name what
    the message names, or "and the blondie?" would be answered with the note on brownies.
    """
    required = _words_before_pronoun(message)
    if required is None:
        required = _content(_words(message))
    return set(map(_stem, required)) <= set(map(_stem, _words(passage)))


def _words_before_pronoun(message: str) -> list[str] | None:
    """The content words before a pronoun that points back, or `None` if there is none such."""
    words = _words(message)
    if len(_content(words)) > _MOST_WORDS or _OWN_SUBJECT.search(message.casefold()):
        return None
    for position, word in enumerate(words):
        following = words[position + 1 : position + 2]
        if word in _PRONOUNS or (word in _DEMONSTRATIVES and not _content(following)):
            before = _content(words[:position])
            return before if len(before) <= _MOST_WORDS_BEFORE_PRONOUN else None
    return None


def _content(words: Sequence[str]) -> list[str]:
    return [word for word in words if not _FUNCTION_WORD.fullmatch(word)]


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _stem(word: str) -> str:
    """The same for a singular and its plural: egg(s), box(es), brownie(s), pastry and pastries."""
    return word.rstrip("seiy") or word
