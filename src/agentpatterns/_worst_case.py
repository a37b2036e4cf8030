"""The most model calls that a run can make, worked out without running anything."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from agentpatterns._base.bounds import Bound
from agentpatterns._core.steps.kinds import Step, as_child
from agentpatterns._core.steps.spec import spec_of


@dataclass(frozen=True)
class WorstCase:
    """What `worst_case` found. Printed, it is a tree that shows where the total comes from.

    Attributes:
        model_calls: The most model calls in one turn: an `int`, or `math.inf` if a part's cost
            is unknown.
        unbounded: The node paths of those parts, such as `"support/lookup"`.
    """

    model_calls: float
    unbounded: list[str]
    _tree: Bound = field(repr=False, compare=False)

    def __str__(self) -> str:
        return "\n".join(_lines(self._tree))


def worst_case(graph: Step) -> WorstCase:
    """Add up the bounds of nested patterns, so that a test can hold a limit on model calls.

    Fixed strings, checks, predicates, tools and hooks count as no calls, and a model or
    `checks.judge` as one a use. So a tool or a map's reducer function that calls a model itself is
    not counted, nor are a model's `with_retry` and `with_fallbacks`: only a budget limits those.
    Neither sees the requests that a client repeats within one call.

    A function or a foreign graph used as a step, classifier or mapper may do anything: it is listed
    in `unbounded`. To declare its cost, wrap it in `with_budget(step, Budget(model_calls=n))`,
    which counts as the lesser of `n` and the step's own bound.

    Args:
        graph: A pattern. Any other graph is unbounded as a whole, and is listed under its name.

    Example:
        >>> from agentpatterns import make_pipeline
        >>> steps = {"greet": "Hello.", "look_up": lambda state: "It is in stock."}
        >>> worst = worst_case(make_pipeline(steps, max_rounds=2, name="shop"))
        >>> worst.model_calls, worst.unbounded
        (inf, ['look_up'])
        >>> print(worst)
        shop: unbounded = 2 times (max_rounds)
        └─ unbounded = sum of
           ├─ greet: 0 = fixed reply
           └─ look_up: unbounded = function
    """
    name = getattr(graph, "name", None) or "graph"
    tree = as_child(name, graph, "graph").bound
    spec = spec_of(graph)
    # Paths start below a pattern, as they do in its `outcomes`.
    paths = spec.bound.unbounded if spec else tree.unbounded
    return WorstCase(tree.model_calls, [path or name for path in paths], tree)


def _lines(bound: Bound) -> Iterator[str]:
    count = "unbounded" if math.isinf(bound.model_calls) else f"{bound.model_calls:,}"
    node = "" if bound.node is None else f"{' '.join(bound.node.split())}: "
    if bound.parts and not bound.model_calls:  # its parts would explain nothing of the total
        yield f"{node}0 = no model calls"
        return
    yield f"{node}{count} = {bound.rule}"
    for number, part in enumerate(bound.parts, start=1):
        branch, indent = ("└─ ", "   ") if number == len(bound.parts) else ("├─ ", "│  ")
        first, *rest = _lines(part)
        yield branch + first
        yield from (indent + line for line in rest)
