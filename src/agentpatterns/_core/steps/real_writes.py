"""Finding what a compiled graph wrote to a key whose reducer cannot be run backwards.

Its final value alone can only be written with `Overwrite`, which undoes what a sibling wrote.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from agentpatterns._base.flow import Flow
from agentpatterns._base.scope import current_config
from agentpatterns._base.stored import WRITES_CHANNEL
from agentpatterns._base.values import same
from agentpatterns._core.state.keys import Keys
from agentpatterns._core.state.reducers import Write, reduce
from agentpatterns._core.steps.result import Result
from agentpatterns._langgraph.graphs import overwritten
from agentpatterns._langgraph.records import TaskLog
from agentpatterns._langgraph.tasks import checkpointer_of, may_be_resumed

Updates = Iterable[Mapping[str, Any]]


def save_for_the_resume(updates: Updates, keys: Keys) -> Flow[None]:
    """A graph that resumes does not report again what it wrote before it paused."""
    writes = _reduced_writes(updates, keys)
    if writes and checkpointer_of(config := current_config()):
        log = TaskLog(config)
        record = {"task": log.task, "writes": [*(yield from _before_the_pause()), *writes]}
        yield from log.append(WRITES_CHANNEL, record)


def with_real_writes(
    result: Result, updates: Updates, keys: Keys, before: Mapping[str, Any]
) -> Flow[Result]:
    """`result`, with the graph's own writes in place of each `Overwrite` that they account for."""
    if not any(overwritten(write)[0] for _, write in result.writes):
        return result
    made = [*(yield from _before_the_pause()), *_reduced_writes(updates, keys)]

    def real(key: str, write: Any) -> Iterator[Write]:
        replaces, after = overwritten(write)
        own = [value for name, value in made if name == key]
        is_exact = replaces and same(reduce(keys.reducers[key], before.get(key), own), after)
        return ((key, value) for value in (own if is_exact else [write]))

    return replace(result, writes=[new for old in result.writes for new in real(*old)])


def _reduced_writes(updates: Updates, keys: Keys) -> list[list[Any]]:
    writes = (write for update in updates for write in update.items())
    return [[key, value] for key, value in writes if key != "messages" and keys.reducers.get(key)]


def _before_the_pause() -> Flow[list[list[Any]]]:
    if not (checkpointer_of(config := current_config()) and may_be_resumed(config)):
        return []
    log = TaskLog(config)
    records = (yield from log.read())[WRITES_CHANNEL]
    return max((r["writes"] for r in records if r["task"] == log.task), key=len, default=[])
