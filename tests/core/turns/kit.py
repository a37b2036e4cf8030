"""A shop whose agent charges a card, and the places where such an agent can stand."""

from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

import agentpatterns as ap
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.support import parent


class Shop:
    """Its model charges unless it can see a charge. `after_charging` is its next reply, once."""

    def __init__(self, *after_charging):
        self.charges, self.keys = {}, []
        self._after_charging = list(after_charging)
        self.model = ScriptedChatModel(self._reply)

        @tool
        def charge(amount: int) -> str:
            """Charge the card."""
            self.keys.append(ap.idempotency_key())
            self.charges.setdefault(self.keys[-1], amount)
            return "charged"

        self.charge = charge

    def agent(self, *tools, **options):
        return ap.make_tool_agent_subgraph(self.model, [self.charge, *tools], **options)

    def foreign_agent(self, *tools):
        return create_agent(self.model, [self.charge, *tools])

    def _reply(self, messages):
        if not any(message.type == "tool" and message.text == "charged" for message in messages):
            return ["A draft.", tool_call("charge", amount=50)]
        return self._after_charging.pop(0) if self._after_charging else "Done."


def saved():
    return {"checkpointer": InMemorySaver()}


def built_in_a_function(step, **options):
    return ap.make_pipeline({"a": lambda state: step.invoke(state)}, **options)


PLACES = {
    "budget": lambda step, **o: ap.with_budget(step, ap.Budget(model_calls=9), **o),
    "router": lambda step, **o: ap.make_router(
        None, {"a": ap.Route(step, when=".")}, fallback="?", **o
    ),
    "guard in a recovery": lambda step, **o: ap.with_recovery(ap.make_guardrails(step), **o),
    "function": built_in_a_function,
    "hand-written root": lambda step, **o: parent(a=ap.make_pipeline({"a": step}), **o),
}
