"""Talk to the Crumb & Co. support bot."""

import sys
from itertools import takewhile

from langchain_core.messages import AIMessage

from agentpatterns import stream_reply

from .command import Parser, chosen_model, echo
from .terminal import Bot, add_db_option, add_thread_option, config_of, ending_on_ctrl_c, open_bot

NO_MODEL = (
    "No --model given: a local embedding model routes and searches, recipe notes are quoted, and "
    "a few rules stand in for the chat model that drives the order tools."
)


def answer(bot: Bot, thread: str, message: str) -> None:
    """Print the reply, and under it the route taken and the outcome."""
    with ending_on_ctrl_c():
        for text in stream_reply(bot, {"messages": message}, config_of(thread)):
            echo(text, end="", flush=True)
    state = bot.get_state(config_of(thread)).values
    routes = state["outcomes"].get("step/step", {}).get("routes")  # exit / budget / router
    echo(f"\n[route: {' + '.join(routes or ['human'])} | outcome: {state['outcome']['status']}]")


def catch_up(bot: Bot, thread: str) -> None:
    """Print what managers' decisions have added to the conversation since the last reply."""
    messages = bot.get_state(config_of(thread)).values.get("messages", [])
    replies = takewhile(lambda m: isinstance(m, AIMessage) and not m.tool_calls, reversed(messages))
    for late in list(replies)[::-1][1:]:
        echo(f"Since we last spoke: {late.text}\n")


def chat(bot: Bot, thread: str) -> None:
    echo("Ask about an order, an allergy, a refund or a store. Ctrl-D leaves.")
    while True:
        try:
            message = input("\n> ").strip()
        except EOFError:
            echo()
            return
        if message:
            catch_up(bot, thread)
            answer(bot, thread, message)


def main() -> None:
    parser = Parser("bakery", __doc__)
    parser.add_argument("words", nargs="*", metavar="MESSAGE", help="without one, it chats")
    parser.epilog = "See also: python -m bakery.demo, .manager, .turns and .score"
    add_thread_option(parser)
    add_db_option(parser)
    args = parser.parse_intermixed_args()
    message = " ".join(args.words).strip()
    if args.words and not message:
        raise SystemExit("error: the message is empty. Leave it out to chat.")

    model = chosen_model(args)
    echo(f"Using {args.model}." if model else NO_MODEL, file=sys.stderr)
    with open_bot(args.db, model) as bot:
        if message:
            catch_up(bot, args.thread)
            answer(bot, args.thread, message)
        else:
            chat(bot, args.thread)
