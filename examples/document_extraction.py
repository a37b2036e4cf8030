"""Document extraction: a hierarchy of three levels, each of which reports to the one above.

    document -> 1. type          invoice               | contract
                2. extractor     Invoice, 3 attempts   | Contract, 3 attempts
                3. validators    number, figures, sum  | parties, dates

A validator's complaint goes back to its extractor. A document of another type, or one whose
fields never pass, is left to a person.

    python -m examples.document_extraction
    python -m examples.document_extraction FILE... --model openai:NAME
"""

import re
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any
from unicodedata import normalize

from langchain_core.language_models import BaseChatModel
from langgraph.graph.state import CompiledStateGraph
from pydantic import AfterValidator, BaseModel, Field

from agentpatterns import Route, make_retry_loop, make_router
from examples._command import Parser, run
from examples._model import model_or_stand_in
from examples.stand_ins import document_extraction as stand_in

SAMPLES = sorted(Path(__file__).with_name("paperwork").glob("*.txt"))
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


def read(path: Path) -> str:
    with path.open(encoding="utf-8-sig") as file:
        content = file.read(MAX_CHARS + 1)
    if len(content) > MAX_CHARS:
        raise ValueError(f"it has more than {MAX_CHARS:,} characters")
    return content


def main() -> None:
    parser = Parser("document_extraction", __doc__)
    parser.add_argument("files", nargs="*", type=Path, default=SAMPLES, metavar="FILE")
    args = parser.parse_args()
    extraction = build(model_or_stand_in(args, stand_in))
    unread = []
    for path in args.files:
        try:
            document = read(path)
        except (OSError, ValueError) as error:
            unread.append(f"error: cannot read {str(path)!r} as UTF-8 text: {error}")
            continue
        result = extraction.invoke({"messages": document})
        fields = result["structured_response"]
        print(f"{path.name!r}:", fields.model_dump_json() if fields else TO_A_PERSON)
        for kind, outcome in result["outcomes"].items():
            print(f"  [{kind}: {outcome['status']} | attempts: {outcome['attempts']}]")
            for problem in outcome["problems"]:
                print(" ", problem)
    if unread:
        raise SystemExit("\n".join(unread))


if __name__ == "__main__":
    run(main)
