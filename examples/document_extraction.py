"""Extract invoices and contracts from a folder of text files, as a job that can be finished.

A router finds each document's type, and a retry loop extracts its fields until validators pass
them. A map runs that for every file. It waits out the provider's rate limit and caches each
result, so a second run does only the files that failed or changed.

    python document_extraction.py
    python document_extraction.py FOLDER --model openai:NAME

With no folder it runs twice on samples, and the first run meets a rate limit and an outage.
"""

import argparse
import json
import re
import sys
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any
from unicodedata import normalize

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langgraph.cache.base import BaseCache
from langgraph.cache.memory import InMemoryCache
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import CachePolicy, RetryPolicy
from pydantic import AfterValidator, BaseModel, Field

from agentpatterns import Route, make_map_reduce, make_retry_loop, make_router
from agentpatterns.testing import ScriptedChatModel

MAX_CHARS = 50_000
EXTRACT = "Extract the fields from the user's document. Copy them; never correct them."
TO_A_PERSON = "This one needs a person."

Name = Annotated[str, AfterValidator(lambda name: " ".join(name.split())), Field(min_length=1)]
Amount = Annotated[Decimal, Field(max_digits=20)]
Validator = Callable[[str, Any], str | None]


class Invoice(BaseModel):
    number: Name
    issued: date
    amounts: list[Amount] = Field(min_length=1, description="Each charge, tax and discount.")
    total: Amount


class Contract(BaseModel):
    supplier: Name
    customer: Name
    starts: date
    ends: date


def copied(field: str) -> Validator:
    """The field's value must stand in the document, so that it cannot have been made up."""

    def check(reply: str, state: Any) -> str | None:
        if (fields := state["structured_response"]) is None:
            return None
        value = getattr(fields, field)
        if words_of(value) in words_of(state["messages"][-1].text):
            return None
        return f"{field}: {value!r} is not in the document."

    return check


def words_of(text: str) -> str:
    """Whole words, whatever the case, spacing and punctuation."""
    return " ".join(["", *re.findall(r"\w+", normalize("NFKC", text).casefold()), ""])


def figures_are_copied(reply: str, state: Any) -> str | None:
    """Without this, a model that is told of a wrong total could just change a figure."""
    if (invoice := state["structured_response"]) is None:
        return None
    for amount in (*invoice.amounts, invoice.total):
        if not re.search(ways_to_write(amount), state["messages"][-1].text):
            return f"amounts: {amount} is not in the document."
    return None


def ways_to_write(amount: Decimal) -> str:
    """A pattern for 1200.5, 1,200.50, 1.200,50, 1 200,50 and the like."""
    whole, _, cents = f"{abs(amount).normalize():f}".partition(".")
    digits = r"[.,'\s]?".join([*whole[:-3], whole[-3:]])
    ending = f"[.,]{cents}0*" if cents else "(?:[.,]00?)?"
    return rf"(?<!\d)(?<!\d[.,]){digits}{ending}(?![.,]?\d)"


def adds_up(reply: str, state: Any) -> str | None:
    invoice = state["structured_response"]
    if invoice and sum(invoice.amounts) != invoice.total:
        return f"total: the amounts add up to {sum(invoice.amounts)}, not {invoice.total}."
    return None


def ends_after_it_starts(reply: str, state: Any) -> str | None:
    contract = state["structured_response"]
    if contract and contract.ends < contract.starts:
        return f"ends: {contract.ends} is before the start, {contract.starts}."
    return None


def build(model: BaseChatModel) -> CompiledStateGraph[Any]:
    def extractor(fields: type[BaseModel], *validators: Validator) -> CompiledStateGraph[Any]:
        return make_retry_loop(
            model,
            [fields, *validators],
            max_attempts=3,
            system_prompt=EXTRACT,
            on_exhausted=TO_A_PERSON,
        )

    invoice = extractor(Invoice, copied("number"), figures_are_copied, adds_up)
    contract = extractor(Contract, copied("supplier"), copied("customer"), ends_after_it_starts)
    return make_router(
        model,
        {
            "invoice": Route(invoice, "The message is a bill for goods or services"),
            "contract": Route(contract, "The message is an agreement between two parties"),
        },
        fallback=TO_A_PERSON,
    )


def build_job(model: BaseChatModel, cache: BaseCache[Any]) -> CompiledStateGraph[Any]:
    extraction = build(model)

    def extract(document: str) -> str:
        state = extraction.invoke({"messages": document})
        if fields := state["structured_response"]:
            return str(fields.model_dump_json())
        problems = [p for outcome in state["outcomes"].values() for p in outcome["problems"]]
        return " ".join([TO_A_PERSON, *problems])

    return make_map_reduce(
        extract,
        lambda values, items: dict(zip(items, values, strict=True)),
        on_error="collect",
        max_failures=3,  # more than that is an outage, so stop early
        retry_policy=RetryPolicy(initial_interval=0.1, jitter=False),
        cache_policy=CachePolicy(),
        cache=cache,
    )


def run_job(job: CompiledStateGraph[Any], documents: dict[str, str]) -> list[str]:
    """Print a progress bar and each document's fields. Returns the failures."""
    input = {"items": list(documents.values())}
    for mode, chunk in job.stream(input, stream_mode=["custom", "values"]):
        if mode == "values":
            state: Any = chunk
        else:
            show_progress(chunk)
    print(file=sys.stderr)
    for name, document in documents.items():
        if document in state["result"]:
            print(f"{name!a}: {plain(state['result'][document])}")
    names = list(documents)
    return [f"{names[e['index']]!a} failed: {e['message']}" for e in state["outcome"]["errors"]]


def show_progress(progress: Any) -> None:
    done, total, failed = progress["done"], progress["total"], progress.get("failed", 0)
    bar = "#" * (20 * done // total)
    print(f"\r[{bar:20}] {done}/{total}, {failed} failed", end="", file=sys.stderr, flush=True)


def read_folder(folder: Path) -> tuple[dict[str, str], list[str]]:
    """The text of each file, and why the others could not be read."""
    documents, unread = {}, []
    for path in sorted(filter(Path.is_file, folder.iterdir())):
        try:
            with path.open(encoding="utf-8-sig") as file:
                if len(text := file.read(MAX_CHARS + 1)) > MAX_CHARS:
                    raise ValueError(f"it has more than {MAX_CHARS:,} characters")
            documents[path.name] = text
        except (OSError, ValueError) as error:
            unread.append(f"cannot read {path.name!a} as UTF-8 text: {error}")
    return documents, unread


SAMPLES = {
    "contract.txt": "CONTRACT\nSupplier: Example Cleaning Ltd\nCustomer: Example Print Shop\n"
    "Starts: 2026-04-01\nEnds: 2027-03-31",
    "invoice.txt": "INVOICE\nNumber: INV-2041\nIssued: 2026-03-02\n"
    "Printing: 120.00\nDelivery: 15.50\nTotal: 135.50",
    "invoice_with_a_slip.txt": "INVOICE\nNumber: INV-2042\nIssued: 2026-03-09\n"
    "Printing: 80.00\nDelivery: 15.50\nTotal: 105.50",
    "postcard.txt": "The weather is lovely, and we are back on Monday.",
}


class RateLimitError(Exception):
    """Shaped like a provider's own."""

    def __init__(self) -> None:
        self.status_code, self.headers = 429, {"Retry-After": "0.2"}


def stand_in(troubles: dict[str, list[Exception]]) -> ScriptedChatModel:
    """A model that copies "Name: value" lines, once it has raised a document's `troubles`."""

    def reply(messages: list[BaseMessage]) -> str:
        task, document = messages[0].text, messages[1].text
        if troubles.get(document):
            raise troubles[document].pop()
        if not task.startswith("Extract"):
            kind = re.search(r"invoice|contract", document.lower())
            return kind[0] if kind else "other"
        lines = (line.partition(":") for line in document.splitlines())
        pairs = [(name.strip().lower(), value.strip()) for name, _, value in lines]
        amounts = [v for name, v in pairs if name != "total" and re.fullmatch(r"-?\d+\.\d\d", v)]
        return json.dumps({**dict(pairs), "amounts": amounts})

    return ScriptedChatModel(reply)


def demonstrate() -> None:
    troubles: dict[str, list[Exception]] = {
        SAMPLES["invoice.txt"]: [RateLimitError()],
        SAMPLES["contract.txt"]: [ConnectionError("the provider is down")] * 3,
    }
    model = stand_in(troubles)
    job = build_job(model, InMemoryCache())
    for title in ("First run", "Second run"):
        calls = len(model.requests)
        print(f"\n{title}", flush=True)
        failures = run_job(job, SAMPLES)
        print(*failures, f"{len(model.requests) - calls} model calls", sep="\n")


def extract_folder(args: argparse.Namespace) -> list[str]:
    # The demonstration needs neither `langchain` nor `langgraph-checkpoint-sqlite`.
    from langchain.chat_models import init_chat_model
    from langgraph.cache.sqlite import SqliteCache

    documents, unread = read_folder(args.folder) if args.folder else (SAMPLES, [])
    server = {"base_url": args.base_url} if args.base_url else {}
    # The map does the retrying, so that one rate limit slows every item.
    model = init_chat_model(args.model, max_retries=0, **server) if args.model else stand_in({})
    return unread + run_job(build_job(model, SqliteCache(path=args.cache)), documents)


def plain(text: object) -> str:
    """Escape the characters with which a user's or a model's text could control the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], str(text))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", nargs="?", type=Path, metavar="FOLDER")
    parser.add_argument("--model", metavar="PROVIDER:NAME", help="a real chat model to use")
    parser.add_argument("--base-url", metavar="URL", help="the model's server, if it is your own")
    parser.add_argument("--cache", default="extraction.db", metavar="FILE")
    args = parser.parse_args()
    if not args.model:
        print(
            'Scripted: fields are copied from "Name: value" lines. For a real model, pass --model.'
        )
    if not (args.folder or args.model):
        demonstrate()
        return
    try:
        failures = extract_folder(args)
    except Exception as error:  # the providers' packages share no base class
        failures = [" ".join(str(error).split())]
    if failures:
        raise SystemExit("\n".join(f"error: {plain(failure)}" for failure in failures))


if __name__ == "__main__":
    main()
