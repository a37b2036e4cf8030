"""How an agent passes the conversation on: a tool whose result carries the target as an artifact.

`Command(graph=PARENT)` would drop the record of the call, and get lost under a wrapper.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool

from agentpatterns._base.stored import HANDOFF_MARK
from agentpatterns._base.validation import require_instance
from agentpatterns._core.messages.calls import calls_of, pair_results
from agentpatterns._core.messages.names import unique_name
from agentpatterns._core.state.message_changes import messages_in
from agentpatterns._langgraph.graphs import is_langchain_agent
from agentpatterns._langgraph.tools import tools_of

TEAM = "handoff_team"  # the kind of pattern that follows handoffs
ACTIVE_AGENT = "active_agent"  # its state key


def handoff_tool(to: str, description: str | None = None) -> BaseTool:
    """A tool with which a member of a `make_handoff_team` passes the conversation to another.

    It is named `transfer_to_<to>` and takes no arguments. The reply's other calls finish, then the
    agent ends `ok` with the detail `handoff`, which wrappers pass up. The first handoff in a reply
    wins. It works in `make_tool_agent_subgraph` and in LangChain's `create_agent`.

    Args:
        to: The other agent's name in the team. If providers allow no such name for a tool, the
            tool gets one like it that they do.
        description: When to hand over, as the model reads it.

    Example:
        >>> tool = handoff_tool("billing", "For questions about invoices and refunds.")
        >>> tool.name, tool.args
        ('transfer_to_billing', {})
    """
    require_instance("to", to, str, "an agent's name")
    require_instance("description", description, str | None, "a str or None")
    if not to.strip():
        raise ValueError(f"to={to!r} is blank. Give the name of an agent in the team.")

    def transfer() -> tuple[str, dict[str, str]]:
        return f"Transferred to {to}.", {HANDOFF_MARK: to}

    return StructuredTool.from_function(
        transfer,
        name=unique_name(f"transfer_to_{to}"),
        description=description or f"Hand the conversation over to {to}.",
        response_format="content_and_artifact",
        return_direct=True,
        metadata={HANDOFF_MARK: to},
    )


def handoff_targets(tools: Iterable[object]) -> tuple[str, ...]:
    """The agents that the handoff tools among `tools` lead to."""
    metadata = (tool.metadata or {} for tool in tools if isinstance(tool, BaseTool))
    return tuple(entries[HANDOFF_MARK] for entries in metadata if HANDOFF_MARK in entries)


def handoff_in(messages: Sequence[BaseMessage]) -> str | None:
    """The target of the last reply's first handoff, once each of its calls has a result."""
    positions = reversed(range(len(messages)))
    start = next((n for n in positions if isinstance(messages[n], AIMessage)), None)
    if start is None:
        return None
    results, _ = pair_results(messages[start:])
    if len(results) < len(calls_of(messages[start])):
        return None
    return next(handoffs_made(results[slot] for slot in sorted(results)), None)


def with_one_handoff(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """`messages`, in which only a reply's first handoff is said to have happened."""
    corrected: list[BaseMessage] = []
    first = None
    for message in messages:
        target = next(handoffs_made([message]), None)
        first = None if isinstance(message, AIMessage) else first or target
        if target and target != first:
            note = f"Not transferred to {target}, as the conversation had already gone to {first}."
            update = {"content": note, "artifact": None, "status": "error"}
            message = message.model_copy(update=update)
        corrected.append(message)
    return corrected


def handoffs_made(messages: Iterable[BaseMessage]) -> Iterator[str]:
    """The target of each result of a handoff tool among `messages`."""
    artifacts = (message.artifact for message in messages if isinstance(message, ToolMessage))
    return (a[HANDOFF_MARK] for a in artifacts if isinstance(a, dict) and HANDOFF_MARK in a)


def ends_at_handoff(graph: object, given: Sequence[BaseMessage]) -> Callable[[Any], bool] | None:
    """Tells from a foreign agent's state that it has handed off, and would yet carry on.

    `create_agent` stops by itself, and runs its closing hooks, only if no other tool was called.
    """
    tools = tools_of(graph)
    if not handoff_targets(tools):
        return None
    stops_at = {tool.name for tool in tools if tool.return_direct and is_langchain_agent(graph)}
    known = {message.id for message in given}

    def has_handed_off(state: Any) -> bool:
        messages = messages_in(state)
        new = [message for message in messages if message.id not in known]
        if handoff_in(new) is None:
            return False
        reply = next(message for message in reversed(new) if isinstance(message, AIMessage))
        return any(call["name"] not in stops_at for call in reply.tool_calls)

    return has_handed_off
