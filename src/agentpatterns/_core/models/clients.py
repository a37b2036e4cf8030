"""The settings of a provider's client that the patterns around a call depend on."""

import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from langchain_core.runnables import Runnable, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langgraph.types import RetryPolicy

from agentpatterns._base.scope import ScopeKey

ASK_BUDGET = ScopeKey[Callable[[], None] | None](None)
"""Under a budget, raises `Stop` if no model call is left."""

_REQUEST_TIMEOUT = 600  # seconds, as in OpenAI's and Anthropic's own SDKs; LangChain turns it off
_IS_RETRIED = ScopeKey(False)

_without_retries: dict[int, Runnable[Any, Any]] = {}  # by the id of a model that was given by name


def named_model(build: Callable[..., Runnable[Any, Any]]) -> Runnable[Any, Any]:
    """The model that `build(**settings)` gives, with a request timeout if its class takes one."""
    model = build()
    fields = getattr(type(model), "model_fields", {})
    names = {name for key, field in fields.items() for name in (key, field.alias)}
    settings = {"timeout": _REQUEST_TIMEOUT} if "timeout" in names else {}
    if settings:
        model = build(**settings)
    if "max_retries" in names:
        _without_retries[id(model)] = build(**settings, max_retries=0)
        weakref.finalize(model, _without_retries.pop, id(model))
    return model


def retried_by(policy: RetryPolicy | None) -> AbstractContextManager[None]:
    """With a policy, models that were given by name leave all retries in the block to it."""
    return _IS_RETRIED.set(True) if policy else nullcontext()


def ready_to_call(model: Runnable[Any, Any]) -> Runnable[Any, Any]:
    """`model` as the enclosing budgets and retry policies need it, unless a budget is spent."""
    if ask_budget := ASK_BUDGET.get():
        ask_budget()  # before any callback handler sees the call start
    return _adjusted(model) if ask_budget or _IS_RETRIED.get() else model


def _adjusted(model: Runnable[Any, Any]) -> Runnable[Any, Any]:
    if isinstance(model, RunnableWithFallbacks):
        first, *others = map(_adjusted, model.runnables)
        return model.model_copy(update={"runnable": first, "fallbacks": others})
    if isinstance(model, RunnableBindingBase):
        bound = _adjusted(model.bound)
        return model if bound is model.bound else model.model_copy(update={"bound": bound})
    if _IS_RETRIED.get():
        model = _without_retries.get(id(model), model)
    # Behind a `base_url`, ChatOpenAI asks for the usage of a stream only if it is told to.
    if ASK_BUDGET.get() and vars(model).get("stream_usage", False) is None:
        return model.model_copy(update={"stream_usage": True})  # type: ignore[attr-defined,no-any-return]
    return model
