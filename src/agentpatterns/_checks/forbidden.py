"""Finding forbidden phrases, however they are typed."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

from agentpatterns._base.validation import require_instance
from agentpatterns._checks.kinds import PrivateProblem
from agentpatterns._checks.typography import as_displayed, usual_form
from agentpatterns._core.messages.history import shorten

MATCHES_PATTERN = "Leave out the text that matches a forbidden pattern."

_GAP_IN_PHRASE = re.compile(r" |(?<=\w)-(?=\w)")
_GAP_IN_TEXT = r"[ *_~`>\\\u2014-]{1,16}"  # a space or a dash, and any Markdown around it
_UNIT = r"[%$\u00a2-\u00a5\u20a0-\u20bf]"  # may stand apart from its number
_BESIDE_UNIT = re.compile(rf"(?<={_UNIT}) ?(?=\d)|(?<=\d) ?(?={_UNIT})")
_SHORTEST_SPELLED_OUT = 4  # letters; "U.S." is not "us"
# Marks that writers may leave out: the Turkish dot, Greek accents, Hebrew and Arabic vowels.
_OPTIONAL_MARKS = re.compile(
    r"(?<=i)\u0307|(?<=[\u03b1-\u03c9])[\u0300-\u036f]+|[\u05b0-\u05bc\u0640\u064b-\u0655]"
)
_HANGUL_LETTERS = re.compile(r"[\u1100-\u11ff]+")
# In Arabic and Hebrew, "the", "and" and "to" are written as part of the next word.
_PREFIXES = (
    r"(?:[\u0648\u0641]?[\u0628\u0643\u0644]?(?:\u0627?\u0644)?"
    r"|[\u05d1\u05d4\u05d5\u05db\u05dc\u05de\u05e9]{1,3})"
)
_PREFIXED_SCRIPTS = ("ARABIC", "HEBREW")
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR")
_MAX_QUOTED_CHARS = 200


def forbid(*phrases_or_patterns: str | re.Pattern[str]) -> Callable[[str, Any], list[str] | None]:
    """A check that fails on any of these phrases or patterns.

    A phrase matches whole words, whatever the case and spacing. Dashes, Markdown, JSON escapes,
    curly quotes, full-width letters and invisible characters do not hide it. Other forms of a word
    are other words: "refund" matches neither "refunds" nor "non-refundable". In Chinese, Korean and
    other scripts where spaces do not mark where a word ends, a phrase matches anywhere.

    The problem names a phrase that was found. It never quotes what a pattern matched, which may be
    a secret: only a model that is asked to write its own draft again is told that.

    Args:
        *phrases_or_patterns: A `str` is a phrase, never a regex. A compiled pattern is searched
            for in the text as it is, and as it reads without escapes, emphasis and extra spaces.

    Example:
        >>> import re
        >>> check = forbid("refund", "money back", re.compile(r"\\d+% off"))
        >>> check("You will get your MONEY  back.", {})
        ['Do not say "money back".']
        >>> check("Take **20%** off.", {})
        ['Leave out the text that matches a forbidden pattern.']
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
        forms = dict.fromkeys([text, as_displayed(text)])
        plain = set(map(_plain, forms)) if phrases else ()
        problems = [
            f'Do not say "{shorten(phrase, _MAX_QUOTED_CHARS)}".'
            for phrase, words in phrases.items()
            if any(_has_whole(words, form) for form in plain)
        ]
        if matches := [m[0] for p in patterns for form in forms for m in p.finditer(form)]:
            problems.append(PrivateProblem(MATCHES_PATTERN, matches))
        return problems or None

    return forbidden


def _compile(phrase: str) -> re.Pattern[str]:
    if not (plain := _plain(phrase)):
        raise ValueError("forbid() got a blank phrase, which would match everything. Remove it.")
    words = _GAP_IN_PHRASE.split(_BESIDE_UNIT.sub("", plain))
    regex = _GAP_IN_TEXT.join(" ?".join(map(re.escape, _BESIDE_UNIT.split(w))) for w in words)
    if (letters := "".join(words)).isalpha() and len(letters) >= _SHORTEST_SPELLED_OUT:
        regex += "|" + "[ ._-]".join(letters)
    takes_prefixes = unicodedata.name(plain[0], "").startswith(_PREFIXED_SCRIPTS)
    return re.compile(f"{_PREFIXES}(?:{regex})" if takes_prefixes else regex)


def _plain(text: str) -> str:
    """`text` in one case, with one kind of space and nothing invisible."""
    if not text.isascii():
        # Letter by letter, as normalising a long run of accents takes quadratic time.
        text = text.translate({ord(letter): _plain_letter(letter) for letter in set(text)})
        text = _OPTIONAL_MARKS.sub("", text)
        text = _HANGUL_LETTERS.sub(lambda run: unicodedata.normalize("NFC", run[0]), text)
    return " ".join(text.lower().split())


def _plain_letter(letter: str) -> str:
    # By way of capitals, in which the Turkish dotless i is an ordinary one.
    return unicodedata.normalize("NFD", usual_form(letter).upper().casefold())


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
    is_letter = unicodedata.category(letter)[0] in "LM" or letter.isdecimal()
    return is_letter and not unicodedata.name(letter, "").startswith(_UNSPACED_SCRIPTS)
