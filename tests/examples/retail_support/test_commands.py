import io
import json
import logging
import re
import subprocess
import sys
from functools import partial

import pytest

from examples.retail_support.handover import HANDED_OVER
from examples.retail_support.policy import OUT_OF_SCOPE
from tests.examples.retail_support.conftest import NO_WAITS
from tests.support import ROOT
from tests.wire.script import Call, Failure


@pytest.fixture
def chat(example):
    return partial(example, "retail_support.chat")


@pytest.fixture
def staff(example):
    return partial(example, "retail_support.staff")


def id_in(output):
    return re.search(r"(\w{8})  refund  \$349", output)[1]


def test_the_tour_says_what_is_scripted_and_saves_nothing(chat, tmp_path):
    output = chat()
    assert output.startswith("Scripted: ")
    for part in ("$349 is on its way", OUT_OF_SCOPE, "ORD-1003 is processing", HANDED_OVER):
        assert part in output
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_refund_is_approved_in_another_process(chat, staff, tmp_path):
    request = id_in(chat("Refund ORD-1002"))
    assert id_in(staff()) == request
    command = [sys.executable, "-m", "examples.retail_support.staff", "approve", request]
    db = ["--db", tmp_path / "retail_support.db"]
    done = subprocess.run([*command, *db], cwd=ROOT, capture_output=True, text=True, check=True)
    assert "$349 is on its way" in done.stdout
    assert done.stderr == ""
    assert "ORD-1002 is refunded" in chat("Where is order 1002?")
    with pytest.raises(SystemExit, match="no waiting request"):
        staff("approve", request)


def test_the_customer_is_told_that_a_message_cancels_a_request(chat, staff):
    request = id_in(chat("Refund ORD-1002"))
    assert f"cancels {request}" in chat("Hello?")
    assert "Nothing is waiting" in staff("list")


def test_the_budget_outlasts_a_command_and_staff_see_the_handover(chat, staff):
    chat("Has order 1003 arrived?", "--thread", "a.b c")
    spent = chat("And {order} 1001?", "--thread", "a.b c")
    assert HANDED_OVER in spent
    assert "--thread NAME starts another" in spent
    assert "budget is spent: 'And {order} 1001?'" in staff()


def test_a_real_client_plays_every_role(chat, staff, provider, model_options):
    answer = json.dumps({"message": "ORD-1002 is refunded.", "resolved": True})
    provider.script(
        "PASS",
        Call("billing", {"task": "Refund order 1002."}),
        Call("refund", {"order_id": "#1002"}),
        "Done.",
        f"```json\n{answer}\n```",
        "PASS",
    )
    output = chat("I would like my money back for 1002", *model_options)
    assert "Scripted" not in output
    assert staff("approve", id_in(output), *model_options).splitlines() == [
        "ORD-1002 is refunded.",
        "[ok | 6 model calls | 90 tokens]",
    ]


@pytest.mark.parametrize("provider", ["openai"], indirect=True)
def test_only_the_graph_retries_and_the_error_has_no_traceback(
    chat, provider, model_options, monkeypatch
):
    provider.script(then=Failure(429, "Slow down."))
    monkeypatch.setattr("examples.retail_support.chat.Limits", lambda: NO_WAITS)
    with monkeypatch.context() as patch:
        patch.setattr(logging.root, "handlers", [])  # pytest's, which would keep the log
        patch.setattr(sys, "stderr", log := io.StringIO())
        assert HANDED_OVER in chat("Hello", *model_options)
    assert len(provider.requests) == 3
    assert re.fullmatch(r"A step failed.*\nerror: .*Slow down.*\n", log.getvalue())


@pytest.mark.parametrize(
    ("command", "arguments", "error"),
    [
        ("chat", [" "], "it is empty"),
        ("chat", ["Hi", "--customer", "eve"], "invalid choice"),
        ("chat", ["Hi", "--model", "nobody"], "provider"),
        ("chat", ["Hi", "--db", "no/such/folder.db"], "cannot open the database"),
        ("chat", ["Hi", "--db", "mysql://127.0.0.1/shop"], "postgresql://... or redis://"),
        ("staff", [], "there is no database"),
        ("staff", ["approve"], "approve ID"),
        ("staff", ["pay", "1"], "invalid choice"),
    ],
)
def test_bad_input_gets_one_line(example, command, arguments, error):
    with pytest.raises(SystemExit, match=rf"\Aerror: .*{error}.*\Z"):
        example(f"retail_support.{command}", *arguments)


@pytest.mark.parametrize(
    ("scheme", "module", "package"),
    [
        ("postgresql", "langgraph.checkpoint.postgres", "langgraph-checkpoint-postgres"),
        ("redis", "langgraph_checkpoint_aws.checkpoint.valkey.saver", "langgraph-checkpoint-aws"),
    ],
)
def test_a_missing_driver_is_named(chat, monkeypatch, scheme, module, package):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SystemExit, match=f"pip install .?{package}"):
        chat("Hi", "--db", f"{scheme}://127.0.0.1")
