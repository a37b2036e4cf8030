import re
import subprocess
import sys
from functools import partial

import pytest

from tests.support import ROOT
from tests.wire.script import Call

ACCESS, GRANTED = "Give me access to payroll.", "You now have access to payroll."


@pytest.fixture
def chat(example):
    return partial(example, "help_desk.chat")


@pytest.fixture
def review(example):
    return partial(example, "help_desk.review")


def id_of(name, output):
    return re.search(rf"(\w{{8}})  {name}\b", output)[1]


@pytest.mark.parametrize("options", [[], ["--team"]])
def test_the_tour_says_what_is_scripted_and_prints_spans(chat, tmp_path, options):
    output = chat(*options)
    assert output.startswith("Scripted: ")
    assert re.search(r"^ +ScriptedChatModel \(llm\) +[\d.]+ ms$", output, re.MULTILINE)
    assert output.rstrip().endswith(f"{GRANTED}\n[ok]")
    assert not list(tmp_path.iterdir())


def test_only_the_reviewer_sees_a_draft_that_waits(chat, review):
    assert "maple" not in chat("How do guests get online?")
    assert "maple" in review()


def test_it_prints_the_worst_case(chat):
    assert "help_desk: 4 = " in chat("--worst-case")


@pytest.mark.slow
def test_a_request_filed_by_one_process_is_resolved_by_another(chat, review, tmp_path):
    request = id_of("execute", chat(ACCESS, "--thread", "a.b c"))
    command = [sys.executable, "-m", "examples.help_desk.review", "approve", request]
    db = ["--db", tmp_path / "help_desk.db"]
    done = subprocess.run([*command, *db], cwd=ROOT, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    assert id_of("send", review("list")) == id_of("send", done.stdout)
    assert GRANTED in review("approve", id_of("send", done.stdout).upper())
    assert "Nothing is waiting" in review()


def test_the_desk_and_the_team_share_a_file_but_no_thread(chat, review):
    chat(ACCESS)
    request = id_of("grant_access", chat(ACCESS, "--team"))
    assert request not in review()
    assert GRANTED in review("approve", request, "--team")
    assert "execute" in review()


@pytest.mark.parametrize("provider", ["openai"], indirect=True)
def test_a_models_text_cannot_control_the_terminal(chat, provider, model_options):
    provider.script("question", "Use\x1b[2J Settings.")
    assert r"Use\x1b[2J Settings." in chat("Which printer?", *model_options)


def test_real_clients_drive_the_desk_and_the_team(chat, provider, model_options):
    provider.script("request", '{"tool": "check_status", "service": "vpn"}')
    assert chat("VPN ok?", *model_options) == "The vpn is up.\n[ok]\n"
    provider.script("question", "How do I add a printer?", "Use Settings.")
    assert chat("And printing?", *model_options) == "Use Settings.\n[ok]\n"
    provider.script(Call("transfer_to_technician"), Call("check_status", {"service": "vpn"}), "Up.")
    assert chat("VPN ok?", "--team", *model_options) == "Up.\n[ok]\n"
    assert provider.requests[-1].last_text == "The vpn is up."


@pytest.mark.parametrize(
    ("command", "arguments", "error"),
    [
        ("chat", [""], "it is empty"),
        ("chat", ["Hi", "--db", "."], "unable to open database"),
        ("chat", ["two", "messages"], "unrecognized arguments"),
        ("review", ["list"], "there is no database"),
        ("review", ["reject"], "reject ID"),
    ],
)
def test_bad_input_gets_one_line(example, command, arguments, error):
    with pytest.raises(SystemExit, match=rf"\Aerror: .*{error}.*\Z"):
        example(f"help_desk.{command}", *arguments)
