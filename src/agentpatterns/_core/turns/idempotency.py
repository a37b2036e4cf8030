"""Idempotency keys: made in the superstep before a call, stored, and set while it runs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple, TypeVar

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolCall, ToolMessage, get_notification_metadata

from agentpatterns._base.errors import MisuseError
from agentpatterns._base.flow import Flow
from agentpatterns._base.scope import ScopeKey, current_config, setting
from agentpatterns._base.stored import FORMAT_KEY
from agentpatterns._core.turns.attempts import (
    at_place,
    digest,
    has_place,
    is_in_action,
    key_from_step,
    lasting_identity,
    place_of_graph,
)
from agentpatterns._core.turns.finished_work import turn_mark
from agentpatterns._langgraph.fan_out import numbering_afresh
from agentpatterns._langgraph.levels import Level, enclosing_levels
from agentpatterns._langgraph.runs import checkpoints_saved
from agentpatterns._langgraph.tasks import (
    calling_node,
    checkpointer_of,
    graph_namespace,
    node_path,
    task_namespace,
)
from agentpatterns._langgraph.tools import messages_of_caller, running_tool_call

T = TypeVar("T")

_KEY: "ScopeKey[_KeyInUse | None]" = ScopeKey(None)
# The map items between the call and this task.
_ITEMS = ScopeKey[tuple[tuple[list[str], int], ...]](())


@dataclass(frozen=True)
class _KeyInUse:
    key: str
    depth: int  # in graphs, so a `@task` has that of the node that calls it
    tool_call_id: str | None


def idempotency_key() -> str:
    """A key that is the same on every replay of this tool call or action, and unlike any other's.

    A process can die after an effect and before its checkpoint, and the call then runs again. Pass
    the key to the service that has the effect, or store it under a unique constraint, and the
    effect happens once.

    A tool gets the same key when it is called again with equal arguments by the same run of an
    agent: when `invoke(None, config)` carries on after a crash (unless `durability="exit"`, or
    the agent has `checkpointer=False`), in a retry of `with_recovery`, and when the model repeats a
    call that raised. It gets another key for equal calls in one reply, for an equal call after a
    success that the model saw, for each item of a map, and in each turn. A message that is sent
    again is another turn.

    An approved action keeps its key through a resume, `resolve_approval(retry=True)` and the
    retries of `with_recovery`. All its steps share that key, so add a suffix for each of several
    effects. Each tool call inside it has a key of its own. The same holds for a form's
    `then`, which keeps its key until it has finished or the user changes a field.

    Returns:
        A UUID, as text.

    Raises:
        AgentPatternsError: Outside a gate's action, a form's `then` and a tool that a graph runs
            (a tool agent, `create_agent` or a `ToolNode`).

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
    in_use, call_id = _KEY.get(), running_tool_call()
    if in_use and (call_id is None or is_own_call(call_id)):
        return in_use.key
    if call_id is None or calling_node(current_config()) is None:
        raise MisuseError(
            "idempotency_key() works only inside an approval gate's action, a form's then, or a "
            "tool that a graph is running."
        )
    return key_of_foreign_call(call_id)


def is_own_call(call_id: str) -> bool:
    """Whether the library is making this call, and not a `ToolNode` somewhere below."""
    in_use = _KEY.get()
    return bool(
        in_use and in_use.tool_call_id == call_id and in_use.depth == len(enclosing_levels())
    )


def key_in_task(*call: object) -> str:
    """A key for a call that this task plans. Each task has a namespace that no other has."""
    return digest(str(setting("thread_id")), task_namespace(), *call)


def place_of_run() -> str:
    """What tells this run of a pattern from all others. An agent stores it for its later calls."""
    return place_of_graph() or key_in_task()


class Asked(NamedTuple):
    """One reply's calls, and the results that they have so far, by call id."""

    calls: Sequence[ToolCall]
    results: Mapping[Any, ToolMessage]


class CallKey(NamedTuple):
    """`repeats` counts the equal calls before this one that raised, and so had the same key."""

    key: str
    repeats: int


def key_in_loop(place: str, call: ToolCall, replies: Sequence[Asked]) -> CallKey:
    """The key of a call of the last of `replies`, which the agent at `place` has given."""
    number = ordinal_of(call, replies)
    kind = (call["name"], call["args"])
    equal = sum((c["name"], c["args"]) == kind for reply in replies[:-1] for c in reply.calls)
    return CallKey(digest(place, kind, number), max(equal - number, 0))


def ordinal_of(call: ToolCall, replies: Sequence[Asked], *, by_args: bool = True) -> int:
    """The lowest number that no equal call has used up, or holds in the last of `replies`."""

    def is_equal(other: ToolCall) -> bool:
        return other["name"] == call["name"] and (not by_args or other["args"] == call["args"])

    used_up: set[int] = set()
    number = 0
    for reply in replies:
        if equal := list(filter(is_equal, reply.calls)):
            free = (n for n in count() if n not in used_up)
            numbers = {other["id"]: n for other, n in zip(equal, free, strict=False)}
            used_up.update(n for id, n in numbers.items() if _is_final(reply.results.get(id)))
            number = numbers.get(call["id"], number)
    return number


def _is_final(result: ToolMessage | None) -> bool:
    """Whether the model saw a success, or a reviewer's answer in its place."""
    return result is not None and (
        result.status == "success" or bool(get_notification_metadata(result))
    )


def key_for_call(call: ToolCall, own: str, *, is_reviewed: bool = False) -> Flow[str]:
    """`own`, unless an approval covers the call. Its key then lasts as long as the approval."""
    if not (is_reviewed or is_in_action()):
        return own
    return (yield from lasting_identity([call["name"], call["args"]], own))


@contextmanager
def using_key(key: str, tool_call_id: str | None = None, place: str = "") -> Iterator[None]:
    """Have `idempotency_key()` give `key` in the tool call or action that the block runs.

    The keys of the calls below it follow from `place`, which by default is `key` too.
    """
    in_use = _KeyInUse(key, len(enclosing_levels()), tool_call_id or running_tool_call())
    # A call that a model asked for is new in each turn, but an action is part of its step.
    lasting = None if tool_call_id or place else key_from_step() and key
    with _KEY.set(in_use), _ITEMS.set(()), at_place(place or key, lasting):
        yield


class GateListener(BaseCallbackHandler):
    """Learns that a step came to an approval gate or a form's `then`, and must not be repeated."""

    saw_gate = False


def report_gate() -> None:
    """Tell every listener above of an action, which may leave no outcome to tell by."""
    for handler in getattr(current_config().get("callbacks"), "handlers", ()):
        if isinstance(handler, GateListener):
            handler.saw_gate = True


def with_key(key: str, work: Flow[T]) -> Flow[T]:
    """Run a step under a key that an earlier node stored. The agents in it make their own."""
    yield from checkpoints_saved()
    report_gate()
    place = digest(place_of_run(), enclosing_levels()[-1].step, node_path())
    with using_key(key), at_place(place, key):
        return (yield from work)


def has_key() -> bool:
    return has_place() or running_tool_call() is not None


def as_item(index: int, work: Flow[T]) -> Flow[T]:
    """Give one item of a map a key of its own, or a service would take them all for the first."""
    step = enclosing_levels()[-1].step
    # Items that share a task start their graphs in no fixed order, and save none of them.
    with (
        _ITEMS.set((*_ITEMS.get(), (node_path(), index))),
        at_place(digest(place_of_run(), step, index), key_from_step(step, index)),
        nullcontext() if checkpointer_of(current_config()) else numbering_afresh(),
    ):
        return (yield from work)


def key_of_foreign_call(call_id: str) -> str:
    """For a `ToolNode`'s call. Its id will not do: models both reuse ids and make new ones."""
    replies = _replies_up_to(call_id)
    call = _call_in(replies, call_id)
    what = ((call["name"], call["args"]), ordinal_of(call, replies) + 1) if call else call_id
    in_use, levels = _KEY.get(), enclosing_levels()
    if in_use and (is_in_action() or _predates_places(levels[-1])):
        return digest(in_use.key, node_path(), what)
    if call is None or _predates_places(levels[-1]):
        return key_in_task(call_id)
    run = graph_namespace(current_config())
    # A graph with a memory of its own has one namespace in every turn.
    return digest(place_of_graph() or [str(setting("thread_id")), run, _latest_question()], what)


def asked_for(call_id: str) -> ToolCall | None:
    """The call as the model made it, if it is in the `messages` of the `ToolNode`'s graph."""
    return _call_in(_replies_up_to(call_id), call_id)


def _predates_places(level: Level) -> bool:
    """Whether the call is outside any pattern, or was begun by a release that went by its task."""
    if FORMAT_KEY not in current_config().get("metadata", {}):
        return True
    return level.loaded_metadata is not None and FORMAT_KEY not in level.loaded_metadata


def _latest_question() -> str | None:
    return turn_mark(messages_of_caller(current_config()))


def _replies_up_to(call_id: str) -> list[Asked]:
    """From the state of the `ToolNode`, or of any graph that its tool has called."""
    replies: list[Asked] = []
    results: dict[str, ToolMessage] = {}
    for message in messages_of_caller(current_config()):
        if calls := getattr(message, "tool_calls", None):
            replies.append(Asked(calls, results := {}))
        elif isinstance(message, ToolMessage):
            results[message.tool_call_id] = message
    while replies and all(call["id"] != call_id for call in replies[-1].calls):
        replies.pop()
    return replies


def _call_in(replies: Sequence[Asked], call_id: str) -> ToolCall | None:
    return next(c for c in replies[-1].calls if c["id"] == call_id) if replies else None
