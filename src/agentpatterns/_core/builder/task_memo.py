"""Plain data that a node keeps across a pause.

A paused node runs again from its start, and none of its writes were kept. A memo is saved at once,
in the task's log.
"""

from typing import Any

from agentpatterns._base.flow import Flow
from agentpatterns._base.scope import current_config
from agentpatterns._base.stored import MEMO_CHANNEL
from agentpatterns._core.builder.invocation import Invocation
from agentpatterns._langgraph.records import TaskLog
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


def _memos(log: TaskLog) -> Flow[list[dict[str, Any]]]:
    config = current_config()
    by_task = Invocation.of(config).shared(_Memos)
    if log.task not in by_task:
        saved = (yield from log.read())[MEMO_CHANNEL] if may_be_resumed(config) else []
        own = (memo for memo in saved if memo["task"] == log.task)
        by_task[log.task] = sorted(own, key=lambda memo: memo["number"])
    return by_task[log.task]
