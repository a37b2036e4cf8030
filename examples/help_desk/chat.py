"""The user's command."""

import argparse
from typing import Any, Unpack

from langchain_core.runnables import RunnableConfig
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from agentpatterns import GraphOptions, pending_approvals, resolve_approval, worst_case
from examples import help_desk
from examples._command import Parser, text
from examples._model import model_or_stand_in
from examples._reviewing import Graph, open_thread, summary, title
from examples.help_desk.graph import build_desk
from examples.help_desk.limits import Limits
from examples.help_desk.spans import span_tree
from examples.help_desk.team import build_team
from examples.help_desk.tool import Plan
from examples.stand_ins import help_desk as stand_in
from examples.storage import open_storage

TOUR = ["How do I work remotely?", "Is the wiki down?", "Give me access to payroll."]


def make_parser(module: str, description: str | None) -> Parser:
    parser = Parser(module, description)
    parser.add_argument("--db", type=text, default="help_desk.db", help="default: %(default)s")
    parser.add_argument("--team", action="store_true", help="use the handoff team")
    return parser


def build(args: argparse.Namespace, **storage: Unpack[GraphOptions]) -> Graph:
    model = model_or_stand_in(args, stand_in)
    return (build_team if args.team else build_desk)(model, Limits(), **storage)


def report(graph: Graph, config: RunnableConfig, state: dict[str, Any]) -> None:
    """Print the reply and the status, and what waits, but not a draft that is held back."""
    if outcome := state["outcome"]:  # there is none while the team is paused
        print(f"{state['messages'][-1].text}\n[{outcome['status']}]")
    for request in pending_approvals(graph, config):
        print(f"[waiting for approval: {title(request)}]")


def ask(graph: Graph, config: RunnableConfig, message: str, *, spans: bool) -> None:
    tracer = RunCollectorCallbackHandler()
    report(graph, config, graph.invoke({"messages": message}, {**config, "callbacks": [tracer]}))
    if spans:
        print("", *span_tree(tracer.traced_runs[0]), sep="\n")


def tour(graph: Graph, *, spans: bool) -> None:
    config = open_thread(graph, "tour")
    for number, message in enumerate(TOUR):
        print(f"> {message}")
        ask(graph, config, message, spans=spans or number == 0)
        while requests := pending_approvals(graph, config):
            print(f"[the tour approves {summary(requests[0])}]")
            state = resolve_approval(graph, config, requests[0].id, {"type": "approve"})
            report(graph, config, state)
        print()


def main() -> None:
    parser = make_parser("help_desk", help_desk.__doc__)
    parser.add_argument("message", nargs="?", type=text, help="without one, it gives a tour")
    parser.add_argument("--thread", type=text, default="default", help="the conversation's name")
    parser.add_argument("--spans", action="store_true", help="print the run's span tree")
    parser.add_argument("--worst-case", action="store_true", help="print the most model calls")
    args = parser.parse_args()
    if args.worst_case:
        print(worst_case(build(args)))
        return
    with open_storage(args.db if args.message else None, Plan) as storage:
        graph = build(args, **storage)
        if args.message:
            ask(graph, open_thread(graph, args.thread), args.message, spans=args.spans)
        else:
            tour(graph, spans=args.spans)
