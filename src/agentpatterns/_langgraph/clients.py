"""Which provider's API a chat model speaks, and which model a `create_agent` graph calls."""

from typing import Any

from langchain_core.runnables import RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase


def native_provider(model: object, **settings: Any) -> str | None:
    """The `model_provider` whose replies `model` can be sent with that provider's own blocks.

    `None` if there is no such provider or it cannot be told, which is always safe.
    """
    if isinstance(model, RunnableBindingBase):
        return native_provider(model.bound, **{**model.kwargs, **settings})
    if isinstance(model, RunnableWithFallbacks):
        providers = {native_provider(runnable, **settings) for runnable in model.runnables}
        return providers.pop() if len(providers) == 1 else None
    packages = {cls.__module__.partition(".")[0] for cls in type(model).__mro__}
    if "langchain_openai" in packages:  # its chat completions take none of the Responses API's
        uses_responses = getattr(model, "_use_responses_api", None)
        return "openai" if uses_responses and uses_responses(settings) else None
    if "langchain_anthropic" in packages:  # a compaction block needs the feature to be on
        compacts = settings.get("context_management") or getattr(model, "context_management", None)
        return "anthropic" if compacts else None
    return "google_genai" if "langchain_google_genai" in packages else None


def model_of_agent(agent: Any) -> object:
    """The model that `create_agent` was given, which only its node's closure has."""
    try:
        node = agent.nodes["model"].bound.func
        return node.__closure__[node.__code__.co_freevars.index("model")].cell_contents
    except (AttributeError, KeyError, ValueError):
        return None
