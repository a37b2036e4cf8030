import json

import pytest

from evals import tool_calls
from evals.data import Data, DataError


def article(name):
    qas = [{"question": f"{name}?", "is_impossible": impossible} for impossible in (False, True)]
    return {"paragraphs": [{"context": name, "qas": qas}]}


PARAMETERS = {"type": "dict", "properties": {"n": {"type": "integer"}}}
ADD = {"name": "math.add", "description": "Add.", "parameters": PARAMETERS}
ASKED = {"id": "m0", "question": [[{"role": "user", "content": "Add 1."}]], "function": [ADD]}
FILES = {
    "clinc150/domains.json": {"shop": ["pay", "ship"], "home": ["cook"]},
    "clinc150/train.json": {"train": [["pay it", "pay"], ["pay up", "pay"]]},
    "clinc150/test.json": {"test": [["pay now", "pay"]], "oos_test": [["sing", "oos"]]},
    "squad2/dev.json": {"data": [article("a"), article("b"), article("c")]},
    "bfcl/multiple.json": ASKED,
    "bfcl/possible_answer/multiple.json": {"id": "m0", "ground_truth": [{"math.add": {"n": [1]}}]},
}


def folder_of(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if content is not None:
            (root / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return Data(root, clinc_split="test")


def test_other_splits_and_file_names_are_read(tmp_path):
    data = folder_of(tmp_path, FILES)
    assert (data.clinc.in_scope, data.clinc.out_of_scope) == ([("pay now", "pay")], ["sing"])
    assert data.clinc.domains == {"shop": ["pay"]}
    assert (data.squad.passages, data.squad.off_index[0].text) == (["a", "c"], "b?")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("clinc150/test.json", {"val": []}, r"no split 'test', only \['train', 'val'\]"),
        ("clinc150/more.json", {"train": [["x", "pay"]]}, "differ on 'train'"),
        ("clinc150/train.json", {"train": [["x", "ship"]]}, "has the intent 'pay'"),
        ("clinc150/domains.json", {"shop": []}, "no domain for the intent 'pay'"),
        ("clinc150/domains.json", None, "domains.json cannot be read"),
        ("squad2/dev.json", None, r"no \.json file"),
        ("squad2/dev.json", "<html>", "dev.json is not in the published form: Invalid JSON"),
        ("squad2/dev.json", {"data": [article("a")]}, "two articles or more"),
        ("bfcl/multiple.json", "", "multiple.json is empty"),
        ("bfcl/multiple.json", {**ASKED, "question": [[], []]}, "line 1, .* at question"),
        ("bfcl/multiple.json", {**ASKED, "id": "m1"}, "no answer for 'm1'"),
    ],
)
def test_data_that_cannot_be_used_is_named(tmp_path, name, content, cause):
    data = folder_of(tmp_path, {**FILES, name: content})
    with pytest.raises(DataError, match=cause):
        _ = data.clinc, data.squad, data.bfcl


@pytest.mark.parametrize(("tool", "passes"), [("math.add", True), ("math.subtract", False)])
def test_a_tool_call_case_can_pass_and_can_fail(tmp_path, monkeypatch, tool, passes):
    monkeypatch.setattr("docs.tooling.results.DOCS", tmp_path)
    (results := tmp_path / "evaluations.md").touch()
    answer = {"id": "m0", "ground_truth": [{tool: {"n": [1]}}]}
    data = folder_of(tmp_path, {**FILES, "bfcl/possible_answer/multiple.json": answer})
    assert tool_calls.main(data) is passes
    assert ("Failed: m0" in results.read_text()) is not passes
