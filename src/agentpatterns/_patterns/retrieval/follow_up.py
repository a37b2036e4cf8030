"""Follow-up questions without a model: what a message leaves to the ones before, by its words.

Searched alone, "any nuts?" finds every item's note on nuts. Searched with the previous question,
"and the blondie?" finds the previous item's note. So each search keeps only what the words show to
be meant, and the branch abstains where they show nothing.

The word lists are English, and evals/retrieval.py measures what each is worth. In other languages
a message has to name its subject or be long.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import dropwhile, pairwise, takewhile

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage

from agentpatterns._core.messages.history import split_turn
from agentpatterns._core.messages.reading import author_of, text_of

_MOST_WORDS = 4  # a message that says more is taken to stand alone
_MOST_WORDS_BEFORE_PRONOUN = 1  # with more, the pronoun most likely stands for them
_WORDS_OF_A_NAME = 2  # where a passage has no heading

# In scripts that have no spaces, each two characters in a row pass for a word.
_UNSPACED = "\u0e00-\u0eff\u3040-\u9fff"
_WORD = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|([^\W{_UNSPACED}]++)")
_HEADING = re.compile(r"\W*+([^.,:\uff1a\n]{1,60}+)[:\uff1a\n]")

_PRONOUNS = {"it", "its", "they", "them", "their", "he", "him", "his", "she", "her"}
_DEMONSTRATIVES = {"this", "that", "these", "those"}
_EMPTY_PRONOUN = re.compile(
    r"""\b(?: it (?:\W+\w+){1,3}? \W+ (?:that|if|when|to\W+\w+) \W+ \w+  # is it safe to eat scones?
      | it \s+ (?:takes?|time) | time \s+ is \s+ it  # how long does it take?
      | that \s+ (?:i|we|you|there)  # note that I am away
    )\b""",
    re.VERBOSE,
)
_OWN_SUBJECT = re.compile(
    r"""\b(?: you | your | who | when | where | why
      | (?:what|which) \s (?!about\b) .{0,80} \b the
      | (?<!there\s) (?:is|are|was|were|do|does|did|can|could|will|would|should)
        \s++ (?!(?:there|any|in|inside)\b) \w+
    )\b""",
    re.VERBOSE,
)
_FUNCTION_WORD = re.compile(
    r"""a|an|the|any|some|all|both|one|ones|other|else|more|many|much|same|no|not
    |i|me|my|we|us|our|you|your|it|its|they|them|their|he|him|his|she|her|this|that|these|those
    |what|which|who|whose|when|where|why|how|there|here
    |am|is|are|was|were|be|been|do|does|did|have|has|had|got|get|contain|contains
    |can|could|will|would|shall|should|may|might|must|isn|aren|doesn|don|s|t|d|ll|m|re|ve
    |about|as|at|by|for|from|in|of|on|to|with|and|or|but|so|if|then|also|too|instead|again
    |ok|okay|oh|yes|well|please|thanks|thank|hi|hello|tell|know""",
    re.VERBOSE,
)
_PLURAL_ENDINGS = ("s", "es")


@dataclass(frozen=True)
class FollowUp:
    """A later message, and the latest exchange that had a subject of its own."""

    message: str
    previous: str
    previous_reply: str

    @classmethod
    def of(cls, message: str, messages: list[BaseMessage]) -> "FollowUp | None":
        """`None` if the user has said nothing before that it could refer to."""
        exchanges = [(q, reply) for q, reply in _exchanges(messages) if _content(_words(q))]
        for (_, reply_before), (question, reply) in reversed(list(pairwise(exchanges))):
            if not (points_back(question) or (reply and reply == reply_before)):
                return cls(message, question, reply)
        return cls(message, *exchanges[0]) if exchanges else None

    @property
    def in_context(self) -> str:
        return f"{self.previous} {self.message}"

    def asks_about(self, passage: Document) -> bool:
        """Whether the message means a passage that it found alone."""
        text = passage.page_content
        discussed = set() if text in self.previous_reply else _forms(_words(self.previous_reply))
        pointing = _words_beside_pronoun(self.message)
        words = _content(_words(self.message)) if pointing is None else pointing
        mentioned = _forms(_words(text))
        subject = _after_the(_words(self.message)) if len(words) <= _MOST_WORDS else []
        is_like_known = not (mentioned | discussed).isdisjoint(words)
        if subject and is_like_known and mentioned.isdisjoint(subject):
            return False  # "does the pie have eggs?" asks of a new item what was said of another
        if any(_names(words, name, discussed) for name in _names_of(passage)):
            return True
        is_whole = len(words) > _MOST_WORDS or _OWN_SUBJECT.search(self.message.casefold())
        if pointing is not None or not is_whole:
            return False
        # What both passages mention, such as "nuts", is no sign of a new subject.
        shared = {word for word in words if len(word) > 3} & set(_words(text))
        return len(shared) != 1 or not shared <= discussed

    def goes_on_about(self, passage: Document) -> bool:
        """Whether the message means a passage that was found with the previous question's help.

        The passage has to be that question's, and to mention whatever the message names.
        """
        asked = _forms(_words(self.previous))
        is_named = any(2 * len(asked & set(name)) > len(name) for name in _names_of(passage))
        required = _words_beside_pronoun(self.message)
        if required is None:
            required = _content(_words(self.message))
        mentions_all = set(required) <= _forms(_words(passage.page_content))
        return mentions_all and (is_named or passage.page_content in self.previous_reply)


def points_back(message: str) -> bool:
    """Whether the message's subject is a pronoun, as in "does it have eggs?"."""
    return _words_beside_pronoun(message) == []


def _exchanges(messages: list[BaseMessage]) -> list[tuple[str, str]]:
    """What the user wrote in each earlier turn, and the last reply to it."""
    exchanges: list[tuple[str, str]] = []
    for message in split_turn(messages)[0]:
        if author_of(message) == "user":
            exchanges.append((text_of(message).strip(), ""))
        elif author_of(message) == "assistant" and exchanges:
            exchanges[-1] = (exchanges[-1][0], text_of(message))
    return exchanges


def _names_of(passage: Document) -> list[list[str]]:
    """What a passage may be called: its heading or first words, and the text in its metadata."""
    if heading := _HEADING.match(passage.page_content):
        own = _content(_words(heading[1]))
    else:
        opening = dropwhile(_FUNCTION_WORD.fullmatch, _words(passage.page_content))
        own = list(takewhile(_is_content, opening))[:_WORDS_OF_A_NAME]
    labels = (_content(_words(v)) for v in passage.metadata.values() if isinstance(v, str))
    return [name for name in (own, *labels) if name]


def _names(words: Sequence[str], name: Sequence[str], discussed: set[str]) -> bool:
    """Whether the words hold the whole name, or a part that the last reply did not mention."""
    # Only the last word may differ in number: "any almonds?" does not name an almond tart.
    said = {*words, *(_forms(words) & {name[-1]})}
    return said >= set(name) or bool(said & set(name) - discussed)


def _words_beside_pronoun(message: str) -> list[str] | None:
    """What a message names besides a pronoun that points back, or `None` if it has none such."""
    words = _words(message)
    for position, (word, following) in enumerate(pairwise([*words, "it"])):
        if word in _PRONOUNS or (word in _DEMONSTRATIVES and not _is_content(following)):
            before = _content(words[:position])
            is_long = len(_content(words)) > _MOST_WORDS
            most = 0 if is_long else _MOST_WORDS_BEFORE_PRONOUN
            if len(before) > most or _EMPTY_PRONOUN.search(message.casefold()):
                return None
            if is_long:  # too long to tell what else it names, so all of it counts
                return _content(words)
            return [*before, *_after_the(words[position:])]
    return None


def _after_the(words: Sequence[str]) -> list[str]:
    """The words that follow "the" or "your", which name something."""
    named, is_naming = [], False
    for word in words:
        if is_naming and _is_content(word):
            named.append(word)
        else:
            is_naming = word in ("the", "your")
    return named


def _forms(words: Iterable[str]) -> set[str]:
    """The words, each in the singular and the plural."""
    forms = set(words)
    for word in list(forms):
        for ending in _PLURAL_ENDINGS:
            forms |= {word + ending, word.removesuffix(ending)}
    return forms


def _content(words: Iterable[str]) -> list[str]:
    return list(filter(_is_content, words))


def _is_content(word: str) -> bool:
    return not _FUNCTION_WORD.fullmatch(word)


def _words(text: str) -> list[str]:
    return [pair or word for pair, word in _WORD.findall(text.casefold())]
