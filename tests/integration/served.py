"""What langgraph.json serves. Nothing has a checkpointer or a store: the server adds its own."""

import asyncio

from langgraph.types import interrupt

import agentpatterns as ap
from agentpatterns._core.turns.turn import Turn
from examples.bakery.embeddings import LocalEmbeddings
from examples.bakery.graph import build_bakery
from examples.bakery.ledger import Ledger
from tests.approval.kit import Till
from tests.budget.helpers import asks, chatty
from tests.contract.factories import WORK, Shop
from tests.core.turns import kit

bakery = build_bakery(Ledger("refunds.db"), LocalEmbeddings(threads=1), approval_mode="interrupt")
allowance = ap.with_budget(asks(chatty(), 2), ap.Budget(model_calls=3, per="thread"), name="chat")
filing = Till().gate("pending")


async def slow_echo(state):
    await asyncio.sleep(600 if state["messages"][-1].text == "Hang" else 0.1)
    return "Leased." if Turn.around().lease else f"Re {state['messages'][-1].text}"


echo = ap.make_pipeline({"a": slow_echo})
checkout = ap.with_recovery(kit.Shop(OSError()).agent())
nest = ap.with_recovery(ap.with_recovery(ap.with_recovery(lambda state: interrupt("sure?"))))

FACTORIES = {
    name: case.build(lambda: interrupt("sure?"), state_schema=Shop) for name, case in WORK.items()
}


def factory(config):
    """Each assistant of this graph names a case of the contract suite."""
    return FACTORIES[config["configurable"].get("case", "router")]
