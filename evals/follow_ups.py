"""Model-written conversations about a menu, and the word lists whose worth they measure."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from agentpatterns._patterns.retrieval import follow_up

MENU = {
    "falafel wrap": ["chickpeas", "sesame", "wheat"],
    "satay skewer": ["peanuts", "soy", "chicken"],
    "pesto sandwich": ["cashews", "wheat", "cheese"],
    "prawn dumpling": ["prawns", "soy", "eggs"],
    "lemon tart": ["eggs", "butter", "almonds"],
    "granola bar": ["oats", "almonds", "sesame"],
}
NOTE_OF = {item: f"{item.capitalize()}: contains {', '.join(of)}." for item, of in MENU.items()}
NOTES = list(NOTE_OF.values())
NOT_ON_THE_MENU = ["pecan pie", "fish taco", "onion soup"]

# `own` is an ingredient of the first item, and `foreign` is one that only other items have.
SAME_ITEM = [
    "Does it have {foreign}?",
    "Do they contain {own}?",
    "Is there {foreign} in that?",
    "Is it vegan?",
    "Any {own}?",
    "Is there any {own_singular}?",
    "What about {foreign}?",
    "¿Lleva {own}?",
    "Ist da {foreign} drin?",
]
OTHER_ITEM = [
    "And the {other}?",
    "What about {other_kind}s?",
    "Does the {other} have {own} in it?",
    "Is it safe to eat {other_kind}s?",
    "¿Y el {other}?",
]
NEW_QUESTION = ["Which dish has {foreign}, do you know?", "Do you sell anything with {foreign}?"]

_NOTHING = re.compile("(?!)")
WORD_LISTS: dict[str, dict[str, Any]] = {
    "pronouns": {"_PRONOUNS": set(), "_DEMONSTRATIVES": set()},
    'phrases in which "it" is empty': {"_EMPTY_PRONOUN": _NOTHING},
    "signs of a whole question": {"_OWN_SUBJECT": _NOTHING},
    "function words": {"_FUNCTION_WORD": _NOTHING},
    "plural endings": {"_PLURAL_ENDINGS": ()},
}


def without(word_list: str) -> AbstractContextManager[Any]:
    return patch.multiple(follow_up, **WORD_LISTS[word_list])


def _conversations() -> Iterator[tuple[list[str], str | None]]:
    """The user's messages, and the note that answers the last of them, if one does."""
    items = list(MENU)
    for place, (item, ingredients) in enumerate(MENU.items()):
        opening, own = f"What is in the {item}?", ingredients[0]
        neighbour = items[(place + 3) % len(items)]
        foreign = next(of for of in MENU[neighbour] if of not in ingredients)
        words = {"own": own, "own_singular": own.removesuffix("s"), "foreign": foreign}
        for message in SAME_ITEM:
            yield [opening, message.format(**words)], NOTE_OF[item]
        yield [opening, "Thanks!", SAME_ITEM[0].format(**words)], NOTE_OF[item]
        for other in neighbour, NOT_ON_THE_MENU[place % len(NOT_ON_THE_MENU)]:
            named = {"other": other, "other_kind": other.split()[-1], **words}
            for message in OTHER_ITEM:
                yield [opening, message.format(**named)], NOTE_OF.get(other)
        if sum(foreign in of for of in MENU.values()) == 1:
            for message in NEW_QUESTION:
                yield [opening, message.format(**words)], NOTE_OF[neighbour]


CONVERSATIONS = list(_conversations())
