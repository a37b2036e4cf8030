"""The map's own nodes: `split` fans out, and `reduce` fans in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from agentpatterns._core.errors import InvalidInputError
from agentpatterns._core.flow import Flow
from agentpatterns._core.outcome import Outcome, outcome
from agentpatterns._core.steps.updates import read_writes
from agentpatterns._core.stop import Stop
from agentpatterns._core.turn import Next, Turn
from agentpatterns._core.voice import keep_off_stream
from agentpatterns._patterns.map_reduce.batch import unless_stopped, working
from agentpatterns._patterns.map_reduce.items import read_items
from agentpatterns._patterns.map_reduce.stage import Stage
from agentpatterns._patterns.map_reduce.tally import Tally, joined
from agentpatterns._patterns.map_reduce.traffic import Traffic
from agentpatterns._patterns.map_reduce.worker import Worker

MAPPED = "_mapped"
MERGED = "_merged"


@dataclass(frozen=True)
class Tree:
    """The levels of reducer calls below the last one."""

    stage: Stage
    fan_in: int


@dataclass(frozen=True)
class MapReduce:
    mapping: Stage
    reducer: Worker | None
    tree: Tree | None
    traffic: Callable[[], Traffic]
    max_items: int
    input_key: str
    output_key: str

    def split(self, turn: Turn) -> Next:
        state = turn.keys.typed(turn.state)
        if self.input_key not in state:
            raise InvalidInputError(
                f"The state has no {self.input_key!r}. Pass the items under that key (each "
                "enclosing graph needs it in its state schema too), or name theirs with input_key=."
            )
        items = read_items(state[self.input_key], key=self.input_key, max_items=self.max_items)
        return self.mapping.sends(turn, items) or "reduce"

    def reduce(self, turn: Turn) -> Flow[Next]:
        mapped = joined(turn[MAPPED])
        level = joined(turn[MERGED]) if self.tree and turn[MERGED] else None
        values = (level or mapped)["values"]
        try:
            if level and level["stopped_by"]:
                raise Stop(level["stopped_by"])
            if self.tree and len(values) > self.tree.fan_in:
                turn.reset(MERGED)
                return self.tree.stage.sends(turn, _groups(values, self.tree.fan_in))
            result, ending = (yield from self._last_call(turn, values)), _ending(mapped)
        except Stop as stop:
            ending = _ending({**mapped, "stopped_by": stop.reason})
            result, ending["unreduced"] = None, mapped["values"]
        self._write_result(turn, result)
        _pass_up_approvals(turn, mapped["values"])
        return ending

    def _last_call(self, turn: Turn, values: list[Any]) -> Flow[Any]:
        if self.reducer is None:
            return values
        with working(turn.run.shared(self.traffic)):
            return unless_stopped((yield from self.reducer.run(values)))

    def _write_result(self, turn: Turn, result: Any) -> None:
        if result is None and turn.keys.reducers[self.output_key]:
            return  # there is nothing to add
        if self.output_key != "messages":
            keep_off_stream(result)
        turn.commit(read_writes([(self.output_key, result)], turn.keys, turn.state, turn.node))


def _groups(values: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [values[start : start + size] for start in range(0, len(values), size)]


def _ending(mapped: Tally) -> Outcome:
    errors = mapped["errors"]
    if limit := mapped["stopped_by"]:
        return outcome("exhausted", limit, errors=errors, unfinished=mapped["unfinished"])
    if not errors:
        return outcome("ok", errors=errors)
    reason = f"{len(errors)} of {len(errors) + len(mapped['values'])} items failed"
    return outcome("partial" if mapped["values"] else "failed", reason, errors=errors)


def _pass_up_approvals(turn: Turn, values: Sequence[Any]) -> None:
    """So that an enclosing guard does not repeat what a person approved in a mapper."""
    outcomes = (value.get("outcome") for value in values if isinstance(value, dict))
    approvals = [a for o in outcomes if isinstance(o, dict) for a in o.get("approvals", ())]
    if approvals:
        turn.pass_up({"approvals": approvals})
