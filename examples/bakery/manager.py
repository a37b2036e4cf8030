"""List, approve and reject the refunds that wait for a manager, in every conversation."""

import argparse
import sqlite3
from contextlib import closing
from pathlib import Path

from agentpatterns import pending_approvals
from examples._command import run
from examples._reviewing import SHORT_ID, Waiting, carry_out, if_unfinished
from examples.bakery.shop import ORDERS
from examples.bakery.terminal import Bot, add_db_option, config_of, open_bot


def waiting(bot: Bot, db: Path) -> Waiting:
    # A checkpointer cannot list its threads without loading every checkpoint, so ask SQLite.
    with closing(sqlite3.connect(db.absolute())) as connection:
        rows = connection.execute("SELECT DISTINCT thread_id FROM checkpoints").fetchall()
    return [(t, request) for (t,) in rows for request in pending_approvals(bot, config_of(t))]


def show(requests: Waiting) -> None:
    for thread, request in requests:
        order = ORDERS[request.args["order_id"]]
        short_id, note = request.id[:SHORT_ID], if_unfinished(request)
        print(f"{short_id}  {order.id}  Rs {order.price:,}  thread {thread!r}{note}")
    if not requests:
        print("No refund is waiting.")


def decide(bot: Bot, requests: Waiting, short_id: str, verdict: str) -> None:
    thread, state = carry_out(bot, requests, short_id, verdict, by="manager", kind="refund")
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
