"""Newsroom: three agents share a blackboard, and each acts when it sees work. Nobody manages.

    researcher     an unread tip                      -> claims
    fact_checker   a claim with no verdict            -> verdicts, by the public record
    writer         nothing left to read or to check   -> an article, from confirmed claims only

The fact-checker works on one tip's claims while the researcher reads the next.

    python -m examples.newsroom
    python -m examples.newsroom "A TIP" "ANOTHER" --record "WHAT IS KNOWN" --model openai:NAME
"""

import operator
import re
from typing import Annotated, Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langgraph.graph.state import CompiledStateGraph

from agentpatterns import Route, make_blackboard
from examples._command import Parser, run, text
from examples._model import model_or_stand_in
from examples.stand_ins import newsroom as stand_in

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


def main() -> None:
    parser = Parser("newsroom", __doc__)
    parser.add_argument("tips", nargs="*", type=text, default=TIPS, metavar="TIP")
    parser.add_argument("--record", type=text, default=RECORD, help="default: %(default)s")
    args = parser.parse_args()
    if len(args.tips) > MAX_TIPS:
        parser.error(f"give at most {MAX_TIPS} tips")

    newsroom = build(model_or_stand_in(args, stand_in))
    board = newsroom.invoke({"tips": args.tips, "record": args.record})
    print("On record:", args.record, end="\n\n")
    for claim, holds in board["verdicts"].items():
        print("confirmed:  " if holds else "unconfirmed:", claim)
    print(f"\n{board.get('article', 'Nothing was confirmed, so there is no article.')}")
    print(f"[rounds: {board['outcome']['rounds']}]")


if __name__ == "__main__":
    run(main)
