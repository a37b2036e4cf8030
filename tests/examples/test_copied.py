"""Every example works when it is copied, by itself, into an empty directory."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "examples"
FILES = sorted([*EXAMPLES.glob("[a-z]*.py"), *EXAMPLES.glob("patterns/[a-z]*.py")])
# tests/integration/test_service.py starts a copy of the service.
FOLDERS = {
    "bakery": (["bakery", "Where is CR-1043?"], "18:40"),
    "help_desk": (["help_desk"], "You now have access to payroll."),
    "retail_support": (["retail_support"], "$349 is on its way"),
}
# Python imports this at start-up, and an import of any of these names then fails.
WITHOUT_EXTRAS = """
import sys

sys.modules.update(dict.fromkeys(["langchain", "langgraph.checkpoint.sqlite"]))
"""


def output_of(*arguments, cwd, path=""):
    environment = {**os.environ, "PYTHONPATH": str(path), "PYTHONIOENCODING": "utf-8"}
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=cwd,
        env=environment,
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_a_file_runs_with_no_arguments_and_no_extras(file, tmp_path, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text(WITHOUT_EXTRAS)
    shutil.copy(file, tmp_path)
    first_line, *rest = output_of(file.name, cwd=tmp_path, path=site).splitlines()
    assert first_line.startswith("Scripted: ")
    assert any(rest)
    assert [path.name for path in tmp_path.iterdir()] == [file.name]


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_runs_as_a_module(name, tmp_path):
    arguments, expected = FOLDERS[name]
    shutil.copytree(EXAMPLES / name, tmp_path / name)
    assert expected in output_of("-m", *arguments, cwd=tmp_path)


def test_no_folder_is_left_out_and_no_file_imports_another_example():
    folders = {path.parent.name for path in EXAMPLES.glob("*/*.py")}
    assert folders == {*FOLDERS, "patterns", "service"}
    for file in EXAMPLES.rglob("*.py"):
        assert "from examples" not in file.read_text(encoding="utf-8"), file
