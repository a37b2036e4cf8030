"""Which model answers and which tools it is offered, where either depends on the state."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from langchain_core.tools import BaseTool

from agentpatterns._base.errors import InvalidStepResultError
from agentpatterns._base.flow import Flow
from agentpatterns._base.functions import UserFunction
from agentpatterns._core.limits.visibility import muted
from agentpatterns._core.models.chat import ChatModel, as_chat_model, is_chat_model
from agentpatterns._core.models.tool_use import bind_tools
from agentpatterns._patterns.tool_agent.toolbox import Toolbox


@dataclass(frozen=True)
class Offer:
    """A model with its tools bound, and every name by which it may call one of them."""

    model: ChatModel
    tools: Collection[str]


class Offers:
    """The arguments `model` and `select_tools`."""

    def __init__(self, model: Any, select_tools: Any, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._all = frozenset(tool.name for tool in toolbox.tools).union(toolbox.of_provider)
        self._select = UserFunction.optional("select_tools", select_tools, "state -> tool names")
        self._choose: UserFunction | None = None
        if callable(model) and not (isinstance(model, type) or is_chat_model(model)):
            self._choose = UserFunction("model", model, "state -> chat model")
        else:
            fixed = as_chat_model("model", model)
            self._of_fixed_model = lru_cache(lambda names: self._offer(fixed, names))
            self._of_fixed_model(self._all)  # a model that cannot call tools is refused now

    def for_call(self, view: Callable[[], Any], *, with_tools: bool) -> Flow[Offer]:
        """What the next model call uses. `view` gives the state."""
        names = self._all if with_tools else frozenset()
        if self._select and with_tools:
            with muted():
                names = self._read_names((yield from self._select(view())))
        if self._choose is None:
            return self._of_fixed_model(names)
        with muted():
            model = yield from self._choose(view())
        if not (is_chat_model(model) or isinstance(model, str)):
            raise InvalidStepResultError(
                f"The function given as model returned a {type(model).__name__}. "
                "Return a chat model."
            )
        return self._offer(as_chat_model("model", model), names)

    def _read_names(self, selected: object) -> frozenset[str]:
        by_name = self._toolbox.by_name
        is_many = isinstance(selected, Iterable) and not isinstance(selected, str)
        names: list[Any] = list(selected) if is_many else [None]  # type: ignore[call-overload]
        if not all(
            isinstance(name, str) and (name in by_name or name in self._all) for name in names
        ):
            raise InvalidStepResultError(
                f"select_tools returned {names if is_many else selected!r}. Return a list of names "
                f"from {sorted(self._all)}, or an empty one for no tools."
            )
        return frozenset(by_name[name].name if name in by_name else name for name in names)

    def _offer(self, model: ChatModel, names: frozenset[str]) -> Offer:
        tools = [tool for tool in self._toolbox.tools if tool.name in names]
        renamed = [_named(tool, self._toolbox.known_as[tool.name]) for tool in tools]
        callable_as = [name for name, tool in self._toolbox.by_name.items() if tool.name in names]
        of_provider = [tool for name, tool in self._toolbox.of_provider.items() if name in names]
        return Offer(bind_tools(model, [*renamed, *of_provider]), dict.fromkeys(callable_as))


def _named(tool: BaseTool, name: str) -> BaseTool:
    """A copy would work out its schema again, so only a tool that needs another name gets one."""
    return tool if name == tool.name else tool.model_copy(update={"name": name})
