"""How LangGraph pauses a task, and hands it the answer."""

from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.pregel._task_status import read_task_statuses
from langgraph.types import Command, Interrupt, interrupt

from agentpatterns._base.flow import Flow, method, sleep
from agentpatterns._base.scope import setting
from agentpatterns._base.values import same
from agentpatterns._langgraph.levels import outermost_loop
from agentpatterns._langgraph.records import Thread
from agentpatterns._langgraph.tasks import NO_TASK, RESUME_MAP, SCRATCHPAD, task_namespace

NO_ANSWER: Any = object()

_STRICT_RESUME = "__pregel_strict_resume"
INVALID_RESUME = "_langgraph_invalid_resume"
_RESUME = "__resume__"
_WAITS_FOR_WRITE = [0.002 * 2**n for n in range(10)]  # seconds; two in all


class FirstPause:
    """The current task's first `interrupt()`, in parts, so that a bad answer is not saved."""

    def __init__(self) -> None:
        self.id = Interrupt.from_ns(None, task_namespace()).id
        self._scratchpad = setting(SCRATCHPAD)
        self._root = outermost_loop()

    @property
    def root_checkpoint_id(self) -> str:
        return str(self._root.checkpoint["id"])

    @property
    def was_shown(self) -> bool:
        """Whether the thread is paused at it, as an earlier run left it."""
        return self.id in self._root._pending_interrupts()

    def addressed_answer(self) -> Any:
        """The answer that was sent under this pause's id, in this run or an earlier one."""
        if self._scratchpad.resume:
            return self._scratchpad.resume[0]
        # LangGraph takes `resume={}` for a map of ids that is empty.
        return {} if setting(RESUME_MAP) == {} else NO_ANSWER

    def take_bare_answer(self) -> Any:
        """The answer without an id that this very run began with, if it was for this pause."""
        command = self._root.input
        is_bare = isinstance(command, Command) and not setting(RESUME_MAP)
        if not (is_bare and command.resume is not None):
            return NO_ANSWER
        if not self.was_shown:
            return NO_ANSWER
        answer = self._scratchpad.get_null_resume(True)
        return NO_ANSWER if answer is None else answer

    def erase_bare_answer(self) -> Flow[None]:
        """Or LangGraph would offer it again, to every pause until the root's superstep ends."""
        root = self._root
        if root.durability == "exit":  # it saves only answers that were not taken
            return
        saved_as = (NO_TASK, _RESUME, root.input.resume)
        for pause in _WAITS_FOR_WRITE:  # the root saves it in the background, and must do so first
            saved = yield from method(root.checkpointer, "get_tuple", root.checkpoint_config)
            if saved and any(same(tuple(write), saved_as) for write in saved.pending_writes):
                break
            yield from sleep(pause)
        erasure = [(_RESUME, None)]
        yield from method(root.checkpointer, "put_writes", root.checkpoint_config, erasure, NO_TASK)

    def settle(self, answer: Any) -> None:
        """Count the pause as answered, so that later ones in the task get ids of their own."""
        answers = self._scratchpad.resume
        if len(answers) > 1 and self.id in (setting(RESUME_MAP) or ()):
            answers.pop()  # LangGraph offers a repeat of the first answer to the next pause
        answers[:1] = [answer]
        interrupt(None)


class LatestCheckpoint(NamedTuple):
    """`pauses` has the value of each interrupt that waits for an answer, by id."""

    id: str
    created_at: str
    pauses: dict[str, Any]


def latest_checkpoint(thread: Thread) -> Flow[LatestCheckpoint]:
    """Unlike `get_state`, it also finds the pauses of nodes that the graph no longer has."""
    if (saved := (yield from thread.checkpoint(""))) is None:
        return LatestCheckpoint("", "", {})
    tasks = read_task_statuses(saved.pending_writes or ()).values()
    pauses = {pause.id: pause.value for task in tasks for pause in task.pending_interrupts}
    return LatestCheckpoint(saved.checkpoint["id"], saved.checkpoint["ts"], pauses)


def resuming_strictly(config: RunnableConfig) -> RunnableConfig:
    """Have an answer to a pause that is not open raise `UnknownInterruptError`, and run nothing."""
    return {**config, "configurable": {**config.get("configurable", {}), _STRICT_RESUME: True}}


def mark_as_invalid_resume(error: BaseException) -> None:
    """Have `ToolNode` let the error through, and the task's siblings finish before it is raised."""
    setattr(error, INVALID_RESUME, True)
