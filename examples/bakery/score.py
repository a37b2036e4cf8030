"""Score the router on labelled messages. No branch runs. The sets here are model-labelled."""

import csv
import io
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from agentpatterns import evaluate_router

from .command import Parser, chosen_model, echo, run
from .embeddings import LocalEmbeddings
from .graph import build_router
from .ledger import Ledger

ROUTING_SET = Path(__file__).with_name("routing.csv")

_FENCED = re.compile(r"^ *(```|~~~)[^\n]*\n(.*?)^ *\1", re.DOTALL | re.MULTILINE)


def labelled(path: Path) -> list[tuple[list[str], str]]:
    """The file's rows, each as a conversation and the routes for its last message."""
    columns, rows = _table(path)
    examples = []
    for row in rows:
        cells = [cell.strip() for cell in row]
        is_blank = not "".join(cells).strip("-:")  # or the rule under a Markdown table's header
        if is_blank or [cell.lower() for cell in cells] == columns:
            continue
        named = dict(zip(columns, cells, strict=False))
        # A line with no cell for its routes may be a note, which must not count as an example.
        if not named.get("message") or "routes" not in named or any(cells[len(columns) :]):
            raise SystemExit(
                f"error: {path}: the row {row} needs a message, a cell for its routes even if that "
                "is empty, and quotes around any cell that has a comma."
            )
        conversation = list(filter(None, [named.get("after"), named["message"]]))
        examples.append((conversation, named["routes"]))
    return examples


def _table(path: Path) -> tuple[list[str], list[list[str]]]:
    """The header, wherever it is and however a spreadsheet parted it, and the rows below it."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SystemExit(f"error: {path} is not UTF-8. Save it as CSV UTF-8.") from None
    text = "".join(block for _, block in _FENCED.findall(text)) or text  # as a chat model gives it
    for delimiter in ",;\t|":
        rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        for row in rows:
            columns = [cell.strip().lower() for cell in row]
            if {"message", "routes"} <= set(columns):
                return columns, list(rows)
    raise SystemExit(f"error: {path} needs the columns message and routes.")


def main() -> None:
    parser = Parser("bakery.score", __doc__)
    parser.add_argument("file", nargs="?", type=Path, default=ROUTING_SET, help="as routing.csv")
    args = parser.parse_args()
    examples = labelled(args.file)
    model = chosen_model(args)

    with TemporaryDirectory() as folder:
        router = build_router(Ledger(Path(folder, "unused.db")), LocalEmbeddings(), model)
        echo(evaluate_router(router, examples))


if __name__ == "__main__":
    run(main)
