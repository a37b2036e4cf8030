"""One more turn of a long thread, in five nested patterns and in a bare `create_agent`."""

from functools import partial
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.channels import DeltaChannel
from langgraph.graph.message import _messages_delta_reducer
from langgraph.types import Overwrite

import agentpatterns as ap
from agentpatterns import checks
from benchmarks.harness import side_by_side
from benchmarks.report import Report, Row
from benchmarks.tool_loop import look_up, looking_up

QUESTION = "Is my order paid?"
MEASURED_TURNS = 3
CYCLE = 50  # turns between snapshots: LangGraph takes one every 100 writes, and a turn makes two

METHOD = f"""
Ours is guardrails with an output check, around a budget, recovery, a router and a tool agent.
Each turn makes one tool call, on a SQLite file. The first input brings the earlier turns. Figures
are for one turn, averaged over the {MEASURED_TURNS} that follow two others.

"Flat" is set up as [the deploying guide](guides/deploying.md#keeping-storage-flat) says, with a
`DeltaChannel` at the root. Its figures are averaged over {CYCLE} turns, which is
one whole cycle from a snapshot of the conversation to the next.
"""


class Flat(TypedDict):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]


def nest(**options):
    agent = ap.make_tool_agent_subgraph(looking_up(1), [look_up])
    router = ap.make_router(lambda state: "orders", {"orders": ap.Route(agent)}, fallback="Sorry?")
    limited = ap.with_budget(ap.with_recovery(router, on_error="Sorry."), ap.Budget(model_calls=9))
    return ap.make_guardrails(limited, output_checks=[checks.forbid("refund")], **options)


def bare_agent(**options):
    return create_agent(looking_up(1), [look_up], **options)


def earlier_turns(count):
    messages = []
    for n in range(count):
        call = {"name": "look_up", "args": {"order": n}, "id": f"call-{n}"}
        messages += [
            HumanMessage(QUESTION, id=f"question-{n}"),
            AIMessage("", tool_calls=[call], id=f"call-{n}"),
            ToolMessage(look_up.func(n), tool_call_id=call["id"], name="look_up", id=f"result-{n}"),
            AIMessage("They are all paid.", id=f"answer-{n}"),
        ]
    return messages


def more_turns(build, age, turns, trial):
    graph = build(checkpointer=trial.saver())
    history = [*earlier_turns(age - 2), HumanMessage(QUESTION)]
    graph.invoke(
        {"messages": Overwrite(history)}, trial.config
    )  # a `DeltaChannel` takes a snapshot
    graph.invoke({"messages": [HumanMessage(QUESTION)]}, trial.config)
    with trial.measured():
        for _ in range(turns):
            state = graph.invoke({"messages": [HumanMessage(QUESTION)]}, trial.config)
    return [message.type for message in state["messages"]], state["messages"][-1].text


def run():
    rows = []
    for work, build, age, turns, stored, cpu in [
        ("At 10 turns", nest, 10, MEASURED_TURNS, 1.3, 3),
        ("At 500 turns", nest, 500, MEASURED_TURNS, 1, 1.2),
        (
            "At 500 turns, flat",
            partial(nest, state_schema=Flat),
            500,
            CYCLE,
            0.02,
            1,
        ),
    ]:
        contenders = (partial(more_turns, side, age, turns) for side in (build, bare_agent))
        ours, theirs = side_by_side(*contenders, repeats=3 if age > 10 else 9)
        row = partial(Row, work, "`create_agent`")
        rows += [
            row("bytes stored", ours.stored / turns, theirs.stored / turns, at_most=stored),
            row("CPU", ours.cpu / turns, theirs.cpu / turns, at_most=cpu),
        ]
    return Report("Five patterns deep", METHOD, rows)
