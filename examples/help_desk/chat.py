"""The user's command."""

import argparse
from typing import Any, Unpack

from langchain_core.runnables import RunnableConfig
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from agentpatterns import GraphOptions, pending_approvals, resolve_approval, worst_case
from agentpatterns.testing import ScriptedChatModel

from . import __doc__ as about
from . import stand_in
from .command import Parser, chosen_model, echo, text
from .graph import build_desk
from .limits import Limits
from .reviewing import Graph, config_of, summary, title
from .spans import span_tree
from .storage import open_storage
from .team import build_team

TOUR = ["How do I work remotely?", "Is the wiki down?", "Give me access to payroll."]


def make_parser(module: str, description: str | None) -> Parser:
    parser = Parser(module, description)
    parser.add_argument("--db", type=text, default="help_desk.db", help="default: %(default)s")
    parser.add_argument("--team", action="store_true", help="use the handoff team")
    return parser


def build(args: argparse.Namespace, **storage: Unpack[GraphOptions]) -> Graph:
    model = chosen_model(args)
    if model is None:
        echo("Scripted:", *stand_in.__doc__.split(), "For a real model, pass --model.\n")
        model = ScriptedChatModel(stand_in.reply)
    return (build_team if args.team else build_desk)(model, Limits(), **storage)


def report(graph: Graph, config: RunnableConfig, state: dict[str, Any]) -> None:
    """Print the reply and the status, and what waits, but not a draft that is held back."""
    if outcome := state["outcome"]:  # there is none while the team is paused
        echo(f"{state['messages'][-1].text}\n[{outcome['status']}]")
    for request in pending_approvals(graph, config):
        echo(f"[waiting for approval: {title(request)}]")


def ask(graph: Graph, config: RunnableConfig, message: str, *, spans: bool) -> None:
    tracer = RunCollectorCallbackHandler()
    report(graph, config, graph.invoke({"messages": message}, {**config, "callbacks": [tracer]}))
    if spans:
        echo("", *span_tree(tracer.traced_runs[0]), sep="\n")


def tour(graph: Graph, *, spans: bool) -> None:
    config = config_of("tour")
    for number, message in enumerate(TOUR):
        echo(f"> {message}")
        ask(graph, config, message, spans=spans or number == 0)
        while requests := pending_approvals(graph, config):
            echo(f"[the tour approves {summary(requests[0])}]")
            state = resolve_approval(graph, config, requests[0].id, {"type": "approve"})
            report(graph, config, state)
        echo()


def main() -> None:
    parser = make_parser("help_desk", about)
    parser.add_argument("message", nargs="?", type=text, help="without one, it gives a tour")
    parser.add_argument("--thread", type=text, default="default", help="the conversation's name")
    parser.add_argument("--spans", action="store_true", help="print the run's span tree")
    parser.add_argument("--worst-case", action="store_true", help="print the most model calls")
    args = parser.parse_args()
    if args.worst_case:
        echo(worst_case(build(args)))
        return
    with open_storage(args.db if args.message else None) as storage:
        graph = build(args, **storage)
        if args.message:
            config = config_of(f"{graph.name}/{args.thread}")
            ask(graph, config, args.message, spans=args.spans)
        else:
            tour(graph, spans=args.spans)
