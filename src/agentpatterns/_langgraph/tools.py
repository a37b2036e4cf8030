"""How a `ToolNode` runs tools, and how to keep apart the patterns that its calls run.

Those calls share a task, and LangGraph numbers a task's graphs in the order that they start. A
resume that starts them in another order gives each the checkpoint, and the approval, of another.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.messages import ToolCall
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.pregel import Pregel

from agentpatterns._base.scope import configured, current_config
from agentpatterns._langgraph.tasks import SCRATCHPAD, calling_node, channels_of_caller, read_state

_CALL_ID = "lc_tool_call_id"
_NUMBERS_PER_CALL = 1_000_000  # and the first million are left to foreign graphs

# By a function that lives as long as one run of a task, and then by the position of a call.
_started: WeakKeyDictionary[Any, defaultdict[int, Iterator[int]]] = WeakKeyDictionary()


def running_tool_call(config: Mapping[str, Any] | None = None) -> str | None:
    """The id of the innermost tool call that a `ToolNode` or a tool agent is running."""
    metadata = (current_config() if config is None else config).get("metadata", {})
    call_id: str | None = metadata.get(_CALL_ID)
    return call_id


def is_in_tool_run() -> bool:
    """Whether the caller is a tool, however that was invoked. Only a handler's `tool_runs` tell."""
    manager = current_config().get("callbacks")
    return isinstance(manager, BaseCallbackManager) and any(
        manager.parent_run_id in getattr(handler, "tool_runs", ()) for handler in manager.handlers
    )


def as_tool_call(call_id: str | None) -> AbstractContextManager[None]:
    """Mark the block as a `ToolNode` marks a call that it runs."""
    return configured(metadata={_CALL_ID: call_id})


def messages_of_caller(config: Any) -> Any:
    """The `messages` of the graph whose task this config belongs to, which may have none."""
    return read_state(config, channels_of_caller(config).keys() & {"messages"}).get("messages", ())


def number_by_call(caller: Mapping[str, Any]) -> int | None:
    """The number of a graph that a tool call runs, if other calls share its task."""
    if (position := _position_among_siblings(caller)) is None:
        return None
    scratchpad = caller["configurable"][SCRATCHPAD]
    started = _started.setdefault(scratchpad.get_null_resume, defaultdict(count))
    return (position + 1) * _NUMBERS_PER_CALL + next(started[position])


def _position_among_siblings(caller: Mapping[str, Any]) -> int | None:
    """Only a call that is in the task's state is sure to be made again when that is resumed."""
    call_id = running_tool_call(caller)
    if call_id is None or calling_node(caller) is None:
        return None
    messages = messages_of_caller(caller)
    for message in reversed(messages if isinstance(messages, list) else []):
        if ids := [call["id"] for call in getattr(message, "tool_calls", ())]:
            return ids.index(call_id) if call_id in ids and len(ids) > 1 else None
    return None


def tools_of(graph: object) -> list[BaseTool]:
    """The tools in a compiled graph's own `ToolNode`s, as `create_agent`'s has one."""
    actions = [node.bound for node in graph.nodes.values()] if isinstance(graph, Pregel) else []
    return [tool for a in actions if isinstance(a, ToolNode) for tool in a.tools_by_name.values()]


def sees_state(node: ToolNode, tool: str) -> bool:
    """Whether a tool takes the state, a key of it, or a runtime that holds it."""
    injected = node._injected_args[tool]
    return bool(injected.state or injected.runtime)


def with_injected_arguments(
    node: ToolNode, call: ToolCall, runtime: ToolRuntime[Any, Any]
) -> ToolCall:
    """`call` with the state, store and runtime that its tool takes, and none that a model forged.

    Invoking the node would also start a thread for each call, and refuse a bare `Command`.
    """
    return node._inject_tool_args(call, runtime)
