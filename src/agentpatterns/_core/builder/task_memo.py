"""Plain data that a node keeps across a pause.

A paused node runs again from its start, and none of its writes were kept. A memo is saved at once,
in the task's log.
"""

from typing import Any

from agentpatterns._base.flow import Flow
from agentpatterns._base.scope import current_config
from agentpatterns._base.stored import MEMO_CHANNEL, UNCHECKED_MEMO
from agentpatterns._core.builder.invocation import Invocation
from agentpatterns._core.state.replacements import Replacement, Unchecked
from agentpatterns._langgraph.records import TaskLog
from agentpatterns._langgraph.runs import found_write_to, is_only_task
from agentpatterns._langgraph.tasks import checkpointer_of, may_be_resumed


class _Memos(dict[str, list[dict[str, Any]]]):
    """The memos of each task that has used any in this invocation, oldest first."""


def recall(name: str) -> Flow[Any]:
    """What this task last remembered as `name`, or None. Only a resumed task asks the saver."""
    if not checkpointer_of(config := current_config()):
        return None
    memos = yield from _memos(TaskLog(config))
    return next((memo["data"] for memo in reversed(memos) if memo["name"] == name), None)


def remember(name: str, data: Any) -> Flow[None]:
    """Save `data` for `recall`, if the run has a checkpointer. Each call is one write to it."""
    if checkpointer_of(config := current_config()):
        log = TaskLog(config)
        memos = yield from _memos(log)
        memos.append({"task": log.task, "number": len(memos), "name": name, "data": data})
        yield from log.append(MEMO_CHANNEL, memos[-1])


def remember_unchecked(invocation: Invocation) -> Flow[None]:
    """A pause would forget the messages that a guard failed on, and so leave them in the thread."""
    if is_only_task():  # or a guard beside this task may be about to pass them
        unchecked = [list(removal) for removal in invocation.shared(Unchecked).copy().values()]
        if unchecked or (yield from recall(UNCHECKED_MEMO)):
            yield from remember(UNCHECKED_MEMO, unchecked)


def recall_unchecked(invocation: Invocation) -> Flow[None]:
    for old, new in (yield from recall(UNCHECKED_MEMO)) or ():
        for run in (invocation, *invocation.enclosing()):
            run.shared(Unchecked)[old.id, str(old.content)] = Replacement(old, new)


def _memos(log: TaskLog) -> Flow[list[dict[str, Any]]]:
    config = current_config()
    by_task = Invocation.of(config).shared(_Memos)
    if log.task not in by_task:
        has_any = may_be_resumed(config) and found_write_to(MEMO_CHANNEL)
        saved = (yield from log.read())[MEMO_CHANNEL] if has_any else []
        own = (memo for memo in saved if memo["task"] == log.task)
        by_task[log.task] = sorted(own, key=lambda memo: memo["number"])
    return by_task[log.task]
