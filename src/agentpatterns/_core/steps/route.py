"""A named step with what is needed to choose it, for routers and teams."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Protocol

from langchain_core.messages import BaseMessage

from agentpatterns._base.flow import Flow
from agentpatterns._base.functions import UserFunction
from agentpatterns._base.validation import require_instance
from agentpatterns._core.messages.history import last_user_message
from agentpatterns._core.messages.reading import text_of
from agentpatterns._core.steps.kinds import Step
from agentpatterns._langgraph.graphs import is_reserved_node_name


@dataclass(frozen=True)
class Route:
    """A step, and how a router or a team chooses it.

    Attributes:
        step: What to run.
        description: What the step is for, as a model or an embedding reads it.
        examples: Messages that belong here.
        aliases: Other labels that a classifier may give for this route.
        when: A rule: a regex that is searched in the last user message (write `(?i)` to ignore
            case), or a function `state -> bool`.

    Example:
        >>> hours = Route("We open at 7.", "Opening hours", examples=["Are you open on Sundays?"])
        >>> manager = Route("One moment.", "Wants a person", when="(?i)manager")
    """

    step: Step
    description: str = ""
    _: KW_ONLY
    examples: Sequence[str] = ()
    aliases: Sequence[str] = ()
    when: str | re.Pattern[str] | Callable[..., Any] | None = None
    _rule: UserFunction | re.Pattern[str] | None = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        require_instance("description", self.description, str, "a str")
        for argument in ("examples", "aliases"):
            object.__setattr__(self, argument, _texts(argument, getattr(self, argument)))
        object.__setattr__(self, "_rule", _as_rule(self.when))


def _as_rule(when: object) -> UserFunction | re.Pattern[str] | None:
    if not isinstance(when, str | re.Pattern):
        return UserFunction.optional("when", when, "state -> bool, or else a regex")
    try:
        return re.compile(when)
    except re.error as error:
        raise ValueError(
            f"when is not a valid regex ({error}). For plain text, use re.escape()."
        ) from None


def _texts(argument: str, value: object) -> tuple[str, ...]:
    texts = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else None
    if texts is None or not all(isinstance(text, str) for text in texts):
        raise TypeError(f"{argument} must be a list of str. For one, write [text].")
    return texts


class Conversation(Protocol):
    """What a route is chosen on: a `NodeContext`, or an example that is being evaluated."""

    @property
    def messages(self) -> list[BaseMessage]: ...

    def view(self) -> Any: ...


def user_text(conversation: Conversation) -> str:
    """The words of the last user message: none if it is only an image, or there is none."""
    message = last_user_message(conversation.messages)
    return text_of(message).strip() if message else ""


def rule_holds(route: Route, ctx: Conversation) -> Flow[bool]:
    """Whether the route has a `when`, and that holds."""
    rule = route._rule
    if not isinstance(rule, re.Pattern):
        return rule is not None and bool((yield from rule(ctx.view())))
    message = last_user_message(ctx.messages)
    return message is not None and rule.search(text_of(message)) is not None


def require_routes(argument: str, routes: object) -> None:
    """Check a mapping of names to `Route`s. A name becomes part of a node path."""
    if not isinstance(routes, Mapping):
        raise TypeError(f"{argument} must be a dict from names to Route(step, description).")
    if not routes:
        raise ValueError(f"{argument} is empty: give at least one Route.")
    for name, route in routes.items():
        require_instance(f"Each name in {argument}", name, str, "a str")
        if not name.strip() or set(name) & set(":|/"):
            raise ValueError(f"{argument}: rename {name!r}. A name is not blank and has no : | /.")
        require_instance(f"{argument}[{name!r}]", route, Route, "Route(step, description)")


def free_name(name: str, taken: Collection[str]) -> str:
    """A node name like `name` that LangGraph accepts and that is not `taken`."""
    name = f"route{name}" if is_reserved_node_name(name) else name
    while name in taken:
        name += "_"
    return name


def node_names(names: Collection[str]) -> dict[str, str]:
    """Each user's name as a node name: itself, unless LangGraph reserves it."""
    return {n: free_name(n, names) if is_reserved_node_name(n) else n for n in names}
