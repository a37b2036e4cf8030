"""Test a page: run its blocks in order, and compare the output that it shows with the real one.

| Block | Test |
|---|---|
| `python` | runs in the page's namespace; what it prints must be shown |
| `sh` | see shell.py |
| `text` | is what the block before it printed, where `...` stands for anything |
| any, titled with a file's name | is parsed, and written to the working folder |
| `diagram` | is drawn |

Comments before a block are notes. `replies` scripts the hosted models, `stdin` feeds commands,
`tested by` names the test of a command that cannot run here, `copy of` names the example
that a block repeats, and `needs: servers` leaves the page to tests/integration.
"""

import ast
import doctest
import json
import sys
import tomllib
from contextlib import closing
from itertools import pairwise
from pathlib import Path

from docs.tooling.pages import ROOT, blocks, execute, main_module
from tests.docs.shell import run_commands
from tests.wire.provider import FORMATS, Provider
from tests.wire.script import Call
from tests.wire.server import LoopbackServer

PARSERS = {"python": ast.parse, "json": json.loads, "toml": tomllib.loads}
PAGES = {
    path.relative_to(ROOT).as_posix(): path
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}


def read(name):
    return PAGES[name].read_text(encoding="utf-8")


def needs_servers(text):
    return any(block.notes.get("needs") == "servers" for block in blocks(text))


def parse_page(text):
    for block in blocks(text):
        if block.language in PARSERS:
            PARSERS[block.language](block.code)
        if source := block.notes.get("copy of"):
            assert block.code.startswith(shown_part(source)), f"The page differs from {source}."


def shown_part(example):
    """An example's code, from the end of its docstring to its `if __name__` line."""
    code = (ROOT / example).read_text(encoding="utf-8").split('"""', 2)[2]
    return code.partition("\nif __name__")[0].strip()


def run_page(text, folder, monkeypatch):
    """Run the page in `folder`, as if that were a clone, with hosted models on loopback."""
    parse_page(text)
    for package in ("benchmarks", "docs", "evals", "examples"):
        (folder / package).symlink_to(ROOT / package)
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "argv", ["page"])
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with closing(LoopbackServer()) as server, main_module() as namespace:
        providers = [Provider(name, server) for name in FORMATS]
        for provider in providers:
            for name, value in provider.environment.items():
                monkeypatch.setenv(name, value)
        run_blocks(blocks(text), namespace, providers)


def run_blocks(page, namespace, providers):
    printed = None
    for number, (block, following) in enumerate(pairwise([*page, None]), 1):
        label = f"<block {number}>"
        if is_output(block):
            assert printed is not None, f"{label} shows output, but follows nothing that runs."
            compare(block.code, printed, label)
            printed = None
            continue
        replies = json.loads(block.notes.get("replies", "[]"))
        for provider in providers:
            provider.script(*(r if isinstance(r, str) else Call(**r) for r in replies), then="OK")
        printed = run_block(block, namespace, label)
        assert not any(provider.faults for provider in providers), f"{label} sent a bad request."
        if block.is_program and printed:
            assert is_output(following), f"{label} prints what the page does not show:\n{printed}"


def run_block(block, namespace, label):
    """What the block printed, or `None` if it is not one that runs."""
    if block.file:
        Path(block.file).parent.mkdir(parents=True, exist_ok=True)
        Path(block.file).write_text(block.code, encoding="utf-8")
    elif block.language == "python":
        return execute(block, namespace, label)
    elif block.language == "sh":
        return run_commands(block)
    elif block.language != "diagram":
        raise AssertionError(f"Nothing tests {label}, whose language is {block.language!r}.")
    return None


def is_output(block):
    return block is not None and block.language == "text" and block.file is None


def compare(shown, printed, label):
    shown, printed = (
        "".join(f"{line.rstrip()}\n" for line in text.strip("\n").splitlines())
        for text in (shown, printed)
    )
    matches = doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS)
    assert matches, f"{label} shows:\n{shown}\nThe real output is:\n{printed}"
