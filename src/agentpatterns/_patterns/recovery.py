"""Retries, a timeout and a fallback around a step."""

import logging
import math
import time
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

from langgraph.constants import END
from langgraph.errors import GraphInterrupt
from langgraph.types import RetryPolicy

from agentpatterns._base.bounds import in_sequence, repeated
from agentpatterns._base.errors import AgentPatternsError, can_handle
from agentpatterns._base.flow import Flow, event_loop, sleep
from agentpatterns._base.outcome import outcome
from agentpatterns._base.stored import SECONDS_MEMO
from agentpatterns._base.validation import require_count, require_instance, require_number
from agentpatterns._budget.budget import Budget
from agentpatterns._budget.meter import Meter
from agentpatterns._budget.watcher import BudgetWatcher
from agentpatterns._core.builder.graph import Context, Graph
from agentpatterns._core.builder.node import Next, NodeContext
from agentpatterns._core.builder.options import GraphOptions
from agentpatterns._core.builder.pattern import Pattern
from agentpatterns._core.builder.task_memo import recall, remember
from agentpatterns._core.limits.deadline import Deadline, within
from agentpatterns._core.limits.stop import raise_if_stopped
from agentpatterns._core.models.clients import retried_by
from agentpatterns._core.models.transient import retry_delay
from agentpatterns._core.steps.kinds import Step
from agentpatterns._core.steps.result import Result
from agentpatterns._core.steps.spec import Var
from agentpatterns._core.turns.attempts import attempt
from agentpatterns._langgraph.tasks import task_namespace

logger = logging.getLogger("agentpatterns")

_PROGRESS = Var[dict[str, Any]]("_progress", {"attempts": 0, "seconds": 0, "series": None})
_NO_LIMITS = Budget()


class StepTimeoutError(AgentPatternsError, TimeoutError):
    """A step did not end within the `timeout` of `with_recovery`, which has no `on_error`."""


def with_recovery(
    step: Step,
    *,
    retry_policy: RetryPolicy | None = None,
    timeout: float | None = None,
    on_error: Step | None = None,
    **options: Unpack[GraphOptions[Context]],
) -> Graph[Context]:
    """Retry a step after a transient error, give up on it in time, and fall back gracefully.

    A retry starts the step afresh, and a tool that it calls again with equal arguments gets the
    same `idempotency_key()`. To repeat only the model call that failed, use the tool agent's own
    `retry_policy`. A failed attempt's updates are dropped, but the calls that it had finished join
    the thread, with their own updates, when the next turn starts.

    A pause, a budget's stop and a mistake in how the graph is wired are not errors here: they pass.

    An action that a person approved keeps its `idempotency_key()` and is not asked about again,
    provided that the retry comes to the gate with the same state, replies aside. Otherwise it is a
    new request, so make ids and timestamps before this step, or wrap only the gate.

    What the timeout does not guarantee:

    - Async work is cancelled, but sync work can only be abandoned. The running function finishes,
      side effects included. Its result is dropped, it saves no checkpoint, and it starts no further
      model call, tool or node. Give clients a request timeout too, so that such threads end.
    - An `async def` that blocks the event loop holds up the timeout with everything else.
    - LangGraph and LangChain run some sync work, such as a foreign graph's nodes, on thread pools.
      `invoke` and `ainvoke` return on time, but `asyncio.run` and the interpreter wait for those
      threads before they exit.

    Under a timeout, sync steps run on another thread than the caller's.

    Args:
        step: What to run.
        retry_policy: How often to try, and the backoff. Unless it sets `retry_on`, only transient
            errors are retried: rate limits, overloads, server errors, timeouts and broken
            connections, but not a bad key, a bad request or an account out of credit. A server's
            `Retry-After` is honoured; if the wait would outlast `timeout`, the error stands at
            once. Providers' SDKs retry too, unless their `max_retries` is 0. With `None`, there is
            one attempt.
        timeout: Seconds for all attempts and the waits between them. Time spent paused, waiting
            for a person, is free. Running out counts as a `TimeoutError`.
        on_error: Runs in place of the step after the last error, which is logged. It has no
            timeout. With `None`, the error is raised.
        **options: See `GraphOptions`.

    Returns:
        A graph that ends with the step's status or, after `on_error`, as `failed` with the name of
        the error's class as the `reason`. The detail `attempts` counts the times that it started,
        and `abandoned` is there if sync work was still running when the timeout ran out.

    Example:
        >>> from langgraph.types import RetryPolicy
        >>> answers = iter([ConnectionError("reset"), ConnectionError("reset")])
        >>> def check_stock(state):
        ...     if error := next(answers, None):
        ...         raise error
        ...     return "Two rye loaves are left."
        >>> graph = with_recovery(
        ...     check_stock,
        ...     retry_policy=RetryPolicy(max_attempts=3, initial_interval=0.01, jitter=False),
        ...     timeout=30,
        ...     on_error="I cannot see the shelves just now.",
        ... )
        >>> state = graph.invoke({"messages": "Any rye left?"})
        >>> state["messages"][-1].text, state["outcome"]["attempts"]
        ('Two rye loaves are left.', 3)
    """
    require_instance("retry_policy", retry_policy, RetryPolicy | None, "a RetryPolicy or None")
    require_number("timeout", timeout, above=0)
    attempts = retry_policy.max_attempts if retry_policy else 1
    require_count("retry_policy.max_attempts", attempts)

    pattern = Pattern("recovery", **options)
    pattern.declare(_PROGRESS)
    recovery = _Recovery(retry_policy, timeout, falls_back=on_error is not None)
    to = [*(["step"] if attempts > 1 else []), *(["on_error"] if recovery.falls_back else []), END]
    bound = pattern.step("step", step, recovery.run_attempt, to=to).bound
    if attempts > 1:
        bound = repeated(attempts, bound, "retry_policy")
    if on_error is not None:
        bound = in_sequence(bound, pattern.closing("on_error", on_error).bound)
    rewrap = partial(
        with_recovery, retry_policy=retry_policy, timeout=timeout, on_error=on_error, **options
    )
    return pattern.compile(bound=bound, supersteps=attempts + 1, rewrap={"step": rewrap})


@dataclass(frozen=True)
class _Recovery:
    policy: RetryPolicy | None
    timeout: float | None
    falls_back: bool

    def run_attempt(self, ctx: NodeContext) -> Flow[Next]:
        """Each attempt is a task of its own, so a graph below it finds no checkpoint to resume."""
        progress = ctx[_PROGRESS]
        number = progress["attempts"] + 1
        began = time.monotonic() - ((yield from recall(SECONDS_MEMO)) or progress["seconds"])
        ends_at = began + (self.timeout or math.inf)
        series = progress["series"] or task_namespace()
        try:
            with attempt(series, number), retried_by(self.policy):
                work = self._on_time(ctx, ends_at) if self.timeout else ctx.run()
                result = yield from work
        except GraphInterrupt:
            if self.timeout:
                yield from remember(SECONDS_MEMO, time.monotonic() - began)
            raise
        except Exception as error:
            delay = retry_delay(self.policy, error, number) if self.policy else None
            if delay is None or time.monotonic() + delay >= ends_at:
                return self._give_up(ctx, error, number)
            logger.info("Attempt %d failed with %r. Next in %.1f s.", number, error, delay)
        else:
            ctx.keep(result)
            return result.failed_if_unfinished().ending(attempts=number)
        raise_if_stopped()
        yield from sleep(delay)
        seconds = time.monotonic() - began
        ctx[_PROGRESS] = {"attempts": number, "seconds": seconds, "series": series}
        return "step"

    def _on_time(self, ctx: NodeContext, ends_at: float) -> Flow[Result]:
        meter = Meter(_NO_LIMITS)  # only for its watcher, which keeps abandoned work from going on
        watcher = BudgetWatcher(meter, is_async=bool((yield from event_loop())))
        deadline = Deadline(ends_at, meter.stop_flag, "timeout")
        with watcher.watching(), meter.stop_flag.guarding():
            result = yield from within(deadline, ctx.run(), grace=0)
        ctx.pass_up(deadline.details)
        if meter.ran_out:
            error = StepTimeoutError(
                f"The step did not end within its timeout of {self.timeout} s."
            )
            yield from ctx.invocation.turn.note_error(task_namespace(), error)
            raise error
        return result

    def _give_up(self, ctx: NodeContext, error: Exception, attempts: int) -> Next:
        if not (self.falls_back and can_handle(error)):
            raise error
        logger.error("A step failed, and on_error runs in its place.", exc_info=error)
        reason = "TimeoutError" if isinstance(error, StepTimeoutError) else type(error).__name__
        ctx.clear_results()
        return ctx.close_with("on_error", outcome("failed", reason, attempts=attempts))
