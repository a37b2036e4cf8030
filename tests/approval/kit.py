"""A refund behind a gate, and a thread to try it on."""

import asyncio
import operator
from typing import Annotated

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, RetryPolicy

import agentpatterns as ap
from tests.support import Runner, thread, user

APPROVE, REJECT = {"type": "approve"}, {"type": "reject"}
AT_ONCE = RetryPolicy(initial_interval=0, jitter=False)
MODES = ["interrupt", "pending"]


class Shop(ap.PatternState):
    order: str
    amount: int
    log: Annotated[list, operator.add]


def edit(**args):
    return {"type": "edit", "edited_action": {"name": "refund", "args": args}}


def saved():
    return {"checkpointer": InMemorySaver(), "store": InMemoryStore()}


def chain(schema=Shop, /, *, checkpointer=None, store=None, **nodes):
    """A hand-written graph that runs `nodes` one after another."""
    builder = StateGraph(schema).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes))).compile(checkpointer, store=store)


class Till:
    """Pays, notes the key of each payment, and then raises the next of `faults`."""

    def __init__(self, *faults):
        self.paid, self.keys, self._faults = [], [], iter(faults)

    def pay(self, amount):
        self.paid.append(amount)
        self.keys.append(ap.idempotency_key())
        if fault := next(self._faults, None):
            raise fault
        return f"Paid {amount}."

    def refund(self, state):
        return {"messages": [("ai", self.pay(state["amount"]))], "log": ["paid"]}

    def gate(self, mode="interrupt", **options):
        defaults = {
            "describe": lambda state: {"amount": state["amount"]},
            "state_schema": Shop,
            "name": "refund",
            "on_pending": "Asked.",
            "on_rejected": "Refused.",
        }
        return ap.make_approval_gate(self.refund, mode=mode, **{**defaults, **options})


class Chat:
    """One thread of a graph, through the sync or the async API."""

    def __init__(self, graph, run=None, config=None):
        self.graph, self.config, self._run = graph, config or thread(), run or Runner(False)

    def send(self, input, **kwargs):
        return self._run(self.graph, input, self.config, **kwargs)

    def ask(self, amount=1200, text="Refund me", **state):
        return self.send(user(text, amount=amount, **state))

    def resume(self, answer, **kwargs):
        return self.send(Command(resume=answer), **kwargs)

    @property
    def requests(self):
        if self._run.is_async:
            return asyncio.run(ap.apending_approvals(self.graph, self.config))
        return ap.pending_approvals(self.graph, self.config)

    @property
    def request(self):
        [request] = self.requests
        return request

    @property
    def state(self):
        return self.graph.get_state(self.config).values

    def resolve(self, decision=APPROVE, id=None, **options):
        arguments = (self.graph, self.config, id or self.request.id, decision)
        if self._run.is_async:
            return asyncio.run(ap.aresolve_approval(*arguments, **options))
        return ap.resolve_approval(*arguments, **options)
