"""The README's first example, in a new environment outside the checkout."""

import os
import re
import subprocess
import sys

import pytest

from tests.support import ROOT


def call(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.check_output(command, cwd=cwd, env=environment, text=True)


def wheel(folder):
    call(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", str(ROOT), cwd=folder)
    return str(next(folder.glob("*.whl")))


def git_url(folder):
    return f"git+{ROOT.resolve().as_uri()}"


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_first_example_runs_with_no_extras(tmp_path, source):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    code, output = re.search(r"```python\n(.*?)```\s+```text\n(.*?)```", readme, re.DOTALL).groups()
    python = str(tmp_path / "venv" / "bin" / "python")
    call(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    call(python, "-m", "pip", "install", "-q", "--no-compile", source(tmp_path), cwd=tmp_path)

    assert call(python, "-c", code, cwd=tmp_path) == output
    assert list(tmp_path.glob("venv/lib/*/site-packages/agentpatterns/py.typed"))
