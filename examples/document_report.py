"""Document report: summarise a folder in parallel, and merge the summaries as a tree.

    files -> summarise, 8 at a time -> merge, 4 to a call -> merge -> report

It reads UTF-8 text in the folder and its subfolders, leaving out hidden names. A file that cannot
be read is named, and the rest go on. After Ctrl-C, run the same command to carry on: until the
report is done, progress is kept in .document_report.db in the current directory. That needs
`langgraph-checkpoint-sqlite`. With no folder, it runs on samples and keeps nothing.

    python document_report.py
    python document_report.py FOLDER --model openai:NAME
"""

import argparse
import os
import re
import sys
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import shorten
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Checkpointer, RetryPolicy

from agentpatterns import make_map_reduce
from agentpatterns.testing import ScriptedChatModel

SAMPLES = {
    "february.txt": b"Rent rises from 40 to 45 pounds a plot. "
    b"The rise pays for the water bill, which doubled last year.",
    "january.txt": b"The allotment society has 64 plots and a waiting list of 19. "
    b"Plots left untended for a season will be offered to the list.",
    "spring/april.txt": b"The fence was repaired for 820 pounds. "
    b"The reserve now stands at 1,150 pounds.",
    "spring/march.txt": b"The north fence fell in the storm. "
    b"Two quotes for the repair are due next month.",
    "spring/may.txt": b"The plant sale raised 310 pounds. "
    b"Tomato seedlings sold out within the hour.",
    "summer/june.txt": b"Hoses may be used only after 7 pm. "
    b"The rule holds until the rain tanks are half full again.",
    "summer/july.png": b"\x89PNG",
}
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


def summarise_all(files: list[Path], graph: CompiledStateGraph[Any], thread: str) -> dict[str, Any]:
    """Carry on the thread's unfinished run if its files are as they were, or else start afresh."""
    version = version_of(files)
    config: RunnableConfig = {"configurable": {"thread_id": thread}, "metadata": {"files": version}}
    saved = graph.get_state(config).metadata
    if saved and saved.get("files") == version:
        print("Carrying on where the last run stopped.")
        start = None
    else:
        if saved:
            print("The folder has changed since the last run stopped. Starting again.")
        graph.checkpointer.delete_thread(thread)
        start = {"items": [*map(os.fsencode, files)]}  # not every file name is valid text

    for progress in graph.stream(start, config, stream_mode="custom"):
        bar = "#" * (20 * progress["done"] // len(files))
        print(f"\r[{bar:20}] {progress['done']}/{len(files)}", end="", file=sys.stderr, flush=True)
    print(file=sys.stderr)
    state = graph.get_state(config).values
    graph.checkpointer.delete_thread(thread)
    return state


def report_on(folder: Path, args: argparse.Namespace, saver: BaseCheckpointSaver[Any]) -> None:
    if not (files := list(files_in(folder))):
        raise SystemExit(f"error: there are no files in {printable(str(folder))}.")
    state = summarise_all(files, build(chosen_model(args), saver), ascii((folder, args.model)))
    print(plain(state["result"]), end="\n\n")
    errors = state["outcome"]["errors"]
    for error in errors:
        name = printable(str(files[error["index"]].relative_to(folder)))
        why = "it is not UTF-8 text" if error["type"] == "UnicodeDecodeError" else error["message"]
        print(f"Left out {name}: {plain(why)}")
    if state["outcome"]["status"] == "failed":
        raise SystemExit(f"error: no file could be summarised: {plain(errors[0]['message'])}")
    print(f"Summarised {len(files) - len(errors)} of {len(files)} files.")


def stand_in(messages: list[BaseMessage]) -> str:
    """Plays the model when there is no real one.

    A file's summary is its first sentence, and merging only joins the summaries.
    """
    task, material = (message.text for message in messages)
    if task.startswith("Merge"):
        return material.replace("\n\n", "\n")
    first_sentence = re.split(r"(?<=[.!?])\s", material.strip(), maxsplit=1)[0]
    return shorten(first_sentence[:1000], 200)


def chosen_model(args: argparse.Namespace) -> BaseChatModel:
    if not args.model:
        print("Scripted: a summary is the first sentence. For a real model, pass --model.\n")
        return ScriptedChatModel(stand_in)
    from langchain.chat_models import init_chat_model  # the stand-in needs no `langchain`

    server = {"base_url": args.base_url} if args.base_url else {}
    return init_chat_model(args.model, max_retries=0, **server)  # the map retries


def plain(text: object) -> str:
    """Escape the characters with which a user's or a model's text could control the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], str(text))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", metavar="PROVIDER:NAME", help="a real chat model to use")
    parser.add_argument("--base-url", metavar="URL", help="the model's server, if it is your own")
    parser.add_argument("folder", nargs="?", metavar="FOLDER")
    args = parser.parse_args()
    if args.folder is None:
        with TemporaryDirectory() as folder:
            for name, content in SAMPLES.items():
                Path(folder, name).parent.mkdir(exist_ok=True)
                Path(folder, name).write_bytes(content)
            report_on(Path(folder), args, InMemorySaver())
        return
    if not os.path.isdir(args.folder):  # noqa: PTH112 (Path would take "" for ".")
        parser.error(f"{args.folder!a} is not a folder")
    from langgraph.checkpoint.sqlite import SqliteSaver

    with SqliteSaver.from_conn_string(PROGRESS) as saver:
        report_on(Path(args.folder).resolve(), args, saver)


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # its encoding may lack a character
    try:
        main()
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    except Exception as error:  # the providers' packages share no base class
        raise SystemExit(f"error: {plain(error)}") from None
