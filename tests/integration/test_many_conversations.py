"""200 conversations at once on one compiled graph."""

import asyncio
import gc
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

import agentpatterns as ap
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.support import reply, user

CONVERSATIONS = 200
CAP = 2
ITEMS = 4
PATIENCE = 200


class Order(ap.PatternState):
    items: list
    result: list


class Kitchen:
    """A mapper whose first items return only once every conversation has reached its cap."""

    def __init__(self, conversations):
        self.busy, self.most_busy = Counter(), Counter()
        self._everyone = CAP * conversations
        self._lock, self._full = threading.Lock(), threading.Event()

    def bake(self, customer):
        with self._working_for(customer):
            assert self._full.wait(PATIENCE)
        return customer

    async def abake(self, customer):
        with self._working_for(customer):
            async with asyncio.timeout(PATIENCE):
                while not self._full.is_set():
                    await asyncio.sleep(0.5)
        return customer

    @contextmanager
    def _working_for(self, customer):
        with self._lock:
            self.busy[customer] += 1
            self.most_busy[customer] = max(self.most_busy[customer], self.busy[customer])
            if self.busy.total() == self._everyone:
                self._full.set()
        yield
        with self._lock:
            self.busy[customer] -= 1


@tool
def pay(customer: str) -> str:
    """Take a payment."""
    return f"{customer} paid with {ap.idempotency_key()}"


def cashier(messages):
    """Takes a payment and repeats the receipt. A customer called greedy is charged for ever."""
    customer, last = messages[0].text, messages[-1]
    is_done = isinstance(last, ToolMessage) and not customer.startswith("greedy")
    return last.text if is_done else tool_call("pay", customer=customer)


class Shop:
    """A map, a pause for approval and a tool loop, inside a timeout, a budget and a guard."""

    def __init__(self, is_async):
        self.is_async, self.model = is_async, ScriptedChatModel(cashier)
        self.kitchen = None
        bake = self._abake if is_async else lambda customer: self.kitchen.bake(customer)
        agent = ap.make_tool_agent_subgraph(
            self.model, [pay], output_mode="last_message", max_repeats=None
        )
        steps = {
            "bake": ap.make_map_reduce(bake, max_concurrency=CAP),
            "pay": ap.make_approval_gate(agent),
        }
        timed = ap.with_recovery(ap.make_pipeline(steps, state_schema=Order), timeout=2 * PATIENCE)
        self.graph = ap.make_guardrails(
            ap.with_budget(timed, ap.Budget(model_calls=3), on_exhausted="Out."),
            output_checks=ap.checks.forbid("free"),
            checkpointer=InMemorySaver(),
            store=InMemoryStore(),
        )

    async def _abake(self, customer):
        return await self.kitchen.abake(customer)

    def serve(self, customers):
        """Each customer's last state, after an order and its approval."""
        self.kitchen = Kitchen(len(customers))
        self._at_once({name: user(name, items=[name] * ITEMS) for name in customers})
        return self._at_once(dict.fromkeys(customers, Command(resume={"type": "approve"})))

    def forget(self, customers):
        """Drop what is kept on purpose, so that whatever remains has leaked."""
        for name in customers:
            ap.delete_thread(self.graph, {"configurable": {"thread_id": name}})
        store = self.graph.store
        for namespaces in (store._data, store._vectors):  # each that was ever named, though empty
            for empty in [namespace for namespace, items in namespaces.items() if not items]:
                del namespaces[empty]
        self.model.requests.clear()
        self.model.bound_tools.clear()
        self.kitchen = None

    def _at_once(self, inputs):
        configs = [{"configurable": {"thread_id": name}} for name in inputs]

        async def gather():
            return await asyncio.gather(*map(self.graph.ainvoke, inputs.values(), configs))

        if self.is_async:
            return asyncio.run(gather())
        with ThreadPoolExecutor(len(inputs)) as pool:
            return list(pool.map(self.graph.invoke, inputs.values(), configs))


def live_objects():
    gc.collect()
    return len(gc.get_objects())


def threads_beyond(before):
    deadline = time.monotonic() + PATIENCE
    while (extra := set(threading.enumerate()) - before) and time.monotonic() < deadline:
        time.sleep(0.05)
    return extra


def check(shop, customers):
    states = shop.serve(customers)
    assert shop.kitchen.most_busy == dict.fromkeys(customers, CAP)
    receipts = set()
    for name, state in zip(customers, states, strict=True):
        ended = (state["outcome"]["status"], state["outcome"]["usage"]["model_calls"])
        assert (state["messages"][0].text, len(state["messages"])) == (name, 2)
        assert (state["result"], len(state["outcome"]["approvals"])) == ([name] * ITEMS, 1)
        if name.startswith("greedy"):
            assert (ended, reply(state)) == (("exhausted", 3), "Out.")
        else:
            payer, _, key = reply(state).partition(" paid with ")
            assert (ended, payer) == (("ok", 2), name)
            receipts.add(key)
    assert len(receipts) == len(customers) // 2
    shop.forget(customers)


@pytest.mark.timeout(4 * PATIENCE)
def test_nothing_leaks_between_conversations_or_outlasts_them(run):
    shop, threads = Shop(run.is_async), set(threading.enumerate())
    check(shop, ["first", "greedy first"])  # fills the caches that last as long as the process
    objects = live_objects()

    check(shop, [f"{kind} {n}" for kind in ("modest", "greedy") for n in range(CONVERSATIONS // 2)])

    assert not threads_beyond(threads)
    assert live_objects() - objects < CONVERSATIONS
