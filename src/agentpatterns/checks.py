"""Ready-made checks for `make_guardrails` and `make_retry_loop`.

Each function here returns a check: `(text, state) -> None | list[str]`, the problems that it found.
"""

from agentpatterns._checks.forbidden import forbid
from agentpatterns._checks.grounding import grounded_in_tools
from agentpatterns._checks.judging import judge

__all__ = ["forbid", "grounded_in_tools", "judge"]
