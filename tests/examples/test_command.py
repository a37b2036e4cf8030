import io
import re
import runpy
import sys

import pytest

from tests.support import ROOT
from tests.wire.script import Failure

ESCAPES, SHOWN_AS = "\x1b[2J\x9b1m\x07", r"\x1b[2J\x9b1m\x07"
EXAMPLES = [
    "agent_loop",
    "document_extraction",
    "document_report",
    "newsroom",
    "research_report",
    "ticket_triage",
]


@pytest.fixture
def example(monkeypatch, capsys, tmp_path):
    """Runs the file as a script, so that its last lines handle errors."""
    monkeypatch.chdir(tmp_path)

    def run_script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run_script


@pytest.mark.parametrize(
    "arguments",
    [
        ["newsroom", f"Rain{ESCAPES}.", "--record", f"Rain{ESCAPES}."],
        ["ticket_triage", f"My invoice{ESCAPES}"],
        ["knowledge_assistant", "acme", f"Refunds{ESCAPES}"],
        ["document_report", "."],
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_users_text_cannot_control_the_terminal(example, tmp_path, arguments):
    (tmp_path / "note.txt").write_text(f"Rain{ESCAPES}.", encoding="utf-8")
    output = example(*arguments)
    assert SHOWN_AS in output
    assert output.replace("\n", "").isprintable()


@pytest.mark.parametrize("provider", ["openai"], indirect=True)
def test_a_models_text_cannot_control_the_terminal(example, provider, model_options):
    provider.script(then=f"## Findings [compost/air] ## Conclusion{ESCAPES}")
    assert SHOWN_AS in example("research_report", "compost", *model_options)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["ticket_triage", " "], "a ticket is empty"),
        (["ticket_triage", "--loud"], "unrecognized arguments: --loud"),
        (["ticket_triage", "--model", "nobody"], "provider"),
        (["research_report", ""], "the topic is empty"),
        (["newsroom", *"abcdefghijk"], "at most 10 tips"),
        (["agent_loop", "--room", "warm"], "invalid int value: 'warm'"),
        (["document_report", ""], "'' is not a folder"),
        (["document_report", "typo"], "'typo' is not a folder"),
        (["document_report", __file__], "is not a folder"),
        (["document_report", "."], "there are no files"),
        (["document_extraction", "typo.txt"], "No such file or directory.*typo.txt"),
    ],
)
def test_a_mistake_is_named_with_no_traceback(example, capsys, arguments, error):
    with pytest.raises(SystemExit) as ended:
        example(*arguments)
    assert re.search(rf"error: .*{error}", f"{capsys.readouterr().err}{ended.value}")


@pytest.mark.parametrize("provider", ["openai"], indirect=True)
@pytest.mark.parametrize("name", EXAMPLES)
def test_a_refused_key_gets_one_line(example, name, provider, model_options):
    provider.script(then=Failure(401, "Wrong key."))
    with pytest.raises(SystemExit, match=r"\Aerror: .*Wrong key.*\Z"):
        example(name, *model_options)


def test_text_that_the_terminal_cannot_show_is_escaped(example, monkeypatch):
    terminal = io.TextIOWrapper(io.BytesIO(), encoding="ascii", write_through=True)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", terminal)
        example("ticket_triage", "Café invoice")
    assert rb"> Caf\xe9 invoice" in terminal.buffer.getvalue()
