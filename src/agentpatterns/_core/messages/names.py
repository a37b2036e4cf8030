"""Names that every provider accepts for a speaker or a tool, whatever script they were in."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

MAX_LENGTH = 64

_VALID = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # Gemini allows no digit or dash in front
_NOT_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")


@lru_cache(maxsize=1024)  # a history has the same few names over and over
def valid_name(name: str) -> str:
    """`name` if providers accept it, or else one like it. Lost letters give way to a digest."""
    if _VALID.fullmatch(name):
        return name
    return _spelled(name) if name.isascii() and len(name) < MAX_LENGTH else _with_digest(name)


def unique_name(name: str) -> str:
    """A valid name that no other gets, for one that is chosen without sight of the others."""
    return name if _VALID.fullmatch(name) else _with_digest(name)


class DistinctNames(dict[str, str]):
    """A valid name for each name that is looked up, and never the same one for two.

    Args:
        names: Those that are known already. The valid ones among them stay as they are.
    """

    def __init__(self, names: Iterable[str] = ()) -> None:
        super().__init__((name, name) for name in names if _VALID.fullmatch(name))
        self._taken = set(self)

    def __missing__(self, name: str) -> str:
        valid = valid_name(name)
        self[name] = _with_digest(name) if valid in self._taken else valid
        self._taken.add(self[name])
        return self[name]


def _spelled(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    spelled = _NOT_IN_NAME.sub("_", letters)
    return spelled if _VALID.match(spelled) else f"_{spelled}"


def _with_digest(name: str) -> str:
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{_spelled(name)[: MAX_LENGTH - len(digest) - 1].rstrip('_')}_{digest}"
