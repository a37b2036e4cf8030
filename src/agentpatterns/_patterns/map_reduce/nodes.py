"""The map's own nodes: `split` fans out, and `reduce` fans in."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Annotated, Any

from pydantic import BaseModel

from agentpatterns._base.errors import InvalidInputError
from agentpatterns._base.flow import Flow
from agentpatterns._base.outcome import Outcome, outcome
from agentpatterns._core.builder.node import Next, NodeContext
from agentpatterns._core.limits.stop import Stop
from agentpatterns._core.limits.visibility import keep_off_stream
from agentpatterns._core.steps.result import read_writes
from agentpatterns._core.steps.spec import Var
from agentpatterns._langgraph.graphs import overwritten
from agentpatterns._patterns.map_reduce.batch import unless_stopped, working
from agentpatterns._patterns.map_reduce.progress import Tally, joined
from agentpatterns._patterns.map_reduce.scheduler import Scheduler
from agentpatterns._patterns.map_reduce.stage import Stage
from agentpatterns._patterns.map_reduce.worker import Worker

MAPPED = Var[list[Tally]]("_mapped", [], Annotated[list, operator.add])
MERGED = Var[list[Tally]]("_merged", [], Annotated[list, operator.add])

# Each can be iterated, but over characters, keys or fields, which nobody means by "the items".
_SINGLE_VALUES = (str, bytes, bytearray, Mapping, BaseModel)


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
    scheduler: Callable[[], Scheduler]
    max_items: int
    input_key: str
    output_key: str

    def split(self, ctx: NodeContext) -> Next:
        state = ctx.keys.typed(ctx.state)
        if self.input_key not in state:
            raise InvalidInputError(
                f"The state has no {self.input_key!r}. Pass the items under that key (each "
                "enclosing graph needs it in its state schema too), or name theirs with input_key=."
            )
        items = read_items(state[self.input_key], key=self.input_key, max_items=self.max_items)
        return self.mapping.sends(ctx, items) or "reduce"

    def reduce(self, ctx: NodeContext) -> Flow[Next]:
        mapped = joined(ctx[MAPPED])
        level = joined(ctx[MERGED]) if self.tree and ctx[MERGED] else None
        values = (level or mapped)["values"]
        try:
            if level and level["stopped_by"]:
                raise Stop(level["stopped_by"])
            if self.tree and len(values) > self.tree.fan_in:
                ctx.reset(MERGED)
                return self.tree.stage.sends(ctx, _groups(values, self.tree.fan_in))
            result, ending = (yield from self._last_call(ctx, values)), _ending(mapped)
        except Stop as stop:
            ending = _ending({**mapped, "stopped_by": stop.reason})
            result, ending["unreduced"] = None, mapped["values"]
        self._write_result(ctx, result)
        _pass_up_approvals(ctx, mapped["values"])
        return ending

    def _last_call(self, ctx: NodeContext, values: list[Any]) -> Flow[Any]:
        if self.reducer is None:
            return values
        with working(ctx.invocation.shared(self.scheduler)):
            return unless_stopped((yield from self.reducer.run(values)))

    def _write_result(self, ctx: NodeContext, result: Any) -> None:
        if result is None and ctx.keys.reducers[self.output_key]:
            return  # there is nothing to add
        if self.output_key != "messages":
            keep_off_stream(result)
        ctx.keep(read_writes([(self.output_key, result)], ctx.keys, ctx.state, ctx.node))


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


def _pass_up_approvals(ctx: NodeContext, values: Sequence[Any]) -> None:
    """So that an enclosing guard does not repeat what a person approved in a mapper."""
    outcomes = (value.get("outcome") for value in values if isinstance(value, dict))
    approvals = [a for o in outcomes if isinstance(o, dict) for a in o.get("approvals", ())]
    if approvals:
        ctx.pass_up({"approvals": approvals})


def read_items(given: Any, *, key: str, max_items: int) -> Sequence[Any]:
    """The items as a sequence that a checkpointer can store. An endless iterator is refused."""
    if isinstance(given, _SINGLE_VALUES) or not isinstance(given, Iterable):
        what = "None" if given is None else f"a {type(given).__name__}"
        raise InvalidInputError(
            f"{key!r} must be a list of items, not {what}. For a single item, pass [item]."
        )
    items = given if isinstance(given, list | tuple) else list(islice(given, max_items + 1))
    if len(items) > max_items:
        raise InvalidInputError(
            f"{key!r} has more than {max_items:,} items. Pass fewer, or raise max_items=."
        )
    return items


def read_input(write: Any, *, key: str, max_items: int) -> Any:
    """Like `read_items`, for a run's input, where an `Overwrite` may stand for them."""
    return write if overwritten(write)[0] else read_items(write, key=key, max_items=max_items)
