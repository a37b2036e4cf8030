import json
import shutil
import subprocess
import sys
from decimal import Decimal

import pytest

from agentpatterns.testing import ScriptedChatModel
from examples.document_extraction import MAX_CHARS, TO_A_PERSON, build
from tests.support import ROOT
from tests.wire.script import Failure

BILL = "Bill A-17, 2 March 2026. Paper $1,200, discount $50.50. Please pay $1,149.50."
INVOICE = {"number": "A-17", "issued": "2026-03-02", "amounts": [1200, -50.5], "total": 1149.5}
DEAL = "NORTH\nMILL supplies South Shop throughout 2026."
CONTRACT = {
    "supplier": "North Mill",
    "customer": "South Shop",
    "starts": "2026-01-01",
    "ends": "2026-12-31",
}
CASES = {"invoice": (BILL, INVOICE), "contract": (DEAL, CONTRACT)}


@pytest.mark.parametrize(
    ("kind", "slip", "complaint"),
    [
        ("invoice", {"number": "A-1"}, "number: 'A-1' is not in the document"),
        ("invoice", {"issued": "March"}, "issued"),
        ("invoice", {"amounts": [1200]}, "add up to 1200, not 1149.5"),
        ("invoice", {"amounts": [1100, 49.5]}, "1100 is not in the document"),
        ("contract", {"customer": "West Shop"}, "customer: 'West Shop' is not in the document"),
        ("contract", {"supplier": " "}, "supplier: Value should have at least 1"),
        ("contract", {"ends": "2025-12-31"}, "before the start"),
    ],
)
def test_a_validator_sends_its_field_back_to_the_extractor(kind, slip, complaint):
    document, fields = CASES[kind]
    model = ScriptedChatModel([kind, json.dumps(fields | slip), json.dumps(fields)])
    result = build(model).invoke({"messages": document})
    assert complaint in model.requests[2][-1].text
    assert result["outcomes"][kind]["attempts"] == 2
    parsed = result["structured_response"]
    assert parsed == type(parsed)(**fields)


@pytest.mark.parametrize(
    ("written", "amount", "passes"),
    [
        ("1.200,50 EUR", 1200.5, True),
        ("1\u202f200,50", 1200.5, True),
        ("CHF 1'200.00", 1200, True),
        ("Rs.1,20,000.", 120000, True),
        ("15,50", 15.5, True),
        ("15,50", 1550, False),
        ("15.50", 15, False),
        ("1,200.50", 200.5, False),
    ],
)
def test_a_figure_is_found_however_it_is_written(written, amount, passes):
    fields = json.dumps(INVOICE | {"amounts": [amount], "total": amount})
    model = ScriptedChatModel(["invoice", *[fields] * 3])
    result = build(model).invoke({"messages": f"Bill A-17 for {written}"})
    assert (result["outcome"]["status"] == "ok") == passes


def test_a_name_is_found_whatever_its_quotes_and_the_form_of_its_accents():
    model = ScriptedChatModel(["contract", json.dumps(CONTRACT | {"supplier": "Zo\xeb's Mill"})])
    result = build(model).invoke({"messages": "Zoe\u0308\u2019s Mill supplies South Shop."})
    assert result["outcome"]["status"] == "ok"


def test_fields_that_never_pass_go_to_a_person():
    model = ScriptedChatModel(["invoice", *[json.dumps(INVOICE | {"total": 1200})] * 3])
    result = build(model).invoke({"messages": BILL})
    assert (result["outcome"]["status"], result["structured_response"]) == ("exhausted", None)
    assert result["messages"][-1].text == TO_A_PERSON


@pytest.fixture
def inbox(tmp_path):
    (folder := tmp_path / "inbox").mkdir()
    return folder


@pytest.mark.slow
def test_copied_out_it_runs_twice_on_its_samples_and_repeats_only_the_failure(tmp_path):
    script = shutil.copy(ROOT / "examples" / "document_extraction.py", tmp_path)
    ran = subprocess.run(
        [sys.executable, script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    first, second = ran.stdout.split("Second run")
    assert "'contract.txt' failed: the provider is down" in first
    assert '"amounts":["120.00","15.50"],"total":"135.50"' in first
    assert "the amounts add up to 95.50, not 105.50" in first
    assert '"supplier":"Example Cleaning Ltd"' in second
    assert second.endswith(f"'postcard.txt': {TO_A_PERSON}\n2 model calls\n")
    assert "4/4, 1 failed" in ran.stderr


def test_unreadable_files_are_named_and_the_rest_go_on(example, inbox, capsys):
    (inbox / "scan.png").write_bytes(b"\x89PNG")
    (inbox / "huge.txt").write_text("x" * (MAX_CHARS + 1))
    (inbox / "empty.txt").touch()
    windows = "\ufeffNumber: A\xa07\r\nIssued: 2026-01-05\r\nInvoiced work: 2.50\r\nTotal: 2.50\r\n"
    (inbox / "windows.txt").write_bytes(windows.encode())
    with pytest.raises(SystemExit, match=r"huge.txt.*50,000 characters\n.*scan.png"):
        example("document_extraction", inbox)
    output = capsys.readouterr().out
    assert f"'empty.txt': {TO_A_PERSON}" in output
    assert '{"number":"A 7","issued":"2026-01-05"' in output


def test_a_real_client_extracts_each_document_once(example, inbox, provider, model_options):
    (inbox / "bill.txt").write_text(BILL)
    fields = f"Here it is:\n```json\n{json.dumps(INVOICE)}\n```"
    provider.script(Failure(429, retry_after=0), "invoice", fields)
    for _ in range(2):
        first_line = example("document_extraction", inbox, *model_options).splitlines()[0]
        assert Decimal(json.loads(first_line.partition(": ")[2])["total"]) == Decimal("1149.50")
    assert [request.last_text for request in provider.requests] == [BILL] * 3
