"""The customer's command."""

import argparse
from typing import Any, Unpack

from langchain_core.runnables import RunnableConfig

from agentpatterns import GraphOptions, pending_approvals, resolve_approval
from examples import retail_support
from examples._command import Parser, text
from examples._model import model_or_stand_in
from examples._reviewing import Graph, open_thread, summary
from examples.retail_support.graph import build_support
from examples.retail_support.limits import Limits
from examples.retail_support.policy import Reply
from examples.stand_ins import retail_support as stand_in
from examples.storage import open_storage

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
    model = model_or_stand_in(args, stand_in, max_retries=0, timeout=limits.attempt_seconds)
    return build_support(model, limits, **storage)


def report(support: Graph, config: RunnableConfig, state: dict[str, Any]) -> None:
    """Print the reply and how the turn ended, or else what it waits for."""
    if requests := pending_approvals(support, config):
        for request in requests:
            print(f"[waiting for approval: {summary(request)}]")
        return
    outcome, usage = state["outcome"], state["outcome"]["usage"]
    status = ": ".join(filter(None, [outcome["status"], outcome["reason"]]))
    print(state["messages"][-1].text)
    print(f"[{status} | {usage['model_calls']} model calls | {usage['tokens']:,} tokens]")
    if outcome["reason"] == "model_calls":
        print("[This conversation's budget is spent. --thread NAME starts another.]")


def ask(support: Graph, customer: str, thread: str, message: str) -> RunnableConfig:
    config = open_thread(support, f"{customer}/{thread}")
    for request in pending_approvals(support, config):
        print(f"[this message cancels {summary(request)}]")
    report(support, config, support.invoke({"messages": message, "customer": customer}, config))
    return config


def tour(support: Graph) -> None:
    for number, messages in enumerate(TOUR, start=1):
        print(f"--- Conversation {number}")
        for message in messages:
            print(f"> {message}")
            config = ask(support, "ana", str(number), message)
            for request in pending_approvals(support, config):
                print("[the tour approves it]")
                state = resolve_approval(support, config, request.id, {"type": "approve"})
                report(support, config, state)
            print()


def main() -> None:
    parser = make_parser("retail_support", retail_support.__doc__)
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
