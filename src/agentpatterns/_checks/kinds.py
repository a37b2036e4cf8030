"""The kinds of check, and running them on what a user or a step said."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

from pydantic import BaseModel

from agentpatterns._base.bounds import Bound, calls
from agentpatterns._base.errors import MisuseError
from agentpatterns._base.flow import Flow, run_sync
from agentpatterns._base.functions import UserFunction
from agentpatterns._core.limits.visibility import held
from agentpatterns._core.models.structured import parse_into
from agentpatterns._core.state.reducers import Write

Problems: TypeAlias = str | list[str] | None
Check: TypeAlias = Callable[..., Problems | Awaitable[Problems]] | type[BaseModel]
"""`(text, state) -> problems`, sync or async, or a Pydantic class that the text must parse into."""

_MAX_SECRETS = 20


class InvalidCheckResultError(MisuseError, TypeError):
    """A check returned something that could be read as a pass or as a failure."""


class PrivateProblem(str):
    """A problem with `secrets`: parts of the text that only its writer may be shown."""

    secrets: list[str]

    def __new__(cls, problem: str, secrets: Iterable[str] = ()) -> Self:
        self = super().__new__(cls, problem)
        self.secrets = list(dict.fromkeys(filter(None, secrets)))[:_MAX_SECRETS]
        return self


def secrets_in(problems: Iterable[str]) -> list[str]:
    return [
        s for problem in problems if isinstance(problem, PrivateProblem) for s in problem.secrets
    ]


def without_secrets(problems: Sequence[str]) -> list[str]:
    """The problems for an outcome. A judge may have quoted what a pattern matched."""
    secrets = secrets_in(problems)

    def hidden(problem: str) -> str:
        for secret in () if isinstance(problem, PrivateProblem) else secrets:
            problem = problem.replace(secret, "…")
        return str(problem)

    return list(dict.fromkeys(map(hidden, problems)))


class ModelCheck(ABC):
    """A check that costs one model call, however many texts it is given."""

    @abstractmethod
    def review(self, texts: Sequence[str], state: Any) -> Flow[list[str]]: ...

    def __call__(self, text: str, state: Any) -> list[str] | None:
        return run_sync(self.review([text], state)) or None


class Findings(NamedTuple):
    """What is wrong, the write of the parsed object if there is one, and the texts that failed."""

    problems: list[str]
    writes: list[Write]
    failed: Collection[str] = ()


class Checks:
    """The checks that a factory was given as one argument."""

    def __init__(self, argument: str, given: Check | Sequence[Check]) -> None:
        self._argument = argument
        checks: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
        self.schemas: list[type[BaseModel]] = list(filter(_is_schema, checks))
        self._checks = [_as_check(argument, check) for check in checks if not _is_schema(check)]

    def __bool__(self) -> bool:
        return bool(self._checks or self.schemas)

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
        failed: set[str] = set()
        with held():  # a check may ask a model for a verdict
            if parse is not None:
                for schema in self.schemas:
                    parsed, faults = parse_into(schema, parse)
                    problems += faults
                    failed.update([parse] if faults else ())
                    writes = [("structured_response", parsed)]
            state = state_after(writes)
            for check in self._checks if texts else ():
                for batch in [texts] if isinstance(check, ModelCheck) else [[t] for t in texts]:
                    if found := (yield from self._problems(check, batch, state)):
                        problems += found
                        failed.update(batch)
        return Findings(problems, [] if problems else writes, failed)

    def _problems(
        self, check: ModelCheck | UserFunction, texts: Sequence[str], state: Any
    ) -> Flow[list[str]]:
        if isinstance(check, ModelCheck):
            return (yield from check.review(texts, state))
        return self._read(check.function, (yield from check(texts[0], state)))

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


def _as_check(argument: str, check: Any) -> ModelCheck | UserFunction:
    if isinstance(check, ModelCheck):
        return check
    if isinstance(check, type) or not callable(check):
        raise TypeError(
            f"{argument}: a check must be a function of text and state or a Pydantic class, "
            f"not {_name(check)}. agentpatterns.checks has ready-made ones."
        )
    return UserFunction(f"{argument}: {_name(check)}", check, "text, state -> problems")


def _name(check: object) -> str:
    return getattr(check, "__name__", f"a {type(check).__name__}")
