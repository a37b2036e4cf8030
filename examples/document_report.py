"""Document report: summarise a folder in parallel, and merge the summaries as a tree.

    files -> summarise, 8 at a time -> merge, 4 to a call -> merge -> report

It reads UTF-8 text in the folder and its subfolders, leaving out hidden names. A file that cannot
be read is named, and the rest go on. After Ctrl-C, run the same command to carry on: until the
report is done, progress is kept in .document_report.db in the current directory.

    python -m examples.document_report
    python -m examples.document_report FOLDER --model openai:NAME
"""

import os
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Checkpointer, RetryPolicy
from tqdm import tqdm

from agentpatterns import make_map_reduce
from examples._command import Parser, run, text
from examples._model import model_or_stand_in
from examples.stand_ins import document_report as stand_in

SAMPLES = Path(__file__).with_name("minutes")
PROGRESS = ".document_report.db"
MAX_CHARS = 200_000
SUMMARISE = "Summarise this document in one sentence."
MERGE = "Merge these summaries into one short report. Keep names and figures."


def build(model: BaseChatModel, checkpointer: Checkpointer = None) -> CompiledStateGraph[Any]:
    def ask(task: str, material: str) -> str:
        reply = model.invoke([("system", task), ("user", material)])
        ending = reply.response_metadata
        if (ending.get("finish_reason") or ending.get("stop_reason")) in ("length", "max_tokens"):
            raise ValueError("the model's answer was cut off")
        if answer := reply.text.strip():
            return answer
        raise ValueError("the model gave no answer")

    def summarise(file: str | bytes) -> str:
        path = Path(os.fsdecode(file))
        return f"{printable(path.name)}: {ask(SUMMARISE, read(path))}"

    def merge(summaries: list[str]) -> str:
        return ask(MERGE, "\n\n".join(summaries)) if summaries else ""

    return make_map_reduce(
        summarise,
        merge,
        max_concurrency=8,
        fan_in=4,
        on_error="collect",
        retry_policy=RetryPolicy(),
        checkpointer=checkpointer,
    )


def read(path: Path) -> str:
    if not path.is_file():
        raise ValueError("it is not a readable file")
    with path.open(encoding="utf-8-sig") as file:
        content = file.read(MAX_CHARS + 1)
    if len(content) > MAX_CHARS:
        raise ValueError(f"it has more than {MAX_CHARS:,} characters")
    if not content.strip():
        raise ValueError("it is empty")
    return content


def files_in(folder: Path) -> Iterator[Path]:
    """A linked or locked subfolder is given as a file, so that the report names it."""
    for path in sorted(path for path in folder.iterdir() if not path.name.startswith(".")):
        if not path.is_symlink() and path.is_dir() and os.access(path, os.R_OK | os.X_OK):
            yield from files_in(path)
        else:
            yield path


def printable(name: str) -> str:
    return name if name.isprintable() else ascii(name)


def version_of(files: list[Path]) -> str:
    """Differs once a file is added, removed, renamed or edited."""
    stats = [(path, path.stat()) for path in files if os.access(path, os.R_OK)]
    stamps = [(path, stat.st_size, stat.st_mtime_ns) for path, stat in stats]
    return sha256(ascii([files, stamps]).encode()).hexdigest()


def report_on(files: list[Path], model: BaseChatModel, thread: str) -> dict[str, Any]:
    """Carry on the thread's unfinished run if its files are as they were, or else start afresh."""
    version = version_of(files)
    config: RunnableConfig = {"configurable": {"thread_id": thread}, "metadata": {"files": version}}

    with SqliteSaver.from_conn_string(PROGRESS) as saver:
        graph = build(model, saver)
        saved = graph.get_state(config).metadata
        if saved and saved.get("files") == version:
            print("Carrying on where the last run stopped.")
            start = None
        else:
            if saved:
                print("The folder has changed since the last run stopped. Starting again.")
            saver.delete_thread(thread)
            start = {"items": [*map(os.fsencode, files)]}  # not every file name is valid text

        with tqdm(total=len(files), unit="file", disable=None) as bar:
            for progress in graph.stream(start, config, stream_mode="custom"):
                bar.update(progress["done"] - bar.n)
        state = graph.get_state(config).values
        saver.delete_thread(thread)
        return state


def main() -> None:
    parser = Parser("document_report", __doc__)
    parser.add_argument("folder", nargs="?", type=text, default=SAMPLES, metavar="FOLDER")
    args = parser.parse_args()
    folder = Path(args.folder).resolve()
    if not (files := list(files_in(folder))):
        raise SystemExit(f"error: there are no files in {printable(str(folder))}.")

    model = model_or_stand_in(args, stand_in, max_retries=0)  # the map retries
    state = report_on(files, model, ascii((folder, args.model)))
    print(state["result"], end="\n\n")
    errors = state["outcome"]["errors"]
    for error in errors:
        name = printable(str(files[error["index"]].relative_to(folder)))
        is_not_text = error["type"] == "UnicodeDecodeError"
        print(f"Left out {name}: {'it is not UTF-8 text' if is_not_text else error['message']}")
    if state["outcome"]["status"] == "failed":
        raise SystemExit(f"error: no file could be summarised: {errors[0]['message']}")
    print(f"Summarised {len(files) - len(errors)} of {len(files)} files.")


if __name__ == "__main__":
    run(main)
