"""What a task can learn of the running graphs around it."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.channels import UntrackedValue
from langgraph.pregel._write import ChannelWrite

from agentpatterns._base.scope import current_config
from agentpatterns._langgraph.tasks import CALL, READ, RUNTIME, TASK_ID, read_state, task_namespace

TASKS_PER_TRY = 10**6  # more than one try will call
_FIRST_STEP = "seq:step:1"
_EARLIER_ATTEMPTS = "_agentpatterns_earlier_attempts"


@dataclass(frozen=True)
class Level:
    """One of the running graphs that enclose a task.

    Attributes:
        node: Its node that the task is in.
    """

    node: str
    _task: RunnableConfig  # of that node, or of the graph that it called, which inherits it
    _loop: Any

    @property
    def _node(self) -> Any:
        """None for a `@task`, whose path ends in True. It may have the name of a node."""
        is_call = self._task["metadata"]["langgraph_path"][-1] is True
        return None if is_call else self._loop.nodes.get(self.node)

    @property
    def shown(self) -> Any:
        """The graph that x-ray shows for the node, if any."""
        node = self._node
        return node and next(iter(node.subgraphs), None)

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
        """Sorts the tasks of a superstep: nodes by name, then `Send`s and `@task`s in order."""
        return _position(self._task["metadata"]["langgraph_path"])

    @property
    def number(self) -> int:
        """That of this graph among those that the task around it has started."""
        last = task_namespace(self.config).rpartition("|")[2]
        return int(last) if last.isdigit() else 0

    @property
    def step(self) -> int:
        """The number of the superstep."""
        return int(self._task["metadata"]["langgraph_step"])

    @property
    def loaded_metadata(self) -> Mapping[str, Any] | None:
        """That of the checkpoint, which has the config's in it, if an earlier run saved it."""
        is_loaded = self._loop.checkpoint["id"] == self._loop.checkpoint_id_saved
        return self._loop.checkpoint_metadata if is_loaded else None

    @property
    def is_retried(self) -> bool:
        """Whether the node has a `RetryPolicy`, under which its subgraphs start afresh."""
        node = self._node
        return bool(self._loop.retry_policy or (node and node.retry_policy))

    @property
    def attempt(self) -> int:
        """LangGraph counts from 1 in each run, unless `count_as_attempt` has corrected that."""
        earlier = vars(self._loop).get(_EARLIER_ATTEMPTS, {}).get(self.namespace, 0)
        return int(earlier + self._task["configurable"][RUNTIME].execution_info.node_attempt)

    def count_as_attempt(self, number: int) -> None:
        earlier = vars(self._loop).setdefault(_EARLIER_ATTEMPTS, {})
        earlier[self.namespace] = earlier.get(self.namespace, 0) + number - self.attempt

    @property
    def is_checkpointed(self) -> bool:
        """False for a graph compiled with `checkpointer=False`, though those below it are."""
        return self._loop.checkpointer is not None

    @property
    def has_keys(self) -> bool:
        """False for an `@entrypoint`, whose state is a single value."""
        return not isinstance(self._loop.stream_keys, str)

    @property
    def action(self) -> Any:
        """What the node was given to run; None for a `@task`."""
        node = self._node
        return node and node.bound

    @property
    def is_choosing_an_edge(self) -> bool:
        """Whether the caller is the node's conditional edge, which runs in the same task."""
        node = self._node
        has_condition = node and any(not isinstance(w, ChannelWrite) for w in node.writers)
        tags = getattr(current_config().get("callbacks"), "tags", ())
        if not has_condition or _FIRST_STEP in tags:  # only the node's own function has that tag
            return False
        # Otherwise it is the edge, or a Runnable, which would have copied the task's metadata.
        task = self._loop.tasks.get(self._task["configurable"][TASK_ID])
        if task and task.config["metadata"] is current_config().get("metadata"):
            return True
        # The edge may use a Runnable too. A node writes before its edges are asked. If it wrote
        # nothing, x-ray tells whether it calls any graph.
        writes = self._task["configurable"][READ].args[3].writes
        return self.shown is None or any(not key.startswith("__") for key, _ in writes)

    def state(self) -> dict[str, Any]:
        """Its public keys, as that node found them."""
        return read_state(self._task, self._loop.stream_keys)

    def channel(self, key: str) -> object:
        """That of a key which it saves and, unless it is the root, returns. Otherwise None."""
        is_returned = key in self._loop.output_keys or not self._loop.is_nested
        if not is_returned or key in self.unsaved_keys:
            return None
        return self._loop.channels.get(key)

    @property
    def unsaved_keys(self) -> set[str]:
        """Those that LangGraph keeps out of checkpoints, such as one for a client or a secret."""
        return {k for k, it in self._loop.channels.items() if isinstance(it, UntrackedValue)}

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
    while CALL in config.get("configurable", {}):
        levels.append(innermost_level(config))
        config = levels[-1].config
    return levels[::-1]


def innermost_level(config: Any) -> Level:
    """The graph whose task this config belongs to."""
    loop = _loop_behind(config["configurable"][CALL])
    return Level(config["metadata"]["langgraph_node"], config, loop)


def channel_below(nodes: Mapping[str, Any], path: Sequence[str]) -> object:
    """That of the key which ends `path`, in the graph that x-ray shows for the nodes before it."""
    graph: Any = None
    for name in path[:-1]:
        if not (name in nodes and nodes[name].subgraphs):
            return None
        nodes = (graph := nodes[name].subgraphs[0]).nodes
    return graph and graph.channels.get(path[-1])


def loops_around(config: Any = None) -> Iterator[Any]:
    """LangGraph's loop for each graph around a task, from the inside out."""
    config = current_config() if config is None else config
    while call := config.get("configurable", {}).get(CALL):
        yield (loop := _loop_behind(call))
        config = loop.config


def outermost_loop(config: Any = None) -> Any:
    *_, root = loops_around(config)
    return root


def _position(path: Sequence[Any]) -> str:
    kind, which, *more = path
    if isinstance(which, tuple | list):  # a `@task`: the path of its caller, and its number there
        return f"{kind} {_position(which)} {more[0] % TASKS_PER_TRY:010}"
    return f"{kind} {which:010}" if isinstance(which, int) else f"{kind} {which}"


def _loop_behind(call: Any) -> Any:
    if inspect.isfunction(call):  # a node with a `timeout` has a guard around it
        call = inspect.getclosurevars(call).nonlocals["call"]
    return call.keywords["schedule_task"].__self__
