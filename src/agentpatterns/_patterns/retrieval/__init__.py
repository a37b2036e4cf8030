"""Search, keep what is evidence, and answer only from that."""

from agentpatterns._patterns.retrieval.factory import make_retrieval_branch

__all__ = ["make_retrieval_branch"]
