"""A model that calls tools until it can answer."""

from agentpatterns._patterns.tool_agent.factory import make_tool_agent_subgraph

__all__ = ["make_tool_agent_subgraph"]
