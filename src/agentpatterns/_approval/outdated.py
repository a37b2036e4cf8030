"""Refusing a yes once `Command(update=...)` has changed what the request described.

The request keeps its id through such an update, so nothing else tells the old from the new.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from agentpatterns._approval.decisions import (
    CheckedDecision,
    InvalidDecisionError,
    Request,
    lets_it_run,
)
from agentpatterns._base.flow import Flow
from agentpatterns._base.stored import ENTRY, UPDATES_SEEN
from agentpatterns._base.values import same
from agentpatterns._core.state.keys import READ_ENCLOSING
from agentpatterns._langgraph.command_updates import CommandUpdates
from agentpatterns._langgraph.records import Claims


@dataclass(frozen=True)
class Undo:
    """Takes the updates of `keys` out of a state. By default it leaves the state as it is."""

    keys: Collection[str] = ()
    before: Mapping[str, Any] = field(default_factory=dict)
    came_with_decision: bool = False

    def __call__(self, state: Mapping[str, Any]) -> dict[str, Any]:
        return {**{k: v for k, v in state.items() if k not in self.keys}, **self.before}


Describe: TypeAlias = Callable[[Undo], Flow[str]]


class OutdatedRequestError(InvalidDecisionError):
    """It names its request, as one resume may carry on the tasks of several."""

    request_id = ""


def note_updates_so_far(claims: Claims) -> Flow[None]:
    """A nested graph makes a new request in the superstep of earlier updates, and knows of them."""
    updates = CommandUpdates()
    if updates.keys and not updates.are_own:
        yield from claims.claim(f"{UPDATES_SEEN}{len(updates.keys)}", True)


def refuse_if_outdated(
    id: str, request: Request, decision: CheckedDecision, claims: Claims, describe: Describe
) -> Flow[None]:
    """With no update since the request was made or last checked, `describe` is not called."""
    updates = CommandUpdates()
    if not (updates.keys and lets_it_run(decision)):
        return
    count, record = len(updates.keys), (yield from claims.read())
    seen = next((n for n in range(count, 0, -1) if f"{UPDATES_SEEN}{n}" in record), 0)
    if seen == count:
        return
    keys, shown = set(updates.keys[seen:]), record[ENTRY]["request"] if ENTRY in record else request
    if (yield from describe(Undo())) != shown["description"]:
        before = yield from updates.values_before(keys)
        undo = Undo(keys, before, came_with_decision=count - seen <= updates.sent_now)
        if (yield from _is_due_to_updates(updates, undo, describe)):
            error = OutdatedRequestError(
                f"Command(update=...) has changed {sorted(keys)}, and request {id!r} no longer "
                "describes what would run, so nothing ran. The update was kept, so do not send "
                "it again. Reject the request, or make the change with update_state, after which "
                "the run asks again."
            )
            error.request_id = id
            raise error
    yield from claims.claim(f"{UPDATES_SEEN}{count}", True)


def _is_due_to_updates(updates: CommandUpdates, undo: Undo, describe: Describe) -> Flow[bool]:
    """A description also changes by itself, if it has the time or a model's words."""
    read_enclosing, was_read = READ_ENCLOSING.get(), updates.are_own

    def read_as_before(key: str, default: Any) -> Any:
        # A nested graph keeps its own state, and sees an update only of a key that it lacks.
        nonlocal was_read
        value = read_enclosing(key, default)
        if not (key in undo.keys and same(value, updates.value_now(key))):
            return value
        was_read = True
        return undo.before.get(key, default)

    def as_before() -> Flow[str]:
        with READ_ENCLOSING.set(read_as_before):
            return (yield from describe(undo if updates.are_own else Undo()))

    before = yield from as_before()
    if not was_read or (yield from describe(Undo())) == before:
        return False
    # If no two are alike there is no telling, and only the decider's own update is trusted.
    return not undo.came_with_decision or (yield from as_before()) == before
