"""Every limit and threshold of the bot."""

from agentpatterns import Budget

TURN = Budget(model_calls=12, tool_calls=12, tokens=60_000, seconds=120)
NO_MODEL = Budget(model_calls=0)  # declares, and enforces, that a step calls no model

ROUTES_PER_MESSAGE = 3
ROUTE_CONFIDENCE = 0.35  # `python -m bakery.score` shows what a change does

ORDER_MODEL_CALLS = 4  # in one attempt
ORDER_ATTEMPTS = 2
NOTE_SEARCHES = 2

REFUND_WITHOUT_MANAGER = 500  # rupees
