"""List, approve and reject the refunds that wait for a manager, in every conversation."""

import argparse
import sqlite3
from contextlib import closing
from pathlib import Path

from agentpatterns import ApprovalRequest, pending_approvals, resolve_approval
from examples._command import run
from examples.bakery.shop import ORDERS
from examples.bakery.terminal import Bot, add_db_option, config_of, open_bot

Waiting = list[tuple[str, ApprovalRequest]]  # each with its thread


def waiting(bot: Bot, db: Path) -> Waiting:
    # A checkpointer cannot list its threads without loading every checkpoint, so ask SQLite.
    with closing(sqlite3.connect(db.absolute())) as connection:
        rows = connection.execute("SELECT DISTINCT thread_id FROM checkpoints").fetchall()
    return [(t, request) for (t,) in rows for request in pending_approvals(bot, config_of(t))]


def show(requests: Waiting) -> None:
    for thread, request in requests:
        order = ORDERS[request.args["order_id"]]
        note = f"  (unfinished: {request.decision['type']} it again)" if request.decision else ""
        print(f"{request.id[:8]}  {order.id}  Rs {order.price:,}  thread {thread!r}{note}")
    if not requests:
        print("No refund is waiting.")


def decide(bot: Bot, requests: Waiting, short_id: str, verdict: str) -> None:
    wanted = short_id.strip().lower()
    matches = [(t, request) for t, request in requests if wanted in (request.id[:8], request.id)]
    if len(matches) != 1:
        raise SystemExit(f"error: no waiting refund has the id {short_id!r}. `list` shows the ids.")
    [(thread, request)] = matches
    # A request that is decided and still listed was cut short. Running it again is safe, because
    # the ledger is given the same idempotency key.
    is_retry = request.decision is not None
    state = resolve_approval(
        bot, config_of(thread), request.id, {"type": verdict}, by="manager", retry=is_retry
    )
    print(f"Sent to thread {thread!r}: {state['messages'][-1].text}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m examples.bakery.manager", description=__doc__)
    add_db_option(parser)
    parser.add_argument("action", nargs="?", choices=["list", "approve", "reject"], default="list")
    parser.add_argument("id", nargs="?", help="a request's id, as listed")
    args = parser.parse_intermixed_args()
    if (args.action == "list") != (args.id is None):
        raise SystemExit("error: give `list`, `approve ID` or `reject ID`.")

    with open_bot(args.db, create=False) as bot:
        if args.action == "list":
            show(waiting(bot, args.db))
        else:
            decide(bot, waiting(bot, args.db), args.id, args.action)


if __name__ == "__main__":
    run(main)
