"""Play a few conversations on a throwaway database, and then chat if there is a terminal."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from . import manager
from .chat import NO_MODEL, answer, chat
from .command import Parser, chosen_model, echo, run
from .terminal import open_bot

CONVERSATIONS = {
    "Allergies": [
        "Are there peanuts in the walnut brownies? My son reacts to them",
        "and the plum cake?",
        "Is the blondie safe for a nut allergy?",
    ],
    "Orders": [
        "CR-1042 is late, can I have something else instead?",
        "Where is cr 1043, and is Baner open on Diwali?",
        "Do you deliver to Wakad?",
        "Write me a poem about croissants",
    ],
    "Refunds": [
        "Please refund the delivery fee on CR-1043",
        "CR-1043 arrived squashed, I want my money back",
        "Refund CR-1043",
        "Refund CR-1042 please",
    ],
}


def main() -> None:
    args = Parser("bakery.demo", __doc__).parse_args()
    model = chosen_model(args)
    echo(f"Using {args.model}." if model else NO_MODEL)

    with TemporaryDirectory() as folder:
        db = Path(folder, "demo.db")
        with open_bot(db, model) as bot:
            for thread, messages in CONVERSATIONS.items():
                echo(f"\n=== {thread} ===")
                for message in messages:
                    echo(f"\n> {message}")
                    answer(bot, thread, message)

            echo("\n=== The manager approves ===\n")
            manager.show(requests := manager.waiting(bot))
            for request in requests:
                manager.decide(bot, request, "approve")

        if sys.stdin.isatty():
            echo("\n=== Your turn: the orders are CR-1042 and CR-1043, not yet refunded ===\n")
            with open_bot(Path(folder, "chat.db"), model) as bot:
                chat(bot, "you")


if __name__ == "__main__":
    run(main)
