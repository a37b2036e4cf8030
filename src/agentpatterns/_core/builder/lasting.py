"""What a nested pattern keeps from turn to turn. The outermost one has it in its own state."""

from typing import TYPE_CHECKING, Annotated, Any

from agentpatterns._base.flow import Flow
from agentpatterns._base.values import same
from agentpatterns._core.state.reducers import latest
from agentpatterns._core.steps.discovery import patterns_in
from agentpatterns._core.steps.spec import PatternSpec, Var
from agentpatterns._langgraph.lasting import LastingValues
from agentpatterns._langgraph.levels import enclosing_levels

if TYPE_CHECKING:
    from agentpatterns._core.builder.node import NodeContext

RESTORED = Var("_restored", False, Annotated[Any, latest])
# Whether it last ended by asking the user something.
WAITING = Var("_waiting", False, kept_if_abandoned=True, lasts=True)


class Keeper:
    """Restores the values when a run of the pattern begins, and saves each change to them."""

    def __init__(self, ctx: "NodeContext", kept: LastingValues, keys: list[str]) -> None:
        self._ctx = ctx
        self._kept = kept
        self._keys = keys

    @staticmethod
    def of(ctx: "NodeContext") -> "Keeper | None":
        spec = ctx.invocation.spec
        if RESTORED.key not in spec.vars or ctx.invocation.remembers:
            return None
        kept = LastingValues.of(enclosing_levels()[:-1], _name(spec))
        if kept is None:
            return None
        keys = [key for key, var in spec.vars.items() if var.lasts]
        keys += [key for key in spec.lasting_keys if not kept.caller_has(key)]
        return Keeper(ctx, kept, keys) if keys else None

    def restore(self) -> Flow[None]:
        if not self._ctx[RESTORED]:
            self._ctx[RESTORED] = True
            values = yield from self._kept.read()
            self._ctx.restore({key: values[key] for key in self._keys if key in values})

    def save(self, next: object) -> Flow[None]:
        is_waiting = isinstance(next, dict) and next.get("reason") == "needs_input"
        if WAITING.key in self._keys and is_waiting != self._ctx[WAITING]:
            self._ctx[WAITING] = is_waiting
        before, after = self._ctx.before_and_after(self._keys)
        if not same(before, after):
            yield from self._kept.write(after)


def waiting_child(ctx: "NodeContext") -> Flow[str | None]:
    """The node that holds a pattern which awaits the user's answer, such as an open form.

    Of several, it is the one that asked last.
    """
    levels = enclosing_levels()[:-1]
    asked: list[tuple[str, str]] = []
    for node, child in ctx.invocation.spec.children.items():
        for path, spec in patterns_in(child.graph):
            kept = LastingValues.of(levels, _name(spec), below=[node, *path])
            if WAITING.key in spec.vars and kept and (at := (yield from kept.set_at(WAITING.key))):
                asked.append((at, node))
    return max(asked)[1] if asked else None


def _name(spec: PatternSpec) -> str:
    """Tells apart the patterns that one function may call."""
    return " ".join([spec.kind, *sorted(key for key, var in spec.vars.items() if var.lasts)])
