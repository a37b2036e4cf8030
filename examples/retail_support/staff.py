"""List refunds that wait and conversations that were handed over; approve or reject a refund."""

from examples._command import model_or_stand_in, run
from examples._reviewing import decide, open_db, parse_review, show_waiting
from examples.retail_support.chat import make_parser, report
from examples.retail_support.graph import build_support
from examples.retail_support.handover import HANDOVERS
from examples.retail_support.limits import Limits
from examples.retail_support.policy import Reply
from examples.stand_ins import retail_support as stand_in
from examples.storage import all_items


def main() -> None:
    args = parse_review(make_parser("retail_support.staff", __doc__))
    with open_db(args.db, Reply, create=False) as storage:
        # A decision resumes the customer's turn, which needs the model to finish.
        support = build_support(model_or_stand_in(args, stand_in), Limits(), **storage)
        if args.verb != "list":
            report(support, *decide(support, args))
            return
        show_waiting(support)
        for ticket in all_items(support.store, HANDOVERS):
            print("Handed over, as {why}: {asked!r}  [{thread}]".format(**ticket.value))


if __name__ == "__main__":
    run(main)
