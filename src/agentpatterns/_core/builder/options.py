"""The keyword arguments that every factory takes."""

from typing import Any, Generic

from langgraph.cache.base import BaseCache
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer
from typing_extensions import TypedDict

from agentpatterns._base.validation import require_instance
from agentpatterns._core.builder.graph import Context


class GraphOptions(TypedDict, Generic[Context], total=False):
    """The keyword arguments that every factory takes.

    Attributes:
        state_schema: A TypedDict, dataclass or Pydantic class with the keys that the pattern's
            steps read and write. Without one, the state is `messages` and whatever its child
            patterns declare.
        context_schema: The type of `runtime.context`. By default it is the one that the pattern's
            steps declare, if they agree.
        checkpointer: Makes the graph remember threads and lets it pause. A nested pattern uses
            the outermost graph's.
        store: For tools, budgets that outlast a turn, and pending approvals.
        cache: A LangGraph cache, for the `cache_policy` of a map in the pattern.
        name: The graph's name in traces and diagrams.
    """

    state_schema: type[Any] | None
    context_schema: type[Context] | None
    checkpointer: Checkpointer
    store: BaseStore | None
    cache: BaseCache[Any] | None
    name: str | None


def require_options(kind: str, options: GraphOptions) -> None:
    if unknown := options.keys() - GraphOptions.__annotations__.keys():
        raise TypeError(
            f"The {kind} got an unexpected keyword argument {min(unknown)!r}. Besides its own, "
            f"it takes {', '.join(GraphOptions.__annotations__)}."
        )
    require_instance("name", options.get("name"), str | None, "a str")
    require_instance("store", options.get("store"), BaseStore | None, "a LangGraph store")
    require_instance("cache", options.get("cache"), BaseCache | None, "a LangGraph cache")
    require_instance("context_schema", options.get("context_schema"), type | None, "a class")
