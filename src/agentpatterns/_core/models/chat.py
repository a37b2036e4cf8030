"""Accepting a chat model, and calling it for the pattern's own use or for the customer's."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.configurable import DynamicRunnable
from langgraph.constants import TAG_NOSTREAM

from agentpatterns._base.flow import Flow, invoke
from agentpatterns._base.functions import UserFunction
from agentpatterns._base.scope import configured
from agentpatterns._core.limits.visibility import muted, speaking
from agentpatterns._core.messages.history import split_turn
from agentpatterns._core.messages.reading import author_of, join_contents, with_content
from agentpatterns._core.messages.values import well_encoded
from agentpatterns._core.models.clients import named_model, ready_to_call

ChatModel: TypeAlias = Runnable[Any, Any]
Model: TypeAlias = ChatModel | str
"""A chat model, a binding of one, or `"provider:name"`."""
TrimHistory: TypeAlias = Callable[..., Any] | Runnable[Any, Any]


def is_chat_model(value: object) -> bool:
    if isinstance(value, RunnableBindingBase):
        return is_chat_model(value.bound)
    if isinstance(value, RunnableWithFallbacks):
        return is_chat_model(value.runnable)
    if isinstance(value, DynamicRunnable):
        return is_chat_model(value.default)
    # The second is what init_chat_model returns when it has configurable fields.
    return isinstance(value, BaseChatModel) or (
        isinstance(value, Runnable) and hasattr(type(value), "bind_tools")
    )


def as_chat_model(argument: str, model: Any) -> ChatModel:
    if is_chat_model(model):
        return model  # type: ignore[no-any-return]
    if not isinstance(model, str):
        raise TypeError(
            f'{argument} must be a chat model or "provider:name", not a {type(model).__name__}.'
        )
    try:
        from langchain.chat_models import init_chat_model
    except ImportError as error:
        raise ValueError(
            f"{argument}={model!r} needs the langchain extra: install agentpatterns[langchain], "
            "or pass a chat model object."
        ) from error
    try:
        return named_model(partial(init_chat_model, model))
    except (ImportError, ValueError) as error:
        raise ValueError(f"{argument}={model!r} gives no chat model: {error}") from error


def ask(model: ChatModel, request: Sequence[BaseMessage]) -> Flow[AIMessage]:
    """A call whose reply is a label, a verdict or a draft: no customer-facing stream has it."""
    with muted(), configured(tags=[TAG_NOSTREAM]):
        return (yield from _call(model, request))


def answer(model: ChatModel, request: Sequence[BaseMessage]) -> Flow[AIMessage]:
    """A call whose tokens stream to the customer."""
    with speaking():
        return (yield from _call(model, request))


def _call(model: ChatModel, request: Sequence[BaseMessage]) -> Flow[AIMessage]:
    reply: AIMessage = yield from invoke(ready_to_call(model), [*map(well_encoded, request)])
    return well_encoded(reply)


def require_trim_history(trim_history: object) -> None:
    if trim_history is not None:
        _trimmer(trim_history)


def _trimmer(trim: object) -> UserFunction:
    return UserFunction("trim_history", trim, "messages -> messages", or_runnable=True)


def trimmed(trim: TrimHistory | None, messages: Sequence[BaseMessage]) -> Flow[list[BaseMessage]]:
    """What `trim` keeps of earlier turns, followed by all of the current one."""
    if trim is None:
        return list(messages)
    kept = convert_to_messages((yield from _trimmer(trim)([*messages])))
    current = split_turn(messages)[1]
    current_ids = {message.id for message in current if message.id}
    earlier = [m for m in kept if m.id not in current_ids and m not in current]
    meeting = [*earlier[-1:], *current[:1]]
    if [*map(author_of, meeting)] == ["user", "user"] and earlier[-1] not in messages:
        # A summary is no message that waits for a reply of its own.
        content = join_contents([earlier.pop().content, current[0].content], "\n\n")
        current[0] = with_content(current[0], content)
    return [*earlier, *current]
