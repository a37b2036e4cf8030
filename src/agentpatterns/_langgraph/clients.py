"""Which provider's API a chat model speaks."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from langchain_core.runnables import RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase

_CHAT_COMPLETIONS = "chat completions"  # OpenAI's, which take none of its Responses API's blocks


def native_provider(model: object) -> str | None:
    """The `model_provider` whose replies `model` can be sent with that provider's own blocks.

    `None` if there is no such provider or it cannot be told, which is always safe.
    """
    apis = set(_apis(model, {}))
    return apis.pop() if len(apis) == 1 and _CHAT_COMPLETIONS not in apis else None


def takes_media_in_results(model: object) -> bool:
    return _CHAT_COMPLETIONS not in _apis(model, {})


def _apis(model: object, settings: dict[str, Any]) -> Iterator[str | None]:
    """That of each client which may answer."""
    packages = _packages_of(type(model).__mro__)
    if isinstance(model, RunnableBindingBase):
        yield from _apis(model.bound, {**model.kwargs, **settings})
    elif isinstance(model, RunnableWithFallbacks):
        for runnable in model.runnables:
            yield from _apis(runnable, settings)
    elif "langchain_openai" in packages:
        uses_responses = getattr(model, "_use_responses_api", None)
        yield "openai" if uses_responses and uses_responses(settings) else _CHAT_COMPLETIONS
    elif "langchain_anthropic" in packages:  # a compaction block needs the feature to be on
        compacts = settings.get("context_management") or getattr(model, "context_management", None)
        yield "anthropic" if compacts else None
    else:
        yield "google_genai" if "langchain_google_genai" in packages else None


@lru_cache(maxsize=64)
def _packages_of(classes: tuple[type, ...]) -> frozenset[str]:
    return frozenset(cls.__module__.partition(".")[0] for cls in classes)
