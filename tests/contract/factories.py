"""Every factory, built around a step or a piece of work. A new factory adds one line here."""

# One line a case.
# ruff: noqa: E501

import json
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from pydantic import BaseModel

import agentpatterns as ap
from agentpatterns import Route
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.support import parent, user


def push(stack, item):
    return [*stack, item]


class Shop(ap.PatternState):
    log: Annotated[list, operator.add]
    total: Annotated[int, operator.add]
    stack: Annotated[list, push]
    customer: str
    note: str
    items: list
    result: list


def order():
    return user("{hi}", log=["old"], total=100, stack="a", customer="Asha", items=[1])


def always(reply):
    return ScriptedChatModel(lambda messages: reply)


def caller(name, **args):
    """A model that calls one tool, and then repeats its result."""
    return ScriptedChatModel(
        lambda seen: seen[-1].text if isinstance(seen[-1], ToolMessage) else tool_call(name, **args)
    )


def plan_then_report(seen):
    """A model that plans one step, and then repeats its result."""
    report = re.search(r'"result": (".*")', seen[-1].text)
    return (
        json.loads(report[1]) if report else '{"steps": [{"id": "1", "agent": "a", "task": "go"}]}'
    )


class Wish(BaseModel):
    text: str


def as_tool(work):
    return tool("work", description="Works.")(lambda: work())


def no_problem(text, state):
    return None


@dataclass(frozen=True)
class Case:
    """`build(step_or_work, **options)` runs its first argument once a turn, in the node `node`."""

    build: Callable
    node: str | None = None
    status: str = "ok"


# fmt: off
STEPS = {
    "router": Case(lambda s, **o: ap.make_router(always("a"), {"a": Route(s, "A"), "b": Route("B", "B")}, fallback="?", **o), "a"),
    "router fallback": Case(lambda s, **o: ap.make_router(None, {"a": Route("A", when="never")}, fallback=s, **o), "fallback", "fallback"),
    "router of several": Case(lambda s, **o: ap.make_router(lambda _: ["a", "b"], {"a": Route(s), "b": Route(lambda _: None)}, fallback="?", max_routes=2, **o), "a"),
    "tool agent exhausted": Case(lambda s, **o: ap.make_tool_agent_subgraph(always(tool_call("work")), [as_tool(str)], max_model_calls=1, on_exhausted=s, **o), "on_exhausted", "exhausted"),
    "retry loop": Case(lambda s, **o: ap.make_retry_loop(s, no_problem, **o), "generate"),
    "retrieval abstained": Case(lambda s, **o: ap.make_retrieval_branch(None, lambda _: [], on_abstain=s, **o), "on_abstain", "abstained"),
    "budget": Case(lambda s, **o: ap.with_budget(s, ap.Budget(model_calls=5), **o), "step"),
    "deadline": Case(lambda s, **o: ap.with_budget(s, ap.Budget(seconds=100), **o), "step"),
    "recovery": Case(lambda s, **o: ap.with_recovery(s, timeout=100, **o), "step"),
    "approval gate": Case(lambda s, **o: ap.make_approval_gate(s, when=lambda _: False, **o), "action"),
    "guardrails": Case(lambda s, **o: ap.make_guardrails(s, output_checks=[no_problem], **o), "step"),
    "pipeline": Case(lambda s, **o: ap.make_pipeline({"a": lambda _: None, "b": s}, **o), "b"),
    "blackboard": Case(lambda s, **o: ap.make_blackboard({"a": Route(s, when=lambda _: True)}, until=lambda _: True, **o), "a"),
    "supervisor exhausted": Case(lambda s, **o: ap.make_supervisor(always(tool_call("a", task="go")), {"a": Route("A", "A")}, max_hops=1, on_exhausted=s, **o), "on_exhausted", "exhausted"),
    "form": Case(lambda s, **o: ap.make_form(always('{"text": "hi"}'), Wish, then=s, **o), "then"),
    "planner exhausted": Case(lambda s, **o: ap.make_planner(always("No plan."), {"a": Route("A", "A")}, on_exhausted=s, **o), "on_exhausted", "exhausted"),
    "handoff team": Case(lambda s, **o: ap.make_handoff_team({"a": Route(s, "A"), "b": Route("B", "B")}, start="a", **o), "a"),
}

# `work()` takes nothing and gives text, which ends up in the reply or the result.
WORK = {
    "tool agent": Case(lambda w, **o: ap.make_tool_agent_subgraph(caller("work"), [as_tool(w)], on_tool_error="raise", **o)),
    "map": Case(lambda w, **o: ap.make_map_reduce(lambda _: w(), **o)),
    "retrieval": Case(lambda w, **o: ap.make_retrieval_branch(None, lambda _: [w()], **o)),
    "wrapper": Case(lambda w, **o: ap.wrap_foreign_subgraph(parent(Shop, a=lambda _: {"note": w()}), to_child=lambda _: {"note": ""}, from_child={"messages": "note"}, **o)),
    "supervisor": Case(lambda w, **o: ap.make_supervisor(caller("a", task="go"), {"a": Route(lambda _: w(), "A")}, **o)),
    "planner": Case(lambda w, **o: ap.make_planner(ScriptedChatModel(plan_then_report), {"a": Route(lambda _: w(), "A")}, **o)),
    **{name: Case(lambda w, case=case, **o: case.build(lambda _: w(), **o), case.node, case.status) for name, case in STEPS.items()},
}
# fmt: on


def answer(state):
    """The text that the work gave."""
    return state["result"][-1] if state.get("result") else state["messages"][-1].text
