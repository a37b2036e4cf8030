"""What a text says once its escapes, Markdown and typography have been seen through."""

import html
import json
import re
import unicodedata

_JSON_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\[nrtf"/\\])+')
_MARKDOWN_ESCAPE = re.compile(r"\\([!-/:-@\[-`{-~])")
_ENTITY = re.compile(r"&#?\w{1,8};")
_EMPHASIS = re.compile(r"[*`]|~~|(?<![^\W_])_|_(?![^\W_])")
_LOOKALIKES = str.maketrans(
    "\u2018\u2019\u02bc\u201c\u201d\u2010\u2011\u2012\u2013\u2212", "'''\"\"-----"
)
_INVISIBLE_MARKS = ("VARIATION SELECTOR", "COMBINING GRAPHEME JOINER")


def unescaped(text: str) -> str:
    """`text` with the characters that its JSON escapes stand for."""
    return _JSON_ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)


def as_displayed(text: str) -> str:
    """`text` as a reader sees it, with no emphasis and one kind of space, hyphen and quote."""
    text = _MARKDOWN_ESCAPE.sub(r"\1", unescaped(text))
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    if not text.isascii():
        text = text.translate({ord(letter): usual_form(letter) for letter in set(text)})
    return " ".join(_EMPHASIS.sub("", text).split())


def usual_form(letter: str) -> str:
    """Nothing for an invisible character, and the ordinary one for a variant."""
    category = unicodedata.category(letter)
    if category == "Cf" or unicodedata.name(letter, "").startswith(_INVISIBLE_MARKS):
        return ""
    if category in ("So", "No"):  # or a trademark or footnote sign would join the word before it
        return letter
    return unicodedata.normalize("NFKC", letter).translate(_LOOKALIKES)
