"""Write the stored threads of a version that is about to be released.

    python -m tests.compatibility.record v0_1

Each folder here is one release: `scenarios.py`, and the `stored.jsonl` that the release wrote by
running it. Every later version must finish those threads. So a released folder is never edited
or recorded again: copy its `scenarios.py` to a new folder, add what is new, and record that.
"""

import importlib
import sys
from pathlib import Path

from langgraph.store.memory import InMemoryStore

from tests.approval.kit import Chat
from tests.compatibility import archive

FOLDER = Path(__file__).parent
RELEASES = sorted(path.parent.name for path in FOLDER.glob("*/scenarios.py"))


def scenarios_of(release):
    return importlib.import_module(f"tests.compatibility.{release}.scenarios").SCENARIOS


def stored_file(release):
    return FOLDER / release / "stored.jsonl"


def open_chat(name, scenario, saver, store, run=None):
    graph = scenario.build(checkpointer=saver, store=store)
    return Chat(graph, run, {"configurable": {"thread_id": name}})


def record(release):
    saver, store = archive.Saver(), InMemoryStore()
    for name, make_scenario in scenarios_of(release).items():
        scenario = make_scenario()
        scenario.begin(open_chat(name, scenario, saver, store))
    return archive.dumps(saver, store)


if __name__ == "__main__":
    [release] = sys.argv[1:]
    stored_file(release).write_text(record(release), encoding="utf-8")
