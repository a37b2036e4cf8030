"""Refusing a yes once `Command(update=...)` has changed what the request described.

The request keeps its id through such an update, so nothing else tells the old from the new.
"""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from agentpatterns._approval.decisions import (
    CheckedDecision,
    InvalidDecisionError,
    Request,
    lets_it_run,
)
from agentpatterns._base.errors import MisuseError
from agentpatterns._base.flow import Flow
from agentpatterns._base.scope import current_config
from agentpatterns._base.stored import ENTRY, UPDATES_SEEN
from agentpatterns._base.values import same
from agentpatterns._core.state.keys import READ_ENCLOSING
from agentpatterns._langgraph.command_updates import CommandUpdates
from agentpatterns._langgraph.editing import is_plain_replay, own_state_was_updated
from agentpatterns._langgraph.levels import innermost_level
from agentpatterns._langgraph.records import Claims


@dataclass(frozen=True)
class Undo:
    """Takes the updates of `keys` out of a state. By default it leaves the state as it is."""

    keys: Collection[str] = ()
    before: Mapping[str, Any] = field(default_factory=dict)
    came_with_decision: bool = False

    def __call__(self, state: Mapping[str, Any]) -> dict[str, Any]:
        return {**{k: v for k, v in state.items() if k not in self.keys}, **self.before}


@dataclass(frozen=True)
class Describer:
    """Makes a request's description again, from what `state` gives."""

    state: Callable[[Undo], Any]
    describe: Callable[[Any], Flow[str]]

    def now(self) -> Flow[str]:
        return self.describe(self.state(Undo()))


class OutdatedRequestError(InvalidDecisionError):
    """It names its request, as one resume may carry on the tasks of several."""

    request_id = ""


def as_shown(
    request: Request, record: Mapping[str, Any], describer: Describer | None
) -> Flow[Request]:
    """After `update_state` the run asks again, under a new id, and describes the new state."""
    if not (describer and own_state_was_updated()):
        return request
    if ENTRY in record:
        return {**request, "description": record[ENTRY]["request"]["description"]}
    return {**request, "description": (yield from describer.now())}


def refuse_unless_still_exempt(name: str, is_exempt: Callable[[], Flow[bool]]) -> Flow[None]:
    """An action that `when` let through may pause or raise, and go on with an updated state."""
    was_waiting = innermost_level(current_config()).loaded_metadata is not None
    if own_state_was_updated():
        may_differ = bool(CommandUpdates().keys) or not (yield from is_plain_replay())
    else:
        may_differ = was_waiting and bool(CommandUpdates().keys)
    if may_differ and not (yield from is_exempt()):
        raise MisuseError(
            f"{name!r} began without a review, but after an update or a replay it now needs "
            "approval, so it did not go on. Take any change back with update_state, or send a new "
            "message to have it reviewed."
        )


def note_updates_so_far(claims: Claims) -> Flow[None]:
    """A nested graph makes a new request in the superstep of earlier updates, and knows of them."""
    updates = CommandUpdates()
    if updates.keys and not updates.are_own:
        yield from claims.claim(f"{UPDATES_SEEN}{len(updates.keys)}", True)


def refuse_if_outdated(
    id: str,
    request: Request,
    decision: CheckedDecision,
    claims: Claims,
    describer: Describer | None,
) -> Flow[None]:
    """With no update since the request was made or last checked, nothing is described."""
    updates = CommandUpdates()
    if not (describer and updates.keys and lets_it_run(decision)):
        return
    count, record = len(updates.keys), (yield from claims.read())
    seen = next((n for n in range(count, 0, -1) if f"{UPDATES_SEEN}{n}" in record), 0)
    if seen == count:
        return
    keys = set(updates.keys[seen:])
    if (now := (yield from describer.now())) != request["description"]:
        before = yield from updates.values_after(seen, keys)
        undo = Undo(keys, before, came_with_decision=count - seen <= updates.sent_now)
        if (yield from _is_due_to_updates(updates, undo, describer, now)):
            error = OutdatedRequestError(
                f"Command(update=...) has changed {sorted(keys)}, and request {id!r} no longer "
                "describes what would run, so nothing ran. The update was kept, so do not send "
                "it again. Reject the request, or make the change with update_state, after which "
                "the run asks again."
            )
            error.request_id = id
            raise error
    yield from claims.claim(f"{UPDATES_SEEN}{count}", True)


def _is_due_to_updates(
    updates: CommandUpdates, undo: Undo, describer: Describer, now: str
) -> Flow[bool]:
    """A description also changes by itself, if it has the time or a model's words."""
    read_enclosing = READ_ENCLOSING.get()

    def read_as_before(key: str, default: Any) -> Any:
        # A nested graph keeps its own state, and sees an update only of a key that it lacks.
        value = read_enclosing(key, default)
        is_updated = key in undo.keys and same(value, updates.value_now(key))
        return undo.before.get(key, default) if is_updated else value

    after = describer.state(Undo())
    with READ_ENCLOSING.set(read_as_before):
        before = describer.state(undo if updates.are_own else Undo())
        with suppress(Exception):  # it has read a change, or needs a real state
            yield from describer.describe(probe := _Probe(before, after))
            if not probe.was_stopped:
                return False
        return (yield from describer.describe(before)) != now


class _Probe:
    """Stands in for two states, and raises at a read that would tell them apart.

    It inherits from neither `dict` nor the user's class, which C code could read unnoticed.
    """

    def __init__(self, *states: Any) -> None:
        self._states, self.was_stopped = states, False

    def __getattribute__(self, name: str) -> Any:
        if name in ("_states", "_read", "was_stopped", "get"):
            return super().__getattribute__(name)
        return self._read(lambda state: getattr(state, name))  # also `__class__`, for `isinstance`

    def __getitem__(self, key: str) -> Any:
        return self._read(lambda state: state[key])

    def __contains__(self, key: str) -> Any:
        return self._read(lambda state: key in state)

    def __repr__(self) -> str:
        return str(self._read(repr))

    def get(self, key: str, default: Any = None) -> Any:
        return self._read(lambda state: state.get(key, default))

    def _read(self, read: Callable[[Any], Any]) -> Any:
        with suppress(Exception):
            before, after = map(read, self._states)
            if same(before, after):
                return after
        self.was_stopped = True  # the reader may catch the error
        raise LookupError("An update may have changed this part of the state.")
