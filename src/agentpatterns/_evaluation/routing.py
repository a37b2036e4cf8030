"""`evaluate_router`: a router's decision on each example, and none of its routes."""

import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langgraph.runtime import Runtime

from agentpatterns._base.flow import Flow, in_parallel, run_async, run_sync
from agentpatterns._base.functions import READ_STATE
from agentpatterns._base.scope import configured, current_config, using
from agentpatterns._base.validation import require_count, require_function
from agentpatterns._core.builder.graph import Graph
from agentpatterns._core.steps.spec import PatternSpec, spec_of
from agentpatterns._evaluation.examples import Example, read_examples
from agentpatterns._evaluation.report import RoutedExample, RouterReport
from agentpatterns._langgraph.graphs import runtime_setting
from agentpatterns._patterns.router.cascade import Cascade
from agentpatterns._patterns.router.decision import FALLBACK

Progress: TypeAlias = Callable[[int, int], object]

_LONG_SET = 100


def show_progress(done: int, total: int) -> None:
    """A line on stderr for each tenth of a long set."""
    if total >= _LONG_SET and done * 10 // total > (done - 1) * 10 // total:
        print(f"Routed {done} of {total}", file=sys.stderr)


def evaluate_router(
    router: Graph,
    examples: Iterable[tuple[Any, Any]],
    *,
    max_concurrency: int = 8,
    progress: Progress | None = show_progress,
    config: RunnableConfig | None = None,
    context: object = None,
) -> RouterReport:
    """Measure where a router sends labelled messages. No route runs, nor does the fallback.

    Args:
        router: What `make_router` returned, or a pattern around it, such as guardrails or a budget.
            Only the router's own decision is made: those around it neither check nor meter it.
        examples: `(message, expected)` pairs. A message is a text, a list of messages (to try a
            follow-up), a value for the router's `input_key`, or a state. `expected` is a route's
            name or alias in any case and spacing, several in a list or between commas, or `None`
            or an empty cell for the fallback. A route and the fallback together are
            `["orders", None]`. Rows of empty cells are skipped; a header row is not.
        max_concurrency: The most examples that are decided at once.
        progress: Called with `(done, total)` after each example. By default, a set of a hundred or
            more reports each tenth on stderr. `None` turns that off.
        config: For the classifiers' calls, such as callbacks or tags.
        context: What a rule or classifier that takes `runtime` finds in `runtime.context`.

    Returns:
        A `RouterReport`, which prints as a table.

    Raises:
        ValueError: If an expected label is no route. Nothing has been called by then.

    Example:
        >>> from agentpatterns import Route, make_router
        >>> routes = {"orders": Route("...", when="order"), "hours": Route("...", when="open")}
        >>> router = make_router(None, routes, fallback="A teammate will reply.")
        >>> examples = [
        ...     ("Where is my order?", "orders"),
        ...     ("When do you open?", "hours"),
        ...     ("When do you close?", "hours"),
        ...     ("Write me a poem", None),
        ... ]
        >>> print(evaluate_router(router, examples))
        accuracy     75.0% (3 of 4)
        model calls  0
        <BLANKLINE>
        route     examples  precision  recall
        orders    1         100.0%     100.0%
        hours     2         100.0%     50.0%
        fallback  1         50.0%      100.0%
        <BLANKLINE>
        expected  chosen    times
        hours     fallback  1
        <BLANKLINE>
        expected  chosen    message
        hours     fallback  When do you close?
    """
    return run_sync(_evaluate(router, examples, max_concurrency, progress, config, context))


async def aevaluate_router(
    router: Graph,
    examples: Iterable[tuple[Any, Any]],
    *,
    max_concurrency: int = 8,
    progress: Progress | None = show_progress,
    config: RunnableConfig | None = None,
    context: object = None,
) -> RouterReport:
    """`evaluate_router` for async code, and for async-only classifiers and rules.

    Example:
        >>> import asyncio
        >>> from agentpatterns import Route, make_router
        >>> async def classify(state):
        ...     return "hours"
        >>> router = make_router(classify, {"hours": Route("7 to 7")}, fallback="?")
        >>> asyncio.run(aevaluate_router(router, [("When do you open?", "hours")])).accuracy
        1.0
    """
    return await run_async(_evaluate(router, examples, max_concurrency, progress, config, context))


class _Tally(BaseCallbackHandler):
    """Counts finished examples and model calls, those that a classifier function makes too."""

    run_inline = True

    def __init__(self, total: int, progress: Progress | None) -> None:
        self.model_calls = 0
        self._done, self._total, self._progress = 0, total, progress
        self._lock = threading.Lock()

    def on_llm_start(self, *args: Any, **kwargs: Any) -> None:
        with self._lock:
            self.model_calls += 1

    on_chat_model_start = on_llm_start

    def on_chain_start(self, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("run_type") == "llm":  # how a decision model reports itself
            self.on_llm_start()

    def finish_example(self) -> None:
        with self._lock:
            self._done += 1
            if self._progress:
                self._progress(self._done, self._total)


def _evaluate(
    router: Graph,
    pairs: object,
    max_concurrency: int,
    progress: Progress | None,
    config: RunnableConfig | None,
    context: object,
) -> Flow[RouterReport]:
    require_count("max_concurrency", max_concurrency)
    require_function("progress", progress, "(done, total) -> None")
    spec = _the_router(router)
    cascade: Cascade = spec.handle
    examples = read_examples(pairs, cascade.labels, spec)
    tally = _Tally(len(examples), progress)
    runtime = runtime_setting(Runtime(context=context, store=router.store))
    with using(config or current_config()), configured(callbacks=[tally], configurable=runtime):
        flows = (_routed(cascade, example, tally) for example in examples)
        results = yield from in_parallel(flows, limit=max_concurrency)
    return RouterReport((*cascade.labels.names, FALLBACK), tuple(results), tally.model_calls)


def _routed(cascade: Cascade, example: Example, tally: _Tally) -> Flow[RoutedExample]:
    with READ_STATE.set(example.view):
        routing = yield from cascade.route(example)
    tally.finish_example()
    nearest, confidence = routing.score or (None, None)
    return RoutedExample(
        example.message,
        example.expected,
        chosen=tuple(routing.parts),
        decided_by=routing.decided_by,
        nearest=nearest,
        confidence=confidence,
        error=routing.unplaced["reason"] if routing.unplaced["status"] == "failed" else None,
    )


def _the_router(graph: object) -> PatternSpec:
    routers = _outermost_routers(spec_of(graph))
    if not routers:
        raise TypeError("router must be what make_router returned, or a pattern around that.")
    if len(routers) > 1:
        raise ValueError(f"router holds {len(routers)} routers. Pass the one to evaluate.")
    return routers[0]


def _outermost_routers(spec: PatternSpec | None) -> list[PatternSpec]:
    if spec is None:
        return []
    if isinstance(spec.handle, Cascade):
        return [spec]
    is_wrapper = "step" in spec.rewrap
    children = [spec.children["step"]] if is_wrapper else spec.children.values()
    return [router for child in children for router in _outermost_routers(child.spec)]
