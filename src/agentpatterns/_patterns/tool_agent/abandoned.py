"""Making good a loop that a crash, or a new message during a pause, kept from ending."""

from collections.abc import Iterable, Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.base import CheckpointTuple

from agentpatterns._core.engine.graphs import checkpointer_of, overwrite, task_origin
from agentpatterns._core.flow import Flow, perform
from agentpatterns._core.turn import Turn
from agentpatterns._core.voice import mark_spoken
from agentpatterns._models.history import split_turn
from agentpatterns._patterns.tool_agent.transcript import TRANSCRIPT, Transcript, entries_in
from agentpatterns._patterns.tool_agent.updates import UPDATES, release

ABANDONED = "This call has no result, as the conversation moved on. It may not have run."

_RECENT = 10  # checkpoints; starting a turn adds two


def recover(turn: Turn, *, publish: bool) -> Flow[None]:
    """Keep what its finished calls did, close the rest, and put it all before the new message."""
    transcript = Transcript(turn[TRANSCRIPT])
    updates = list(turn[UPDATES])
    if transcript.open_calls():
        # New input discards the writes of calls that finished beside the one that did not.
        for writes in _finished_tasks((yield from _recent_checkpoints(turn)), transcript):
            for entry in writes[TRANSCRIPT]:
                transcript.add(entry)
            updates.extend(writes.get(UPDATES, ()))
    transcript.close(ABANDONED)
    release(turn, updates)
    turn.reset(TRANSCRIPT)
    if publish and (missing := transcript.messages()):
        mark_spoken(missing)
        history = turn.messages
        at = _position_after(transcript.notes["after"], history)
        turn.write("messages", overwrite([*history[:at], *missing, *history[at:]]))


def _recent_checkpoints(turn: Turn) -> Flow[list[CheckpointTuple]]:
    saver, here = checkpointer_of(turn.config), task_origin(turn.config)[0]["configurable"]
    where = {"configurable": {key: here[key] for key in ("thread_id", "checkpoint_ns")}}

    async def alist() -> list[CheckpointTuple]:
        return [saved async for saved in saver.alist(where, limit=_RECENT)]

    return perform(lambda: list(saver.list(where, limit=_RECENT)), alist)


def _finished_tasks(
    newest_first: Iterable[CheckpointTuple], transcript: Transcript
) -> list[dict[str, list[Any]]]:
    """The writes, by key, of each task that answered a call which `transcript` has as open."""
    reply = transcript.rounds[-1].reply
    answered: dict[str | None, dict[str, list[Any]]] = {}
    for saved in newest_first:
        tasks: dict[str, dict[str, list[Any]]] = {}
        for task, key, write in saved.pending_writes or ():
            if key in (TRANSCRIPT, UPDATES) and isinstance(write, list):
                added = entries_in(write) if key == TRANSCRIPT else write
                tasks.setdefault(task, {}).setdefault(key, []).extend(added)
        if any(reply in writes.get(TRANSCRIPT, ()) for writes in tasks.values()):
            break  # anything older belongs to another reply, which may have used the same ids
        for writes in tasks.values():
            for entry in writes.get(TRANSCRIPT, ()):
                answered.setdefault(getattr(entry, "tool_call_id", None), writes)
    return [answered[call["id"]] for call in transcript.open_calls() if call["id"] in answered]


def _position_after(id: str | None, history: Sequence[BaseMessage]) -> int:
    if id is None:
        return 0
    found = (position + 1 for position, message in enumerate(history) if message.id == id)
    return next(found, len(split_turn(history)[0]))
