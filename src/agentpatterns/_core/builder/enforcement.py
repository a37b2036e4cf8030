"""Running nodes within their declarations, so that a pattern's bound is true whatever they do."""

from collections import Counter
from collections.abc import Generator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import ToolCall
from langgraph.types import Send

from agentpatterns._base.flow import Effect, Flow, with_each_effect
from agentpatterns._base.outcome import is_outcome, outcome
from agentpatterns._core.builder.declarations import Declaration
from agentpatterns._core.builder.node import Body, Next, NodeContext
from agentpatterns._core.builder.parallel import hold_result, take_results
from agentpatterns._core.limits.stop import raise_if_stopped
from agentpatterns._core.limits.visibility import muted
from agentpatterns._core.messages.history import last_user_message
from agentpatterns._core.messages.names import valid_name
from agentpatterns._core.messages.reading import text_of
from agentpatterns._core.messages.results import safe_result
from agentpatterns._core.state.message_changes import identified
from agentpatterns._core.steps.result import Result, packed, report_of, unpacked
from agentpatterns._core.steps.spec import Var
from agentpatterns._core.turns.calls import begin_call, finish_call
from agentpatterns._core.turns.idempotency import key_in_task
from agentpatterns._langgraph.lasting import LONE_TASKS
from agentpatterns._langgraph.tasks import task_namespace

_MAX_REPORT_CHARS = 50_000

RUNS = Var[dict[str, int]]("_runs", {})  # how often the pattern has gone to each node
STARTED = Var[list[str]]("_ready", [])  # the nodes, or the tasks, that are running side by side


@dataclass(frozen=True)
class Enforcement:
    """Wraps the bodies of one pattern. `counts_runs` is false if no node can run twice."""

    nodes: Mapping[str, Declaration]
    counts_runs: bool

    def run_node(self, body: Body, ctx: NodeContext) -> Flow[Next]:
        ctx.declared = declared = self.nodes[ctx.node]
        if declared.together:
            names = {} if declared.max_tasks else {c.node: n for n, c in declared.together.items()}
            held = take_results(ctx, ctx[STARTED])
            ctx.results = {names.get(key, key): result for key, result in held.items()}
        next = body(ctx)
        if isinstance(next, Generator):
            next = yield from with_each_effect(next, lambda effect: _checked(effect, declared))
        if is_outcome(next):
            return next
        if not isinstance(next, str):
            raise declared.broken(
                f"returned {'None' if next is None else f'a {type(next).__name__}'}",
                "Return the name of the next node, an outcome(...) or ctx.close_with(...)",
            )
        return self._go_to(next, declared, ctx)

    def run_beside_others(self, group: Declaration, ctx: NodeContext) -> Flow[Next]:
        """The body of each of a group's steps. The group's own node takes their results."""
        ctx.declared = Declaration(ctx.node, step=ctx.invocation.spec.children[ctx.node])
        task = ctx.payload or {"key": ctx.node, "overlay": {}}
        overlay = unpacked(task["overlay"])
        work = ctx.run(overlay, draft=group.drafts)
        if "messages" in overlay and ctx.invocation.turn.thread:
            work = _delegated(work, ctx.node, overlay)
        lone = (*LONE_TASKS.get(), task_namespace())
        with (
            muted() if len(ctx[STARTED]) > 1 else nullcontext(),  # or tokens would interleave
            LONE_TASKS.set(lone) if task.get("is_alone") else nullcontext(),
        ):
            result = yield from work
        hold_result(ctx, result, task["key"])
        return None

    def _go_to(self, node: str, source: Declaration, ctx: NodeContext) -> Next:
        target = self.nodes.get(node)
        if ctx.is_closing != bool(target and target.closes):
            raise source.broken(
                f"went to {node!r} {'with' if ctx.is_closing else 'without'} ctx.close_with",
                "Use ctx.close_with(name, outcome) for a pattern.closing(...), and for no other",
            )
        if ctx.is_closing:
            return node
        if target is None or node not in source.to:
            raise source.broken(
                f"went to {node!r}, but declares to={list(source.to)}",
                "Add the node to to=, or return an outcome(...) to end the pattern",
            )
        if source.together:
            raise_if_stopped()
        if self.counts_runs:
            runs = {next(iter(self.nodes)): 1, **ctx[RUNS]}
            runs[node] = runs.get(node, 0) + 1
            if runs[node] > target.max_runs:
                return outcome("exhausted", target.limit)
            ctx[RUNS] = runs
        return _start(target, source, ctx) if target.together else node


def _start(group: Declaration, source: Declaration, ctx: NodeContext) -> Next:
    """Start the steps of a group: all of them, or those that `ctx.fan_out` chose."""
    chosen: Any = list(group.together) if ctx.chosen is None else ctx.chosen
    are_tasks = isinstance(chosen, Mapping)
    if are_tasks != (group.max_tasks is not None):
        raise source.broken(
            f"gave {group.node!r} {'tasks' if are_tasks else 'no tasks'}",
            "Use ctx.fan_out(name, {key: (step, overlay)}) and parallel(max_tasks=...) together",
        )
    names = [name for name, _ in chosen.values()] if are_tasks else list(dict.fromkeys(chosen))
    if unknown := [name for name in names if name not in group.together]:
        raise source.broken(
            f"chose {unknown[0]!r}, which is no step of {group.node!r}",
            f"Choose among {list(group.together)}",
        )
    nodes = [group.together[name].node for name in names]
    ctx[STARTED] = list(chosen) if are_tasks else nodes
    if group.max_tasks is None:
        return nodes or group.node
    ctx[_tasks_of(group)] = total = ctx[_tasks_of(group)] + len(nodes)
    if total > group.max_tasks:
        return outcome("exhausted", "max_tasks")
    counts = Counter(names)
    tasks = (
        {"key": key, "overlay": packed(overlay), "is_alone": counts[name] == 1}
        for key, (name, overlay) in chosen.items()
    )
    return [Send(node, task) for node, task in zip(nodes, tasks, strict=True)] or group.node


def _delegated(work: Flow[Result], agent: str, overlay: Mapping[str, Any]) -> Flow[Result]:
    """Record a task as a call, so that the next turn learns of it if this one is cut short."""
    key = key_in_task()
    asked = last_user_message(identified(overlay["messages"]))
    arguments = {"task": text_of(asked) if asked else ""}
    call = ToolCall(name=valid_name(agent), args=arguments, id=f"call_{key.replace('-', '')}")
    yield from begin_call(key, call)
    result = yield from work
    yield from finish_call(key, safe_result(report_of(call, result), _MAX_REPORT_CHARS))
    return result


def _tasks_of(group: Declaration) -> Var[int]:
    return Var(f"_{group.node}_tasks", 0)


def vars_of(group: Declaration) -> list[Var[Any]]:
    """The private values that a group needs, besides its held results."""
    return [STARTED] if group.max_tasks is None else [STARTED, _tasks_of(group)]


def _checked(effect: object, declared: Declaration) -> Effect:
    if not isinstance(effect, Effect):
        raise declared.broken(
            f"yielded a {type(effect).__name__}",
            "Write `yield from`, not `yield`, before ctx.run(...), ctx.ask(...) and ctx.call(...)",
        )
    return effect
