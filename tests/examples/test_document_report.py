import io
import os
import subprocess
import sys
import threading
from contextlib import redirect_stderr
from pathlib import Path

import pytest

from agentpatterns.testing import ScriptedChatModel
from examples import document_report
from examples.document_report import MAX_CHARS, SUMMARISE, build
from tests.wire.script import Reply

ROOT = Path(__file__).parents[2]
NOTES = [f"Note {n:02}." for n in range(30)]
LINES = [f"{n:02}.txt: {note}" for n, note in enumerate(NOTES)]
answer = document_report.stand_in
# Runs the example. At a line of input it gets Ctrl-C, and it says when it has taken that in.
INTERRUPTED = """
import runpy, sys, threading
import tests.quick_sqlite
from tests.waiting import press_ctrl_c

def interrupt():
    sys.stdin.readline()
    press_ctrl_c()
    print("Heard.", flush=True)

threading.Thread(target=interrupt, daemon=True).start()
runpy.run_module("examples.document_report", run_name="__main__")
"""


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "notes").mkdir()
    for n, note in enumerate(NOTES):
        (folder / f"{n:02}.txt").write_text(note)
    return folder


def listed(output):
    return [line for line in output.splitlines() if ".txt: " in line]


def test_summaries_are_merged_in_order_four_at_most_to_a_call(folder):
    model = ScriptedChatModel(answer)
    state = build(model).invoke({"items": sorted(map(str, folder.iterdir()))})
    merges = [material.text for task, material in model.requests if task.text != SUMMARISE]
    assert state["result"].splitlines() == LINES
    assert len(merges) == 8 + 2 + 1
    assert max(len(merge.split("\n\n")) for merge in merges) == 4


def test_the_samples_have_one_unreadable_file(example):
    with redirect_stderr(io.StringIO()) as progress:
        output = example("document_report")
    assert progress.getvalue().endswith(f"[{'#' * 20}] 7/7\n")
    assert output.endswith("july.png: it is not UTF-8 text\nSummarised 6 of 7 files.\n")


def test_every_kind_of_entry_is_summarised_named_or_hidden(example, tmp_path):
    for name in ("deep/er", "hollow", ".git"):
        (tmp_path / name).mkdir(parents=True)
    files = {
        "deep/er/{a} b.txt": "\ufeffFrom\r\nWindows. More.".encode(),
        "two\nlines": b"Odd.",
        os.fsdecode(b"caf\xe9"): b"Odder.",
        "old.txt": "Caf\xe9".encode("cp1252"),
        "blank.txt": b" \n",
        "huge.txt": b"x" * (MAX_CHARS + 1),
        ".env": b"Secret.",
        ".git/config": b"Secret.",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "broken").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe")

    assert example("document_report", ".").splitlines()[2:] == [
        r"'caf\udce9': Odder.",
        "{a} b.txt: From Windows.",
        r"'two\nlines': Odd.",
        "",
        "Left out blank.txt: it is empty",
        "Left out broken: it is not a readable file",
        "Left out huge.txt: it has more than 200,000 characters",
        "Left out loop: it is not a readable file",
        "Left out old.txt: it is not UTF-8 text",
        "Left out pipe: it is not a readable file",
        "Summarised 3 of 9 files.",
    ]


def test_a_folder_with_nothing_readable_is_an_error(example, tmp_path):
    (tmp_path / "scan.png").write_bytes(b"\x89PNG")
    with pytest.raises(SystemExit, match="no file could be summarised"):
        example("document_report", ".")


def test_an_empty_answer_is_no_summary(folder):
    model = ScriptedChatModel(lambda m: "" if m[1].text == NOTES[0] else answer(m))
    state = build(model).invoke({"items": sorted(map(str, folder.iterdir()))})
    assert state["result"].splitlines() == LINES[1:]
    assert [error["index"] for error in state["outcome"]["errors"]] == [0]


@pytest.fixture
def stopped(example, folder, monkeypatch):
    """A run that stopped when every file was summarised."""
    with monkeypatch.context() as patch:
        fail = ValueError("No merging today.")
        patch.setattr(
            document_report, "stand_in", lambda m: answer(m) if m[0].text == SUMMARISE else fail
        )
        with pytest.raises(ValueError, match="No merging today"):
            example("document_report", folder)


@pytest.mark.parametrize(
    ("change", "lines"),
    [
        (lambda f: (f / "00.txt").write_text("Note XX."), ["00.txt: Note XX.", *LINES[1:]]),
        (lambda f: (f / "00.txt").unlink(), LINES[1:]),
        (lambda f: (f / "0.txt").write_text("New."), ["0.txt: New.", *LINES]),
        (lambda f: (f / "00.txt").rename(f / "z.txt"), [*LINES[1:], "z.txt: Note 00."]),
    ],
    ids=["edited", "removed", "added", "renamed"],
)
@pytest.mark.usefixtures("stopped")
def test_a_changed_folder_is_read_afresh(example, folder, change, lines):
    change(folder)
    output = example("document_report", folder)
    assert "has changed" in output
    assert listed(output) == lines


@pytest.mark.usefixtures("stopped")
def test_only_an_unfinished_run_of_the_same_folder_is_carried_on(example, folder):
    assert "last run" not in example("document_report")
    assert "Carrying on" in example("document_report", "notes/")
    assert "last run" not in example("document_report", folder)


def test_a_real_client_summarises_and_merges(example, tmp_path, provider, model_options):
    (tmp_path / "a.txt").write_text("A long {story}.")
    provider.script("Short.", "The report.")
    output = example("document_report", ".", *model_options)
    assert output == "The report.\n\nSummarised 1 of 1 files.\n"
    assert [r.last_text for r in provider.requests] == ["A long {story}.", "a.txt: Short."]


def test_a_cut_off_answer_is_no_summary(example, tmp_path, provider, model_options):
    (tmp_path / "a.txt").write_text("A long story.")
    provider.script(Reply("It begins wi", cut_off=True))
    with pytest.raises(SystemExit, match="the model's answer was cut off"):
        example("document_report", ".", *model_options)


@pytest.mark.parametrize("provider", ["openai"], indirect=True)
@pytest.mark.slow
def test_after_ctrl_c_it_repeats_at_most_the_calls_in_flight(
    example, folder, tmp_path, provider, model_options
):
    is_stuck, is_released = threading.Semaphore(0), threading.Event()

    def echo(request):
        if request.last_text in NOTES[12:] and not is_released.is_set():
            is_stuck.release()
            is_released.wait(60)
        return request.last_text

    provider.script(then=echo)
    command = [sys.executable, "-c", INTERRUPTED, folder, *model_options]
    paths = os.pathsep.join([str(ROOT), *sys.path])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env={**os.environ, "PYTHONPATH": paths}, **pipes) as child:
        assert all(is_stuck.acquire(timeout=60) for _ in range(8))
        print(file=child.stdin, flush=True)
        assert any("Heard." in line for line in child.stdout)
        is_released.set()
        child.communicate()
    assert child.returncode == 130
    assert len(provider.requests) < len(NOTES)

    output = example("document_report", folder, *model_options)
    assert "Carrying on" in output
    assert listed(output) == LINES
    summarised = [r.last_text for r in provider.requests if r.system == SUMMARISE]
    assert len(summarised) <= len(NOTES) + 8
