"""The router: decide where a message belongs, then run those routes."""

from agentpatterns._patterns.router.factory import make_router

__all__ = ["make_router"]
