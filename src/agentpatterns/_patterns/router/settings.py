"""The arguments of `make_router` that bear on the decision, checked once."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from pydantic import BaseModel

from agentpatterns._base.functions import UserFunction
from agentpatterns._base.validation import (
    require_choice,
    require_count,
    require_instance,
    require_number,
    require_pydantic,
)
from agentpatterns._core.models.trimming import TrimHistory, require_trim_history
from agentpatterns._core.steps.route import Route, require_routes
from agentpatterns._patterns.router.decision import FALLBACK
from agentpatterns._patterns.router.reading import Labels


@dataclass(frozen=True)
class Settings:
    routes: Mapping[str, Route]
    fallback: Route
    max_routes: int
    system_prompt: str | None
    min_confidence: float | None
    response_format: type[BaseModel] | None
    decide: UserFunction | None
    on_error: str
    trim_history: TrimHistory | None

    def __post_init__(self) -> None:
        require_routes("routes", self.routes)
        if FALLBACK in self.routes:
            raise ValueError("routes: rename 'fallback', or pass that step as fallback=.")
        require_count("max_routes", self.max_routes)
        require_instance("system_prompt", self.system_prompt, str | None, "a str")
        require_number("min_confidence", self.min_confidence)
        if not 0 <= (self.min_confidence or 0) <= 1:
            raise ValueError(f"min_confidence must be from 0 to 1, not {self.min_confidence}.")
        require_pydantic("response_format", self.response_format)
        if (self.response_format is None) != (self.decide is None):
            raise ValueError(
                "response_format and decide go together: the reply is parsed into the first, and "
                "decide(parsed, state) names the route. Pass both or neither."
            )
        require_choice("on_error", self.on_error, ("raise", "fallback"))
        require_trim_history(self.trim_history)

    @cached_property
    def with_fallback(self) -> dict[str, Route]:
        return {**self.routes, FALLBACK: self.fallback}

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.with_fallback)
