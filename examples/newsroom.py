"""Newsroom: three agents share a blackboard, and each acts when it sees work. Nobody manages.

    researcher     an unread tip                      -> claims
    fact_checker   a claim with no verdict            -> verdicts, by the public record
    writer         nothing left to read or to check   -> an article, from confirmed claims only

The fact-checker works on one tip's claims while the researcher reads the next.

    python newsroom.py
    python newsroom.py "A TIP" "ANOTHER" --record "WHAT IS KNOWN" --model openai:NAME
"""

import argparse
import operator
import re
import sys
from typing import Annotated, Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langgraph.graph.state import CompiledStateGraph

from agentpatterns import Route, make_blackboard
from agentpatterns.testing import ScriptedChatModel

TIPS = [
    "The river bridge closes on 3 May. The repairs will cost 9 million.",
    "A free ferry will run every 20 minutes. The bridge will never reopen.",
]
RECORD = (
    "The river bridge closes on 3 May. The repairs will cost 2 million. "
    "A free ferry will run every 20 minutes. The bridge reopens in September."
)
MAX_TIPS = 10
RESEARCH = "List the factual claims in this tip, one to a line, with nothing else."
CHECK = "Does this record confirm the user's claim? Reply with only yes or no."
WRITE = "Write a short news item from these facts. Add nothing to them."


class Board(TypedDict, total=False):
    tips: list[str]  # those that nobody has read yet
    record: str
    claims: Annotated[list[str], operator.add]
    verdicts: Annotated[dict[str, bool], operator.or_]
    article: str


def unchecked(board: Board) -> list[str]:
    return [claim for claim in dict.fromkeys(board["claims"]) if claim not in board["verdicts"]]


def confirmed(board: Board) -> list[str]:
    return [claim for claim, holds in board["verdicts"].items() if holds]


def is_ready_to_write(board: Board) -> bool:
    is_settled = not board["tips"] and not unchecked(board)
    return is_settled and bool(confirmed(board)) and "article" not in board


def build(model: BaseChatModel) -> CompiledStateGraph[Any]:
    def ask(task: str, material: str) -> str:
        return model.invoke([("system", task), ("user", material)]).text

    def research(board: Board) -> Board:
        tip, *others = board["tips"]
        lines = map(str.strip, ask(RESEARCH, tip).splitlines())
        return {"tips": others, "claims": [line for line in lines if line]}

    def check(board: Board) -> Board:
        task = f"{CHECK}\n\n{board['record']}"
        return {"verdicts": {claim: is_yes(ask(task, claim)) for claim in unchecked(board)}}

    def write(board: Board) -> Board:
        return {"article": ask(WRITE, "\n".join(confirmed(board)))}

    return make_blackboard(
        {
            "researcher": Route(research, when=lambda board: bool(board["tips"])),
            "fact_checker": Route(check, when=lambda board: bool(unchecked(board))),
            "writer": Route(write, when=is_ready_to_write),
        },
        max_rounds=MAX_TIPS + 2,  # one for each tip, then the last check, then the article
        state_schema=Board,
    )


def is_yes(verdict: str) -> bool:
    """Anything but a plain yes leaves a claim out of the article."""
    return re.fullmatch(r"\W*yes\W*", verdict, re.IGNORECASE) is not None


def stand_in(messages: list[BaseMessage]) -> str:
    """Plays the model when there is no real one.

    Each sentence of a tip is a claim, which is confirmed only if the record has the same
    sentence. The article joins the confirmed claims.
    """
    task, material = (message.text for message in messages)
    if task.startswith("List"):
        return "\n".join(_sentences(material))
    if task.startswith("Write"):
        return " ".join(material.splitlines())
    record = task.partition("\n\n")[2]
    return "yes" if _normalised(material) in map(_normalised, _sentences(record)) else "no"


def _sentences(text: str) -> list[str]:
    return re.split(r"(?<=[.!?])\s+", " ".join(text.split()))


def _normalised(sentence: str) -> str:
    return sentence.casefold().rstrip(".!")


def chosen_model(args: argparse.Namespace) -> BaseChatModel:
    if not args.model:
        print("Scripted: claims are matched word for word. For a real model, pass --model.\n")
        return ScriptedChatModel(stand_in)
    from langchain.chat_models import init_chat_model  # the stand-in needs no `langchain`

    server = {"base_url": args.base_url} if args.base_url else {}
    return init_chat_model(args.model, **server)


def plain(text: object) -> str:
    """Escape the characters with which a user's or a model's text could control the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], str(text))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", metavar="PROVIDER:NAME", help="a real chat model to use")
    parser.add_argument("--base-url", metavar="URL", help="the model's server, if it is your own")
    parser.add_argument("tips", nargs="*", default=TIPS, metavar="TIP")
    parser.add_argument("--record", default=RECORD, help="default: %(default)s")
    args = parser.parse_args()
    if not all(map(str.strip, [*args.tips, args.record])):
        parser.error("a tip or the record is empty")
    if len(args.tips) > MAX_TIPS:
        parser.error(f"give at most {MAX_TIPS} tips")

    newsroom = build(chosen_model(args))
    board = newsroom.invoke({"tips": args.tips, "record": args.record})
    print("On record:", plain(args.record), end="\n\n")
    for claim, holds in board["verdicts"].items():
        print("confirmed:  " if holds else "unconfirmed:", plain(claim))
    print(f"\n{plain(board.get('article', 'Nothing was confirmed, so there is no article.'))}")
    print(f"[rounds: {board['outcome']['rounds']}]")


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # its encoding may lack a character
    try:
        main()
    except Exception as error:  # the providers' packages share no base class
        raise SystemExit(f"error: {plain(error)}") from None
