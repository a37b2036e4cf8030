"""Decisions that are sent with `Command(resume=...)`, and LangChain's batched pause."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.types import Command, interrupt

import agentpatterns as ap
from agentpatterns.testing import ScriptedChatModel
from tests.approval.kit import APPROVE, MODES, REJECT, Chat, Shop, Till, chain, edit, saved
from tests.support import parent, reply


@pytest.mark.parametrize(
    "root", [lambda **o: chain(**o), lambda pay, **o: ap.with_recovery(pay, **o)]
)
def test_a_bare_decision_is_refused_once_the_thread_has_had_another_request(run, root):
    till = Till()
    chat = Chat(root(pay=till.gate(), **saved()), run)
    chat.ask(20), chat.resume(APPROVE), chat.ask(9000)
    request = chat.request
    with pytest.raises(ap.InvalidDecisionError, match=f'resume={{"{request.id}": decision}}'):
        chat.resume(APPROVE)
    chat.send(None)
    assert (till.paid, chat.request) == ([20], request)
    chat.config["configurable"]["bare_resume"] = True
    assert reply(chat.resume(APPROVE)) == "Paid 9000."


def test_a_bare_decision_is_refused_where_two_requests_wait_or_one_is_filed(run):
    till = Till()
    two = ap.with_recovery(parent(Shop, a=till.gate(), b=till.gate()), state_schema=Shop, **saved())
    for chat in (Chat(two, run), Chat(till.gate("pending", **saved()), run)):
        chat.ask()
        with pytest.raises(ap.InvalidDecisionError, match="resume="):
            chat.resume(APPROVE)
    assert till.paid == []


@pytest.mark.parametrize("mode", MODES)
def test_an_addressed_decision_resolves_a_request_once(run, mode):
    till = Till()
    chat = Chat(ap.with_recovery(till.gate(mode), **saved()), run)
    chat.ask()
    id = chat.request.id
    with pytest.raises(ap.InvalidDecisionError):
        chat.resume({id: "yes"})
    with pytest.raises(ap.StaleApprovalError):
        chat.resume({"0" * 32: APPROVE})
    state = chat.resume({id: edit(amount=5)})
    assert (reply(state), state["outcome"]["approvals"][0]["id"]) == ("Paid 5.", id)
    for repeat in ({id: APPROVE}, APPROVE):
        with pytest.raises(ap.StaleApprovalError):
            chat.resume(repeat)
    assert (till.paid, chat.requests) == ([5], [])


@pytest.mark.parametrize(
    ("mode", "answer"), [("pending", "yes"), *((mode, {"f00d": APPROVE}) for mode in MODES)]
)
def test_junk_and_a_mangled_id_are_shown_the_addressed_form(run, mode, answer):
    chat = Chat(Till().gate(mode, **saved()), run)
    chat.ask()
    request = chat.request
    with pytest.raises(ap.InvalidDecisionError, match=f'resume={{"{request.id}": decision}}'):
        chat.resume(answer)
    assert chat.request == request


def test_a_plain_interrupt_is_answered_while_a_request_is_filed():
    routes = {"pay": ap.Route(Till().gate("pending"), when="Refund")}
    chat = Chat(ap.make_router(None, routes, fallback=lambda _: interrupt("Which?"), **saved()))
    chat.ask(), chat.ask(text="A loaf")
    assert (reply(chat.resume("Rye.")), len(chat.requests)) == ("Rye.", 1)


def test_several_filed_requests_are_checked_before_any_runs(run):
    till = Till()
    chat = Chat(till.gate("pending", **saved()), run)
    chat.ask(1), chat.ask(2)
    one, two = (request.id for request in chat.requests)
    with pytest.raises(ap.InvalidDecisionError):
        chat.resume({one: APPROVE, two: "yes"})
    assert till.paid == []
    chat.resume({one: APPROVE, two: APPROVE})
    assert till.paid == [1, 2]


def test_a_filed_action_gets_the_context_of_the_resume(run):
    gate = ap.make_approval_gate(lambda _, runtime: runtime.context, mode="pending", **saved())
    chat = Chat(gate, run)
    chat.ask()
    assert reply(chat.resume({chat.request.id: APPROVE}, context="SBI")) == "SBI"


def test_the_reply_to_a_filed_request_is_streamed():
    chat = Chat(Till().gate("pending", **saved()))
    chat.ask()
    decision = Command(resume={chat.request.id: APPROVE})
    events = list(ap.stream_turn(chat.graph, decision, chat.config))
    assert events == [
        {"type": "text", "text": "Paid 1200."},
        {"type": "done", "status": "ok", "reason": None},
    ]


@pytest.mark.parametrize("answer", [APPROVE, {"6f1c2a4e-0b7d-4c3a-9e55-2d8f7a1b3c90": 2}])
def test_a_plain_interrupt_takes_any_answer(answer):
    steps = {"pay": Till().gate(), "ask": lambda _: {"log": [interrupt("Which?")]}}
    chat = Chat(ap.make_pipeline(steps, state_schema=Shop, **saved()))
    chat.ask(), chat.resolve()
    assert chat.resume(answer)["log"] == ["paid", answer]


def test_a_batched_pause_is_a_request_for_each_call_and_resumes_when_all_are_decided(run):
    paid = []
    refund = tool("refund", description="Pays.")(lambda amount: paid.append(amount) or "Paid.")
    calls = [{"name": "refund", "args": {"amount": n}, "id": str(n)} for n in (1, 2, 3)]
    model = ScriptedChatModel([AIMessage("", tool_calls=calls), "Done."])
    agent = create_agent(model, [refund], middleware=[HumanInTheLoopMiddleware({"refund": True})])
    chat = Chat(ap.with_recovery(agent, **saved()), run)
    chat.ask()
    one, two, three = chat.requests
    assert [request.args["amount"] for request in (one, two, three)] == [1, 2, 3]

    assert "__interrupt__" in chat.resolve(REJECT, two.id)
    chat.resume({three.id: {"type": "edit", "edited_action": {"args": {"amount": 30}}}})
    assert (paid, chat.requests[1].decision) == ([], REJECT)

    assert reply(chat.resolve(APPROVE, one.id)) == "Done."
    assert (sorted(paid), chat.requests) == ([1, 30], [])
