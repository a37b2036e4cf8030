"""The history that a foreign graph is shown, which it may send straight to a provider."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from agentpatterns._base.stored import SYNTHETIC_ID
from agentpatterns._core.messages.calls import calls_of
from agentpatterns._core.messages.history import CLOSING_PROMPT, prepare_history
from agentpatterns._core.messages.tool_notes import with_notes_in_place
from agentpatterns._core.messages.values import all_well_encoded
from agentpatterns._core.state.message_changes import with_id
from agentpatterns._core.steps.result import Result
from agentpatterns._langgraph.agents import model_of_agent
from agentpatterns._langgraph.graphs import is_langchain_agent
from agentpatterns._langgraph.tools import tools_of


def history_for(graph: object, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """`create_agent`'s graph gets a repaired history; any other, a user message after a reply."""
    shown = list(messages)
    if shown and is_langchain_agent(graph):
        shown = prepare_history(shown, system=None, tools_bound=True, model=model_of_agent(graph))
        shown = all_well_encoded(shown if tools_of(graph) else with_notes_in_place(shown))
    elif shown and isinstance(shown[-1], AIMessage) and not calls_of(shown[-1]):
        shown.append(HumanMessage(CLOSING_PROMPT))
    real_ids = {message.id for message in messages}
    last_real, in_a_row = "start", 0
    for position, message in enumerate(shown):
        if message.id and message.id in real_ids:
            last_real, in_a_row = message.id, 0
        else:  # the same ids when a paused node runs again
            in_a_row += 1
            shown[position] = with_id(message, f"{SYNTHETIC_ID}{last_real}-{in_a_row}")
    return shown


def without_synthetic(state: Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(messages := state.get("messages"), list):
        return state
    kept = [m for m in messages if not str(getattr(m, "id", "")).startswith(SYNTHETIC_ID)]
    return {**state, "messages": kept}


def with_originals(
    result: Result, shown: Sequence[BaseMessage], real: Sequence[BaseMessage]
) -> Result:
    """If the graph wrote the history anew, undo the repairs in the messages that it left alone."""
    if not result.edits or result.edits[0].id != REMOVE_ALL_MESSAGES:
        return result
    return replace(result, edits=without_repairs(result.edits, shown, real))


def without_repairs(
    messages: Sequence[BaseMessage], shown: Sequence[BaseMessage], real: Sequence[BaseMessage]
) -> list[BaseMessage]:
    repaired = {message.id: message for message in shown}
    originals = {message.id: message for message in real}
    return [originals.get(m.id, m) if repaired.get(m.id) == m else m for m in messages]
