"""Read a page's fenced blocks, and run its Python."""

import linecache
import re
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).parents[2]

FENCE = re.compile(
    r"^(?P<notes>(?: *<!--.*-->\n+)*)"
    r"(?P<indent> *)(?P<fence>`{3,}|~{3,}) *(?P<language>\w*)(?P<options>.*)\n"
    r"(?P<code>(?:.*\n)*?)"
    r"(?P=indent)(?P=fence) *$",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Block:
    """A fenced block.

    Attributes:
        file: Its title, if that is a file's name.
        notes: The `<!-- key: value -->` comments just before it.
    """

    language: str
    code: str
    file: str | None
    notes: dict[str, str]

    @property
    def is_program(self) -> bool:
        return self.language == "python" and self.file is None


def blocks(text: str) -> list[Block]:
    return [_block(match) for match in FENCE.finditer(text)]


def _block(match: re.Match[str]) -> Block:
    file = re.search(r'title="([\w/-]+\.\w+)"', match["options"])
    notes = dict(re.findall(r"<!-- *([\w ]+): *(.*?) *-->", match["notes"]))
    return Block(match["language"], textwrap.dedent(match["code"]), file and file[1], notes)


@contextmanager
def main_module() -> Iterator[dict[str, object]]:
    """The namespace of a new `__main__`, where type hints and checkpoints can find its classes."""
    original, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield vars(sys.modules["__main__"])
    finally:
        sys.modules["__main__"] = original


def execute(block: Block, namespace: dict[str, object], label: str) -> str:
    """Run a block of Python, which tracebacks will call `label`, and return what it printed."""
    linecache.cache[label] = (len(block.code), None, block.code.splitlines(keepends=True), label)
    with redirect_stdout(StringIO()) as printed:
        exec(compile(block.code, label, "exec"), namespace)
    return printed.getvalue()
