"""List, approve and reject the tool calls and the drafts that wait for a technician."""

from examples._command import run
from examples._reviewing import decide, parse_review, show_waiting
from examples.help_desk.chat import build, make_parser, report
from examples.help_desk.tool import Plan
from examples.storage import open_storage


def main() -> None:
    args = parse_review(make_parser("help_desk.review", __doc__))
    with open_storage(args.db, Plan) as storage:
        graph = build(args, **storage)
        if args.verb == "list":
            show_waiting(graph)
        else:
            report(graph, *decide(graph, args))


if __name__ == "__main__":
    run(main)
