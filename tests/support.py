"""What most tests need."""

import asyncio
import os
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.graph import START, StateGraph

from agentpatterns import PatternState

ROOT = Path(__file__).parent.parent


@dataclass
class Runner:
    is_async: bool

    def __call__(self, graph, input, config=None, **kwargs):
        if self.is_async:
            return asyncio.run(graph.ainvoke(input, config, **kwargs))
        return graph.invoke(input, config, **kwargs)


def user(text, **state):
    return {"messages": [HumanMessage(text)], **state}


def thread():
    return {"configurable": {"thread_id": str(uuid.uuid4())}}


def texts(state):
    return [message.text for message in state["messages"]]


def reply(state):
    return state["messages"][-1].text


def parent(schema=PatternState, /, *, checkpointer=None, store=None, **nodes):
    """A hand-written graph that runs `nodes` side by side in one superstep."""
    builder = StateGraph(schema)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder.compile(checkpointer, store=store)


def public_data(name):
    """A file or folder of the public data sets, which the repository does not hold."""
    path = Path(os.environ.get("AGENTPATTERNS_DATA", ROOT / "data")) / name
    if not path.exists():
        pytest.skip(f"{name} is not in the folder that AGENTPATTERNS_DATA names")
    return path


def ends(status, reason=None):
    """A step that replies with the name of `status`, and ends so."""
    return lambda state: {
        "messages": [AIMessage(status)],
        "outcome": {"status": status, "reason": reason},
    }
