"""Metering work in another process, which carries a share of each budget and reports back."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from agentpatterns._base.flow import Flow, running_out
from agentpatterns._budget.amounts import COUNTED, Amounts
from agentpatterns._budget.budget import Budget
from agentpatterns._budget.calls import Call
from agentpatterns._budget.meter import Meter
from agentpatterns._budget.watcher import BudgetWatcher, current_watcher
from agentpatterns._core.models.clients import ASK_BUDGET

_REPORT = "agentpatterns_report"


class _Report(NamedTuple):
    """For each budget, what the work spent and the limit that stopped it, if one did."""

    spent: list[Amounts]
    ran_out: list[str | None]
    errors: list[Exception | None]


class _CarriedError(Exception):
    """Holds an error whose own class would leave a report behind when it is pickled."""


def with_share(
    work: Callable[[], Any], send: Callable[[Callable[[], Any]], Flow[Any]]
) -> Flow[Any]:
    """The value of `send(work)`, which calls `work` in another process."""
    if not (ASK_BUDGET.get() and (watcher := current_watcher())):
        return (yield from send(work))
    admission, share = watcher.admission, Call("share")
    left = yield from watcher.admit(share)
    report = failure = None
    try:
        budgets = [_budget(m, left[m], m.in_flight.get(share, {})) for m in admission.meters]
        value, report = yield from send(_Metered(work, budgets))
    except Exception as error:
        report = vars(error).pop(_REPORT, None)
        failure = error.args[0] if isinstance(error, _CarriedError) else error
    finally:
        if report:
            admission.end_share(share, dict(zip(admission.meters, report.spent, strict=True)))
        else:
            admission.give_up([share])
    yield from running_out(watcher.save())
    if report:
        _raise_if_refused(admission.meters, report)
    if failure:
        raise failure
    return value


def _budget(meter: Meter, left: Amounts, share: Amounts) -> Budget:
    limits: dict[str, Any] = {
        unit: share.get(unit, 0) if unit in COUNTED else max(amount, 0)
        for unit, amount in left.items()
        if unit != "seconds"  # the map keeps the time
    }
    prices = dict(meter.prices) if isinstance(meter.prices, Mapping) else meter.prices
    return Budget(**limits, prices=prices)


def _raise_if_refused(meters: Sequence[Meter], report: _Report) -> None:
    for meter, ran_out, error in zip(meters, report.ran_out, report.errors, strict=True):
        if error:
            meter.error = error
            raise error
        if ran_out:
            raise meter.stop_flag.trip(ran_out)


@dataclass
class _Metered:
    """Work that gives a report with its value, or attaches one to its error."""

    work: Callable[[], Any]
    budgets: list[Budget]

    def __call__(self) -> tuple[Any, _Report]:
        meters = [Meter(budget) for budget in self.budgets]
        try:
            with ExitStack() as stack:
                for meter in meters:
                    # An executor may be in this process after all, inside the map's own meters.
                    watcher = BudgetWatcher(meter, is_async=False, is_nested=meter is not meters[0])
                    stack.enter_context(watcher.watching())
                    stack.enter_context(meter.stop_flag.guarding())
                stack.enter_context(ASK_BUDGET.set(watcher.admission.require_a_model_call))
                value = self.work()
        except Exception as error:
            failure = _CarriedError(error) if _loses_attributes(error) else error
            vars(failure)[_REPORT] = _report(meters)
            raise failure  # noqa: B904
        return value, _report(meters)


def _loses_attributes(error: Exception) -> bool:
    """Whether its class pickles in a way of its own, as `JSONDecodeError` does."""
    with suppress(Exception):  # the executor has its own way with an error that cannot be copied
        marked = copy.copy(error)
        vars(marked)[_REPORT] = None
        return _REPORT not in vars(copy.copy(marked))
    return False


def _report(meters: Sequence[Meter]) -> _Report:
    spent = [{**meter.this_run(), "seconds": 0} for meter in meters]
    return _Report(spent, [m.ran_out for m in meters], [m.error for m in meters])
