"""Score the router on labelled messages. No branch runs. The sets here are model-labelled."""

import csv
from pathlib import Path
from tempfile import TemporaryDirectory

from agentpatterns import evaluate_router
from examples._command import Parser, run
from examples._support import chosen_model
from examples.bakery.graph import build_router
from examples.bakery.ledger import Ledger
from examples.embeddings import LocalEmbeddings

ROUTING_SET = Path(__file__).with_name("routing.csv")


def labelled(path: Path) -> list[tuple[list[str], str]]:
    """The file's rows, each as a conversation and the routes for its last message."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = csv.DictReader(file, restval="")
        if not {"message", "routes"} <= set(rows.fieldnames or []):
            raise SystemExit(f"error: {path} needs the columns message and routes.")
        return [(list(filter(None, [r.get("after"), r["message"]])), r["routes"]) for r in rows]


def main() -> None:
    parser = Parser("bakery.score", __doc__)
    parser.add_argument("file", nargs="?", type=Path, default=ROUTING_SET, help="as routing.csv")
    args = parser.parse_args()
    examples = labelled(args.file)
    model = chosen_model(args)

    with TemporaryDirectory() as folder:
        router = build_router(Ledger(Path(folder, "unused.db")), LocalEmbeddings(), model)
        print(evaluate_router(router, examples))


if __name__ == "__main__":
    run(main)
