"""List refunds that wait and conversations that were handed over; approve or reject a refund."""

from .chat import build, make_parser, report
from .command import echo, run
from .handover import HANDOVERS
from .policy import Reply
from .reviewing import decide, parse_review, show_waiting
from .storage import all_items, open_storage


def main() -> None:
    args = parse_review(make_parser("retail_support.staff", __doc__))
    with open_storage(args.db, Reply) as storage:
        support = build(args, **storage)  # a decision resumes the turn, which needs the model
        if args.verb != "list":
            report(support, *decide(support, args))
            return
        show_waiting(support)
        for ticket in all_items(support.store, HANDOVERS):
            echo("Handed over, as {why}: {asked!r}  [{thread}]".format(**ticket.value))


if __name__ == "__main__":
    run(main)
