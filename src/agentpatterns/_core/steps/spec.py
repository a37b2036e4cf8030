"""What a compiled pattern knows about itself."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from agentpatterns._base.bounds import Bound
from agentpatterns._core.state.keys import Keys
from agentpatterns._core.steps.data_keys import DataKeys

if TYPE_CHECKING:
    from agentpatterns._core.steps.kinds import Child


T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Var(Generic[T]):
    """A pattern's private value, which starts each turn as `initial` and survives a pause.

    Make one with `Pattern.var`. A body reads it with `ctx[var]` and sets it with `ctx[var] = ...`.

    Attributes:
        key: Its name in checkpoints.
        initial: Shared by every run, so nodes never change it in place.
        hint: May carry a reducer or a channel.
        kept_if_abandoned: Whether the next turn sees what a turn that never ended left in it.
        lasts: Whether it keeps its value from turn to turn.
        is_packed: Whether it may hold results, messages and any text. If not, users' text must be
            in a list or a dict, as PostgreSQL's saver refuses a bare `str` that has a NUL.
    """

    key: str
    initial: T
    hint: Any = Any
    kept_if_abandoned: bool = False
    lasts: bool = False
    is_packed: bool = False


@dataclass(frozen=True)
class PatternSpec:
    """The facts that the core, the enclosing patterns and the graph helpers read.

    Attributes:
        kind: Which factory built it, such as `"router"`.
        readers: What checks or converts the input under a key, before it is checkpointed.
        children: Its steps, by node name.
        supersteps: The most supersteps that a turn can take.
        max_concurrency: The pattern's own, in place of the caller's.
        parses: Whether it writes `structured_response` itself.
        parses_below: Whether it or a pattern in it does.
        lasting_keys: The public keys that it keeps from turn to turn, if its parent does not.
        handoffs: The agents that it is known to be able to hand the conversation to.
        rewrap: By the node that it wraps, what builds the same wrapper around another step.
        data: Its `input_key` and `output_key`, if either is not `messages`.
        outputs: The `output_key` that it has, or that the step which it wraps has.
        has_routes: Whether it takes any number of steps, and so is no wrapper even if it has one.
        last_step: The pattern that it wraps or that ends its line of steps, if there is one.
        needs: The keys that a parent must have for it to have something to answer.
        gives: The keys that its result can go to. None are listed if a step can write any.
        hides_messages: Whether it never gives the conversation to a user's code.
        handle: Whatever else the factory wants to reach from the compiled graph.
    """

    kind: str
    keys: Keys
    vars: Mapping[str, Var[Any]]
    readers: Mapping[str, Callable[[Any], Any]]
    children: Mapping[str, "Child"]
    bound: Bound
    supersteps: int
    max_concurrency: int | None
    parses: bool
    parses_below: bool
    lasting_keys: frozenset[str]
    handoffs: tuple[str, ...]
    rewrap: Mapping[str, Callable[[Any], Any]]
    data: DataKeys | None
    outputs: frozenset[str]
    has_routes: bool
    last_step: "PatternSpec | None"
    needs: frozenset[str]
    gives: frozenset[str]
    hides_messages: bool
    handle: Any

    @cached_property
    def all_data(self) -> tuple[DataKeys, ...]:
        """`data`, and that of each pattern in it."""
        specs = (child.spec for child in self.children.values() if child.spec)
        return (*filter(None, [self.data]), *(data for spec in specs for data in spec.all_data))

    @cached_property
    def result_keys(self) -> frozenset[str]:
        """The keys that get what it, or a pattern in it, would otherwise say as a reply."""
        outputs = {data.output for data in self.all_data}
        if self.readers and "messages" not in self.gives:  # a map's result, which nothing follows
            outputs |= self.gives
        if self.last_step:
            outputs |= self.last_step.result_keys
        return frozenset(outputs & self.keys.hints.keys()) - {"messages", "structured_response"}

    @cached_property
    def answer_keys(self) -> frozenset[str]:
        """The `output_key` of it and of each pattern in it, maps among them."""
        below = (child.spec.answer_keys for child in self.children.values() if child.spec)
        return self.result_keys.union([self.data.output] if self.data else (), *below)


def spec_of(graph: object) -> PatternSpec | None:
    # On the builder, which survives `with_config` and the copies that a graph server makes.
    return getattr(getattr(graph, "builder", None), "spec", None)
