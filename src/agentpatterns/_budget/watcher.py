"""The callback handler that shows the meters every model and tool call, foreign ones too."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphInterrupt

from agentpatterns._base.flow import Flow, event_loop, in_event_loop
from agentpatterns._base.scope import ScopeKey, configured
from agentpatterns._budget.admission import Admission
from agentpatterns._budget.allowance import Patience
from agentpatterns._budget.amounts import Amounts
from agentpatterns._budget.calls import Call, Reply, read_reply
from agentpatterns._budget.meter import Meter
from agentpatterns._core.limits.deadline import raise_if_abandoned
from agentpatterns._core.limits.stop import Stop
from agentpatterns._core.messages.results import value_text
from agentpatterns._langgraph.callbacks import FlowCallback, hide_refusals

_Waiting: TypeAlias = Flow[None] | None

_WATCHER: "ScopeKey[BudgetWatcher | None]" = ScopeKey(None)

_innermost: ContextVar["BudgetWatcher | None"] = ContextVar("watcher", default=None)
_own_call: ContextVar[Call | None] = ContextVar("own_call", default=None)


class BudgetWatcher(BaseCallbackHandler):
    """Only the innermost one listens: its `Admission` has the meters of those around it.

    Args:
        meter: The meter of this scope.
        is_async: Whether the run is.
        save_turn: Saves the meter. It is called whenever the meter has changed.
        is_nested: Whether calls also count in the meters around this one.
    """

    raise_error = True
    run_inline = True

    def __init__(
        self,
        meter: Meter,
        *,
        is_async: bool,
        save_turn: Callable[[], Flow[None]] | None = None,
        is_nested: bool = True,
    ) -> None:
        outer = current_watcher() if is_nested else None
        self.admission: Admission = Admission(meter, outer.admission if outer else None)
        # A thread that waited could be the one that an async call in flight needs.
        self._may_block: bool = not is_async and (outer is None or outer._may_block)
        self._turn_savers: list[Callable[[], Flow[None]]] = [
            *(outer._turn_savers if outer else ()),
            *([save_turn] if save_turn else ()),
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

    def admit(self, call: Call) -> Flow[dict[Meter, Amounts]]:
        left = yield from self.admission.admit(call, (yield from self._patience()))
        for save_turn in self._turn_savers:
            yield from save_turn()
        return left

    def save(self) -> Flow[None]:
        yield from self.admission.save()
        for save_turn in self._turn_savers:
            yield from save_turn()

    @FlowCallback
    def on_chat_model_start(
        self, serialized: Any, prompts: Sequence[Any], *, run_id: UUID, **details: Any
    ) -> _Waiting:
        [prompt] = prompts
        tools = (details.get("invocation_params") or {}).get("tools")
        prompt = [prompt] if isinstance(prompt, str) else prompt
        return self._start(run_id, _model_call(details, prompt, tools), details)

    on_llm_start = on_chat_model_start

    def on_llm_new_token(self, token: Any, *, run_id: UUID, **_: Any) -> None:
        if call := self._calls.get(run_id):
            call.streamed.append(value_text(token))
        raise_if_abandoned()

    @FlowCallback
    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> _Waiting:
        return self._end_model(run_id, read_reply(response), is_whole=True)

    @FlowCallback
    def on_llm_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> _Waiting:
        reply = read_reply(details.get("response") or LLMResult(generations=[]))
        if not reply.has_begun and (call := self._calls.get(run_id)):
            reply = Reply(["".join(call.streamed)])
        was_taken_up = reply.has_begun or not isinstance(error, Exception)  # or was cancelled
        return self._end_model(run_id, reply if was_taken_up else None, is_whole=False)

    @FlowCallback
    def on_chain_start(self, _: Any, inputs: Any, *, run_id: UUID, **details: Any) -> _Waiting:
        raise_if_abandoned()
        if details.get("run_type") != "llm":  # how a decision model reports its calls
            return None
        return self._start(run_id, _model_call(details, [str(inputs)]), details)

    @FlowCallback
    def on_chain_end(self, output: Any, *, run_id: UUID, **_: Any) -> _Waiting:
        self._give_up_below(run_id)
        if run_id not in self._calls:
            return None
        usage, model = getattr(output, "usage", None), getattr(output, "model", None)
        reply = Reply([str(getattr(output, "answers", output))], usage, model)
        return self._end_model(run_id, reply, is_whole=True)

    @FlowCallback
    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> _Waiting:
        if not isinstance(error, Stop):  # after which its other calls still end as usual
            self._give_up_below(run_id)
        return self._end_model(run_id, None, is_whole=False)

    @FlowCallback
    def on_tool_start(self, tool: Any, _: str, *, run_id: UUID, **details: Any) -> _Waiting:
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

    def _start(self, run_id: UUID, call: Call, details: Mapping[str, Any]) -> Flow[None]:
        if parent := details.get("parent_run_id"):
            self._calls_below.setdefault(parent, []).append(call)
        yield from self.admit(call)
        self._calls[run_id] = call
        if call.is_model and not _is_inside_a_call():
            _own_call.set(call)

    def _patience(self) -> Flow[Patience]:
        if _is_inside_a_call():  # in a batch, a stream or another model, it would wait for itself
            return "nobody"
        if (yield from event_loop()):
            return "any call"
        if in_event_loop():
            return "nobody"
        return "any call" if self._may_block else "other runs"

    def _end_model(self, run_id: UUID, reply: Reply | None, *, is_whole: bool) -> _Waiting:
        if (call := self._calls.pop(run_id, None)) is None:
            return None
        self.admission.end_model(call, reply, is_whole=is_whole)
        return self.save()

    def _give_up_below(self, run_id: UUID) -> None:
        """A call that another handler refused, or a stream that was left open, reports no end."""
        if unfinished := [call for call in self._calls_below.pop(run_id, ()) if call.is_in_flight]:
            self.admission.give_up(unfinished)


def current_watcher() -> BudgetWatcher | None:
    return _innermost.get() or _WATCHER.get()


def _is_inside_a_call() -> bool:
    return (own := _own_call.get()) is not None and own.is_in_flight


def _model_call(details: Mapping[str, Any], prompt: Sequence[Any], tools: Any = None) -> Call:
    metadata, given = details.get("metadata") or {}, details.get("invocation_params") or {}
    names = (metadata.get("ls_model_name"), *map(given.get, ("model", "model_name", "_type")))
    name = str(next(filter(None, names), "unnamed"))
    return Call("model_calls", name, None, metadata.get("ls_provider"), prompt, tools)


register_configure_hook(_innermost, inheritable=True, handle_class=BudgetWatcher)
hide_refusals(BudgetWatcher)
