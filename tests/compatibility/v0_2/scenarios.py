"""Frozen: the graphs that wrote stored.jsonl, and what finishing each thread must give.

`begin` ran once, under version 0.2. `finish` runs on a new instance, so whatever it finds in
`ran` or in a model's requests was done after the upgrade.
"""

# One line a factory.
# ruff: noqa: E501

import operator
from functools import partial
from typing import Annotated

import pytest
from langchain_core.tools import tool
from langgraph.config import get_store
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

import agentpatterns as ap
from agentpatterns import Budget, Route
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.support import reply, texts, user

APPROVE = {"type": "approve"}


class Shop(ap.PatternState):
    amount: int
    log: Annotated[list, operator.add]
    items: list
    result: list


def graph_of(node, **storage):
    return StateGraph(Shop).add_node("node", node).add_edge(START, "node").compile(**storage)


def always(reply):
    return ScriptedChatModel(lambda messages: reply)


def calls_once(name, **args):
    return ScriptedChatModel(
        lambda seen: seen[-1].text if seen[-1].type == "tool" else tool_call(name, **args)
    )


class Scenario:
    def __init__(self):
        self.ran = []

    def begin(self, chat):
        chat.ask(1200, "hi", log=["old"], items=[1])


class Finished(Scenario):
    """The agent who was handed the thread still holds it."""

    def build(self, **storage):
        desk = ap.make_tool_agent_subgraph(
            calls_once("transfer_to_baker"), [ap.handoff_tool("baker")], output_mode="last_message"
        )
        agents = {"desk": Route(desk, "Desk"), "baker": Route("Baking.", "Baker")}
        return ap.make_handoff_team(agents, start="desk", max_handoffs=1, **storage)

    def finish(self, chat):
        assert (chat.state["active_agent"], chat.state["outcome"]["status"]) == ("baker", "ok")
        said = texts(chat.state)
        assert texts(chat.send(user("more"))) == [*said, "more", "Baking."]


class Gate(Scenario):
    """An open request, below a guard and a hand-written root."""

    def __init__(self, mode):
        super().__init__()
        self.mode = mode

    def pay(self, state):
        self.ran.append(state["amount"])
        return {"messages": [("ai", f"Paid {state['amount']}.")], "log": ["paid"]}

    def build(self, **storage):
        gate = ap.make_approval_gate(
            self.pay,
            describe=lambda state: {"amount": state["amount"]},
            mode=self.mode,
            name="refund",
            state_schema=Shop,
        )
        return graph_of(
            ap.make_guardrails(gate, finalize=lambda text, state: f"{text} Bye."), **storage
        )

    def finish(self, chat):
        assert (chat.request.args, chat.request.decision) == ({"amount": 1200}, None)
        state = chat.resolve(
            {"type": "edit", "edited_action": {"name": "refund", "args": {"amount": 900}}}
        )
        assert (reply(state), state["log"]) == ("Paid 900. Bye.", ["old", "paid"])
        assert (self.ran, chat.requests) == ([900], [])


class FailedAction(Gate):
    """Approved and paid, but the action raised afterwards. The retry must have the same key."""

    def pay(self, state):
        if get_store().get(("payments",), ap.idempotency_key()):
            return "Paid before."
        get_store().put(("payments",), ap.idempotency_key(), {})
        raise ConnectionError

    def begin(self, chat):
        super().begin(chat)
        with pytest.raises(ConnectionError):
            chat.resolve(APPROVE)

    def finish(self, chat):
        assert chat.request.decision == APPROVE
        with pytest.raises(ap.StaleApprovalError):
            chat.resolve(APPROVE)
        assert reply(chat.resolve(APPROVE, retry=True)) == "Paid before. Bye."


class InTheInbox(Gate):
    """An open request that a reviewer finds without knowing its thread."""

    def finish(self, chat):
        assert chat.request in ap.list_approvals(chat.graph)
        super().finish(chat)


class Overtaken(FailedAction):
    """Its run is over, since the customer has written again and a second request waits."""

    def begin(self, chat):
        super().begin(chat)
        chat.ask(5, "and this")

    def finish(self, chat):
        failed, waiting = chat.requests
        chat.resolve({"type": "reject"}, waiting.id)
        assert reply(chat.resolve(APPROVE, failed.id, retry=True)) == "Paid before. Bye."


class Cancelled(Gate):
    """A paused request, which the next message cancels."""

    def finish(self, chat):
        cancelled = chat.request.id
        chat.ask(5, "no, this")
        approvals = chat.resolve(APPROVE)["outcomes"]["node"]["approvals"]
        assert (approvals[0]["id"], approvals[0]["type"], self.ran) == (cancelled, "cancelled", [5])


class Conflict(Gate):
    """A filed action that writes a key which has changed since."""

    def pay(self, state):
        return {"amount": 0}

    def finish(self, chat):
        chat.graph.update_state(chat.config, {"amount": 7})
        state = chat.resolve(APPROVE)
        assert (state["amount"], state["outcomes"]["node"]["unwritten"]) == (7, {"amount": 0})


class ReviewedTool(Scenario):
    """Paused in its second round, with two of three model calls spent."""

    def build(self, **storage):
        def work(name):
            return tool(name, description=name)(lambda: self.ran.append(name) or f"{name} done")

        self.model = ScriptedChatModel(lambda seen: tool_call("pay" if len(seen) == 3 else "look"))
        agent = ap.make_tool_agent_subgraph(
            self.model, [work("look"), work("pay")], interrupt_on={"pay": True}
        )
        return ap.with_budget(agent, Budget(model_calls=3), on_exhausted="Out.", **storage)

    def finish(self, chat):
        state = chat.resolve(APPROVE)
        assert texts(state) == ["hi", "", "look done", "", "pay done", "", "look done", "Out."]
        assert (self.ran, len(self.model.requests)) == (["pay", "look"], 1)
        assert state["outcome"]["usage"]["model_calls"] == 3


class Allowance(Scenario):
    """A customer who has spent 35 of 36 calls, which the ledger has begun to summarise."""

    def build(self, store, **_):
        budget = Budget(model_calls=36, per=lambda state: "ann")
        step = ap.make_retry_loop(always("Well."), lambda text, state: None)
        return ap.with_budget(step, budget, name="support", store=store)

    def begin(self, chat):
        for _ in range(35):
            chat.ask()

    def finish(self, chat):
        assert [chat.ask()["outcome"]["status"] for _ in range(2)] == ["ok", "exhausted"]


class MidMap(Scenario):
    """One item has raised. No item that had finished runs again."""

    def __init__(self, count, batch_size):
        super().__init__()
        self.count, self.batch_size, self.fails_at = count, batch_size, None

    def double(self, number):
        self.ran.append(number)
        if number == self.fails_at:
            raise ConnectionError
        return 2 * number

    def build(self, **storage):
        return ap.make_map_reduce(
            self.double, max_concurrency=1, batch_size=self.batch_size, **storage
        )

    def begin(self, chat):
        self.fails_at = self.count - 1
        with pytest.raises(ConnectionError):
            chat.send({"items": list(range(self.count))})

    def finish(self, chat):
        assert chat.send(None)["result"] == list(range(0, 2 * self.count, 2))
        assert self.count - 1 in self.ran
        assert len(self.ran) < self.count / 2


class Paused(Scenario):
    """A factory whose step, tool, mapper or retriever has called `interrupt`."""

    def __init__(self, factory, status="ok"):
        super().__init__()
        self.factory, self.status = factory, status

    def build(self, **storage):
        return self.factory(lambda _: interrupt("sure?"), state_schema=Shop, **storage)

    def finish(self, chat):
        [pause] = chat.graph.get_state(chat.config).interrupts
        state = chat.resume({pause.id: "yes"})
        said = state["result"][-1] if state.get("result") else reply(state)
        assert (said, state["log"], state["outcome"]["status"]) == ("yes", ["old"], self.status)
        assert texts(state).count("hi") == 1


def as_tool(step):
    return tool("work", description="Works.")(lambda: step(None))


# fmt: off
SCENARIOS = {
    "finished": Finished,
    "paused gate": partial(Gate, "interrupt"),
    "pending gate": partial(Gate, "pending"),
    "paused gate, action failed": partial(FailedAction, "interrupt"),
    "pending gate, action failed": partial(FailedAction, "pending"),
    "paused gate, in the inbox": partial(InTheInbox, "interrupt"),
    "pending gate, in the inbox": partial(InTheInbox, "pending"),
    "paused gate, overtaken": partial(Overtaken, "interrupt"),
    "paused gate, to be cancelled": partial(Cancelled, "interrupt"),
    "pending gate, in conflict": partial(Conflict, "pending"),
    "reviewed tool under a budget": ReviewedTool,
    "allowance": Allowance,
    "mid-map": partial(MidMap, 6, 1),
    "mid-map in a chunk": partial(MidMap, 33, 1),
    "mid-map in batches": partial(MidMap, 24, 4),
    "router": partial(Paused, lambda s, **o: ap.make_router(always("a"), {"a": Route(s, "A"), "b": Route("B", "B")}, fallback="?", **o)),
    "router fallback": partial(Paused, lambda s, **o: ap.make_router(None, {"a": Route("A", when="never")}, fallback=s, **o), "fallback"),
    "router of several": partial(Paused, lambda s, **o: ap.make_router(lambda _: ["a", "b"], {"a": Route(s), "b": Route(lambda _: None)}, fallback="?", max_routes=2, **o)),
    "tool agent": partial(Paused, lambda s, **o: ap.make_tool_agent_subgraph(calls_once("work"), [as_tool(s)], **o)),
    "tool agent exhausted": partial(Paused, lambda s, **o: ap.make_tool_agent_subgraph(always(tool_call("work")), [as_tool(str)], max_model_calls=1, on_exhausted=s, **o), "exhausted"),
    "map": partial(Paused, lambda s, **o: ap.make_map_reduce(s, **o)),
    "retry loop": partial(Paused, lambda s, **o: ap.make_retry_loop(s, lambda text, state: None, **o)),
    "retrieval": partial(Paused, lambda s, **o: ap.make_retrieval_branch(None, lambda query: [s(query)], **o)),
    "retrieval abstained": partial(Paused, lambda s, **o: ap.make_retrieval_branch(None, lambda _: [], on_abstain=s, **o), "abstained"),
    "wrapper": partial(Paused, lambda s, **o: ap.wrap_foreign_subgraph(graph_of(lambda state: {"log": [s(state)]}), to_child=lambda _: {"log": []}, from_child=lambda out: out["log"][0], **o)),
    "budget": partial(Paused, lambda s, **o: ap.with_budget(s, Budget(model_calls=5, seconds=100), **o)),
    "recovery": partial(Paused, lambda s, **o: ap.with_recovery(s, timeout=100, **o)),
    "approval gate": partial(Paused, lambda s, **o: ap.make_approval_gate(s, when=lambda _: False, **o)),
    "guardrails": partial(Paused, lambda s, **o: ap.make_guardrails(s, output_checks=[lambda text, state: None], **o)),
    "pipeline": partial(Paused, lambda s, **o: ap.make_pipeline({"a": lambda _: None, "b": s}, **o)),
    "blackboard": partial(Paused, lambda s, **o: ap.make_blackboard({"a": Route(s, when=lambda _: True)}, until=lambda _: True, **o)),
    "supervisor": partial(Paused, lambda s, **o: ap.make_supervisor(calls_once("a", task="go"), {"a": Route(s, "A")}, **o)),
    "supervisor exhausted": partial(Paused, lambda s, **o: ap.make_supervisor(always(tool_call("a", task="go")), {"a": Route("A", "A")}, max_hops=1, on_exhausted=s, **o), "exhausted"),
    "handoff team": partial(Paused, lambda s, **o: ap.make_handoff_team({"a": Route(s, "A"), "b": Route("B", "B")}, start="a", **o)),
}
# fmt: on
