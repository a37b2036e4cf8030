"""The kinds of check, and running them on what a user or a step said."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from pydantic import BaseModel

from agentpatterns._base.bounds import Bound, calls
from agentpatterns._base.errors import MisuseError
from agentpatterns._base.flow import Flow, call, run_sync
from agentpatterns._base.validation import require_text_and_state
from agentpatterns._core.limits.visibility import held
from agentpatterns._core.models.structured import parse_into
from agentpatterns._core.state.reducers import Write

Problems: TypeAlias = str | list[str] | None
Check: TypeAlias = Callable[[str, Any], Problems | Awaitable[Problems]] | type[BaseModel]
"""`(text, state) -> problems`, sync or async, or a Pydantic class that the text must parse into."""


class InvalidCheckResultError(MisuseError, TypeError):
    """A check returned something that could be read as a pass or as a failure."""


class ModelCheck(ABC):
    """A check that costs one model call, however many texts it is given."""

    @abstractmethod
    def review(self, texts: Sequence[str], state: Any) -> Flow[list[str]]: ...

    def __call__(self, text: str, state: Any) -> list[str] | None:
        return run_sync(self.review([text], state)) or None


class Findings(NamedTuple):
    """What is wrong, and the write of the parsed object, if there is one."""

    problems: list[str]
    writes: list[Write]


class Checks:
    """The checks that a factory was given as one argument."""

    def __init__(self, argument: str, given: Check | Sequence[Check]) -> None:
        self._argument = argument
        self._checks: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
        for check in self._checks:
            _require_check(argument, check)
        self.schemas: list[type[BaseModel]] = list(filter(_is_schema, self._checks))

    def __bool__(self) -> bool:
        return bool(self._checks)

    @property
    def bound(self) -> Bound:
        return calls(sum(isinstance(check, ModelCheck) for check in self._checks), self._argument)

    def run(
        self, texts: Sequence[str], state_after: Callable[[list[Write]], Any], *, parse: str | None
    ) -> Flow[Findings]:
        """Run Pydantic classes on `parse`, if it is given, then other checks on each of `texts`.

        The others get `state_after` the write of the parsed object, so they can check its fields.
        """
        problems: list[str] = []
        writes: list[Write] = []
        with held():  # a check may ask a model for a verdict
            if parse is not None:
                for schema in self.schemas:
                    parsed, faults = parse_into(schema, parse)
                    problems += faults
                    writes = [("structured_response", parsed)]
            state = state_after(writes)
            for check in self._checks:
                if not _is_schema(check):
                    problems += yield from self._problems(check, texts, state)
        return Findings(list(dict.fromkeys(problems)), [] if problems else writes)

    def _problems(self, check: Any, texts: Sequence[str], state: Any) -> Flow[list[str]]:
        if isinstance(check, ModelCheck):
            return (yield from check.review(texts, state)) if texts else []
        problems: list[str] = []
        for text in texts:
            problems += self._read(check, (yield from call(check, text, state)))
        return problems

    def _read(self, check: Any, returned: Any) -> list[str]:
        if returned is None:
            return []
        found = returned if isinstance(returned, list | tuple) else [returned]
        for problem in found:
            if not isinstance(problem, str):
                raise InvalidCheckResultError(
                    f"{self._argument}: the check {_name(check)} gave a {type(problem).__name__}. "
                    "Return None if the text is fine, or else a str or a list of str that says "
                    "what is wrong."
                )
        return [problem for problem in found if problem]


def _is_schema(check: object) -> bool:
    return isinstance(check, type) and issubclass(check, BaseModel)


def _require_check(argument: str, check: Any) -> None:
    if _is_schema(check):
        return
    if isinstance(check, type) or not callable(check):
        raise TypeError(
            f"{argument}: a check must be a function of text and state or a Pydantic class, "
            f"not {_name(check)}. agentpatterns.checks has ready-made ones."
        )
    require_text_and_state(f"{argument}: {_name(check)}", check, "None | str | list[str]")


def _name(check: object) -> str:
    return getattr(check, "__name__", f"a {type(check).__name__}")
