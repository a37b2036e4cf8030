"""Run the commands of a `sh` block, or check those that would install, fetch or take minutes."""

import json
import re
import shlex
import subprocess
import sys
import tomllib

from docs.tooling.pages import ROOT

PROGRAMS = {"python": [sys.executable], "pytest": [sys.executable, "-m", "pytest"]}


def run_commands(block):
    """What the block's commands printed."""
    stdin = "".join(f"{line}\n" for line in json.loads(block.notes.get("stdin", "[]")))
    lines = block.code.replace("\\\n", " ").replace(" && ", "\n").splitlines()
    commands = filter(None, (shlex.split(line, comments=True) for line in lines))
    return "".join(run_command(words, stdin, block.notes.get("tested by")) for words in commands)


def run_command(words, stdin, tested_by):
    match words:
        case ["git", "clone", *_] | ["cd" | "export" | "source" | ".", _]:
            pass
        case ["python" | "python3", "-m", "venv", _]:
            pass
        case ["pip", "install", *wanted] | ["python", "-m", "pip", "install", *wanted]:
            check_requirements(wanted)
        case ["make", *arguments]:
            run(["make", "--dry-run", "-C", str(ROOT), *arguments])
        case [program, *_] if tested_by:
            assert program in (ROOT / tested_by).read_text(encoding="utf-8"), (
                f"{tested_by} does not mention {program}"
            )
        case ["python", "-m", "benchmarks" | "evals", *_]:
            run([sys.executable, *words[1:], "--help"])
        case [program, *arguments] if program in PROGRAMS:
            return run([*PROGRAMS[program], *arguments], stdin)
        case _:
            raise AssertionError(f"Nothing tests `{shlex.join(words)}`: add a `tested by` note.")
    return ""


def run(command, stdin=""):
    done = subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, f"`{shlex.join(command)}` failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def check_requirements(requirements):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    for requirement in requirements:
        ours = re.fullmatch(r"(\.|\S*agentpatterns)(?:\[(.*)\])?( @ .+)?", requirement)
        if ours is None:
            continue
        name, extras, url = ours.groups()
        assert url or name != project["name"], "It is not on PyPI: give a path or a URL."
        unknown = set(re.findall(r"[\w-]+", extras or "")) - set(project["optional-dependencies"])
        assert not unknown, f"There is no extra {unknown}."
