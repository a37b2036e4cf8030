"""Graphs to call remotely. Like a server, the stub in conftest.py supplies their storage."""

import asyncio
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

import agentpatterns as ap
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.approval.kit import Till, chain
from tests.support import parent


@dataclass
class Branch:
    shop: Any = "none"


def asks(*questions, **options):
    def ask(state):
        answers = [str(interrupt(question, **options)) for question in questions]
        return {"messages": [AIMessage(" and ".join(answers))]}

    return ask


def describe_surroundings(state, config, runtime):
    runtime.stream_writer("looking around")
    return f"{runtime.context.shop} {config['configurable'].get('tone')}"


@tool
def stock() -> str:
    """Count the buns."""
    return "12 buns"


def counts_buns(messages):
    return tool_call("stock") if messages[-1].type == "human" else messages[-1].text


async def dawdles(state, runtime):
    runtime.stream_writer("started")
    await asyncio.sleep(600)


def fails(state):
    raise ValueError("The oven is cold")


agent = ap.make_tool_agent_subgraph(ScriptedChatModel(counts_buns, usage=(3, 2)), [stock])
abstains = ap.make_pipeline({"notes": ap.make_retrieval_branch(None, lambda query: [])})
surroundings = ap.make_pipeline({"look": describe_surroundings}, context_schema=Branch)
in_a_row = chain(MessagesState, order=asks("size?", "flavour?"), confirm=asks("sure?"))
side_by_side = parent(a=parent(size=asks("size?")), b=parent(flavour=asks("flavour?")))
typed = parent(count=asks("how many?", response_schema=int))
gate = Till().gate()
slow = (
    StateGraph(MessagesState)
    .add_sequence([("draft", lambda state: {"messages": [AIMessage("DRAFT")]}), dawdles])
    .add_edge(START, "draft")
    .compile()
)
broken = parent(bake=fails)
with_a_breakpoint = (
    StateGraph(MessagesState)
    .add_node("bake", lambda state: {"messages": [AIMessage("Baked.")]})
    .add_edge(START, "bake")
    .compile(interrupt_before=["bake"])
)
