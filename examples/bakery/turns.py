"""List a conversation's turns, or rewind it to one. Refunds that were paid or filed stand."""

import argparse
from textwrap import shorten

from langchain_core.messages import BaseMessage, HumanMessage

from .command import echo, run
from .terminal import Bot, add_db_option, add_thread_option, config_of, open_bot


def turns_of(bot: Bot, thread: str) -> list[list[BaseMessage]]:
    """Each of the customer's messages, with all that followed it."""
    turns: list[list[BaseMessage]] = []
    for message in bot.get_state(config_of(thread)).values.get("messages", []):
        if isinstance(message, HumanMessage):
            turns.append([])
        turns[-1].append(message)
    return turns


def rewind(bot: Bot, thread: str, last: BaseMessage) -> None:
    """Make a copy of the checkpoint that ended on `last` the newest. Nothing runs again."""
    for snapshot in list(bot.get_state_history(config_of(thread))):
        if not snapshot.next and snapshot.values["messages"][-1].id == last.id:
            bot.update_state(snapshot.config, None, as_node="__copy__")
            return
    raise SystemExit("error: that turn was cut short. Rewind to one that has a reply.")


def main() -> None:
    parser = argparse.ArgumentParser("python -m bakery.turns", description=__doc__)
    add_db_option(parser)
    add_thread_option(parser)
    parser.add_argument("--rewind", type=int, metavar="TURN", help="forget the turns after TURN")
    args = parser.parse_args()

    with open_bot(args.db, create=False) as bot:
        if not (turns := turns_of(bot, args.thread)):
            raise SystemExit(f"error: there is no conversation {args.thread!r} in {args.db}.")
        if args.rewind is not None:
            if not 1 <= args.rewind <= len(turns):
                raise SystemExit(f"error: --rewind takes a turn from 1 to {len(turns)}.")
            rewind(bot, args.thread, turns[args.rewind - 1][-1])
        for number, (asked, *rest) in enumerate(turns_of(bot, args.thread), start=1):
            reply = rest[-1].text if rest else "(no reply)"
            echo(f"{number:>3}  > {shorten(asked.text, 90)}\n     {shorten(reply, 92)}")


if __name__ == "__main__":
    run(main)
