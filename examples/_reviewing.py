"""What commands with approvals share: their database, their threads and a reviewer's verbs."""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

from langchain_core.runnables import RunnableConfig
from langgraph.graph.state import CompiledStateGraph

from agentpatterns import ApprovalRequest, GraphOptions, pending_approvals, resolve_approval
from examples._support import one_line
from examples.storage import all_items, open_storage

Graph: TypeAlias = CompiledStateGraph[Any]

_SHORT_ID = 8


@contextmanager
def open_db(address: str | None, *classes: type, create: bool = True) -> Iterator[GraphOptions]:
    """The storage that `--db` names, or a temporary one. If it cannot be used, exit and say why."""
    with ExitStack() as stack:
        address = address or f"{stack.enter_context(TemporaryDirectory())}/tour.db"
        if not (create or "://" in address or Path(address).exists()):
            raise SystemExit(f"error: there is no database {address}. Name yours with --db.")
        try:
            storage = stack.enter_context(open_storage(address, *classes))
        except Exception as error:  # the drivers share no base class
            raise SystemExit(f"error: cannot use --db: {one_line(error)}") from None
        yield storage


def open_thread(graph: Graph, thread: str) -> RunnableConfig:
    """The thread's config. It is noted for reviewers, as a checkpointer cannot list threads."""
    graph.store.put(("threads", graph.name), thread, {"thread": thread})
    return _config_of(graph, thread)


def waiting(graph: Graph) -> list[tuple[str, ApprovalRequest]]:
    """Every open request, with its thread."""
    threads = [item.value["thread"] for item in all_items(graph.store, ("threads", graph.name))]
    return [(t, asked) for t in threads for asked in pending_approvals(graph, _config_of(graph, t))]


def summary(request: ApprovalRequest) -> str:
    what = request.args if "\n" in request.description else request.description
    unfinished = f"  (unfinished: {request.decision['type']} it again)" if request.decision else ""
    return f"{request.id[:_SHORT_ID]}  {request.name}  {what}{unfinished}"


def parse_review(parser: argparse.ArgumentParser) -> argparse.Namespace:
    parser.add_argument("verb", nargs="?", choices=["list", "approve", "reject"], default="list")
    parser.add_argument("id", nargs="?", help="a request's id, as listed")
    parser.add_argument("--by", default="reviewer", help="your name, for the record")
    args = parser.parse_intermixed_args()
    if (args.verb == "list") != (args.id is None):
        parser.error("give `list`, `approve ID` or `reject ID`")
    return args


def show_waiting(graph: Graph) -> None:
    lines = [f"{summary(request)}  [{thread}]" for thread, request in waiting(graph)]
    print("\n".join(lines) or "Nothing is waiting for approval.")


def decide(graph: Graph, args: argparse.Namespace) -> tuple[RunnableConfig, dict[str, Any]]:
    """Carry out `approve ID` or `reject ID`, and give the thread's config and new state."""
    wanted = args.id.strip().lower()
    found = [
        (t, asked) for t, asked in waiting(graph) if wanted in (asked.id[:_SHORT_ID], asked.id)
    ]
    if len(found) != 1:
        raise SystemExit(f"error: no waiting request has the id {args.id!r}. `list` shows the ids.")
    [(thread, request)] = found
    config = _config_of(graph, thread)
    # One that is decided and still listed was cut short. It runs again under the same
    # idempotency key, so its effect is not repeated.
    retry = request.decision is not None
    decision = {"type": args.verb}
    return config, resolve_approval(graph, config, request.id, decision, by=args.by, retry=retry)


def _config_of(graph: Graph, thread: str) -> RunnableConfig:
    return {"configurable": {"thread_id": f"{graph.name}/{thread}"}}
