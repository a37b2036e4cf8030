"""The file that holds a recording: indented JSON, with a version and a list of calls."""

import json
import os
import threading
from pathlib import Path
from typing import TypedDict
from weakref import WeakValueDictionary

from langchain_core.messages import AIMessage

from agentpatterns.testing._calls import Json

_FORMAT = "agentpatterns-recording"
_VERSION = 1
_OPENING = f'{{\n  "format": "{_FORMAT}",\n  "version": {_VERSION},\n  "calls": [\n'.encode()
_CLOSING = b"\n  ]\n}\n"
_SEPARATOR = b",\n"


class Call(TypedDict):
    model: str | None
    request: Json
    reply: Json


def read_calls(path: Path) -> list[Call]:
    """The calls in the file. Raises a `ValueError` that names the cause if it cannot be used."""
    try:
        document = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(
            f"{path} is not valid JSON ({error}). Restore it, or delete it and record again."
        ) from error
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise ValueError(f'{path} is not a recording: it has no "format": "{_FORMAT}".')
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise ValueError(
            f'{path} is damaged: its "version" must be a whole number without quotes, such as '
            f"{_VERSION}, and is {json.dumps(version) if 'version' in document else 'missing'}."
        )
    if version != _VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this release reads "
            f"version {_VERSION}. Upgrade agentpatterns, or delete the file and record again."
        )
    calls = document.get("calls")
    if not isinstance(calls, list):
        raise ValueError(f'{path} is damaged: it has no list of "calls".')
    return [
        _checked(call, f"{path} is damaged: call {number}")
        for number, call in enumerate(calls, start=1)
    ]


def _checked(call: object, where: str) -> Call:
    match call:
        case {"model": str() | None as model, "request": dict(request), "reply": dict(reply)}:
            try:
                AIMessage(**{**reply, "content": reply["content"]})
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                raise ValueError(f"{where} has a reply that cannot be read: {error!r}") from error
            return Call(model=model, request=request, reply=reply)
    raise ValueError(f'{where} needs a "model" name, a "request" object and a "reply" object.')


class CallWriter:
    """Adds calls to one file, which is whole JSON after each. Safe to use from many threads."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._replace_next = False
        self._size_written: int | None = None

    def begin(self, *, append: bool) -> None:
        """Check the file now. An earlier recording stays until there is a call to replace it."""
        with self._lock:
            if self._size():
                read_calls(self._path)
            else:
                self._rewrite([])
            self._replace_next |= not append

    def add(self, call: Call) -> None:
        with self._lock:
            size = self._size()
            if self._replace_next or not size:
                self._rewrite([call])
            elif size == self._size_written:
                self._extend(call)
            else:  # saved by someone else, so it may not end as `_extend` expects
                self._rewrite([*read_calls(self._path), call])
            self._replace_next = False
            self._size_written = self._size()

    def _size(self) -> int:
        return self._path.stat().st_size if self._path.exists() else 0

    def _extend(self, call: Call) -> None:
        with self._path.open("r+b") as file:
            file.seek(-len(_CLOSING), os.SEEK_END)
            file.write(_SEPARATOR + _encode(call) + _CLOSING)

    def _rewrite(self, calls: list[Call]) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        draft = self._path.with_name(f"{self._path.name}.tmp")
        draft.write_bytes(_OPENING + _SEPARATOR.join(map(_encode, calls)) + _CLOSING)
        draft.replace(self._path)


def _encode(call: Call) -> bytes:
    text = json.dumps(call, indent=2, ensure_ascii=False)
    # A lone surrogate has no UTF-8 form, and its backslash form is its JSON escape.
    return b"    " + text.replace("\n", "\n    ").encode(errors="backslashreplace")


_writers: WeakValueDictionary[Path, CallWriter] = WeakValueDictionary()
_writers_lock = threading.Lock()


def writer_for(path: Path) -> CallWriter:
    """The one writer of `path` in this process, so that several models can share a file."""
    path = path.resolve()
    with _writers_lock:
        return _writers.setdefault(path, CallWriter(path))
