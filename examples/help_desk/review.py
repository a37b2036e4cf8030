"""List, approve and reject the tool calls and the drafts that wait for a technician."""

from .chat import build, make_parser, report
from .command import run
from .reviewing import decide, parse_review, show_waiting
from .storage import open_storage


def main() -> None:
    args = parse_review(make_parser("help_desk.review", __doc__))
    with open_storage(args.db) as storage:
        graph = build(args, **storage)
        if args.verb == "list":
            show_waiting(graph)
        else:
            report(graph, *decide(graph, args))


if __name__ == "__main__":
    run(main)
