"""A reviewer's queue: the requests that wait in any thread, and the verbs that decide them."""

import argparse
from pathlib import Path
from typing import Any, TypeAlias

from langchain_core.runnables import RunnableConfig
from langgraph.graph.state import CompiledStateGraph

from agentpatterns import ApprovalRequest, list_approvals, resolve_approval

from .command import echo

Graph: TypeAlias = CompiledStateGraph[Any]

SHORT_ID = 8


def config_of(thread: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread}}


def waiting(graph: Graph) -> list[ApprovalRequest]:
    """The open requests, oldest first. The desk and the team share a file, but no thread."""
    requests: list[ApprovalRequest] = []
    while page := list_approvals(graph, after=requests[-1] if requests else None):
        requests += page
    return [r for r in requests if r.thread_id.startswith(f"{graph.name}/")]


def title(request: ApprovalRequest) -> str:
    return f"{request.id[:SHORT_ID]}  {request.name}"


def summary(request: ApprovalRequest) -> str:
    what = request.args if "\n" in request.description else request.description
    note = f"  (unfinished: {request.decision['type']} it again)" if request.decision else ""
    return f"{title(request)}  {what}{note}"


def parse_review(parser: argparse.ArgumentParser) -> argparse.Namespace:
    parser.add_argument("verb", nargs="?", choices=["list", "approve", "reject"], default="list")
    parser.add_argument("id", nargs="?", help="a request's id, as listed")
    parser.add_argument("--by", default="reviewer", help="your name, for the record")
    args = parser.parse_intermixed_args()
    if (args.verb == "list") != (args.id is None):
        parser.error("give `list`, `approve ID` or `reject ID`")
    if not Path(args.db).exists():
        parser.error(f"there is no database {args.db}. Name yours with --db")
    return args


def show_waiting(graph: Graph) -> None:
    lines = [f"{summary(request)}  [{request.thread_id}]" for request in waiting(graph)]
    echo("\n".join(lines) or "Nothing is waiting for approval.")


def decide(graph: Graph, args: argparse.Namespace) -> tuple[RunnableConfig, dict[str, Any]]:
    """Carry out `approve ID` or `reject ID`, and give the thread's config and new state."""
    found = [r for r in waiting(graph) if args.id.strip().lower() in (r.id[:SHORT_ID], r.id)]
    if len(found) != 1:
        raise SystemExit(f"error: no waiting request has the id {args.id!r}. `list` shows the ids.")
    [request] = found
    # One that is decided and still listed was cut short. It runs again under the same
    # idempotency key, so its effect is not repeated.
    retry = request.decision is not None
    config, decision = config_of(request.thread_id), {"type": args.verb}
    return config, resolve_approval(graph, config, request.id, decision, by=args.by, retry=retry)
