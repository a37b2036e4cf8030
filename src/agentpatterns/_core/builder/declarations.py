"""What a node declares about itself, and the bounds that follow from all of a pattern's nodes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from langgraph.constants import END

from agentpatterns._base.bounds import Bound, any_of, calls, in_sequence, repeated
from agentpatterns._base.errors import MisuseError
from agentpatterns._core.steps.kinds import Child


@dataclass(frozen=True)
class Declaration:
    """The arguments of `Pattern.node`, `Pattern.parallel` or `Pattern.closing`.

    Attributes:
        step: What `ctx.run()` runs.
        together: The steps that run side by side before the node's body, by name.
        max_tasks: The most runs of those in a turn, if the body before them hands out tasks.
        drafts: Whether they are kept off every stream.
        closes: Whether it is a closing step.
    """

    node: str
    to: tuple[str, ...] = ()
    model_calls: int = 0
    max_runs: int = 1
    limit: str = "max_runs"
    step: Child | None = None
    together: dict[str, Child] = field(default_factory=dict)
    max_tasks: int | None = None
    drafts: bool = True
    closes: bool = False

    def broken(self, how: str, fix: str) -> MisuseError:
        return MisuseError(f"Node {self.node!r} {how}. {fix}.")

    def one_run(self) -> list[Bound]:
        parts = [self.step.bound] if self.step else []
        if self.model_calls:
            parts.append(calls(self.model_calls, "model_calls").at(self.node))
        if self.max_tasks is None:
            parts.extend(child.bound for child in self.together.values())
        return parts


def require_destinations(nodes: Mapping[str, Declaration]) -> None:
    for declared in nodes.values():
        if unknown := [to for to in declared.to if to not in nodes and to != END]:
            raise ValueError(
                f"Node {declared.node!r} has {unknown[0]!r} in to=, but there is no such node. "
                f"Declare it, or name one of {list(nodes)}."
            )


def can_loop(nodes: Mapping[str, Declaration]) -> bool:
    """Whether some node leads to itself or to one that was declared before it."""
    place = {node: number for number, node in enumerate(nodes)}
    return any(to != END and place[to] <= place[node] for node in nodes for to in nodes[node].to)


def bound_of(nodes: Mapping[str, Declaration]) -> Bound:
    """Every node as often as it may run, and the dearest closing step."""
    by_limit: dict[tuple[int, str], list[Bound]] = {}
    closings: list[Bound] = []
    for declared in nodes.values():
        if declared.closes:
            closings.extend(declared.one_run())
        elif parts := declared.one_run():
            by_limit.setdefault((declared.max_runs, declared.limit), []).extend(parts)
        if declared.max_tasks is not None:
            dearest = any_of(*(child.bound for child in declared.together.values()))
            by_limit.setdefault((declared.max_tasks, "max_tasks"), []).append(dearest)
    totals = [
        in_sequence(*parts) if times == 1 else repeated(times, in_sequence(*parts), limit)
        for (times, limit), parts in by_limit.items()
    ]
    totals.extend([any_of(*closings)] if len(closings) > 1 else closings)
    return totals[0] if len(totals) == 1 else in_sequence(*totals)


def supersteps_of(nodes: Mapping[str, Declaration]) -> int:
    return sum(declared.max_runs * (2 if declared.together else 1) for declared in nodes.values())
