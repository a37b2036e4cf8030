"""Accepting a chat model, and calling it for the pattern's own use or for the customer's."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.configurable import DynamicRunnable
from langgraph.constants import TAG_NOSTREAM

from agentpatterns._base.flow import Flow, invoke
from agentpatterns._base.scope import configured
from agentpatterns._core.limits.visibility import muted, speaking
from agentpatterns._core.messages.results import with_media_after_results
from agentpatterns._core.messages.values import all_well_encoded, well_encoded
from agentpatterns._core.models.clients import named_model, ready_to_call
from agentpatterns._langgraph.clients import takes_media_in_results

ChatModel: TypeAlias = Runnable[Any, Any]
Model: TypeAlias = ChatModel | str
"""A chat model, a binding of one, or `"provider:name"`."""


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
    if not takes_media_in_results(model):
        request = [*with_media_after_results(request)]
    reply: AIMessage = yield from invoke(ready_to_call(model), all_well_encoded(request))
    return well_encoded(reply)
