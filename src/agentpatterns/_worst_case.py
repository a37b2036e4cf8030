"""The most model calls that a run can make, worked out without running anything."""

import inspect
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel

from agentpatterns._base.bounds import Bound
from agentpatterns._base.functions import UserFunction
from agentpatterns._base.stored import HANDOFF_MARK
from agentpatterns._budget.account import Terms
from agentpatterns._core.state.keys import Keys
from agentpatterns._core.steps.discovery import parts_of
from agentpatterns._core.steps.kinds import Child, Step, as_child
from agentpatterns._core.steps.spec import PatternSpec, spec_of

_LIBRARIES = ("agentpatterns", "langgraph", "langchain_core", "functools")


@dataclass(frozen=True)
class WorstCase:
    """What `worst_case` found. Printed, it is a tree that shows where the total comes from.

    Attributes:
        model_calls: The most model calls in one turn: an `int`, or `math.inf` if a part's cost
            is unknown.
        unbounded: The node paths of those parts, such as `"support/lookup"`.
        uncounted: The tools and functions that were taken to call no model, because nothing can
            see into them. Each is the path of its pattern and its own name, such as
            `"support/search"`. If one does call a model, a turn can pass `model_calls`.
    """

    model_calls: float
    unbounded: list[str]
    uncounted: list[str]
    _tree: Bound = field(repr=False, compare=False)

    def __str__(self) -> str:
        return "\n".join(_lines(self._tree))


def worst_case(graph: Step) -> WorstCase:
    """Add up the bounds of nested patterns, so that a test can hold a limit on model calls.

    Fixed strings, checks, predicates, tools and hooks count as no calls, and a model or
    `checks.judge` as one a use. So a tool or a map's reducer function that calls a model itself is
    not counted, but it is named in `uncounted`. Nor are a model's `with_retry` and `with_fallbacks`
    counted: only a budget limits those. Neither sees the requests that a client repeats within one
    call.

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
    uncounted = sorted(set(_uncounted(graph)))
    return WorstCase(tree.model_calls, [path or name for path in paths], uncounted, tree)


def _uncounted(graph: object) -> Iterator[str]:
    if (spec := spec_of(graph)) is None:
        return
    nodes = {name: node.runnable for name, node in graph.builder.nodes.items()}  # type: ignore[attr-defined]
    shown = [(name, below) for name, node in nodes.items() for below in node.deps]
    # A map has several nodes that run one graph, and the first one names it.
    for node, below in {id(below): (name, below) for name, below in reversed(shown)}.values():
        if not _is_capped(spec, node):
            yield from (f"{node}/{path}" for path in _uncounted(below))
    for held in _held_by([*nodes.values()], set()):
        yield getattr(held, "name", None) or getattr(held, "__name__", type(held).__name__)


def _is_capped(spec: PatternSpec, node: str) -> bool:
    """Whether the bound of a node is the limit of a budget, which holds whatever is in it."""
    limits = spec.handle.budget.limits if isinstance(spec.handle, Terms) else {}
    cap = limits.get("model_calls", math.nan)
    return node == "step" and spec.children[node].bound.model_calls >= cap


def _held_by(value: object, seen: set[int]) -> Iterator[object]:
    """The tools and users' functions that one of the library's own objects holds."""
    if id(value) in seen or isinstance(value, Child | Keys | Pregel):  # a step has its own bound
        return
    seen.add(id(value))
    if isinstance(value, UserFunction) and not _is_from(_LIBRARIES[:1], value.function):
        yield value.function.func if isinstance(value.function, partial) else value.function
    elif isinstance(value, BaseTool):
        yield from () if HANDOFF_MARK in (value.metadata or {}) else [value]
    elif inspect.isfunction(value) and not _is_from(_LIBRARIES, value):
        yield value
    elif isinstance(value, partial | dict | list | tuple) or _is_from(_LIBRARIES[:1], value):
        for part in parts_of(value):
            yield from _held_by(part, seen)


def _is_from(packages: tuple[str, ...], value: object) -> bool:
    return str(getattr(value, "__module__", "")).partition(".")[0] in packages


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
