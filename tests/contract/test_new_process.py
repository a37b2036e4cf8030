"""Every factory pauses here, and is resumed by another process from the same SQLite file."""

import json
import subprocess
import sys

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, interrupt

from tests.contract.factories import WORK, Shop, answer, order
from tests.support import ROOT, parent

pytestmark = pytest.mark.slow


def play(database, input):
    ended = {}
    with SqliteSaver.from_conn_string(database) as saver:
        for name, case in WORK.items():
            nodes = {
                "node": case.build(lambda: interrupt("sure?"), state_schema=Shop),
                "sibling": lambda state: {"log": ["sibling"]},
            }
            graph = parent(Shop, checkpointer=saver, **nodes)
            state = graph.invoke(input, {"configurable": {"thread_id": name}})
            status = state["outcomes"].get("node", {}).get("status")
            ended[name] = [answer(state), state["log"], status]
    return ended


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    database = str(tmp_path_factory.mktemp("paused") / "threads.db")
    assert {status for *_, status in play(database, order()).values()} == {None}
    command = [sys.executable, "-m", "tests.contract.test_new_process", database]
    return json.loads(subprocess.check_output(command, cwd=ROOT))


def test_a_new_process_resumes_every_factory(resumed):
    assert resumed == {name: ["yes", ["old", "sibling"], c.status] for name, c in WORK.items()}


if __name__ == "__main__":
    print(json.dumps(play(sys.argv[1], Command(resume="yes"))))
