"""Plain data that a node keeps across a pause.

A paused node runs again from its start, and none of its writes were kept. A note is saved at
once, beside the checkpoint that the node's task started from, so it belongs to that task alone:
another turn, another round of a loop and a fork of the thread all start without it.
"""

import uuid
from typing import Any

from agentpatterns._core.config import current_config
from agentpatterns._core.engine.graphs import checkpointer_of, may_be_resumed, task_origin
from agentpatterns._core.flow import Flow, method
from agentpatterns._core.run import Run

_CHANNEL = "__agentpatterns_note"


class _Notebooks(dict[str, list[dict[str, Any]]]):
    """The notes of each task that has used any in this run, oldest first."""


def recall(name: str) -> Flow[Any]:
    """What this task last remembered as `name`, or None. Only a resumed task asks the saver."""
    if not checkpointer_of(current_config()):
        return None
    notes = yield from _notes()
    return next((note["data"] for note in reversed(notes) if note["name"] == name), None)


def remember(name: str, data: Any) -> Flow[None]:
    """Save `data` for `recall`, if the run has a checkpointer. Each call is one write to it."""
    config = current_config()
    if not (saver := checkpointer_of(config)):
        return
    checkpoint, task = task_origin(config)
    notes = yield from _notes()
    note = {"task": task, "number": len(notes), "name": name, "data": data}
    notes.append(note)
    # A saver keeps only the first write under a task id, so each note gets an id of its own.
    writer = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{task}/{note['number']}"))
    yield from method(saver, "put_writes", checkpoint, [(_CHANNEL, note)], writer)


def _notes() -> Flow[list[dict[str, Any]]]:
    config = current_config()
    checkpoint, task = task_origin(config)
    notebooks: _Notebooks = Run.of(config).shared(_Notebooks)
    if task not in notebooks:
        saved = None
        if may_be_resumed(config):
            saved = yield from method(checkpointer_of(config), "get_tuple", checkpoint)
        writes = (saved and saved.pending_writes) or ()
        own = (note for _, channel, note in writes if channel == _CHANNEL and note["task"] == task)
        notebooks[task] = sorted(own, key=lambda note: note["number"])
    return notebooks[task]
