"""What can go wrong with a decision."""

from agentpatterns._core.engine.pauses import mark_as_invalid_resume
from agentpatterns._core.errors import AgentPatternsError, MisuseError


class StaleApprovalError(AgentPatternsError):
    """A decision changed nothing: its request is decided, expired, cancelled or unknown.

    A webhook handler can treat it as "already dealt with".
    """


class InvalidDecisionError(MisuseError, ValueError):
    """A decision is malformed. Nothing ran, and the request is open for a corrected one."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        mark_as_invalid_resume(self)


class ThreadBusyError(AgentPatternsError):
    """A request cannot be resolved while its thread is busy. It stays listed: try again later."""
