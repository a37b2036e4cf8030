"""Allergies: answers from the recipe notes, or no answer at all."""

import re
from typing import Any

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel
from langchain_core.vectorstores import InMemoryVectorStore

from agentpatterns import PatternState, Route, make_guardrails, make_retrieval_branch, make_router

from . import limits, policy
from .shop import STORES

DESCRIPTION = "Ingredients, allergens and diets: what is in a product, and who can eat it"
EXAMPLES = [
    "Does this cake contain nuts?",
    "What are the ingredients of the pastry?",
    "My daughter has an allergy, can she eat the cookies?",
    "Is there any egg in the brownie?",
    "Are your cakes gluten free?",
    "I am lactose intolerant, does it have milk or butter?",
    "Is the plum cake suitable for vegans?",
    "What is the truffle pastry made of?",
    "Could there be traces of peanut or sesame?",
    "He reacts badly to cashews",
    "Would the brownies make someone with coeliac disease ill?",
]

NOTES = [
    Document(
        "Walnut brownie box: flour, cocoa, butter, sugar, eggs, walnuts. "
        "Made on equipment shared with peanuts and almonds.",
        metadata={"called": r"\bbrown(?:ie|y|ee)"},
    ),
    Document(
        "Christmas plum cake: flour, butter, brown sugar, eggs, raisins, almonds, cashews, "
        "orange peel. It has tree nuts.",
        metadata={"called": r"\b(?:plum|(?:christ|x)mas)\W*cake"},
    ),
    Document(
        "Eggless truffle pastry: flour, cocoa, condensed milk, cream, sugar. "
        "It has no eggs. The nut-free line is at Aundh only.",
        metadata={"called": r"\b(?:truffle|eggless)\W*pastr|\beggless\W*truffle|\bnut\W*free line"},
    ),
]

PHONES = " or ".join(f"{store.name} on {store.phone}" for store in STORES)
CALL_US = f"Our recipe notes do not settle that, and I will not guess. Please call {PHONES}."

_TELLS = re.compile(r"\W*(?:my|our|your|the|there|this|some\w*|i|we|he|she)\b", re.IGNORECASE)
_ASKS = re.compile(
    r"\?|\b(?:what|which|whether|if|does|do|can|any|tell|know|check|ingredients?|safe)\b",
    re.IGNORECASE,
)


def is_a_question(state: PatternState) -> bool:
    """A recipe is no answer to someone who tells us what they found, or what happened to them."""
    message = state["messages"][-1].text
    return bool(_ASKS.search(message)) or not _TELLS.match(message)


def names_the_product(question: str, note: Document) -> bool:
    """To an embedding a blondie is much like a brownie. To someone with an allergy it is not."""
    return bool(re.search(note.metadata["called"], question, re.IGNORECASE))


def with_notes(reply: str, state: Any) -> str:
    """Quote each note that was found, so that its warning goes out whatever a model wrote."""
    notes = [source.page_content for source in state["outcomes"]["step"].get("sources", [])]
    return "\n".join([reply, *(note for note in notes if note not in reply)])


def allergy_route(model: BaseChatModel | None, embeddings: Embeddings) -> Route:
    search = make_retrieval_branch(
        model,
        InMemoryVectorStore.from_documents(NOTES, embeddings),
        system_prompt="You answer allergy questions for a bakery. Never call a product safe.",
        grade=names_the_product,
        max_searches=limits.NOTE_SEARCHES,
        on_abstain=CALL_US,
    )
    guarded = make_guardrails(
        search, output_checks=policy.no_money_back, finalize=with_notes, on_blocked=CALL_US
    )
    questions = {"question": Route(guarded, when=is_a_question)}
    step = make_router(None, questions, fallback=policy.TEAMMATE)
    return Route(step, DESCRIPTION, examples=EXAMPLES)
