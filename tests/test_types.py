"""A type checker accepts ordinary programs, and catches ordinary typos in them."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

PRELUDE = """\
from dataclasses import dataclass

from langchain_core.runnables import RunnableConfig
from langgraph.graph import StateGraph

import agentpatterns as ap


@dataclass
class Shop:
    branch: str


config: RunnableConfig = {"configurable": {"thread_id": "1"}}
gate = ap.make_approval_gate("Refunded.")
typed = ap.with_recovery("Hello.", context_schema=Shop)
state: ap.PatternState
"""

# Each line as it should be, a part of it, and that part mistyped.
LINES = [
    ('ap.resolve_approval(gate, config, "1", {"type": "approve"})', 'approve"', 'aprove"'),
    ('ap.resolve_approval(gate, config, "1", {"type": "reject", "message": "No"})', "mess", "mes"),
    ('edit: ap.Decision = {"type": "edit", "edited_action": {"args": {}}}', "args", "arguments"),
    ('print(state["outcomes"]["desk"]["status"] == "exhausted")', "exh", "ex"),
    ('print(state["outcomes"]["desk"]["attempts"] + 1)', "attempts", "atempts"),
    ('status: ap.Status = "ok"', '"ok"', '"okay"'),
    ('ended: ap.Outcome = {"status": "failed", "reason": None}', "reason", "raison"),
    ('step: ap.Step = "We open at 7."', '"We open at 7."', "7"),
    ('typed.invoke({"messages": "Hi"}, context=Shop("Baner"))', 'Shop("Baner")', '"Baner"'),
    ('ap.make_pipeline({"a": "A"}, checkpointer=None)', "checkpointer", "checkpoint"),
    ('ap.make_approval_gate("A", mode="pending")', "pending", "pendng"),
    ('StateGraph(ap.PatternState).compile().invoke({"messages": []})', "messages", "mesages"),
    ('StateGraph(ap.PatternState).add_node("a", typed).add_node("b", gate)', "gate", '"gate"'),
]


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """What mypy says of a program with the right lines, and of one for each typo."""
    folder = tmp_path_factory.mktemp("programs")
    (folder / "right.py").write_text(PRELUDE + "\n".join(line for line, _, _ in LINES))
    for number, (line, part, typo) in enumerate(LINES):
        (folder / f"typo_{number}.py").write_text(PRELUDE + line.replace(part, typo))
    command = [sys.executable, "-m", "mypy", "--strict", "."]
    said = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
    return [line for line in said.splitlines() if ": error: " in line]


@pytest.mark.timeout(600)
def test_mypy_finds_each_typo_and_nothing_else(errors):
    faulted = {error.partition(".py")[0] for error in errors}
    assert faulted == {f"typo_{number}" for number in range(len(LINES))}, errors
