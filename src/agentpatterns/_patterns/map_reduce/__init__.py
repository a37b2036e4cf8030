"""Fan out over a list, and fan back in."""

from agentpatterns._patterns.map_reduce.factory import make_map_reduce

__all__ = ["make_map_reduce"]
