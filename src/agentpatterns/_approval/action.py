"""What a gate does with a verdict, whether it paused for it or filed the request."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from agentpatterns._approval.attempts import attempt_at_action
from agentpatterns._approval.decisions import EXPIRED, Decision, refuse
from agentpatterns._approval.keys import using_key
from agentpatterns._core.flow import Flow
from agentpatterns._core.outcome import Outcome, outcome
from agentpatterns._core.result import Result
from agentpatterns._core.state import Keys
from agentpatterns._core.turn import Turn
from agentpatterns._models.structured import problems_of


def rejection_in(decision: Decision) -> Outcome | None:
    """How the gate ends, unless the decision lets the action run."""
    if decision["type"] in ("approve", "edit"):
        return None
    return outcome("rejected", EXPIRED if decision["type"] == EXPIRED else decision.get("message"))


def approved_args(args: Mapping[str, Any], decision: Decision) -> dict[str, Any]:
    return {**args, **decision.get("edited_action", {}).get("args", {})}


def check_edit(keys: Keys, state: Mapping[str, Any], edits: Mapping[str, Any]) -> None:
    """Refuse what a Pydantic state would, while the reviewer can still correct it."""
    try:
        keys.view({**state, **edits})
    except ValidationError as error:
        refuse(f"The edited arguments do not fit the state: {'; '.join(problems_of(error))}")


def run_action(turn: Turn, key: str, overlay: Mapping[str, Any]) -> Flow[Result]:
    with using_key(key), attempt_at_action(key):
        return (yield from turn.run_step(overlay))
