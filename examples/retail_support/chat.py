"""The customer's command."""

import argparse
from typing import Any, Unpack

from langchain_core.runnables import RunnableConfig

from agentpatterns import GraphOptions, pending_approvals, resolve_approval
from agentpatterns.testing import ScriptedChatModel

from . import __doc__ as about
from . import stand_in
from .command import Parser, chosen_model, echo, text
from .graph import build_support
from .limits import Limits
from .policy import Reply
from .reviewing import Graph, config_of, summary
from .storage import open_storage

TOUR = [
    ["Where is order 1001? Also, my monitor shows no picture."],
    ["Please refund ORD-1001.", "Please refund ORD-1002."],
    ["Write me a poem about autumn."],
    ["Has order 1003 arrived?", "And order 1001?"],
]


def make_parser(module: str, description: str | None) -> Parser:
    parser = Parser(module, description)
    parser.add_argument("--db", type=text, default="retail_support.db", help="a file or a URL")
    return parser


def build(args: argparse.Namespace, **storage: Unpack[GraphOptions]) -> Graph:
    limits = Limits()
    # The graph retries, and a client that did so too would multiply its attempts.
    model = chosen_model(args, max_retries=0, timeout=limits.attempt_seconds)
    if model is None:
        echo("Scripted:", *stand_in.__doc__.split(), "For a real model, pass --model.\n")
        model = ScriptedChatModel(stand_in.reply)
    return build_support(model, limits, **storage)


def report(support: Graph, config: RunnableConfig, state: dict[str, Any]) -> None:
    """Print the reply and how the turn ended, or else what it waits for."""
    if requests := pending_approvals(support, config):
        for request in requests:
            echo(f"[waiting for approval: {summary(request)}]")
        return
    outcome, usage = state["outcome"], state["outcome"]["usage"]
    status = ": ".join(filter(None, [outcome["status"], outcome["reason"]]))
    echo(state["messages"][-1].text)
    echo(f"[{status} | {usage['model_calls']} model calls | {usage['tokens']:,} tokens]")
    if outcome["reason"] == "model_calls":
        echo("[This conversation's budget is spent. --thread NAME starts another.]")


def ask(support: Graph, customer: str, thread: str, message: str) -> RunnableConfig:
    config = config_of(f"{support.name}/{customer}/{thread}")
    for request in pending_approvals(support, config):
        echo(f"[this message cancels {summary(request)}]")
    report(support, config, support.invoke({"messages": message, "customer": customer}, config))
    return config


def tour(support: Graph) -> None:
    for number, messages in enumerate(TOUR, start=1):
        echo(f"--- Conversation {number}")
        for message in messages:
            echo(f"> {message}")
            config = ask(support, "ana", str(number), message)
            for request in pending_approvals(support, config):
                echo("[the tour approves it]")
                state = resolve_approval(support, config, request.id, {"type": "approve"})
                report(support, config, state)
            echo()


def main() -> None:
    parser = make_parser("retail_support", about)
    parser.add_argument("message", nargs="?", type=text, help="without one, it gives a tour")
    parser.add_argument("--customer", choices=["ana", "ben"], default="ana")
    parser.add_argument("--thread", type=text, default="default", help="the conversation's name")
    args = parser.parse_args()
    with open_storage(args.db if args.message else None, Reply) as storage:
        support = build(args, **storage)
        if args.message:
            ask(support, args.customer, args.thread, args.message)
        else:
            tour(support)
