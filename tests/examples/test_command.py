import io
import sys

import pytest

from tests.wire.script import Failure

EXAMPLES = [
    "agent_loop",
    "document_extraction",
    "document_report",
    "newsroom",
    "research_report",
    "ticket_triage",
]


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_first_says_what_is_scripted(example, name):
    assert example(name).startswith("Scripted: ")


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["ticket_triage", " "], "TICKET: it is empty"),
        (["ticket_triage", "--loud"], "unrecognized arguments: --loud"),
        (["ticket_triage", "--model", "gpt"], "PROVIDER:NAME"),
        (["research_report", ""], "TOPIC: it is empty"),
        (["newsroom", *"abcdefghijk"], "at most 10 tips"),
        (["agent_loop", "--room", "warm"], "invalid int value: 'warm'"),
        (["document_report", ""], "FOLDER: it is empty"),
        (["document_report", "typo"], "No such file or directory.*typo"),
        (["document_report", __file__], "Not a directory"),
        (["document_report", "."], "there are no files"),
        (["document_extraction", "typo.txt"], "No such file or directory.*typo.txt"),
    ],
)
def test_a_mistake_gets_one_line(example, arguments, error):
    with pytest.raises(SystemExit, match=rf"\Aerror: .*{error}.*\Z"):
        example(*arguments)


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
