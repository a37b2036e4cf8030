"""The map's own nodes: `split` fans out, and `reduce` fans in."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Annotated, Any

from pydantic import BaseModel

from agentpatterns._base.errors import AgentPatternsError, InvalidInputError
from agentpatterns._base.flow import Flow
from agentpatterns._base.outcome import Outcome, amended, outcome
from agentpatterns._core.builder.node import Next, NodeContext
from agentpatterns._core.limits.stop import Stop
from agentpatterns._core.limits.visibility import keep_off_stream
from agentpatterns._core.state.parsed import from_stored
from agentpatterns._core.steps.result import read_writes
from agentpatterns._core.steps.spec import Var
from agentpatterns._langgraph.fan_out import memory_of_run
from agentpatterns._langgraph.graphs import overwritten
from agentpatterns._patterns.map_reduce.batch import working
from agentpatterns._patterns.map_reduce.progress import (
    Tally,
    by_index,
    failures,
    joined,
    with_earlier,
)
from agentpatterns._patterns.map_reduce.scheduler import TOO_MANY_FAILURES, Scheduler
from agentpatterns._patterns.map_reduce.stage import EARLIER, Stage
from agentpatterns._patterns.map_reduce.values import UnfinishedReplyError, is_failure, outcome_in
from agentpatterns._patterns.map_reduce.worker import Worker

MAPPED = Var[list[Tally]]("_mapped", [], Annotated[list, operator.add])
MERGED = Var[list[Tally]]("_merged", [], Annotated[list, operator.add])
# The first outcome other than `ok` that the reducer had below the top of the tree.
SHORTFALL = Var[Outcome | None]("_shortfall", None)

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
    max_failures: int | None
    input_key: str
    output_key: str

    def split(self, ctx: NodeContext) -> Next:
        return self.mapping.sends(ctx, self._items(ctx)) or "reduce"

    def _items(self, ctx: NodeContext) -> Sequence[Any]:
        state = ctx.keys.typed(ctx.state)
        if self.input_key not in state:
            raise InvalidInputError(
                f"The state has no {self.input_key!r}. Pass the items under that key (each "
                "enclosing graph needs it in its state schema too), or name theirs with input_key=."
            )
        return read_items(state[self.input_key], key=self.input_key, max_items=self.max_items)

    def reduce(self, ctx: NodeContext) -> Flow[Next]:
        mapped = with_earlier(joined(ctx[MAPPED]), ctx[EARLIER])
        if self._must_map_again(ctx, mapped):
            ctx[EARLIER] = mapped
            ctx.reset(MAPPED)
            return self.mapping.sends(ctx, self._items(ctx))
        level = joined(ctx[MERGED]) if self.tree and ctx[MERGED] else None
        for tally in filter(None, [mapped, level]):
            tally["values"] = [*map(from_stored, tally["values"])]
        values = (level or mapped)["values"]
        shortfall = ctx[SHORTFALL] or _first_not_ok(values if level else ())
        try:
            if level and level["stopped_by"]:
                raise Stop(level["stopped_by"])
            if level and level["errors"]:
                raise UnfinishedReplyError(level["errors"][0]["message"])
            if self.tree and len(values) > self.tree.fan_in:
                ctx.reset(MERGED)
                ctx[SHORTFALL] = shortfall
                return self.tree.stage.sends(ctx, _groups(values, self.tree.fan_in))
            result, ending = (yield from self._last_call(ctx, values, mapped)), _ending(mapped)
            if ending["status"] == "ok" and (ended := _first_not_ok([result]) or shortfall):
                ending = amended(ending, **ended)
        except Stop as stop:
            ending = _ending({**mapped, "stopped_by": stop.reason})
            result, ending["unreduced"] = None, mapped["values"]
        except UnfinishedReplyError as error:
            ending = amended(_ending(mapped), status="failed", reason=str(error))
            result, ending["unreduced"] = None, mapped["values"]
        self._write_result(ctx, result)
        _pass_up_approvals(ctx, mapped["values"])
        return ending

    def _must_map_again(self, ctx: NodeContext, mapped: Tally) -> bool:
        """A run in which too many items failed raises here, so this is where its resume begins."""
        if self.max_failures is None:
            return False
        scheduler, failed = ctx.invocation.shared(self.scheduler), sorted(failures(mapped))
        if len(failed) <= self.max_failures:
            return mapped["stopped_by"] == TOO_MANY_FAILURES  # a crash has lost some of them
        if not scheduler.has_worked:
            return True
        error = scheduler.last_error or AgentPatternsError("Too many of the map's items failed.")
        error.add_note(
            f"More than max_failures={self.max_failures} items failed, among them those at index "
            f"{failed[:10]}. With a checkpointer, invoke(None, config) runs them again."
        )
        raise error

    def _last_call(self, ctx: NodeContext, values: list[Any], mapped: Tally) -> Flow[Any]:
        if self.reducer is None:
            return values
        scheduler, given = ctx.invocation.shared(self.scheduler), {}
        if "items" in self.reducer.function.takes:
            items = self._items(ctx)
            given["items"] = [items[index] for index in by_index(mapped)]
        with working(scheduler):
            return (yield from self.reducer.run(values, scheduler, **given))

    def _write_result(self, ctx: NodeContext, result: Any) -> None:
        if result is None and ctx.keys.reducers[self.output_key]:
            return  # there is nothing to add
        if self.output_key != "messages":
            keep_off_stream(result)
        ctx.keep(read_writes([(self.output_key, result)], ctx.keys, ctx.state, ctx.node))


def _groups(values: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [values[start : start + size] for start in range(0, len(values), size)]


def _ending(mapped: Tally) -> Outcome:
    values = mapped["values"]
    errors = [{key: e[key] for key in ("index", "type", "message")} for e in mapped["errors"]]
    ending = outcome("ok", errors=errors)
    if _first_not_ok(values):
        endings = ((index, _first_not_ok([value])) for index, value in by_index(mapped).items())
        ending["not_ok"] = [{"index": index, **ended} for index, ended in endings if ended]
    if limit := mapped["stopped_by"]:
        return amended(ending, status="exhausted", reason=limit, unfinished=mapped["unfinished"])
    if not (count := len(errors) + len(ending.get("not_ok", ()))):
        return ending
    status = "failed" if all(map(is_failure, values)) else "partial"
    what = "did not end ok" if "not_ok" in ending else "failed"
    reason = f"{count} of {len(errors) + len(values)} items {what}"
    return amended(ending, status=status, reason=reason)


def _first_not_ok(values: Iterable[Any]) -> Outcome | None:
    """The status and reason of the first graph among the values that did not end `ok`."""
    for ended in filter(None, map(outcome_in, values)):
        if ended["status"] != "ok":
            return outcome(ended["status"], ended.get("reason"))
    return None


def _pass_up_approvals(ctx: NodeContext, values: Sequence[Any]) -> None:
    """So that an enclosing guard does not repeat what a person approved in a mapper."""
    endings = filter(None, map(outcome_in, values))
    approvals = [approval for ended in endings for approval in ended.get("approvals", ())]
    if approvals:
        ctx.pass_up({"approvals": approvals})


def read_items(given: Any, *, key: str, max_items: int) -> Sequence[Any]:
    """The items as a sequence that a checkpointer can store. An endless iterator is refused."""
    if isinstance(given, _SINGLE_VALUES) or not isinstance(given, Iterable):
        what = "None" if given is None else f"a {type(given).__name__}"
        raise InvalidInputError(
            f"{key!r} must be a list of items, not {what}. For a single item, pass [item]."
        )
    items = given if isinstance(given, list | tuple) else _listed(given, max_items + 1)
    if len(items) > max_items:
        raise InvalidInputError(
            f"{key!r} has more than {max_items:,} items. Pass fewer, or raise max_items=."
        )
    return items


def _listed(given: Iterable[Any], limit: int) -> list[Any]:
    """An iterator gives its items once, so they are kept for any graph that tries the map again."""
    read = memory_of_run() if isinstance(given, Iterator) else {}
    # The iterator is kept too, so that no other object can get its id.
    _, items = read.setdefault(id(given), (given, []))
    items.extend(islice(given, max(limit - len(items), 0)))
    return list(items)


def read_input(write: Any, *, key: str, max_items: int) -> Any:
    """Like `read_items`, for a run's input, where an `Overwrite` may stand for them."""
    return write if overwritten(write)[0] else read_items(write, key=key, max_items=max_items)
