"""`mode="pending"`."""

import operator
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.base import BaseStore
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore
from langgraph.types import interrupt

import agentpatterns as ap
from agentpatterns import Route
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.approval.kit import APPROVE, REJECT, Chat, Shop, Till, chain, saved
from tests.support import parent, reply, texts, thread, user


def desk(gate, other="Hello.", **options):
    return ap.make_router(None, {"refund": Route(gate, when="Refund")}, fallback=other, **options)


def test_the_chat_goes_on_and_the_action_runs_on_the_state_as_filed(run):
    gate = ap.make_approval_gate(
        lambda state: f"{state['order']}: {texts(state)}",
        mode="pending",
        on_pending="Asked.",
        state_schema=Shop,
    )
    chat = Chat(desk(gate, **saved()), run)
    filed = chat.ask(order="CR-1")
    assert filed["outcome"]["status"] == "pending"
    assert filed["outcomes"]["refund"]["request_id"] == chat.request.id
    chat.ask(text="approved", order="CR-2")

    result = chat.resolve()

    assert texts(result) == ["Refund me", "Asked.", "approved", "Hello.", "CR-1: ['Refund me']"]
    assert (result["order"], list(result["outcomes"])) == ("CR-2", ["refund"])
    assert chat.graph.get_state(chat.config).next == ()
    assert reply(chat.ask(text="Thanks")) == "Hello."


def test_nothing_but_the_action_runs(run):
    ran = []
    builder = StateGraph(Shop, input_schema=MessagesState).add_sequence(
        [
            ("before", lambda _: ran.append("before") or {"amount": 5}),
            ("refund", Till().gate("pending")),
            ("after", lambda _: ran.append("after")),
        ]
    )
    builder.add_conditional_edges(START, lambda _: ran.append("entry") or "before")
    chat = Chat(builder.compile(**saved()), run)
    chat.ask()
    result = chat.resolve()
    chat.send(None)
    assert (ran, result["log"]) == (["entry", "before", "after"], ["paid"])
    assert result["outcomes"]["refund"]["status"] == "ok"


def test_equal_args_reuse_the_open_request_of_that_gate(run):
    till = Till()
    chat = Chat(parent(Shop, a=till.gate("pending"), b=till.gate("pending"), **saved()), run)
    for amount in (1, 2, 1):
        chat.ask(amount)
    assert [request.args["amount"] for request in chat.requests] == [1, 1, 2, 2]
    rejected = chat.requests[0].id
    chat.resolve(REJECT, rejected)
    chat.ask(1)
    assert [request.args["amount"] for request in chat.requests] == [1, 2, 2, 1]
    assert rejected not in [request.id for request in chat.requests]


def test_equal_requests_filed_at_once_become_one(run):
    chat = Chat(ap.make_map_reduce(Till().gate("pending"), **saved()), run)
    state = chat.send({"items": [{"amount": 5}] * 8})
    assert {item["outcome"]["request_id"] for item in state["result"]} == {chat.request.id}


def test_filing_does_not_search_the_store(monkeypatch):
    """`InMemoryStore.search` raises if another thread writes meanwhile."""
    monkeypatch.delattr(BaseStore, "search")
    chat = Chat(Till().gate("pending", **saved()))
    chat.ask(), chat.ask()
    assert reply(chat.resolve()) == "Paid 1200."


def test_requests_without_args_are_never_reused():
    chat = Chat(Till().gate("pending", describe=lambda _: "A refund", **saved()))
    chat.ask(), chat.ask()
    assert [request.description for request in chat.requests] == ["A refund"] * 2


def test_a_paused_thread_is_left_alone(run):
    till = Till()
    chat = Chat(desk(till.gate("pending"), lambda _: interrupt("Name?"), **saved()), run)
    chat.ask(), chat.ask(text="Hi")
    with pytest.raises(ap.ThreadBusyError, match="paused"):
        chat.resolve()
    assert (till.paid, chat.request.decision) == ([], None)
    chat.resume("Asha")
    assert texts(chat.resolve())[-2:] == ["Asha", "Paid 1200."]


def test_a_running_thread_is_left_alone():
    till, begun, may_end = Till(), threading.Event(), threading.Event()

    def slow(state):
        begun.set()
        may_end.wait(20)

    chat = Chat(desk(till.gate("pending"), slow, **saved()))
    chat.ask()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(chat.send, user("Hi"), durability="sync")
        begun.wait(20)
        chat.config["configurable"]["max_thread_wait"] = 0
        with pytest.raises(ap.ThreadBusyError, match="busy"):
            chat.resolve()
        may_end.set()
    assert (till.paid, chat.request.decision) == ([], None)


def test_a_run_that_raised_does_not_block_the_request(run):
    chat = Chat(desk(Till().gate("pending"), lambda _: 1 / 0, **saved()), run)
    chat.ask()
    with suppress(ZeroDivisionError):
        chat.ask(text="Hi")
    assert texts(chat.resolve())[-2:] == ["Hi", "Paid 1200."]
    assert chat.graph.get_state(chat.config).tasks == ()


def test_without_the_lock_a_turn_that_ends_while_the_action_runs_is_kept():
    def action(state):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(chat.ask, text="Hi").result()
        return "Paid."

    chat = Chat(desk(ap.make_approval_gate(action, mode="pending"), **saved()))
    chat.config["configurable"]["lock_thread"] = False
    chat.ask()
    assert texts(chat.resolve())[-3:] == ["Hi", "Hello.", "Paid."]


@pytest.mark.parametrize(("per", "status"), [("turn", "ok"), ("thread", "exhausted")])
def test_the_budget_meters_it_as_a_new_turn(run, per, status):
    def speaker():
        return ap.make_tool_agent_subgraph(ScriptedChatModel(["Said."]), [])

    gate = ap.make_approval_gate(speaker(), mode="pending", on_pending=speaker())
    budget = ap.Budget(model_calls=1, per=per)
    chat = Chat(ap.with_budget(desk(gate), budget, name="chat", **saved()), run)
    chat.ask()
    ended = chat.resolve()["outcome"]
    assert (ended["status"], ended["approvals"][0]["type"]) == (status, "approve")


def test_output_guards_apply_and_input_checks_do_not(run):
    guard = ap.make_guardrails(
        desk(Till().gate("pending")),
        input_checks=[ap.checks.forbid("poem")],
        finalize=lambda text, state: f"{text} - {state['order']}",
        **saved(),
    )
    chat = Chat(guard, run)
    chat.ask(order="CR-1"), chat.ask(text="A poem", order="CR-2")
    assert reply(chat.resolve()) == "Paid 1200. - CR-1"


def test_a_customers_allowance_is_that_of_the_request(run):
    model = ScriptedChatModel(lambda seen: "Said.")
    gate = ap.make_approval_gate(ap.make_tool_agent_subgraph(model, []), mode="pending")
    budget = ap.Budget(model_calls=1, per=lambda state: state["order"])
    chat = Chat(ap.with_budget(gate, budget, name="each", state_schema=Shop, **saved()), run)
    for number, order in enumerate(["CR-1", "CR-2", "CR-1"]):
        chat.ask(text=f"Refund {number}", order=order)
    endings = [chat.resolve(id=request.id)["outcome"]["status"] for request in chat.requests]
    assert endings == ["ok", "ok", "exhausted"]


def test_a_constant_reply_is_added_for_each_request():
    paid = AIMessage("Paid.", id="constant")
    chat = Chat(ap.make_approval_gate(lambda _: paid, mode="pending", **saved()))
    chat.ask(), chat.ask(text="And another")
    for request in chat.requests:
        chat.resolve(id=request.id)
    assert texts(chat.state)[-2:] == ["Paid.", "Paid."]


def test_a_failure_that_recovery_handles_leaves_the_request_listed(run):
    graph = ap.with_recovery(Till(OSError()).gate("pending"), on_error="Later.", **saved())
    chat = Chat(graph, run)
    chat.ask()
    result = chat.resolve()
    assert (reply(result), result["outcome"]["status"]) == ("Later.", "failed")
    assert (reply(chat.resolve(retry=True)), chat.requests) == ("Paid 1200.", [])


def test_a_gate_may_be_what_a_wrapper_falls_back_on(run):
    card, cash = Till(OSError()), Till(OSError())
    graph = ap.with_recovery(card.gate("pending"), on_error=cash.gate("pending"), **saved())
    chat = Chat(graph, run)
    chat.ask()
    chat.resolve()
    chat.resolve(id=chat.requests[0].id, give_up=True)
    with suppress(OSError):
        chat.resolve()
    assert chat.request.decision == APPROVE  # no recovery encloses that one
    assert (reply(chat.resolve(retry=True)), len(card.paid), len(cash.paid)) == ("Paid 1200.", 1, 2)


class Ticket(TypedDict):
    message: str
    order: str
    reply: str
    notes: Annotated[list, operator.add]


def test_a_wrapper_translates_the_update_and_nothing_doubles(run):
    gate = ap.make_approval_gate(
        lambda ticket: {"reply": "Paid", "notes": ["paid"]},
        mode="pending",
        on_pending=lambda ticket: {"reply": "Asked"},
        state_schema=Ticket,
    )
    refunds = chain(
        Ticket, read=lambda t: {"order": t["message"][-4:], "notes": ["read"]}, pay=gate
    )
    wrapper = ap.wrap_foreign_subgraph(
        refunds,
        to_child=lambda state: {"message": state["messages"][-1].text},
        from_child=lambda t: {
            "messages": [("ai", f"{t['reply']} {t['order']}")],
            "log": t["notes"],
        },
        state_schema=Shop,
    )
    chat = Chat(desk(wrapper, **saved()), run)
    chat.ask(text="Refund CR-1"), chat.ask(text="Hi")
    result = chat.resolve()
    assert (reply(result), result["log"]) == ("Paid CR-1", ["read", "paid"])


def test_an_action_may_hold_a_pending_gate(run):
    till = Till()
    inner = ap.make_pipeline({"check": "Checked.", "director": till.gate("pending")})
    signed = ap.make_guardrails(
        ap.make_approval_gate(inner, mode="pending"), finalize=lambda text, _: f"{text} - Crumb"
    )
    chat = Chat(chain(desk=signed, **saved()), run)
    chat.ask()
    assert chat.resolve()["outcomes"]["desk"]["status"] == "pending"
    assert (till.paid, chat.request.args) == ([], {"amount": 1200})
    result = chat.resolve()
    assert (till.paid, reply(result), chat.requests) == ([1200], "Paid 1200. - Crumb", [])
    assert result["outcomes"]["desk/step/action/director"]["status"] == "ok"


def test_an_action_that_pauses_is_explained(run):
    till = Till()
    chat = Chat(ap.make_approval_gate(till.gate(), mode="pending", **saved()), run)
    chat.ask()
    with pytest.raises(ap.AgentPatternsError, match='mode="pending"'):
        chat.resolve()
    assert (till.paid, chat.request.decision) == ([], APPROVE)


def in_a_tool(gate):
    ask = tool("ask", description="Asks.")(lambda: reply(gate.invoke({"amount": 1})))
    return ap.make_tool_agent_subgraph(ScriptedChatModel([tool_call("ask")]), [ask], **saved())


@pytest.mark.parametrize(
    "hide",
    [in_a_tool, lambda gate: chain(desk=lambda s, found=[gate].pop: found().invoke(s), **saved())],
)
def test_a_gate_that_xray_cannot_see_is_an_error(run, hide):
    chat = Chat(hide(Till().gate("pending")), run)
    with pytest.raises(ap.AgentPatternsError, match="xray"):
        chat.ask()
    assert chat.requests == []


def test_a_gate_in_an_entrypoint_is_an_error():
    gate = Till().gate("pending")

    @entrypoint(**saved())
    def workflow(state):
        return gate.invoke(state)

    with pytest.raises(ap.AgentPatternsError, match="StateGraph"):
        Chat(workflow).ask()


def test_a_missing_store_is_an_error(run):
    with pytest.raises(ap.AgentPatternsError, match="store="):
        Chat(Till().gate("pending", checkpointer=InMemorySaver()), run).ask()


def test_a_graph_without_the_gate_cannot_resolve_its_request():
    stores = saved()
    chat = Chat(chain(refund=Till().gate("pending"), **stores))
    chat.ask()
    with pytest.raises(ap.AgentPatternsError, match="'refund'"):
        Chat(chain(renamed=Till().gate("pending"), **stores), config=chat.config).resolve()
    assert chat.request.decision is None


def test_deleting_the_thread_cancels_its_requests():
    chat = Chat(Till().gate("pending", **saved()))
    chat.ask()
    chat.graph.checkpointer.delete_thread(chat.config["configurable"]["thread_id"])
    assert chat.requests == []


@dataclass
class Parcel:
    grams: int


class Order(ap.PatternState):
    price: Decimal
    parcel: Parcel


def priced(**options):
    return ap.make_approval_gate(
        lambda state: f"{state['price'] * 2} for {state['parcel'].grams} g: {reply(state)}",
        describe=lambda state: {"price": state["price"]},
        mode="pending",
        state_schema=Order,
        **options,
    )


def test_sqlite_keeps_users_types_under_any_thread_id():
    with (
        SqliteSaver.from_conn_string(":memory:") as saver,
        SqliteStore.from_conn_string(":memory:") as store,
    ):
        gate = priced(checkpointer=saver, store=store)
        ids = ["a.b@c.in", "a", "a%", "A", "langgraph", "नमस्ते *", 7]
        chats = [Chat(gate, config={"configurable": {"thread_id": id}}) for id in ids]
        for chat, id in zip(chats, ids, strict=True):
            chat.send(user(str(id), price=Decimal("1.10"), parcel=Parcel(5)))
        assert chats[0].request.args == {"price": Decimal("1.10")}
        assert [reply(chat.resolve()) for chat in chats] == [f"2.20 for 5 g: {id}" for id in ids]


async def test_async_sqlite_lists_more_requests_than_a_search_gives():
    async with (
        AsyncSqliteSaver.from_conn_string(":memory:") as saver,
        AsyncSqliteStore.from_conn_string(":memory:") as store,
    ):
        gate = ap.make_approval_gate("Paid.", mode="pending")
        graph, config = ap.make_map_reduce(gate, len, checkpointer=saver, store=store), thread()
        await graph.ainvoke({"items": [user(f"Refund {n}") for n in range(25)]}, config)
        requests = await ap.apending_approvals(graph, config)
        await ap.aresolve_approval(graph, config, requests[-1].id, APPROVE)
        assert (len(requests), await ap.apending_approvals(graph, config)) == (25, requests[:-1])


def test_a_request_that_can_never_finish_can_be_given_up(run):
    till = Till(OSError("card closed"))
    chat = Chat(till.gate("pending", **saved()), run)
    asked, id = chat.ask(), chat.request.id
    with pytest.raises(ap.AgentPatternsError, match="Reject one that still waits"):
        chat.resolve(give_up=True)
    with pytest.raises(OSError, match="card closed"):
        chat.resolve()

    assert texts(chat.resolve(give_up=True)) == texts(asked)

    with pytest.raises(ap.StaleApprovalError):
        chat.resolve(id=id, retry=True)
    assert (len(till.paid), chat.requests) == (1, [])
    chat.ask()
    assert (chat.request.id != id, chat.request.decision) == (True, None)
