"""What you need to write a pattern of your own. The library's patterns use the same classes."""

from agentpatterns._base.flow import Flow
from agentpatterns._base.outcome import Outcome, outcome
from agentpatterns._core.builder.graph import Context, Graph
from agentpatterns._core.builder.node import Next, NodeContext
from agentpatterns._core.builder.options import GraphOptions
from agentpatterns._core.builder.pattern import Pattern
from agentpatterns._core.messages.replies import unfinished
from agentpatterns._core.models.structured import parse_reply
from agentpatterns._core.steps.kinds import Step
from agentpatterns._core.steps.result import Result
from agentpatterns._core.steps.route import Route
from agentpatterns._core.steps.spec import Var

__all__ = [
    "Context",
    "Flow",
    "Graph",
    "GraphOptions",
    "Next",
    "NodeContext",
    "Outcome",
    "Pattern",
    "Result",
    "Route",
    "Step",
    "Var",
    "outcome",
    "parse_reply",
    "unfinished",
]
