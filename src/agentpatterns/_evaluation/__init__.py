"""Measuring a router's decisions on labelled messages."""

from agentpatterns._evaluation.report import RoutedExample, RouterReport
from agentpatterns._evaluation.routing import aevaluate_router, evaluate_router

__all__ = ["RoutedExample", "RouterReport", "aevaluate_router", "evaluate_router"]
