"""How LangGraph pauses a task, and what a task can learn of the graphs around it."""

import copy
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.constants import START
from langgraph.graph import StateGraph
from langgraph.types import Command, Interrupt, interrupt

from agentpatterns._core.config import current_config, setting
from agentpatterns._core.engine.graphs import read_state
from agentpatterns._core.flow import Flow, method, sleep
from agentpatterns._core.state.keys import typed_dict
from agentpatterns._core.state.reducers import same

NO_ANSWER: Any = object()

_CALL = "__pregel_call"
_RUNTIME = "__pregel_runtime"
_SCRATCHPAD = "__pregel_scratchpad"
_RESUME_MAP = "__pregel_resume_map"
_STRICT_RESUME = "__pregel_strict_resume"
_INVALID_RESUME = "_langgraph_invalid_resume"
_DEPARTURE = "_agentpatterns_departure"
_NO_TASK = "00000000-0000-0000-0000-000000000000"
_RESUME = "__resume__"
_WAITS_FOR_WRITE = [0.002 * 2**n for n in range(10)]  # seconds; two in all


@dataclass(frozen=True)
class Level:
    """One of the running graphs that enclose a task.

    Attributes:
        node: Its node that the task is in.
        shown: The graph that x-ray shows for that node, if any.
    """

    node: str
    shown: Any
    _task: RunnableConfig  # of that node, or of the graph that it called, which inherits it
    _loop: Any

    @property
    def config(self) -> RunnableConfig:
        """What the graph was run with."""
        config: RunnableConfig = self._loop.config
        return config

    @property
    def namespace(self) -> str:
        return str(self._task["metadata"]["langgraph_checkpoint_ns"])

    @property
    def position(self) -> str:
        """Sorts the tasks of a superstep: nodes by name, and then `Send`s in their order."""
        kind, which, *_ = self._task["metadata"]["langgraph_path"]
        return f"{kind} {which:010}" if isinstance(which, int) else f"{kind} {which}"

    @property
    def is_retried(self) -> bool:
        """Whether the node has a `RetryPolicy`, under which its subgraphs start afresh."""
        node = self._loop.nodes.get(self.node)
        return bool(self._loop.retry_policy or (node and node.retry_policy))

    @property
    def attempt(self) -> int:
        return int(self._task["configurable"][_RUNTIME].execution_info.node_attempt)

    @property
    def is_checkpointed(self) -> bool:
        """False for a graph compiled with `checkpointer=False`, though those below it are."""
        return self._loop.checkpointer is not None

    @property
    def has_keys(self) -> bool:
        """False for an `@entrypoint`, whose state is a single value."""
        return not isinstance(self._loop.stream_keys, str)

    def state(self) -> dict[str, Any]:
        """Its public keys, as that node found them."""
        return read_state(self._task, self._loop.stream_keys)

    def is_run_of(self, graph: Any) -> bool:
        """Also of a copy, such as `with_config` makes."""
        nodes = getattr(graph, "nodes", {})
        return all(
            name in nodes and nodes[name].bound is node.bound
            for name, node in self._loop.nodes.items()
        )


def enclosing_levels() -> list[Level]:
    """The graphs that the current task runs in, from the root down."""
    levels: list[Level] = []
    config = current_config()
    while _CALL in config.get("configurable", {}):
        loop = config["configurable"][_CALL].keywords["schedule_task"].__self__
        name = config["metadata"]["langgraph_node"]
        subgraphs = loop.nodes[name].subgraphs if name in loop.nodes else ()
        levels.append(Level(name, next(iter(subgraphs), None), config, loop))
        config = loop.config
    return levels[::-1]


def is_abandoned() -> bool:
    """Whether the caller of a graph around this task has pressed Ctrl-C or closed its stream.

    A sync run then still works through its queued tasks, and tells none of them. A graph is
    watched from the first time that one of its tasks asks.
    """
    departures = [_Departure.of(level._loop) for level in enclosing_levels()]
    return any(departure.has_happened for departure in departures)


class _Departure:
    """Sits on top of a graph's exit stack, so it hears of an exit before the wait for the tasks."""

    has_happened = False

    @staticmethod
    def of(loop: Any) -> "_Departure":
        departure: _Departure = vars(loop).setdefault(_DEPARTURE, new := _Departure())
        if departure is new:
            loop.stack.push(departure._note)
        return departure

    def _note(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.has_happened = error is not None and not isinstance(error, Exception)


class FirstPause:
    """The current task's first `interrupt()`, in parts, so that a bad answer is not saved."""

    def __init__(self) -> None:
        self.id = Interrupt.from_ns(None, setting("checkpoint_ns")).id
        self._scratchpad = setting(_SCRATCHPAD)
        self._root = enclosing_levels()[0]._loop

    @property
    def root_checkpoint_id(self) -> str:
        return str(self._root.checkpoint["id"])

    def addressed_answer(self) -> Any:
        """The answer that was sent under this pause's id, in this run or an earlier one."""
        if self._scratchpad.resume:
            return self._scratchpad.resume[0]
        # LangGraph takes `resume={}` for a map of ids that is empty.
        return {} if setting(_RESUME_MAP) == {} else NO_ANSWER

    def take_bare_answer(self) -> Any:
        """The answer without an id that this very run began with, if it was for this pause."""
        command = self._root.input
        is_bare = isinstance(command, Command) and not setting(_RESUME_MAP)
        if not (is_bare and command.resume is not None):
            return NO_ANSWER
        if self.id not in self._root._pending_interrupts():
            return NO_ANSWER
        answer = self._scratchpad.get_null_resume(True)
        return NO_ANSWER if answer is None else answer

    def erase_bare_answer(self) -> Flow[None]:
        """Or LangGraph would offer it again, to every pause until the root's superstep ends."""
        root = self._root
        if root.durability == "exit":  # it saves only answers that were not taken
            return
        saved_as = (_NO_TASK, _RESUME, root.input.resume)
        for pause in _WAITS_FOR_WRITE:  # the root saves it in the background, and must do so first
            saved = yield from method(root.checkpointer, "get_tuple", root.checkpoint_config)
            if saved and any(same(tuple(write), saved_as) for write in saved.pending_writes):
                break
            yield from sleep(pause)
        erasure = [(_RESUME, None)]
        yield from method(
            root.checkpointer, "put_writes", root.checkpoint_config, erasure, _NO_TASK
        )

    def settle(self, answer: Any) -> None:
        """Count the pause as answered, so that later ones in the task get ids of their own."""
        answers = self._scratchpad.resume
        if len(answers) > 1 and self.id in (setting(_RESUME_MAP) or ()):
            answers.pop()  # LangGraph offers a repeat of the first answer to the next pause
        answers[:1] = [answer]
        interrupt(None)


def resuming_strictly(config: RunnableConfig) -> RunnableConfig:
    """Have an answer to a pause that is not open raise `UnknownInterruptError`, and run nothing."""
    return {**config, "configurable": {**config.get("configurable", {}), _STRICT_RESUME: True}}


def saver_of(graph: Any, config: RunnableConfig) -> Any:
    """The saver that a root graph would run with, which knows the types of its state."""
    return None if graph.checkpointer is True else graph._resolve_checkpointer(config)


def with_detached_node(graph: Any, name: str) -> Any:
    """A copy of a graph with one more node, as which an update triggers and routes nothing."""
    builder = StateGraph(typed_dict("State", dict.fromkeys(graph.builder.channels, Any)))
    builder.add_node(name, lambda state: None).add_edge(START, name)
    twin = copy.copy(graph)
    twin.nodes = {**graph.nodes, name: builder.compile().nodes[name].copy({"triggers": []})}
    return twin


def mark_as_invalid_resume(error: BaseException) -> None:
    """Have `ToolNode` let the error through, and the task's siblings finish before it is raised."""
    setattr(error, _INVALID_RESUME, True)


def node_path(namespace: str | None = None) -> list[str]:
    """The nodes that lead from the root to a task, by default the current one."""
    parts = (namespace or setting("checkpoint_ns", "")).split("|")
    return [part.partition(":")[0] for part in parts if ":" in part]
