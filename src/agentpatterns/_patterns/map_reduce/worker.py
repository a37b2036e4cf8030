"""The user's mapper or reducer: how and where it is called, and what a call may cost."""

from concurrent.futures import Executor
from contextlib import nullcontext
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.runnables import Runnable, RunnableLambda, RunnableWithFallbacks
from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel
from langgraph.types import RetryPolicy
from pydantic_core import to_json

from agentpatterns._base.bounds import Bound, calls, in_sequence, repeated, unknown
from agentpatterns._base.flow import Flow, call, invoke
from agentpatterns._base.functions import UserFunction
from agentpatterns._base.scope import configured, current_config, using
from agentpatterns._core.builder.task_memo import recall, remember
from agentpatterns._core.limits.stop import raise_if_stopped, stop_reason
from agentpatterns._core.messages.replies import reply_text
from agentpatterns._core.models.chat import is_chat_model
from agentpatterns._core.steps.discovery import find_graph, keeps_checkpoints
from agentpatterns._core.steps.kinds import falling_back
from agentpatterns._core.steps.partial_output import own_recursion_limit
from agentpatterns._core.steps.spec import spec_of
from agentpatterns._langgraph.fan_out import asking_again, renumbering_graphs
from agentpatterns._langgraph.tasks import may_be_resumed
from agentpatterns._patterns.map_reduce.executors import require_submittable, submit
from agentpatterns._patterns.map_reduce.scheduler import Scheduler
from agentpatterns._patterns.map_reduce.values import (
    LastReply,
    UnfinishedReplyError,
    checked,
    require_finished,
)

_CUT_OFFS = "cut_offs"  # the name of a memo
_GRAPHS_APART = 10**15  # more than the numbers that all retries of a call use


class Worker:
    """A function or a Runnable of one argument.

    Attributes:
        graph: The graph that x-ray shows for it, if any.
        keeps_checkpoints: Whether it has a graph that may save its own steps.
    """

    def __init__(
        self,
        argument: str,
        work: Any,
        retry_policy: RetryPolicy | None,
        *,
        executor: Executor | None = None,
        input_key: str | None = None,
        offers: tuple[str, ...] = (),
    ) -> None:
        _require_callable(argument, work)
        shape = "values -> result" if argument == "reducer" else "item -> value"
        self.function = UserFunction(argument, work, shape, offers=offers, or_runnable=True)
        if executor is not None:
            require_submittable(self.function, executor)
        self.argument = argument
        self.graph = find_graph(work)
        self.keeps_checkpoints = self.graph is not None and keeps_checkpoints(work)
        self._work = work
        self._is_runnable = isinstance(work, Runnable)
        self._is_hook = argument == "reducer" and _is_function(work)
        self._reads_text = argument == "reducer" and is_chat_model(work)
        self._may_parse_reply = not (self.graph or _is_function(work) or is_chat_model(work))
        self._retry_policy = retry_policy
        self._executor = executor
        takes_state = isinstance(work, CompiledStateGraph) and input_key in work.channels
        self._input_key = input_key if takes_state else None
        # Its own loop would take a pause or a stop for a failure.
        falls_back = isinstance(work, RunnableWithFallbacks) and not work.exception_key
        chain = work.runnables if falls_back else ()
        self._chain = [Worker(argument, link, None, input_key=input_key) for link in chain]

    def run(self, input: Any, scheduler: Scheduler, **given: Any) -> Flow[Any]:
        """Its value for `input`. `given` has what else it may take by name."""
        if "state" in self.function.takes:
            given["state"] = scheduler.state()
        if self._is_hook and stop_reason():
            return self._attempt(input, given)  # reduce what was paid for, unless that costs more
        if self._retry_policy:
            attempt = partial(self._attempt_with_earlier_answers, input, given)
            return scheduler.backoff.retrying(self._retry_policy, attempt)
        raise_if_stopped()
        return self._attempt(input, given)

    def _attempt_with_earlier_answers(self, input: Any, given: dict[str, Any]) -> Flow[Any]:
        with using(asking_again(current_config())):
            return (yield from self._attempt(input, given))

    def _attempt(self, input: Any, given: dict[str, Any]) -> Flow[Any]:
        work = self._call(input, given)
        return work if self.graph is None or self._chain else _afresh_after_a_cut_off(work)

    def _call(self, input: Any, given: dict[str, Any]) -> Flow[Any]:
        if self._executor is not None:
            work = submit(self._executor, self._work, input, self.function.extras(**given))
        elif self._chain:
            work = falling_back(self._work, (link._as_link(input) for link in self._chain))
        elif self._is_runnable:
            work = self._invoke(input)
        else:
            work = self.function(input, **given)
        return checked((yield from work), is_state=self.graph is not None)

    def _as_link(self, input: Any) -> Flow[Any]:
        raise_if_stopped()
        return self._attempt(input, {})

    def _invoke(self, input: Any) -> Flow[Any]:
        if self._reads_text:
            if not input:
                return None  # providers refuse an empty request
            input = [HumanMessage("\n\n".join(map(_as_text, input)))]
        elif self._input_key:
            input = {self._input_key: input}
        runnable, last = self._work, LastReply()
        work = call(runnable.invoke, input) if _only_blocks(runnable) else invoke(runnable, input)
        with (
            own_recursion_limit() if self.graph is runnable else nullcontext(),
            configured(callbacks=[last]) if self._may_parse_reply else nullcontext(),
        ):
            value = yield from work
        require_finished(last.message)
        return value

    @property
    def bound(self) -> Bound:
        """The most model calls for one input."""
        if spec := spec_of(self._work):
            once = spec.bound
        elif self._chain:
            once = in_sequence(*(link.bound for link in self._chain))
        elif is_chat_model(self._work):
            once = calls(1, "model")
        elif self._is_hook:
            once = calls(0, "function")
        else:
            once = unknown("foreign graph" if self.graph is self._work else "function")
        policy = self._retry_policy
        return repeated(max(policy.max_attempts, 1), once, "retry_policy") if policy else once


def _afresh_after_a_cut_off(work: Flow[Any]) -> Flow[Any]:
    """A graph whose reply was cut off has ended, so a resume would only give that reply again."""
    count = (yield from recall(_CUT_OFFS)) if may_be_resumed(current_config()) else None
    try:
        with renumbering_graphs(count * _GRAPHS_APART) if count else nullcontext():
            return (yield from work)
    except UnfinishedReplyError:
        yield from remember(_CUT_OFFS, (count or 0) + 1)
        raise


def _as_text(value: object) -> str:
    if isinstance(value, BaseMessage):
        return reply_text(value)
    return value if isinstance(value, str) else to_json(value, fallback=str).decode()


def _is_function(work: object) -> bool:
    return isinstance(work, RunnableLambda) or not isinstance(work, Runnable)


def _only_blocks(runnable: Runnable[Any, Any]) -> bool:
    """Whether its `ainvoke` would only queue `invoke` for the event loop's few threads."""
    if isinstance(runnable, RunnableLambda):
        return not hasattr(runnable, "afunc")
    return type(runnable).ainvoke is Runnable.ainvoke


def _require_callable(argument: str, work: object) -> None:
    if isinstance(work, StateGraph):
        raise TypeError(f"{argument} must be a compiled graph: call .compile() on it.")
    if not (callable(work) or isinstance(work, Runnable)):
        raise TypeError(
            f"{argument} must be a function of one argument, a Runnable or a compiled graph, "
            f"not a {type(work).__name__}."
        )
    graph = find_graph(work)
    if graph is not None and not isinstance(graph, Pregel) and not _is_function(work):
        raise TypeError(
            f"{argument} is a remote graph, so all of its calls would share one thread on its "
            "server. Wrap it in wrap_foreign_subgraph(), which gives each call its own."
        )
    if getattr(graph, "checkpointer", None) is True:
        raise ValueError(
            f"{argument} was compiled with checkpointer=True, so all of its calls would share "
            "one memory. Compile it without a checkpointer: it then uses the map's."
        )
