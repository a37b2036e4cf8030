"""What each of the router's English word lists is worth: its accuracy with that list taken out."""

import random
import re
from statistics import fmean
from unittest.mock import patch

from agentpatterns import Route, evaluate_router, make_router
from agentpatterns._patterns.router import wording
from docs.tooling.results import write_results
from evals.data import Clinc, Data
from evals.routing import Remembered

CASES = 400
EXAMPLES_PER_INTENT = 10
THRESHOLD = 0.40

NOTHING = re.compile(r"(?!)")
# Each list's name in the router, and what stands in for it.
LISTS = {
    "Words that join clauses": ("_BOUNDARY", re.compile(r"(?<=[.?!;])\s+")),
    "Words that open a request": ("_OPENS_REQUEST", NOTHING),
    "Conditions": ("_CONDITION", NOTHING),
    "Small talk": ("_SMALL_TALK", NOTHING),
    "Pronouns": ("_PRONOUN", NOTHING),
    "Pronouns that point nowhere": ("_OWN_SUBJECT", NOTHING),
    "Words that open a follow-up": ("_CONTINUES", NOTHING),
}

JOINS = (". ", "? ", " and ", ", and ", ", also ", ", ")
SMALL_TALK = ("greeting", "thank_you", "goodbye")
# Model-written, and each on the subject of some other intent.
CONDITIONS = (
    "if my flight is delayed",
    "unless it is going to rain",
    "once my paycheck has arrived",
    "only if there is enough money in my account",
    "if the traffic is bad",
    "in case my card gets declined",
)
# Model-written: for each intent, two things that a user might say next on the same subject.
FOLLOW_UPS = {
    "balance": ("and my savings?", "how much is in the other one"),
    "bill_due": ("what about the water one", "is it the same every month?"),
    "book_flight": ("make it the 14th instead", "and for two people?"),
    "book_hotel": ("or in denver", "can it be near the beach"),
    "calories": ("and a slice of pizza?", "how many if i fry it"),
    "carry_on": ("how about on delta", "does that include a laptop?"),
    "cook_time": ("and from frozen?", "what if it has bones"),
    "credit_limit": ("and on the amex", "has it always been that low"),
    "distance": ("what about by bike", "how far is it from there"),
    "exchange_rate": ("and yen?", "was it better last week"),
    "flight_status": ("and the one from boston", "has it left yet"),
    "food_last": ("in the freezer?", "even if they are cooked?"),
    "how_busy": ("and around nine", "is it quieter on mondays"),
    "ingredient_substitution": ("or honey", "would that work for bread too"),
    "interest_rate": ("and at chase?", "is that fixed"),
    "international_visa": ("what about vietnam", "do my kids need one"),
    "measurement_conversion": ("and in grams", "what is double that"),
    "order_status": ("and the shoes?", "who is bringing it"),
    "plug_type": ("how about in italy", "are they the same in spain"),
    "recipe": ("without eggs?", "can i make it vegan"),
    "restaurant_reservation": ("for six people", "could we do it at eight"),
    "restaurant_reviews": ("and olive garden?", "what about their desserts"),
    "timezone": ("and lisbon", "is that ahead of us?"),
    "traffic": ("what about the highway", "will it clear up soon"),
    "translate": ("and in german?", "how about goodnight"),
    "vaccines": ("for kenya too?", "how early should i get them"),
    "weather": ("and tomorrow?", "will it stay like that"),
}

Cases = list[tuple[list[str], list[str | None]]]


def tasks(clinc: Clinc) -> dict[str, Cases]:
    """Conversations, each with the routes for its last message. Small talk has no route."""
    pick = random.Random(0).choice
    requests = [(text, intent) for text, intent in clinc.in_scope if intent not in SMALL_TALK]
    pleasantries = [text for text, intent in clinc.in_scope if intent in SMALL_TALK]
    brief = [t for intent in SMALL_TALK for t in clinc.training.get(intent, ()) if t.count(" ") < 2]
    pairs = [(pick(requests), pick(requests)) for _ in range(CASES)]
    return {
        "One request": [([text], [intent]) for text, intent in requests],
        "Two requests": [([a + pick(JOINS) + b], [x, y]) for (a, x), (b, y) in pairs],
        "One of two is out of scope": [
            ([a + pick(JOINS) + pick(clinc.out_of_scope)], [x, None]) for (a, x), _ in pairs
        ],
        "With small talk": [([f"{pick(pleasantries)}. {a}"], [x]) for (a, x), _ in pairs],
        "A new topic": [
            *(([pick(requests)[0], text], [intent]) for text, intent in requests),
            *(([pick(requests)[0], t], [None]) for t in [*clinc.out_of_scope, *pleasantries]),
        ],
        "A follow-up": [
            ([text, follow_up], [intent])
            for text, intent in requests
            for follow_up in FOLLOW_UPS.get(intent, ())
        ],
        "With a condition": [([f"{pick(CONDITIONS)}, {a}"], [x]) for (a, x), _ in pairs],
        "Thanks or goodbye next": [([a, pick(brief)], [None]) for (a, _), _ in pairs],
    }


REPORT = """\
With embeddings, the router uses short lists of English words to find clauses and follow-ups. Each
row takes one list out, and shows the change in accuracy, in percentage points.

{table}

The routes are CLINC150's intents other than small talk, with {examples} examples each,
`min_confidence={threshold}` and `max_routes=2`. A case is right if it takes exactly the expected
routes. Only the first column is wholly natural text, from the `{split}` split. The others put its
messages together at random: with punctuation, "and" or "also" between them, or as two turns. The
last uses the training split's small talk of one or two words. The {follow_ups} follow-ups and the
{conditions} conditions are model-written with the lists in view, so they favour the lists.
"""


def main(data: Data) -> bool:
    """Write the results, and say if every list raises the mean accuracy."""
    clinc = data.clinc
    routes = {
        intent: Route("", examples=texts[:EXAMPLES_PER_INTENT])
        for intent, texts in clinc.training.items()
        if intent not in SMALL_TALK
    }
    router = make_router(Remembered(), routes, fallback="", min_confidence=THRESHOLD, max_routes=2)
    by_task = tasks(clinc)

    def accuracies() -> list[float]:
        options = {"max_concurrency": 1, "progress": None}
        shares = [evaluate_router(router, cases, **options).accuracy for cases in by_task.values()]
        return [*shares, fmean(shares)]

    whole, changes = accuracies(), {}
    for name, (attribute, stand_in) in LISTS.items():
        with patch.object(wording, attribute, stand_in):
            changes[name] = [100 * (a - b) for a, b in zip(accuracies(), whole, strict=True)]
    rows = [
        ["List taken out", *by_task, "Mean"],
        ["---", *["--:"] * len(whole)],
        ["None", *(f"{share:.1%}" for share in whole)],
        *([name, *(f"{change:+z.1f}" for change in own)] for name, own in changes.items()),
    ]
    report = REPORT.format(
        table="\n".join(f"| {' | '.join(row)} |" for row in rows),
        examples=EXAMPLES_PER_INTENT,
        threshold=THRESHOLD,
        split=clinc.split,
        conditions=len(CONDITIONS),
        follow_ups=sum(map(len, FOLLOW_UPS.values())),
    )
    write_results("evaluations.md", "word_lists", report)
    print(report)
    return all(own[-1] < 0 for own in changes.values())
