"""Passing a conversation to a person. The store stands in for your ticket system."""

from collections.abc import Callable

from langchain_core.runnables import RunnableConfig
from langgraph.runtime import Runtime

from .shop import Conversation

HANDOVERS = ("handovers",)
HANDED_OVER = "I have passed this to a member of our team, who will get back to you."


def hand_over(why: str) -> Callable[..., str]:
    """A step that files one ticket a conversation. It calls no model, so it needs no budget."""

    def file_ticket(state: Conversation, config: RunnableConfig, runtime: Runtime) -> str:
        thread = config["configurable"]["thread_id"]
        asked = [message.text for message in state["messages"] if message.type == "human"]
        ticket = {"thread": thread, "why": why, "asked": asked[-1] if asked else ""}
        runtime.store.put(HANDOVERS, thread, ticket)
        return HANDED_OVER

    return file_ticket
