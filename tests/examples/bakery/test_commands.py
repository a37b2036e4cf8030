import io
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from examples.bakery import terminal
from examples.bakery.embeddings import ModelUnavailableError
from examples.bakery.ledger import Ledger
from tests.wire.script import Call, Failure, Hang

ROOT = Path(__file__).parents[3]

DIES_AFTER_PAYING = """
import os, signal
from examples.bakery import ledger, manager

def pay_and_die(*arguments, pay=ledger.Ledger.pay):
    pay(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)

ledger.Ledger.pay = pay_and_die
manager.main()
"""


def in_new_process(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def listed_ids(command):
    return [line.split()[0] for line in command("manager").splitlines() if "CR-" in line]


@pytest.mark.slow
def test_one_message_from_a_cold_process(db):
    done = in_new_process("-m", "examples.bakery", "--db", db, "where is cr 1043")
    assert done.returncode == 0, done.stderr
    assert "rules stand in for the chat model" in done.stderr
    assert done.stdout.endswith("18:40.\n\n- Team Crumb\n[route: orders | outcome: ok]\n")


@pytest.mark.parametrize("message", ["demo", "approve 1", "list"])
def test_a_message_is_never_a_command(command, message):
    assert "[route: " in command("chat", message)
    assert f"> {message}" in command("turns")


def test_the_chat_skips_blank_lines_and_ends_with_the_input(command, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("Where is CR-1042?\n\nand CR-1043?\n"))
    assert command("chat").count("[route: orders | outcome: ok]") == 2


def test_ctrl_c_leaves_quietly(command, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda prompt: signal.raise_signal(signal.SIGINT))
    with pytest.raises(SystemExit, match="130"):
        command("chat")


def test_the_demo_shows_every_route_and_leaves_no_file(command, tmp_path):
    output = command("demo")
    for route in ("allergy", "orders + store_info", "refund", "human"):
        assert f"[route: {route} |" in output
    assert "refunded Rs 1,200" in output
    assert list(tmp_path.iterdir()) == []


def test_the_manager_decides_in_every_thread_and_the_customer_hears(command, ledger):
    for thread in ("a", "b", "c"):
        command("chat", "--thread", thread, "Refund CR-1042 please")
    first, second, third = listed_ids(command)

    assert "did not approve" in command("manager", "reject", first)
    assert ledger.paid() == {}
    assert "refunded Rs 1,200" in command("manager", "approve", second)
    assert "already been refunded" in command("manager", "approve", third)
    assert command("manager", "list") == "No refund is waiting.\n"
    with pytest.raises(SystemExit, match="no waiting refund"):
        command("manager", "approve", first)

    assert "Since we last spoke: I have refunded" in command("chat", "--thread", "b", "hello")
    assert "Since we last spoke" not in command("chat", "--thread", "b", "hello")


@pytest.mark.slow
def test_a_manager_killed_after_paying_does_not_pay_again(command, db, ledger):
    command("chat", "Refund CR-1042 please")
    [request] = listed_ids(command)
    killed = in_new_process("-c", DIES_AFTER_PAYING, "--db", db, "approve", request)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert ledger.paid() == {"CR-1042": 1200}
    assert "unfinished" in command("manager")

    with pytest.raises(SystemExit, match="error: "):
        command("manager", "reject", request)
    # Not "already refunded": the ledger was given the same key.
    assert "I have refunded Rs 1,200" in command("manager", "approve", request)
    assert ledger.paid() == {"CR-1042": 1200}
    assert listed_ids(command) == []


def test_a_rewind_forgets_later_turns_but_not_their_payments(command, db):
    for message in ("Do the brownies have nuts?", "Refund CR-1043", "When does Baner close?"):
        command("chat", message)
    assert "3  > When does Baner close?" in command("turns")

    assert "Refund" not in command("turns", "--rewind", 1)
    assert "Walnut brownie box" in command("chat", "do they have eggs?")
    assert "already been refunded" in command("chat", "Refund CR-1043")
    assert "3  > Refund CR-1043" in command("turns")
    assert Ledger(db).paid() == {"CR-1043": 450}


def test_a_filed_refund_outlives_a_rewind_and_is_paid_once(command):
    command("chat", "hello")
    command("chat", "Refund CR-1042 please")
    command("turns", "--rewind", 1)
    [request] = listed_ids(command)
    assert "I have refunded" in command("manager", "approve", request)
    command("turns", "--rewind", 1)
    assert listed_ids(command) == []
    assert "already been refunded" in command("chat", "Refund CR-1042 please")


def test_a_customers_text_cannot_control_the_terminal(command):
    command("chat", "hello\x1b[2J")
    assert r"> hello\x1b[2J" in command("turns")


def test_score_takes_a_file(command, tmp_path):
    rows = "message,routes\nWhere is CR-1042?,orders\nTell me a joke,refund\n"
    (tmp_path / "mine.csv").write_text(rows)
    assert "50.0% (1 of 2)" in command("score", "mine.csv")


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["chat", " "], "the message is empty"),
        (["chat", "--db", "no/such/folder.db"], "cannot use --db"),
        (["chat", "--db", "notes.txt"], "not a database"),
        (["chat", "--model", "nobody:gpt"], "provider"),
        (["chat", "--model", "openai:gpt"], "OPENAI_API_KEY"),
        (["chat", "--model", "groq:llama"], "pip install langchain-groq"),
        (["chat", "--base-url", "http://127.0.0.1"], "needs --model"),
        (["manager", "--db", "typo.db"], "no database typo.db"),
        (["manager", "--db", "long" * 80], "long"),
        (["manager", "approve"], "approve ID"),
        (["manager", "approve", "123"], "no waiting refund has the id '123'"),
        (["turns", "--thread", "nobody"], "no conversation 'nobody'"),
        (["turns", "--rewind", "0"], "from 1 to 1"),
        (["turns", "--rewind", "2"], "from 1 to 1"),
        (["score", "notes.txt"], "needs the columns"),
        (["score", "typo.csv"], "typo.csv"),
    ],
)
def test_a_mistake_gets_one_line(command, monkeypatch, tmp_path, arguments, error):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setitem(sys.modules, "langchain_groq", None)
    (tmp_path / "notes.txt").write_text("Buy flour.\n" * 20)
    if arguments[0] in ("manager", "turns"):
        command("chat", "hello")
    with pytest.raises(SystemExit, match=rf"\Aerror: .*{error}.*\Z"):
        command(*arguments)


def test_an_embedding_model_that_cannot_be_downloaded_gets_one_line(command, monkeypatch):
    def unavailable():
        raise ModelUnavailableError("Could not download it.")

    monkeypatch.setattr(terminal, "LocalEmbeddings", unavailable)
    with pytest.raises(SystemExit, match="error: Could not download it"):
        command("chat", "hello")


@pytest.fixture
def model_options(provider, monkeypatch):
    monkeypatch.setenv(f"{provider.name.upper()}_API_KEY", provider.api_key)
    return "--model", f"{provider.name}:{provider.model_name}", "--base-url", provider.base_url


def test_a_real_client_takes_every_seat(command, provider, model_options):
    provider.script("orders", Call("get_order", {"order_id": "CR-1043"}), "CR-1043 is due 18:40.")
    output = command("chat", *model_options, "Where is CR-1043?")
    assert output == "CR-1043 is due 18:40.\n\n- Team Crumb\n[route: orders | outcome: ok]\n"
    assert provider.requests[1].tools == ["get_order", "check_stock"]
    assert "out for delivery" in provider.requests[2].last_text

    provider.script("allergy", "Does the plum cake have nuts?", "Yes: almonds and cashews.")
    assert "Yes: almonds and cashews." in command("chat", *model_options, "Does it have nuts?")
    assert len(provider.requests) == 6


def test_a_refused_key_gets_one_line_and_the_thread_goes_on(command, provider, model_options):
    provider.script(Failure(401, "Wrong key."))
    with pytest.raises(SystemExit, match=r"\Aerror: .*Wrong key.*\Z"):
        command("chat", *model_options, "Where is CR-1043?")
    with pytest.raises(SystemExit, match="cut short"):
        command("turns", "--rewind", 1)
    assert "18:40" in command("chat", "Where is CR-1043?")


@pytest.mark.parametrize("provider", ["openai"], indirect=True)
@pytest.mark.slow
def test_ctrl_c_does_not_wait_for_a_model_that_hangs(command, db, provider, model_options):
    asked = threading.Event()
    provider.script(lambda request: asked.set() or Hang())
    arguments = [sys.executable, "-m", "examples.bakery", "--db", db, *model_options, "hello"]
    with subprocess.Popen(arguments, cwd=ROOT, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert asked.wait(timeout=60)
            process.send_signal(signal.SIGINT)
            assert "Traceback" not in process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert "18:40" in command("chat", "Where is CR-1043?")
