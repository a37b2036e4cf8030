"""One meter over a step, and everything that the step runs."""

import logging
from asyncio import CancelledError
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Unpack

from langchain_core.messages import BaseMessage, ToolMessage
from langgraph.constants import END

from agentpatterns._base.bounds import capped, in_sequence
from agentpatterns._base.errors import can_handle
from agentpatterns._base.flow import Flow, event_loop, running_out
from agentpatterns._base.outcome import outcome
from agentpatterns._base.validation import require_instance
from agentpatterns._budget.account import Terms, open_account
from agentpatterns._budget.budget import Budget
from agentpatterns._budget.calls import Call
from agentpatterns._budget.meter import Meter
from agentpatterns._budget.watcher import BudgetWatcher
from agentpatterns._core.builder.graph import Context, Graph
from agentpatterns._core.builder.node import Next, NodeContext
from agentpatterns._core.builder.options import GraphOptions
from agentpatterns._core.builder.pattern import APOLOGY, Pattern
from agentpatterns._core.limits.deadline import Deadline, within
from agentpatterns._core.limits.stop import Stop
from agentpatterns._core.models.clients import ASK_BUDGET
from agentpatterns._core.state.message_changes import with_id
from agentpatterns._core.steps.kinds import NOT_RUN, Step
from agentpatterns._core.steps.result import Result

logger = logging.getLogger("agentpatterns")

_SECONDS_TO_END_IN_ORDER = 1.0


def with_budget(
    step: Step,
    budget: Budget,
    *,
    on_exhausted: Step = APOLOGY,
    **options: Unpack[GraphOptions[Context]],
) -> Graph[Context]:
    """Limit the model calls, tool calls, tokens, cost and time of everything that a step runs.

    One meter covers all that is below it: nested, parallel, retried and foreign graphs, calls that
    pass their own `callbacks`, and a map's worker processes. It survives a pause, in a new process
    too. With a store it also survives a crash, for up to two writes a call. Budgets nest: a call
    counts in all that enclose it, and when an outer one runs out, only its `on_exhausted` runs.

    Under an allowance per thread or key, each call claims its place in the store before it starts,
    so the limits hold over all runs and processes. If the store is down, no call starts.

    When a call is refused, no further step, model or tool starts. Finished steps keep their writes,
    each tool call that ran keeps its result, and the others get an error result, so the thread
    stays valid for a provider. A parallel branch that had paused may still finish when it is
    resumed, within the limits. A step that ends without being refused anything keeps its own
    status, even if it spent the whole limit.

    What is not guaranteed:

    - The meter sees LangChain's models and tools. It does not see a provider's SDK used directly,
      a `RemoteGraph`, a process of your own, or a thread of your own that is given neither the
      config nor the context.
    - A map's worker processes each carry a share. They may stop short of a call limit.
    - A sync call that blocks the event loop cannot wait for other calls, or for an async store.
      With such a store, an allowance that limits it refuses it with `MisuseError`.
    - At `seconds`, async work is cancelled, but sync work can only be abandoned: the running
      function finishes, its result is dropped, and no further model call, tool or node starts.
      `with_recovery` has the details. A pattern that has not wound up a second later, because
      its checkpointer hangs, say, is dropped with its writes.
    - A function that is stopped has not finished, so the calls of an agent that it invokes join
      the thread only when the next turn starts.
    - Other callback handlers, such as tracers, may see a refused call start and never end.

    Args:
        step: What to run.
        budget: The limits, and whose allowance they are.
        on_exhausted: Runs when the budget has run out, outside this meter but inside enclosing
            ones. By default, a short apology.
        **options: See `GraphOptions`. A budget per thread or key needs `name`, which identifies
            the allowance: wrappers with the same name and store share it.

    Returns:
        A graph that ends with the step's status, or as `exhausted` with the limit's name as the
        `reason`. The detail `usage` has this turn's `model_calls`, `tool_calls`, `tokens`, `cost`
        and `seconds`. Its `cost` is `None` if a model had no price.

    Raises:
        AgentPatternsError: When it runs, if a budget per thread or key has no store, thread or key,
            if a limit's function gives no valid limit, or if a `cost` limit meets a model with no
            price. That model is not called.

    Example:
        >>> from agentpatterns.testing import ScriptedChatModel
        >>> model = ScriptedChatModel(lambda messages: "Let me think again.")
        >>> def ponder(state):
        ...     while True:
        ...         model.invoke(state["messages"])
        >>> graph = with_budget(ponder, Budget(model_calls=3), on_exhausted="I will ask the baker.")
        >>> state = graph.invoke({"messages": "Why is the rye so dense?"})
        >>> state["messages"][-1].text
        'I will ask the baker.'
        >>> state["outcome"]["reason"], state["outcome"]["usage"]["model_calls"]
        ('model_calls', 3)
    """
    require_instance("budget", budget, Budget, "a Budget, such as Budget(model_calls=10)")
    pattern = Pattern("budget", **options)
    name = options.get("name") or ""
    if budget.per != "turn" and not name:
        raise ValueError(
            "name is needed for a budget per thread or key, as it identifies the allowance in the "
            'store: pass name="support" or the like to with_budget.'
        )
    terms = Terms(budget, name)
    body = partial(_spend, terms=terms)
    spends = pattern.step("step", step, body, to=["on_exhausted", END]).bound
    closes = pattern.closing("on_exhausted", on_exhausted).bound
    if isinstance(budget.model_calls, int):
        spends = capped(budget.model_calls, spends)
    return pattern.compile(
        bound=in_sequence(spends, closes),
        supersteps=2,
        handle=terms,
        rewrap={"step": partial(with_budget, budget=budget, on_exhausted=on_exhausted, **options)},
    )


def _spend(ctx: NodeContext, terms: Terms) -> Flow[Next]:
    loop = yield from event_loop()
    account = yield from open_account(ctx, terms, loop)
    meter = account.meter
    watcher = BudgetWatcher(meter, is_async=bool(loop), save_turn=account.save_turn)
    work = _run_step(ctx, meter, watcher)
    deadline = None
    if meter.ends_at is not None:
        deadline = Deadline(meter.ends_at, meter.stop_flag, "seconds")
        work = within(deadline, work, grace=_SECONDS_TO_END_IN_ORDER)
        if meter.allowance:
            work = meter.allowance.sharing_time(meter.limits["seconds"], deadline, work)
    try:
        with (
            ASK_BUDGET.set(watcher.admission.require_a_model_call),
            watcher.watching(),
            meter.stop_flag.guarding(),
        ):
            result = yield from account.covering(work)
    except (Exception, CancelledError, KeyboardInterrupt):
        yield from running_out(account.close(may_resume=True))
        raise
    yield from running_out(account.close(may_resume=False))
    ctx.keep(result)
    ctx.pass_up(deadline.details if deadline else {})
    if meter.ran_out:
        ending = outcome("exhausted", meter.ran_out, usage=meter.usage())
        return ctx.close_with("on_exhausted", ending)
    return result.failed_if_unfinished().ending(usage=meter.usage())


def _run_step(ctx: NodeContext, meter: Meter, watcher: BudgetWatcher) -> Flow[Result]:
    try:
        result = yield from ctx.run()
    except Exception as error:
        if not (meter.stop_flag.reason and can_handle(error)):
            raise
        # Most likely, foreign code made an error of its own out of the refusal.
        logger.warning("A step failed after its budget ran out.", exc_info=error)
        result = Result()
    if meter.error:
        raise meter.error
    if result.status != "exhausted":
        return result
    with suppress(Stop):
        yield from watcher.admission.let_tools_finish()
    return replace(result, messages=[_real_result(m, meter) for m in result.messages])


def _real_result(message: BaseMessage, meter: Meter) -> BaseMessage:
    """A `ToolNode` runs its calls in one task, and loses all their results if one is refused."""
    if not (isinstance(message, ToolMessage) and message.content == NOT_RUN):
        return message
    real = meter.results.get(Call("tool_calls", message.name or "", message.tool_call_id).key)
    return with_id(real, message.id) if real else message
