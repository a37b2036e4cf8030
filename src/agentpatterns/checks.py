"""Ready-made checks for `make_guardrails` and `make_retry_loop`.

A check is `(text, state) -> None | list[str]`, the problems that it found. `forbid`,
`grounded_in_tools` and `judge` each return one, and `tool_results` helps you to write your own.
"""

from agentpatterns._checks.forbidden import forbid
from agentpatterns._checks.grounding import grounded_in_tools
from agentpatterns._checks.judging import judge
from agentpatterns._checks.tool_recorder import tool_results

__all__ = ["forbid", "grounded_in_tools", "judge", "tool_results"]
