"""Recognising a call when the work around it is started afresh.

Nothing of a failed attempt is resumed, so its task ids are of no use. The nth call of one kind in
an attempt is taken to be the nth of that kind in the attempt before.
"""

import json
import uuid
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import count

from langgraph.checkpoint.memory import InMemorySaver

from agentpatterns._approval.thread import Thread
from agentpatterns._core.config import configured, setting
from agentpatterns._core.engine_pauses import node_path
from agentpatterns._core.flow import Flow

_ATTEMPTS = "__agentpatterns_attempts"


@dataclass(frozen=True)
class _Attempt:
    series: str
    number: int | str
    path: list[str]
    is_action: bool
    # Without a checkpointer nothing pauses, so the attempt can keep its count in memory.
    in_memory: Thread = field(default_factory=lambda: Thread(InMemorySaver(), ""))


def digest(*parts: object) -> str:
    """A UUID that depends only on `parts`. Payment services take one as an idempotency key."""
    try:
        text = json.dumps(parts, sort_keys=True, default=repr)
    except TypeError:  # keys that JSON cannot write or sort
        text = ascii(parts)
    return str(uuid.uuid5(uuid.NAMESPACE_OID, text))


def attempt(series: str, number: int) -> AbstractContextManager[None]:
    """Mark the block as one try at work that is started afresh when it fails.

    A request that was decided in an earlier try keeps its decision and its idempotency key.

    Args:
        series: The same for every try at this work, and different for any other work.
        number: Different for each try, and the same when a paused try is resumed.
    """
    this = _Attempt(series, number, node_path(), is_action=False)
    return configured(configurable={_ATTEMPTS: (*setting(_ATTEMPTS, ()), this)})


def attempt_at_action(key: str) -> AbstractContextManager[None]:
    """Mark the block as a run of the action that has this key, which alone identifies it."""
    this = _Attempt(key, setting("checkpoint_ns"), [], is_action=True)
    return configured(configurable={_ATTEMPTS: (this,)})


def may_start_afresh() -> bool:
    return bool(setting(_ATTEMPTS))


def is_in_action() -> bool:
    return any(enclosing.is_action for enclosing in setting(_ATTEMPTS, ()))


def lasting_identity(kind: object, own: str) -> Flow[str]:
    """An identity that this call has in every attempt. `own` is the one that it has in this."""
    attempts: tuple[_Attempt, ...] = setting(_ATTEMPTS, ())
    if not attempts:
        return own
    # An inner series is itself a call of the attempt around it.
    calls = [*((inner.path, inner.series) for inner in attempts[1:]), ([node_path(), kind], own)]
    identity = digest(str(setting("thread_id")), attempts[0].series)
    for enclosing, (what, which) in zip(attempts, calls, strict=True):
        thread = Thread.current() or enclosing.in_memory
        place = yield from _place(thread, digest(identity, what, enclosing.number), which)
        identity = digest(identity, what, place)
    return identity


def _place(thread: Thread, title: str, call: str) -> Flow[int]:
    """How many calls were entered on the page before this one."""
    page = thread.page(title)
    taken = yield from page.read()
    places = count()
    while True:
        place = str(next(places))
        if (taken.get(place) or (yield from page.claim(place, call))) == call:
            return int(place)
