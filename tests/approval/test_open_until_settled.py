"""A request leaves the list only when it is settled, and a late update is applied once."""

import threading
from contextlib import suppress

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

import agentpatterns as ap
from agentpatterns import Route
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.approval.kit import APPROVE, MODES, Chat, Shop, Till, chain, saved
from tests.budget.helpers import SOON
from tests.support import reply, texts, user

both_modes = pytest.mark.parametrize("mode", MODES)


def desk(gate, **options):
    return ap.make_router(None, {"refund": Route(gate, when="Refund")}, fallback="Hi.", **options)


def kinds(ended):
    return [(approval["id"], approval["type"]) for approval in ended.get("approvals", ())]


@pytest.mark.parametrize("root", ["pattern", "pattern without the lock", "hand-written"])
def test_the_next_outcome_reports_a_cancellation_once(run, root):
    gate, is_nested = Till().gate(), root == "hand-written"
    chat = Chat(chain(desk=desk(gate), **saved()) if is_nested else desk(gate, **saved()), run)
    chat.config["configurable"]["lock_thread"] = root == "pattern"
    chat.ask()
    id = chat.request.id
    states = [chat.ask(text="Hello") for _ in range(2)]
    endings = [state["outcomes"]["desk"] if is_nested else state["outcome"] for state in states]
    assert list(map(kinds, endings)) == [[(id, "cancelled")], []]
    assert chat.graph.store.search(()) == []


def test_a_cancellation_is_reported_after_a_further_pause_and_without_messages(run):
    chat = Chat(ap.make_map_reduce(Till().gate(), **saved()), run)
    chat.send({"items": [{"amount": 1}]})
    first = chat.request.id
    chat.send({"items": [{"amount": 2}]})
    second = chat.request.id
    assert kinds(chat.resolve()["outcome"]) == [(first, "cancelled"), (second, "approve")]


@both_modes
@pytest.mark.parametrize("on_error", [None, "Later."])
def test_a_failed_action_stays_listed_and_can_be_retried_later(run, mode, on_error):
    till = Till(OSError())
    chat = Chat(desk(ap.with_recovery(till.gate(mode), on_error=on_error), **saved()), run)
    chat.ask()
    with suppress(OSError):
        chat.resolve()
    assert kinds(chat.ask(5, "Anyone there?")["outcome"]) == []
    assert [request.decision for request in ap.list_approvals(chat.graph)] == [APPROVE]

    assert reply(chat.resolve(retry=True)) == "Paid 1200."
    assert (len(set(till.keys)), chat.requests, chat.graph.store.search(())) == (1, [], [])


@both_modes
def test_an_action_that_outlives_its_time_stays_listed_and_its_thread_ends(mode, clock):
    def pay(state):
        clock.advance(SOON)
        return may_end.wait(20) and "Paid."

    may_end, gate = threading.Event(), ap.make_approval_gate(pay, mode=mode)
    chat = Chat(ap.with_recovery(gate, timeout=SOON, on_error="Later.", **saved()))
    chat.ask()
    before = set(threading.enumerate())
    assert reply(chat.resolve()) == "Later."
    abandoned = [one for one in set(threading.enumerate()) - before if one.name != "agentpatterns"]
    may_end.set()
    for one in abandoned:
        one.join(20)
    assert abandoned
    assert not any(one.is_alive() for one in abandoned)
    assert chat.request.decision == APPROVE


@pytest.mark.parametrize("writes_again", [False, True])
def test_an_approved_tool_call_that_failed_can_be_given_up(run, writes_again):
    till = Till(OSError())
    refund = tool("refund", description="Pays.")(lambda: till.pay(5))
    model = ScriptedChatModel([tool_call("refund"), "Hello."])
    options = {"interrupt_on": {"refund": True}, "on_tool_error": "raise", **saved()}
    chat = Chat(ap.make_tool_agent_subgraph(model, [refund], **options), run)
    chat.ask()
    with suppress(OSError):
        chat.resolve()
    if writes_again:
        chat.ask(text="Hello?")
        with pytest.raises(ap.MisuseError, match="give_up=True"):
            chat.resolve(retry=True)
    chat.resolve(give_up=True)
    assert (till.paid, chat.requests, ap.list_approvals(chat.graph)) == ([5], [], [])


class Wallet(Shop):
    balance: int
    note: str


def spending(**options):
    return ap.make_approval_gate(
        lambda state: {"balance": state["balance"] - 30, "note": "paid", "log": ["paid"]},
        mode="pending",
        on_pending=lambda state: {"note": "waiting"},
        state_schema=Wallet,
        **options,
    )


@pytest.mark.parametrize("root", ["pattern", "hand-written"])
def test_a_newer_value_stays_and_the_conflict_is_reported(run, root):
    is_nested = root == "hand-written"
    graph = (
        chain(Wallet, desk=desk(spending()), **saved())
        if is_nested
        else desk(spending(), **saved())
    )
    chat = Chat(graph, run)
    chat.ask(balance=100), chat.ask(text="Top up", balance=500)
    state = chat.resolve()
    ended = state["outcomes"]["desk"] if is_nested else state["outcome"]
    assert (state["balance"], state["note"], state["log"]) == (500, "paid", ["paid"])
    assert (ended["status"], ended["reason"]) == ("partial", "conflict")
    assert ended["unwritten"] == {"balance": 70}


def test_what_the_way_to_the_gate_wrote_is_no_conflict():
    steps = ap.make_pipeline(
        {"look": lambda _: {"balance": 80}, "pay": spending()}, state_schema=Wallet
    )
    chat = Chat(desk(steps, **saved()))
    chat.ask(balance=100, note="new")
    state = chat.resolve()
    assert (state["balance"], state["note"], state["outcome"]["status"]) == (50, "paid", "ok")


def test_what_a_later_node_of_the_filing_turn_wrote_is_a_conflict():
    chat = Chat(chain(Wallet, pay=spending(), bonus=lambda _: {"balance": 110}, **saved()))
    chat.ask(balance=100)
    assert chat.resolve()["balance"] == 110


def test_a_filed_actions_handoff_is_followed(run):
    model = ScriptedChatModel([tool_call("transfer_to_billing")])
    agent = ap.make_tool_agent_subgraph(model, [ap.handoff_tool("billing")])
    gate = ap.make_approval_gate(agent, mode="pending")
    agents = {"desk": Route(gate), "billing": Route("Billing here.")}
    chat = Chat(ap.with_recovery(ap.make_handoff_team(agents, start="desk"), **saved()), run)
    chat.ask()
    state = chat.resolve()
    assert texts(state)[-2:] == ["Transferred to billing.", "Billing here."]
    assert (state["active_agent"], "handoff" in state["outcome"]) == ("billing", False)
    assert reply(chat.ask(text="Thanks")) == "Billing here."


class Fault:
    """Raises just before or just after one of the storage calls that are made once it is armed."""

    def __init__(self):
        self.countdown = None

    def around(self, call):
        def failing(*args, **kwargs):
            self._point()
            result = call(*args, **kwargs)
            self._point()
            return result

        return failing

    def _point(self):
        if self.countdown is not None:
            self.countdown -= 1
            if self.countdown == 0:
                raise ConnectionError


def test_a_late_update_is_applied_once_whatever_write_fails():
    saver, fault = InMemorySaver(), Fault()
    saver.put, saver.put_writes = fault.around(saver.put), fault.around(saver.put_writes)
    store = type("Store", (InMemoryStore,), {"batch": fault.around(InMemoryStore.batch)})()
    graph = desk(Till().gate("pending"), checkpointer=saver, store=store)
    for point in range(1, 100):
        chat = Chat(graph)
        chat.config["configurable"]["lock_thread"] = False
        chat.ask()
        fault.countdown = point
        with suppress(ConnectionError):
            chat.resolve()
        has_failed, fault.countdown = fault.countdown <= 0, None
        chat.send(user("Hello"))
        if chat.requests:
            chat.resolve(retry=True)
        assert (chat.state["log"], texts(chat.state).count("Paid 1200.")) == (["paid"], 1)
        assert (chat.requests, ap.list_approvals(graph)) == ([], [])
        if not has_failed:
            break
    assert 5 < point < 99
