"""Reading a classifier's reply as the names of routes."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from agentpatterns._core.models.structured import read_json
from agentpatterns._core.steps.route import Route
from agentpatterns._patterns.router.decision import FALLBACK, Intent, Span

# Those of English, German, French, Chinese and Japanese.
_QUOTATION_MARKS = " \t*`\"'\u2018\u2019\u201a“”„«»\u2039\u203a「」『』"
_DECORATION = _QUOTATION_MARKS + "\r\n\xa0_.!,;[]<>【】《》〈〉\u3014\u3015。।\ufeff\u200b"
_SEPARATORS = re.compile(r"[\s_\\\-\u2010-\u2015]+")  # Markdown escapes an underscore

_WORD = re.compile(r"\w+")

_MAX_LINES = 200
_MAX_DEPTH = 4
_MAX_LINE_CHARS = 10_000

_HEADING = re.compile(
    r"(?:the|final|best|chosen|selected|predicted)?"
    r"(?:routes?|labels?|intents?|category|categories|class|classification|answer|output|result"
    r"|destination|department|topics?|choice|decision|name|next)(?:names?)?(?:is|are)?"
)
_QUOTE_KEYS = ("quote", "part", "text", "message")
_TAG = re.compile(r"</?(\w{1,20})>")
_FENCE = re.compile(r"```\w*")
_BULLET = re.compile(r"(?:[-*+>\u2022]|#{1,6})\s+|\(?\d{1,3}[.)]\s*")
_BEFORE_REMARK = re.compile(r"[:\uff1a]|\s[-\u2013\u2014]\s|\u2014")
_ASIDE = re.compile(r"\(([^()]*)\)")
_BETWEEN_LABELS = re.compile(r"[,;\uff0c\u3001](?: and )?|\s(?:and|&|\+)\s")
_NEXT_ON_LINE = re.compile(r"(?:[,;|]|(?<=[.?!]) )(?=([^:,;|.?!]{1,80}):)")
_ONE_WORD = re.compile(r"[^\W\d][\w-]*")
_DENIAL = re.compile(r"no|false|none|0|n/a|not(?:applicable|relevant|needed|requested|this)?")
_CHAT = re.compile(
    r"not?|never|neither|without|except|or|but|maybe|perhaps|probably|possibly|unsure"
    r"|yes|ok|okay|sure|sorry|well|hi|hello|thanks|please|however|unfortunately|hmm+"
    r"|reason|reasoning|rationale|explanation|analysis|note"
)


def undecorated(text: str) -> str:
    return text.strip(_DECORATION)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip()


def loose(text: str) -> str:
    """`text` without case, separators, or the quotes and emphasis around it."""
    return _SEPARATORS.sub("", undecorated(_folded(text)))


# Strictest first, so that names which differ only in case or punctuation stay apart.
_SPELLINGS: tuple[Callable[[str], str], ...] = (str, str.strip, undecorated, _folded, loose)
_NO_ROUTE = ("other", "none", FALLBACK, "unknown", "noneoftheabove")


class Labels:
    """Finds the route that a label names.

    Attributes:
        names: The routes' names.
        other: The label that a classifier is told to give when no route fits.
    """

    def __init__(self, routes: Mapping[str, Route]) -> None:
        self.names = [name for name in routes if name != FALLBACK]
        owners = {name: name for name in routes}
        for name, route in routes.items():
            for alias in route.aliases:
                if owners.setdefault(alias, name) != name:
                    raise ValueError(
                        f"routes: {alias!r} is in the aliases of {name!r}, but already names "
                        f"{owners[alias]!r}. Remove it from one of them."
                    )
        self._indexes = [(spell, _index(owners, spell)) for spell in _SPELLINGS]
        self.other = next((word for word in _NO_ROUTE if self.find(word) == FALLBACK), FALLBACK)

    def find(self, label: str) -> str | None:
        """A route's name, `FALLBACK` for a word such as "other", or `None` if it is neither."""
        for spell, index in self._indexes:
            if len(names := index.get(spell(label), ())) == 1:
                return next(iter(names))
        return FALLBACK if loose(label) in _NO_ROUTE else None


def _index(owners: Mapping[str, str], spell: Callable[[str], str]) -> dict[str, set[str]]:
    index: dict[str, set[str]] = {}
    for label, name in owners.items():
        if spelling := spell(label):
            index.setdefault(spelling, set()).add(name)
    return index


class Quotes:
    def __init__(self, message: str) -> None:
        self._message = message
        self._words = list(_WORD.finditer(message))
        self._spoken = _spaced([word[0] for word in self._words])

    def find(self, quote: object) -> Span | None:
        """The part of the message that `quote` repeats, whatever its case and punctuation."""
        if not isinstance(quote, str) or not (words := _WORD.findall(quote)):
            return None
        position = self._spoken.find(_spaced(words))
        if position < 0:
            return None
        first = self._spoken.count(" ", 0, position)
        start, end = self._words[first].start(), self._words[first + len(words) - 1].end()
        # With the signs around those words, such as "#" and "?", if it copied them too.
        as_written = quote.strip(_QUOTATION_MARKS)
        begins = start - as_written.find(words[0])
        if begins >= 0 and self._message.startswith(as_written, begins):
            return Span(begins, begins + len(as_written))
        return Span(start, end)


def _spaced(words: list[str]) -> str:
    return f" {' '.join(words)} ".casefold()


class _Line(NamedTuple):
    """Labels as routes (`None` for one that is unknown), and whatever was said after them."""

    routes: list[str | None]
    remark: str = ""
    headed: bool = False


def read_intents(reply: str, labels: Labels, message: str) -> list[Intent]:
    """The intents that `reply` lists, each with its part of `message` if it quotes one."""
    if reply in labels.names:
        return [Intent(reply)]
    reply = _TAG.sub(partial(_untagged, labels), reply)
    reader = _Reader(labels, message)
    lines = [reader.parse(line) for line in islice(reader.lines(reply), _MAX_LINES)]
    intents = list(reader.from_list(lines))
    if not intents:
        value = read_json(reply)
        if isinstance(value, dict) or reply.startswith(("[", "```")):
            intents = list(reader.from_json(value))
    if not intents:  # reasoning first, and then a line such as "Route: orders"
        headed = [line for line in lines if line and line.headed]
        if all(line.routes == headed[0].routes for line in headed):
            intents = list(reader.from_list([*headed[:1]]))
    return intents


class _Reader:
    def __init__(self, labels: Labels, message: str) -> None:
        self._labels = labels
        self._message = loose(message)
        self._quotes = Quotes(message)

    def lines(self, reply: str) -> Iterator[str]:
        """Each entry of the reply, as `a: ..., b: ...` has two. Fences and titles are left out."""
        for line in reply.splitlines():
            line = line.strip()[:_MAX_LINE_CHARS]
            is_title = ":" in line and _HEADING.fullmatch(loose(line.replace(":", "")))
            if not line or is_title or _FENCE.fullmatch(line):
                continue
            start, colon = 0, line.find(":") + 1
            is_one_quote = self._quotes.find(line[colon:])
            for gap in () if is_one_quote else _NEXT_ON_LINE.finditer(line, colon):
                if self._labels.find(gap[1]):
                    yield line[start : gap.start()]
                    start = gap.end()
            yield line[start:].strip()

    def parse(self, line: str) -> _Line | None:
        """The labels that a line gives, or `None` if it is prose."""
        bullet = _BULLET.match(line)
        unlisted = line[bullet.end() :] if bullet else line
        for text in (line if line in self._labels.names else unlisted, line):
            if route := self._labels.find(text) or self._labels.find(text.partition(":")[0]):
                return _Line([route], text.partition(":")[2])
        title, colon, rest = unlisted.partition(":")
        if colon and _HEADING.fullmatch(loose(title)):
            labelled = self._labelled(rest)
            return labelled and labelled._replace(headed=True)
        return self._labelled(unlisted)

    def _labelled(self, text: str) -> _Line | None:
        if route := self._labels.find(text):
            return _Line([route])
        head, *remark = _BEFORE_REMARK.split(text, maxsplit=1)
        if any(map(_retracts, _ASIDE.findall(head))):
            return None
        head = _ASIDE.sub("", head)
        items = [head] if self._labels.find(head) else _BETWEEN_LABELS.split(head)
        routes: list[str | None] = []
        for item in filter(undecorated, items):
            route = self._labels.find(item)
            if not route and (_CHAT.fullmatch(loose(item)) or not _is_one_word(item)):
                return None
            routes.append(route)
        is_interjection = routes == [None] and (remark == [""] or head.endswith((".", "!")))
        return _Line(routes, "".join(remark)) if routes and not is_interjection else None

    def from_list(self, lines: list[_Line | None]) -> Iterator[Intent]:
        """The run of label lines that the reply opens with."""
        quotes_expected = bool(lines and lines[0] and lines[0].remark)
        for line in lines:
            if line is None:
                return
            if (remark := loose(line.remark)) != self._message and _DENIAL.fullmatch(remark):
                continue
            part = self._quotes.find(line.remark) if len(line.routes) == 1 else None
            if any(line.routes):
                is_explanation = line.remark and not (quotes_expected or part)
            else:  # "Reason: ..." and an echo of the message look like an unknown label
                is_intent = quotes_expected and part and remark != self._message
                is_explanation = line.remark and not is_intent
            if is_explanation:
                return
            yield from (Intent(route or FALLBACK, part) for route in line.routes)

    def from_json(self, value: Any, part: Span | None = None, depth: int = 0) -> Iterator[Intent]:
        if isinstance(value, str):
            for intent in self.from_list([self.parse(value[:_MAX_LINE_CHARS])]):
                yield Intent(intent.route, intent.part or part)
        elif isinstance(value, list) and depth < _MAX_DEPTH:
            for item in value[:_MAX_LINES]:
                yield from self.from_json(item, None, depth + 1)
        elif isinstance(value, dict) and depth < _MAX_DEPTH:
            quote = next((value[key] for key in _QUOTE_KEYS if key in value), None)
            for key, item in islice(value.items(), _MAX_LINES):
                if _HEADING.fullmatch(loose(key)):
                    yield from self.from_json(item, self._quotes.find(quote), depth + 1)
                    return
                if (route := self._labels.find(key)) and (own := self._quotes.find(item)):
                    yield Intent(route, own)


def _untagged(labels: Labels, tag: re.Match[str]) -> str:
    """Make `<route>orders</route>` a line of its own."""
    return "\n" if _HEADING.fullmatch(loose(tag[1])) and not labels.find(tag[1]) else tag[0]


def _retracts(aside: str) -> bool:
    return aside.casefold().startswith("or ") or bool(_DENIAL.fullmatch(loose(aside)))


def _is_one_word(text: str) -> bool:
    return bool(_ONE_WORD.fullmatch(undecorated(text)))
