"""What the tools returned, for checks of your own."""

from typing import Any

from agentpatterns._checks import witness
from agentpatterns._core.state.keys import fields_of
from agentpatterns._core.state.messages import identified


def tool_results(state: Any) -> list[witness.ToolResult]:
    """Inside a check, the tool results that `grounded_in_tools` and `judge` see.

    They are those in the history, and those produced below the guard or retry loop this turn that
    never reach `messages`: inside a supervisor's specialist, for instance.

    Args:
        state: The state that the check was given.

    Returns:
        A dict for each result. `tool`, `args` and `result` are text, and `is_error` is a `bool`.

    Example:
        >>> from agentpatterns import make_guardrails, make_tool_agent_subgraph
        >>> from agentpatterns.testing import ScriptedChatModel, tool_call
        >>> def stock() -> str:
        ...     '''How many loaves are left.'''
        ...     return "Sold out."
        >>> def admits_it(text, state):
        ...     is_sold_out = any(found["result"] == "Sold out." for found in tool_results(state))
        ...     if is_sold_out and "sold out" not in text:
        ...         return "Say that it is sold out."
        >>> model = ScriptedChatModel([tool_call("stock"), "We have plenty."])
        >>> agent = make_tool_agent_subgraph(model, [stock], output_mode="last_message")
        >>> guarded = make_guardrails(agent, output_checks=admits_it)
        >>> guarded.invoke({"messages": "Any rye?"})["outcome"]["problems"]
        ['Say that it is sold out.']
    """
    return witness.tool_results(identified((fields_of(state) or {}).get("messages", [])))
