"""The callback handler that shows the meters every model and tool call, foreign ones too."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphInterrupt

from agentpatterns._base.flow import in_event_loop, run_async, run_sync
from agentpatterns._base.scope import ScopeKey, configured
from agentpatterns._budget.admission import Admission
from agentpatterns._budget.meter import Call, Meter, Reply, has_begun, read_reply
from agentpatterns._core.limits.deadline import raise_if_abandoned
from agentpatterns._core.limits.stop import Stop
from agentpatterns._langgraph.callbacks import EagerCallback, Later, hide_refusals

_WATCHER: "ScopeKey[BudgetWatcher | None]" = ScopeKey(None)

_innermost: ContextVar["BudgetWatcher | None"] = ContextVar("watcher", default=None)
_own_call: ContextVar[Call | None] = ContextVar("own_call", default=None)


class BudgetWatcher(BaseCallbackHandler):
    """Only the innermost one listens: its `Admission` has the meters of those around it.

    Args:
        meter: The meter of this scope.
        is_async: Whether the run is.
        record: Saves the meter. It is called whenever the meter has changed.
    """

    raise_error = True
    run_inline = True

    def __init__(
        self, meter: Meter, *, is_async: bool, record: Callable[[], Later] | None = None
    ) -> None:
        outer: BudgetWatcher | None = _innermost.get() or _WATCHER.get()
        self.admission: Admission = Admission(meter, outer.admission if outer else None)
        # A thread that waited could be the one that an async call in flight needs.
        self._may_block: bool = not is_async and (outer is None or outer._may_block)
        self._recorders: list[Callable[[], Later]] = [
            *(outer._recorders if outer else ()),
            *([record] if record else ()),
        ]
        self._calls: dict[UUID, Call] = {}
        self._calls_below: dict[UUID, list[Call]] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """The config reaches other threads; the variable, calls that bring their own callbacks."""
        token = _innermost.set(self)
        try:
            with configured(
                configurable=_WATCHER.setting(self),
                callbacks=[self],
                keep_callback=lambda other: other is self or not isinstance(other, BudgetWatcher),
            ):
                yield
        finally:
            _innermost.reset(token)
            self.admission.close()

    @EagerCallback
    def on_chat_model_start(
        self, serialized: Any, prompts: Sequence[Any], *, run_id: UUID, **details: Any
    ) -> Later:
        [prompt] = prompts
        tools = (details.get("invocation_params") or {}).get("tools")
        prompt = [prompt] if isinstance(prompt, str) else prompt
        call = Call("model_calls", _model_name(details), prompt=prompt, tools=tools)
        return self._start(run_id, call, details)

    on_llm_start = on_chat_model_start

    def on_llm_new_token(self, *_: Any, **__: Any) -> None:
        raise_if_abandoned()

    @EagerCallback
    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> Later:
        return self._end_model(run_id, read_reply(response), is_whole=True)

    @EagerCallback
    def on_llm_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> Later:
        reply = read_reply(details.get("response") or LLMResult(generations=[]))
        was_taken_up = has_begun(reply) or not isinstance(error, Exception)  # or was cancelled
        return self._end_model(run_id, reply if was_taken_up else None, is_whole=False)

    @EagerCallback
    def on_chain_start(self, _: Any, inputs: Any, *, run_id: UUID, **details: Any) -> Later:
        raise_if_abandoned()
        if details.get("run_type") != "llm":  # how a decision model reports its calls
            return None
        call = Call("model_calls", _model_name(details), prompt=[str(inputs)])
        return self._start(run_id, call, details)

    @EagerCallback
    def on_chain_end(self, output: Any, *, run_id: UUID, **_: Any) -> Later:
        self._give_up_below(run_id)
        if run_id not in self._calls:
            return None
        usage, model = getattr(output, "usage", None), getattr(output, "model", None)
        reply = Reply([str(getattr(output, "answers", output))], usage, model)
        return self._end_model(run_id, reply, is_whole=True)

    @EagerCallback
    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> Later:
        if not isinstance(error, Stop):  # after which its other calls still end as usual
            self._give_up_below(run_id)
        return self._end_model(run_id, None, is_whole=False)

    @EagerCallback
    def on_tool_start(self, tool: Any, _: str, *, run_id: UUID, **details: Any) -> Later:
        call = Call("tool_calls", tool["name"], details.get("tool_call_id"))
        return self._start(run_id, call, details)

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        self._give_up_below(run_id)
        if call := self._calls.pop(run_id, None):
            self.admission.end_tool(call, output)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._give_up_below(run_id)
        if call := self._calls.pop(run_id, None):
            self.admission.end_tool(call, is_paused=isinstance(error, GraphInterrupt))

    def _start(self, run_id: UUID, call: Call, details: Mapping[str, Any]) -> Later:
        must_wait = self.admission.enter(call)
        self._calls[run_id] = call
        if parent := details.get("parent_run_id"):
            self._calls_below.setdefault(parent, []).append(call)
        if (own := _own_call.get()) and own.is_in_flight:
            must_wait = False  # in a batch, a stream or another model, it would wait for itself
        elif call.is_model:
            _own_call.set(call)
        if must_wait:
            if in_event_loop() or not self._may_block:
                return partial(self._wait_and_record, call)
            run_sync(self.admission.queue(call))
        return self._record()

    async def _wait_and_record(self, call: Call) -> None:
        await run_async(self.admission.queue(call))
        if recorded := self._record():
            await recorded()

    def _end_model(self, run_id: UUID, reply: Reply | None, *, is_whole: bool) -> Later:
        if (call := self._calls.pop(run_id, None)) is None:
            return None
        self.admission.end_model(call, reply, is_whole=is_whole)
        return self._record()

    def _give_up_below(self, run_id: UUID) -> None:
        """A call that another handler refused, or a stream that was left open, reports no end."""
        if unfinished := [call for call in self._calls_below.pop(run_id, ()) if call.is_in_flight]:
            self.admission.give_up(unfinished)

    def _record(self) -> Later:
        pending = [later for record in self._recorders if (later := record())]

        async def recorded() -> None:
            for later in pending:
                await later()

        return recorded if pending else None


def _model_name(details: Mapping[str, Any]) -> str:
    metadata, given = details.get("metadata") or {}, details.get("invocation_params") or {}
    names = (metadata.get("ls_model_name"), *map(given.get, ("model", "model_name", "_type")))
    return str(next(filter(None, names), "unnamed"))


register_configure_hook(_innermost, inheritable=True, handle_class=BudgetWatcher)
hide_refusals(BudgetWatcher)
