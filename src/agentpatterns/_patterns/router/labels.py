"""Route names and aliases, as people and models write them."""

import re
import unicodedata
from collections.abc import Callable, Mapping

from agentpatterns._core.route import Route
from agentpatterns._patterns.router.decision import FALLBACK

_DECORATION = " \t\r\n*_`\"'.!,;[]<>\u2018\u2019\u201c\u201d\u3002\ufeff\u200b"
_SEPARATORS = re.compile(r"[\s_\\\-\u2010-\u2015]+")  # Markdown escapes an underscore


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
        self.names = list(routes)
        owners = {name: name for name in (*routes, FALLBACK)}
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
