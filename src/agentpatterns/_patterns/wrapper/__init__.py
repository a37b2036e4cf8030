"""The foreign-subgraph wrapper."""

from agentpatterns._patterns.wrapper.factory import wrap_foreign_subgraph

__all__ = ["wrap_foreign_subgraph"]
