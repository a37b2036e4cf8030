"""What a compiled pattern knows about itself."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from agentpatterns._core.bounds import Bound
from agentpatterns._core.state.keys import Keys

if TYPE_CHECKING:
    from agentpatterns._core.steps.kinds import Child


@dataclass(frozen=True)
class Scratch:
    """A private key. `initial` is shared by every run, so nodes never change it in place."""

    initial: Any
    hint: Any
    kept_if_abandoned: bool


@dataclass(frozen=True)
class Blueprint:
    """The facts that the core, the enclosing patterns and the graph helpers read.

    Attributes:
        kind: Which factory built it, such as `"router"`.
        readers: What checks or converts the input under a key, before it is checkpointed.
        children: Its steps, by node name.
        supersteps: The most supersteps that a turn can take.
        max_concurrency: The pattern's own, in place of the caller's.
        parses: Whether it writes `structured_response` itself.
        parses_below: Whether it or a pattern in it does.
        handoffs: The agents that it is known to be able to hand the conversation to.
        rewrap: By the node that it wraps, what builds the same wrapper around another step.
        handle: Whatever else the factory wants to reach from the compiled graph.
    """

    kind: str
    keys: Keys
    scratch: Mapping[str, Scratch]
    readers: Mapping[str, Callable[[Any], Any]]
    children: Mapping[str, "Child"]
    bound: Bound
    supersteps: int
    max_concurrency: int | None
    parses: bool
    parses_below: bool
    handoffs: tuple[str, ...]
    rewrap: Mapping[str, Callable[[Any], Any]]
    handle: Any


def blueprint_of(graph: object) -> Blueprint | None:
    # On the builder, which survives `with_config` and the copies that a graph server makes.
    return getattr(getattr(graph, "builder", None), "blueprint", None)
