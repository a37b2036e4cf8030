"""Idempotency keys: made in the superstep before a call, stored, and set while it runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from langchain_core.messages import ToolCall

from agentpatterns._base.errors import MisuseError
from agentpatterns._base.flow import Flow
from agentpatterns._base.scope import ScopeKey, current_config, setting
from agentpatterns._core.turns.attempts import digest, is_in_action, lasting_identity
from agentpatterns._langgraph.tasks import calling_node, node_path, task_namespace
from agentpatterns._langgraph.tools import messages_of_caller, running_tool_call

T = TypeVar("T")

_KEY: "ScopeKey[_KeyInUse | None]" = ScopeKey(None)
# The map items between the call and this task.
_ITEMS = ScopeKey[tuple[tuple[list[str], int], ...]](())


@dataclass(frozen=True)
class _KeyInUse:
    key: str
    namespace: str
    tool_call_id: str | None


def idempotency_key() -> str:
    """A key that is the same on every replay of this tool call or action, and unlike any other's.

    A process can die after an effect and before its checkpoint, and the call then runs again. Pass
    the key to the service that has the effect, or store it under a unique constraint, and the
    effect happens once.

    An approved action keeps its key through a resume, `resolve_approval(retry=True)` and the
    retries of `with_recovery`. All its steps share that key, so add a suffix for each of several
    effects. Each tool call inside it has a key of its own, which it keeps as long as the model
    asks for the same tool with the same arguments. So has each item of a map inside an action or
    a tool, by its position among the items.

    A call that needs no approval keeps its key once the step before it has been checkpointed:
    `durability="sync"` makes sure of that. A call that is made anew, after a rewind for instance,
    has a new key.

    Returns:
        A UUID, as text.

    Raises:
        AgentPatternsError: Outside a gate's action and a tool that a graph runs (a tool agent,
            `create_agent` or a `ToolNode`).

    Example:
        >>> from agentpatterns import make_approval_gate
        >>> paid = {}
        >>> def pay(state):
        ...     paid.setdefault(idempotency_key(), 450)
        >>> _ = make_approval_gate(pay, when=lambda state: False).invoke({"messages": "Refund me"})
        >>> list(paid.values())
        [450]
    """
    key, items = _key_of_call(), _ITEMS.get()
    return digest(key, items) if items else key


def _key_of_call() -> str:
    in_use = _KEY.get()
    call_id = running_tool_call()
    if in_use is None:
        if call_id is None or calling_node(current_config()) is None:
            raise MisuseError(
                "idempotency_key() works only inside an approval gate's action, or inside a tool "
                "that a graph is running."
            )
        return key_in_task(call_id)
    is_own_call = (in_use.namespace, in_use.tool_call_id) == (task_namespace(), call_id)
    if call_id is None or is_own_call:
        return in_use.key
    return digest(in_use.key, node_path(), _foreign_call(call_id))


def key_in_task(*call: object) -> str:
    """A key for a call that this task plans. Each task has a namespace that no other has."""
    return digest(str(setting("thread_id")), task_namespace(), *call)


def key_for_call(call: ToolCall, *, is_reviewed: bool = False) -> Flow[str]:
    """A tool call's key. If an approval covers the call, the key lasts through every retry."""
    kind = [call["name"], call["args"]]
    key = key_in_task(call["id"], kind)
    return (yield from lasting_identity(kind, key)) if is_reviewed or is_in_action() else key


@contextmanager
def using_key(key: str, tool_call_id: str | None = None) -> Iterator[None]:
    """Have `idempotency_key()` give `key` in the tool call or action that the block runs."""
    in_use = _KeyInUse(key, task_namespace(), tool_call_id or running_tool_call())
    with _KEY.set(in_use), _ITEMS.set(()):
        yield


def has_key() -> bool:
    return _KEY.get() is not None or running_tool_call() is not None


def as_item(index: int, work: Flow[T]) -> Flow[T]:
    """Give one item of a map a key of its own, or a service would take them all for the first."""
    with _ITEMS.set((*_ITEMS.get(), (node_path(), index))):
        return (yield from work)


def _foreign_call(call_id: str) -> object:
    """What a `ToolNode` is running. Its id will not do: models both reuse ids and make new ones."""
    config = current_config()  # of the `ToolNode`, or of any graph that its tool has called
    calls = [call for m in messages_of_caller(config) for call in getattr(m, "tool_calls", ())]
    while calls and calls[-1]["id"] != call_id:
        calls.pop()
    asked = [(call["name"], call["args"]) for call in calls]
    return (asked[-1], asked.count(asked[-1])) if asked else call_id
