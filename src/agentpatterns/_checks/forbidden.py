"""Finding forbidden phrases, however they are typed."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

from agentpatterns._base.validation import require_instance
from agentpatterns._core.messages.history import shorten

_GAP_IN_PHRASE = re.compile(r" |(?<=\w)-(?=\w)")
_GAP_IN_TEXT = r"[ *_~`-]{1,8}"  # a space or a hyphen, and any Markdown emphasis around it
_LOOKALIKES = str.maketrans("\u2018\u2019\u02bc\u201c\u201d\u2010", "'''\"\"-")
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")
_MAX_QUOTED_CHARS = 200


def forbid(*phrases_or_patterns: str | re.Pattern[str]) -> Callable[[str, Any], list[str] | None]:
    """A check that fails on any of these phrases or patterns.

    A phrase matches whole words, whatever the case and spacing. Hyphens, Markdown emphasis, curly
    quotes, full-width letters and invisible characters do not hide it. Other forms of a word are
    other words: "refund" matches neither "refunds" nor "non-refundable". In a script that has no
    spaces, such as Chinese, a phrase matches anywhere.

    Args:
        *phrases_or_patterns: A `str` is a phrase, never a regex. A compiled pattern is searched
            for in the text as it is.

    Example:
        >>> import re
        >>> check = forbid("refund", "money back", re.compile(r"\\d+% off"))
        >>> check("You will get your MONEY  back.", {})
        ['Do not say "money back".']
        >>> check("The deposit is non-refundable.", {}) is None
        True
    """
    if not phrases_or_patterns:
        raise ValueError("forbid() needs at least one phrase or compiled pattern.")
    for item in phrases_or_patterns:
        expected = "a str or a compiled pattern (unpack a list with *)"
        require_instance("Each argument of forbid()", getattr(item, "pattern", item), str, expected)
    phrases = {p: _compile(p) for p in phrases_or_patterns if isinstance(p, str)}
    patterns = [p for p in phrases_or_patterns if not isinstance(p, str)]

    def forbidden(text: str, state: Any) -> list[str] | None:
        plain = _plain(text) if phrases else ""
        said = [phrase for phrase, words in phrases.items() if _has_whole(words, plain)]
        said += (match[0] for pattern in patterns if (match := pattern.search(text)))
        return [f'Do not say "{shorten(words, _MAX_QUOTED_CHARS)}".' for words in said] or None

    return forbidden


def _compile(phrase: str) -> re.Pattern[str]:
    if not (plain := _plain(phrase)):
        raise ValueError("forbid() got a blank phrase, which would match everything. Remove it.")
    return re.compile(_GAP_IN_TEXT.join(map(re.escape, _GAP_IN_PHRASE.split(plain))))


def _plain(text: str) -> str:
    """`text` in one case, with one kind of space and nothing invisible."""
    if not text.isascii():
        # Letter by letter, as normalising a long run of accents takes quadratic time.
        text = text.translate({ord(letter): _plain_letter(letter) for letter in set(text)})
    return " ".join(text.casefold().split())


def _plain_letter(letter: str) -> str:
    if unicodedata.category(letter) == "Cf":
        return ""
    if unicodedata.category(letter) == "So":  # or "refund™" would become another word
        return letter
    return unicodedata.normalize("NFKD", letter).translate(_LOOKALIKES)


def _has_whole(words: re.Pattern[str], text: str) -> bool:
    position = 0
    while match := words.search(text, position):
        if not (_splits_word(text, match.start()) or _splits_word(text, match.end())):
            return True
        position = match.start() + 1
    return False


def _splits_word(text: str, position: int) -> bool:
    return 0 < position < len(text) and all(map(_is_in_word, text[position - 1 : position + 1]))


def _is_in_word(letter: str) -> bool:
    is_letter = unicodedata.category(letter)[0] in "LMN"
    return is_letter and not unicodedata.name(letter, "").startswith(_UNSPACED_SCRIPTS)
