"""List, approve and reject the refunds that wait for a manager, in every conversation."""

import argparse

from agentpatterns import ApprovalRequest, list_approvals, resolve_approval

from .command import echo, run
from .shop import ORDERS
from .terminal import Bot, add_db_option, config_of, open_bot

SHORT_ID = 8


def waiting(bot: Bot) -> list[ApprovalRequest]:
    """Every open request, oldest first."""
    requests: list[ApprovalRequest] = []
    while page := list_approvals(bot, after=requests[-1] if requests else None):
        requests += page
    return requests


def show(requests: list[ApprovalRequest]) -> None:
    for request in requests:
        order, short_id = ORDERS[request.args["order_id"]], request.id[:SHORT_ID]
        note = f"  (unfinished: {request.decision['type']} it again)" if request.decision else ""
        echo(f"{short_id}  {order.id}  Rs {order.price:,}  thread {request.thread_id!r}{note}")
    if not requests:
        echo("No refund is waiting.")


def find(bot: Bot, typed_id: str) -> ApprovalRequest:
    found = [r for r in waiting(bot) if typed_id.strip().lower() in (r.id[:SHORT_ID], r.id)]
    if len(found) != 1:
        raise SystemExit(f"error: no waiting refund has the id {typed_id!r}. `list` shows the ids.")
    return found[0]


def decide(bot: Bot, request: ApprovalRequest, verdict: str) -> None:
    # One that is decided and still listed was cut short. It runs again under the same
    # idempotency key, so it is not paid twice.
    retry = request.decision is not None
    config = config_of(request.thread_id)
    state = resolve_approval(bot, config, request.id, {"type": verdict}, by="manager", retry=retry)
    echo(f"Sent to thread {request.thread_id!r}: {state['messages'][-1].text}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m bakery.manager", description=__doc__)
    add_db_option(parser)
    parser.add_argument("action", nargs="?", choices=["list", "approve", "reject"], default="list")
    parser.add_argument("id", nargs="?", help="a request's id, as listed")
    args = parser.parse_intermixed_args()
    if (args.action == "list") != (args.id is None):
        raise SystemExit("error: give `list`, `approve ID` or `reject ID`.")

    with open_bot(args.db, create=False) as bot:
        if args.action == "list":
            show(waiting(bot))
        else:
            decide(bot, find(bot, args.id), args.action)


if __name__ == "__main__":
    run(main)
