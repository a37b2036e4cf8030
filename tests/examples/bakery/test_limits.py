from agentpatterns import worst_case
from agentpatterns.testing import ScriptedChatModel
from examples.bakery import limits
from examples.bakery.graph import build_router


def test_the_worst_turn_fits_in_the_budget(ledger, embeddings):
    # The graph inside the budget: the whole bot's worst case is the budget's, whatever it holds.
    worst = worst_case(build_router(ledger, embeddings, ScriptedChatModel([])))
    assert worst.unbounded == []
    assert worst.model_calls <= limits.TURN.model_calls, worst
