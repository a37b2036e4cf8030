"""What every loop over tool calls needs: its prompt, its tools, and reading each reply."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolMessage
from langchain_core.runnables import RunnableConfig, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.configurable import DynamicRunnable

from agentpatterns._base.errors import InvalidStepResultError
from agentpatterns._base.functions import UserFunction
from agentpatterns._core.messages.calls import (
    calls_of,
    error_result,
    unusable_calls,
    with_distinct_call_ids,
)
from agentpatterns._core.messages.portable import portable_reply
from agentpatterns._core.messages.reading import is_blank
from agentpatterns._core.messages.replies import unfinished
from agentpatterns._core.models.chat import ChatModel
from agentpatterns._core.state.message_changes import with_id

SystemPrompt: TypeAlias = str | SystemMessage | Callable[..., Any] | None

CUT_OFF = "This call was not run, because your reply was cut off. Make it again, more briefly."
TOO_MANY = "This call was not run, because a reply may make at most {limit} calls. Make fewer."


def read_system_prompt(prompt: SystemPrompt) -> str | SystemMessage | UserFunction | None:
    if isinstance(prompt, str | SystemMessage):
        return prompt
    return UserFunction.optional("system_prompt", prompt, "state -> str, or else a str")


_NO_PROMPT = SystemMessage("")


def as_system_message(prompt: object) -> SystemMessage:
    if isinstance(prompt, SystemMessage):
        return prompt
    if not isinstance(prompt, str | None):
        raise InvalidStepResultError(
            f"system_prompt returned a {type(prompt).__name__}. Return a str or a SystemMessage."
        )
    return SystemMessage(prompt) if prompt else _NO_PROMPT


def bind_tools(model: ChatModel, tools: Sequence[Any]) -> ChatModel:
    """`model` with `tools` in place of any it had. A binding's own method drops its settings."""
    if not tools:
        return model
    if isinstance(model, RunnableWithFallbacks):
        first, *others = (bind_tools(runnable, tools) for runnable in model.runnables)
        return model.model_copy(update={"runnable": first, "fallbacks": others})
    if isinstance(model, RunnableBindingBase):
        kwargs = {k: v for k, v in model.kwargs.items() if k not in ("tools", "tool_choice")}
        choice = model.kwargs.get("tool_choice")
        if isinstance(choice, dict) and choice.get("disable_parallel_tool_use"):
            # Anthropic's client keeps `parallel_tool_calls=False` there.
            kwargs["tool_choice"] = {"type": "auto", "disable_parallel_tool_use": True}
        return model.model_copy(update={"bound": bind_tools(model.bound, tools), "kwargs": kwargs})
    if isinstance(model, DynamicRunnable):
        return _Configurable(default=model, tools=tools)
    try:
        return model.bind_tools(list(tools))  # type: ignore[attr-defined,no-any-return]
    except NotImplementedError:
        raise TypeError(
            f"model: a {type(model).__name__} cannot call tools. Pass one with bind_tools()."
        ) from None


class _Configurable(DynamicRunnable[Any, Any]):
    """Binds tools to the model that a run's config chooses. Its own method binds the default."""

    default: Any  # Pydantic would rebuild a `DynamicRunnable` as that abstract class
    tools: Sequence[Any]

    def _prepare(self, config: RunnableConfig | None = None) -> tuple[ChatModel, RunnableConfig]:
        chosen, prepared = self.default.prepare(config)
        return bind_tools(chosen, self.tools), prepared


class TakenIds:
    """The ids of a conversation's messages and calls. A loop keeps one, so as to read each once."""

    def __init__(self) -> None:
        self._of_messages: set[str | None] = set()
        self._of_calls: set[str] = set()
        self._messages_read = self._calls_read = 0

    def distinct(self, reply: AIMessage, earlier: Sequence[BaseMessage]) -> AIMessage:
        """`reply` with ids that nothing in `earlier` has, which must extend the last `earlier`."""
        self._of_messages.update([message.id for message in earlier[self._messages_read :]])
        self._messages_read = len(earlier)
        if not reply.id or reply.id in self._of_messages:
            reply = with_id(reply)
        if not calls_of(reply):
            return reply
        for fields in map(vars, earlier[self._calls_read :]):  # `isinstance` is slow on messages
            calls = (*fields.get("tool_calls", ()), *fields.get("invalid_tool_calls", ()))
            for call in calls:
                self._of_calls.add(call["id"] or "")
        self._calls_read = len(earlier)
        return with_distinct_call_ids(reply, self._of_calls)


def fault_of(reply: AIMessage) -> str | None:
    """Why the loop can neither go on from this reply nor give it as the answer."""
    fault = unfinished(reply)
    if calls_of(reply):
        return fault if fault == "refused" else None
    return fault or ("empty" if is_blank(portable_reply(reply, keep_calls=False)) else None)


def refusals(reply: AIMessage, tools: Collection[str], max_calls: int) -> list[ToolMessage]:
    """An error result that tells the model why, for each of its calls that must not run.

    No call of a cut-off reply runs: streaming repairs half-written arguments into ones that parse.
    """
    if unfinished(reply):
        return [error_result(call, CUT_OFF) for call in calls_of(reply)]
    if len(calls_of(reply)) > max_calls:
        return [error_result(call, TOO_MANY.format(limit=max_calls)) for call in calls_of(reply)]
    unknown = [call for call in reply.tool_calls if call["name"] not in tools]
    errors = [error_result(call, _no_such_tool(call["name"], tools)) for call in unknown]
    return list({e.tool_call_id: e for e in (*unusable_calls(reply), *errors)}.values())


def _no_such_tool(name: str, tools: Collection[str]) -> str:
    advice = f"Use one of: {', '.join(tools)}." if tools else "You have no tools: answer in words."
    return f"There is no tool named {name!r}. {advice}"
