"""Greetings and thanks: a short reply, for a message that says nothing else."""

import re

from agentpatterns import PatternState, Route, with_budget

from . import limits

_HELLO = r"hi+|hiya|he+y+|hel+o+|howdy|yo|namaste|greetings|morning|afternoon|evening|how\ are\ you"
_THANKS = (
    r"thanks?|thank\ ?you|thanx|thx|ty|cheers|appreciated?|(?:good)?bye|night|see\ you|ok(?:ay)?"
)
_PADDING = r"""good|great|perfect|lovely|awesome|cool|oh|no|and|so|very|much|many|a|lot|ton|really
    |again|i|it|that|s|is|all|got|for|the|your|you|u|help|helps|info|there|team|crumb|everyone|guys
    |today|doing|have|nice|day"""


def is_only_a_greeting(state: PatternState) -> bool:
    message = state["messages"][-1].text
    rest = _words(f"{_HELLO}|{_THANKS}|{_PADDING}").sub("", message)
    return bool(_words(f"{_HELLO}|{_THANKS}").search(message)) and not re.search(r"\w", rest)


def greet(state: PatternState) -> str:
    if _words(_THANKS).search(state["messages"][-1].text):
        return "Happy to help. Have a lovely day!"
    return "Hello! I can help with an order, an allergy, a refund or our opening hours."


def greeting_route(*, by_rule: bool) -> Route:
    """A chat model knows a greeting. An embedding may take "Hi, my cake is late" for one."""
    step = with_budget(greet, limits.NO_MODEL)
    if by_rule:
        return Route(step, when=is_only_a_greeting)
    return Route(step, "A greeting, thanks or goodbye, in a message that asks nothing else")


def _words(alternatives: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{alternatives})\b", re.IGNORECASE | re.VERBOSE)
