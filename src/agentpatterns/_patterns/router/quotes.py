"""Checking a model's quotation against the message, so that no route is asked a paraphrase."""

import re

_WORD = re.compile(r"\w+")
_QUOTATION_MARKS = " \t*`\"'\u201c\u201d"


class Quotes:
    def __init__(self, message: str) -> None:
        self._message = message
        self._words = list(_WORD.finditer(message))
        self._spoken = _spaced([word[0] for word in self._words])

    def find(self, quote: object) -> str | None:
        """The part of the message that `quote` repeats, whatever its case and punctuation."""
        if not isinstance(quote, str) or not (words := _WORD.findall(quote)):
            return None
        position = self._spoken.find(_spaced(words))
        if position < 0:
            return None
        if (as_written := quote.strip(_QUOTATION_MARKS)) in self._message:
            return as_written
        first = self._spoken.count(" ", 0, position)
        return self._message[self._words[first].start() : self._words[first + len(words) - 1].end()]


def _spaced(words: list[str]) -> str:
    return f" {' '.join(words)} ".casefold()
