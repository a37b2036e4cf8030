"""What a gate does with a verdict, whether it paused for it or filed the request."""

from collections.abc import Mapping
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from agentpatterns._approval.attempts import attempt_at_action
from agentpatterns._approval.decisions import EXPIRED, Decision, refuse
from agentpatterns._approval.keys import using_key
from agentpatterns._checks.witness import report_gate
from agentpatterns._core.flow import Flow
from agentpatterns._core.outcome import Outcome, outcome
from agentpatterns._core.state.keys import Keys
from agentpatterns._core.steps.result import Result
from agentpatterns._core.turn import Turn
from agentpatterns._models.structured import problems_of


def rejection_in(decision: Decision) -> Outcome | None:
    """How the gate ends, unless the decision lets the action run."""
    if decision["type"] in ("approve", "edit"):
        return None
    return outcome("rejected", EXPIRED if decision["type"] == EXPIRED else decision.get("message"))


def approved_args(keys: Keys, args: Mapping[str, Any], decision: Decision) -> dict[str, Any]:
    return {**args, **_typed(keys, decision.get("edited_action", {}).get("args", {}))}


def check_edit(keys: Keys, state: Mapping[str, Any], edits: Mapping[str, Any]) -> None:
    """Refuse values that do not fit the state, while the reviewer can still correct it."""
    try:
        keys.view({**state, **_typed(keys, edits)})
    except ValidationError as error:
        refuse(f"The edited arguments do not fit the state: {'; '.join(problems_of(error))}")


def run_action(turn: Turn, key: str, overlay: Mapping[str, Any]) -> Flow[Result]:
    report_gate()
    with using_key(key), attempt_at_action(key):
        return (yield from turn.run_step(overlay))


def _typed(keys: Keys, edits: Mapping[str, Any]) -> dict[str, Any]:
    """Each value in its key's type: a form sends `"600"` for an `int` or a `Decimal`."""
    typed = dict(edits)
    for key, value in edits.items():
        try:
            converted = TypeAdapter(keys.hints[key]).validate_python(value)
        except PydanticUserError:  # a type that Pydantic cannot check
            continue
        except ValidationError as error:
            refuse(f"The edited {key!r} does not fit the state: {'; '.join(problems_of(error))}")
        is_int_for_float = isinstance(value, int) and isinstance(converted, float)
        typed[key] = value if is_int_for_float else converted
    return typed
