"""A model that delegates to specialists, and writes the one reply."""

from agentpatterns._patterns.supervisor.factory import make_supervisor

__all__ = ["make_supervisor"]
