"""A paused request outlasts `update_state`, which takes LangGraph's interrupt away."""

import time

import pytest
from langchain_core.tools import tool
from langgraph.graph import END, START
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command

import agentpatterns as ap
from agentpatterns import Route
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.approval.kit import APPROVE, REJECT, Chat, Shop, Till, chain, edit, saved
from tests.support import parent, reply

PLACES = {
    "outermost pattern": lambda till: till.gate(**saved()),
    "own graph": lambda till: chain(gate=till.gate(), **saved()),
    "nested pattern": lambda till: ap.make_pipeline({"gate": till.gate()}, **saved()),
}
anywhere = pytest.mark.parametrize("place", PLACES)


def updated(place, till, run):
    """A chat whose state was updated during a pause, and the request as it was listed before."""
    chat = Chat(PLACES[place](till), run)
    chat.ask()
    request, is_nested = chat.request, place == "nested pattern"
    where = chat.graph.get_state(chat.config).tasks[0].state if is_nested else chat.config
    chat.graph.update_state(where, {"order": "A1"})
    chat.graph.update_state(where, {"order": "A2"})
    return chat, request


@anywhere
@pytest.mark.parametrize(
    ("decision", "paid"), [(APPROVE, [1200]), (edit(amount=5), [5]), (REJECT, [])]
)
def test_it_stays_listed_and_is_decided_once(run, place, decision, paid):
    till = Till()
    chat, request = updated(place, till, run)
    assert chat.requests == ap.list_approvals(chat.graph) == [request]
    state = chat.resolve(decision)
    assert (reply(state), state["order"]) == (f"Paid {paid[0]}." if paid else "Refused.", "A2")
    with pytest.raises(ap.StaleApprovalError):
        chat.resolve(decision, request.id)
    assert (till.paid, chat.requests, ap.list_approvals(chat.graph)) == (paid, [], [])


@pytest.mark.parametrize("place", ["outermost pattern", "nested pattern"])
def test_a_resume_with_its_id_decides_it(run, place):
    till = Till()
    chat, request = updated(place, till, run)
    assert (reply(chat.resume({request.id: APPROVE})), till.paid) == ("Paid 1200.", [1200])


@anywhere
def test_its_id_still_serves_once_the_run_has_asked_again(run, place):
    till = Till()
    chat, request = updated(place, till, run)
    chat.send(None)
    assert ap.list_approvals(chat.graph) == [chat.request]
    chat.resolve(id=request.id)
    assert (till.paid, chat.requests) == ([1200], [])


def test_a_new_message_cancels_it(run):
    chat, request = updated("outermost pattern", Till(), run)
    chat.ask(5)
    [cancelled, _] = chat.resolve()["outcome"]["approvals"]
    assert (cancelled["id"], cancelled["type"], chat.requests) == (request.id, "cancelled", [])


@pytest.mark.parametrize("decision", [APPROVE, REJECT])
@pytest.mark.parametrize("amount", [99_999, 5])
def test_a_gate_that_starts_again_with_other_arguments_asks_anew(run, amount, decision):
    till = Till()
    chat = Chat(chain(gate=till.gate(when=lambda state: state["amount"] > 500), **saved()), run)
    chat.ask()
    chat.graph.update_state(chat.config, {"amount": amount})
    with pytest.raises(ap.StaleApprovalError, match="update_state"):
        chat.resolve(decision)
    assert (till.paid, chat.request.args, chat.request.decision) == ([], {"amount": amount}, None)


def test_an_update_that_passes_over_the_gate_withdraws_it():
    chat = Chat(chain(gate=Till().gate(), after=lambda state: None, **saved()))
    chat.ask()
    chat.graph.update_state(chat.config, {"order": "A1"}, as_node="gate")
    assert chat.requests == ap.list_approvals(chat.graph) == []


def test_equal_calls_of_one_reply_keep_their_own_decisions(run):
    till = Till()

    @tool
    def refund(amount: int) -> str:
        """Refund."""
        return till.pay(amount)

    model = ScriptedChatModel([[tool_call("refund", amount=9) for _ in range(2)], "Done."])
    options = {"interrupt_on": {"refund": True}, "state_schema": Shop, **saved()}
    chat = Chat(ap.make_tool_agent_subgraph(model, [refund], **options), run)
    chat.ask()
    first, second = chat.requests
    chat.graph.update_state(chat.config, {"order": "A1"})
    chat.resolve(REJECT, second.id)
    results = [m.status for m in chat.resolve(id=first.id)["messages"] if m.type == "tool"]
    assert (results, till.paid, chat.requests) == (["success", "error"], [9], [])


def test_it_stays_open_if_the_run_refuses_to_start_again():
    line = ap.make_pipeline({"charge": lambda state: None, "gate": Till().gate()})
    chat = Chat(chain(line=line, **saved()))
    chat.ask()
    chat.graph.update_state(chat.config, {"order": "A1"})
    for _ in range(2):
        with pytest.raises(ap.MisuseError, match="would run again"):
            chat.resolve()
    assert chat.request.decision is None


def test_of_two_decisions_that_overlap_in_a_graph_of_your_own_one_is_carried_out():
    till, later = Till(), []

    def describe(state):
        if state.get("order"):  # the first decision is making the run ask again
            with pytest.raises(ap.ThreadBusyError):
                chat.resolve()
            later.append("refused")
        return {"amount": state["amount"]}

    chat = Chat(chain(gate=till.gate(describe=describe), **saved()))
    chat.ask()
    chat.graph.update_state(chat.config, {"order": "A1"})
    chat.resolve()
    assert (till.paid, later) == ([1200], ["refused"])


def test_a_filed_request_waits_for_it_as_for_any_pause():
    till = Till()
    routes = {"file": Route(till.gate("pending"), when="file")}
    desk = ap.make_router(None, routes, fallback=till.gate(name="other"))
    chat = Chat(chain(desk=desk, **saved()))
    chat.ask(text="file")
    filed = chat.request
    chat.ask()
    chat.graph.update_state(chat.config, {"order": "A1"})
    with pytest.raises(ap.ThreadBusyError):
        chat.resolve(id=filed.id)
    assert (till.paid, len(chat.requests)) == ([], 2)


@pytest.mark.parametrize("describe", [None, lambda state: f"Refund {state.get('order')}"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_yes_does_not_pass_to_an_action_that_is_now_described_otherwise(run, is_nested, describe):
    till = Till()
    own = chain(gate=till.gate(describe=describe), **saved())
    chat = Chat(own if is_nested else till.gate(describe=describe, **saved()), run)
    chat.ask()
    where = own.get_state(chat.config).tasks[0].state if is_nested else chat.config
    chat.graph.update_state(where, {"order": "A1"})
    with pytest.raises(ap.StaleApprovalError, match="update_state"):
        chat.resolve()
    assert (till.paid, "A1" in chat.request.description) == ([], True)
    chat.resolve()
    assert (till.paid, chat.requests) == ([1200], [])


def test_a_gate_that_is_updated_itself_keeps_its_arguments(run):
    till = Till()
    chat = Chat(till.gate(describe=None, **saved()), run)
    chat.ask()
    chat.graph.update_state(chat.config, {"amount": 99_999})
    assert reply(chat.resolve()) == "Paid 1200."


def test_a_yes_does_not_pass_to_a_call_that_is_now_described_otherwise(run):
    till = Till()

    @tool
    def refund(runtime: ToolRuntime) -> str:
        """Refund."""
        return till.pay(runtime.state["amount"])

    policy = {
        "allowed_decisions": ["approve"],
        "description": lambda call, state, runtime: f"Refund {state['amount']}",
    }
    model = ScriptedChatModel([tool_call("refund"), "Done."])
    options = {"interrupt_on": {"refund": policy}, "state_schema": Shop, **saved()}
    chat = Chat(ap.make_tool_agent_subgraph(model, [refund], **options), run)
    chat.ask()
    chat.graph.update_state(chat.config, {"amount": 99_999})
    with pytest.raises(ap.StaleApprovalError, match="update_state"):
        chat.resolve()
    assert (till.paid, chat.request.description) == ([], "Refund 99999")
    chat.resolve()
    assert till.paid == [99_999]


def test_a_rejection_does_not_set_off_the_action_of_another_request(run):
    till = Till()
    gates = {name: till.gate(name=name, when=lambda state: state["amount"] > 500) for name in "ab"}
    chat = Chat(parent(Shop, **gates, **saved()), run)
    chat.ask()
    chat.graph.update_state(chat.config, {"amount": 5})
    with pytest.raises(ap.StaleApprovalError):
        chat.resolve(REJECT, chat.requests[0].id)
    assert (till.paid, [request.name for request in chat.requests]) == ([], ["a", "b"])


def test_an_expired_request_has_no_successor(monkeypatch):
    till = Till()
    chat = Chat(chain(gate=till.gate(expires_after=3600), **saved()))
    chat.ask()
    expired, now = chat.request, time.time
    chat.graph.update_state(chat.config, {"order": "A1"})
    monkeypatch.setattr(time, "time", lambda: now() + 7200)
    chat.send(None)
    with pytest.raises(ap.StaleApprovalError):
        chat.resolve(id=expired.id)
    assert till.paid == []


def test_an_update_that_comes_with_the_decision_is_made_before_the_action(run):
    options = {"describe": lambda state: {"amount": state["amount"]}, "state_schema": Shop}
    chat = Chat(ap.make_approval_gate(lambda state: state["order"], **options, **saved()), run)
    chat.ask()
    chat.graph.update_state(chat.config, {"order": "A1"})
    answer = Command(resume={chat.request.id: APPROVE}, update={"order": "A2"})
    assert reply(chat.send(answer)) == "A2"


@pytest.mark.parametrize("place", ["outermost pattern", "own graph"])
def test_an_action_that_raised_is_retried_as_it_was_approved(run, place):
    till = Till(ConnectionError())
    chat = Chat(PLACES[place](till), run)
    chat.ask()
    with pytest.raises(ConnectionError):
        chat.resolve()
    for amount in (5, 99_999):
        chat.graph.update_state(chat.config, {"amount": amount})
    assert reply(chat.resolve(retry=True)) == "Paid 1200."
    assert (till.paid, len(set(till.keys)), chat.requests) == ([1200, 1200], 1, [])


def test_a_retry_does_not_end_a_run_that_an_update_has_moved_on():
    chat = Chat(chain(gate=Till(ConnectionError()).gate(), after=lambda state: None, **saved()))
    chat.ask()
    with pytest.raises(ConnectionError):
        chat.resolve()
    chat.graph.update_state(chat.config, {"order": "A1"}, as_node="gate")
    with pytest.raises(ap.ThreadBusyError):
        chat.resolve(retry=True)


@pytest.mark.parametrize("is_ended", [True, False])
def test_the_request_of_a_run_that_is_over_does_not_return_with_an_equal_one(run, is_ended):
    till = Till()
    chat = Chat(PLACES["own graph"](till), run)
    chat.ask()
    old = chat.request
    if is_ended:
        chat.graph.update_state(chat.config, None, as_node=END)
    else:
        chat.ask()
    chat.graph.update_state(chat.config, {"order": "B2"}, as_node=START)
    assert old not in chat.requests
    chat.send(None)
    with pytest.raises(ap.StaleApprovalError):
        chat.resolve(id=old.id)
    assert (till.paid, chat.request.decision) == ([], None)
