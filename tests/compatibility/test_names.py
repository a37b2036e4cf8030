"""Node names and private keys are stored. `names.json` lists those that have been released."""

import json
from pathlib import Path

import pytest

from tests.contract.factories import WORK

RELEASED = json.loads(Path(__file__).with_name("names.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("case", RELEASED)
def test_a_pattern_keeps_its_stored_names(case):
    builder = WORK[case].build(str).builder
    assert set(RELEASED[case]) <= {*builder.nodes, *builder.channels}
