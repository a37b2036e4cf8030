"""A reviewer's queue: the requests that wait in any thread, and the verbs that decide them."""

import argparse
from pathlib import Path
from typing import Any, TypeAlias

from langchain_core.runnables import RunnableConfig
from langgraph.graph.state import CompiledStateGraph

from agentpatterns import ApprovalRequest, pending_approvals, resolve_approval
from examples.storage import all_items

Graph: TypeAlias = CompiledStateGraph[Any]
Waiting: TypeAlias = list[tuple[str, ApprovalRequest]]  # each with its thread

SHORT_ID = 8


def open_thread(graph: Graph, name: str) -> RunnableConfig:
    """The thread's config. It is noted for reviewers, as a checkpointer cannot list threads."""
    thread = f"{graph.name}/{name}"
    graph.store.put(("threads", graph.name), thread, {"thread": thread})
    return _config_of(thread)


def waiting(graph: Graph) -> Waiting:
    """Every open request."""
    threads = [item.value["thread"] for item in all_items(graph.store, ("threads", graph.name))]
    return [(t, request) for t in threads for request in pending_approvals(graph, _config_of(t))]


def title(request: ApprovalRequest) -> str:
    return f"{request.id[:SHORT_ID]}  {request.name}"


def summary(request: ApprovalRequest) -> str:
    what = request.args if "\n" in request.description else request.description
    return f"{title(request)}  {what}{if_unfinished(request)}"


def if_unfinished(request: ApprovalRequest) -> str:
    return f"  (unfinished: {request.decision['type']} it again)" if request.decision else ""


def parse_review(parser: argparse.ArgumentParser) -> argparse.Namespace:
    parser.add_argument("verb", nargs="?", choices=["list", "approve", "reject"], default="list")
    parser.add_argument("id", nargs="?", help="a request's id, as listed")
    parser.add_argument("--by", default="reviewer", help="your name, for the record")
    args = parser.parse_intermixed_args()
    if (args.verb == "list") != (args.id is None):
        parser.error("give `list`, `approve ID` or `reject ID`")
    if "://" not in args.db and not Path(args.db).exists():
        parser.error(f"there is no database {args.db}. Name yours with --db")
    return args


def show_waiting(graph: Graph) -> None:
    lines = [f"{summary(request)}  [{thread}]" for thread, request in waiting(graph)]
    print("\n".join(lines) or "Nothing is waiting for approval.")


def decide(graph: Graph, args: argparse.Namespace) -> tuple[RunnableConfig, dict[str, Any]]:
    """Carry out `approve ID` or `reject ID`, and give the thread's config and new state."""
    thread, state = carry_out(graph, waiting(graph), args.id, args.verb, by=args.by)
    return _config_of(thread), state


def carry_out(
    graph: Graph, requests: Waiting, typed_id: str, verb: str, *, by: str, kind: str = "request"
) -> tuple[str, dict[str, Any]]:
    """Decide the one of `requests` that has this id, and give its thread and the new state."""
    wanted = typed_id.strip().lower()
    found = [(t, r) for t, r in requests if wanted in (r.id[:SHORT_ID], r.id)]
    if len(found) != 1:
        raise SystemExit(f"error: no waiting {kind} has the id {typed_id!r}. `list` shows the ids.")
    [(thread, request)] = found
    # One that is decided and still listed was cut short. It runs again under the same
    # idempotency key, so its effect is not repeated.
    retry = request.decision is not None
    config, decision = _config_of(thread), {"type": verb}
    return thread, resolve_approval(graph, config, request.id, decision, by=by, retry=retry)


def _config_of(thread: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread}}
