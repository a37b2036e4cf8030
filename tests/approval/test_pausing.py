"""`mode="interrupt"`, and answers that are sent with `Command(resume=...)`."""

import threading
import time
from contextlib import suppress

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt
from pydantic import ValidationError

import agentpatterns as ap
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.approval.kit import APPROVE, AT_ONCE, REJECT, Chat, Shop, Till, chain, edit, saved
from tests.support import parent, reply, texts


def gates(till, *amounts):
    return {f"g{n}": till.gate(describe=lambda _, n=n: {"amount": n}) for n in amounts}


ROOTS = {
    "pattern": lambda steps: ap.make_pipeline(steps, state_schema=Shop, **saved()),
    "hand-written": lambda steps: chain(desk=chain(**steps), **saved()),
    "nested pattern": lambda steps: chain(desk=ap.make_pipeline(steps), **saved()),
}


@pytest.fixture(params=ROOTS)
def root(request):
    return ROOTS[request.param]


def asked(state):
    return [pause.value for pause in state.get("__interrupt__", ())]


def test_the_pause_has_the_middlewares_payload(run):
    chat = Chat(Till().gate(**saved()), run)
    state = chat.ask()
    [pause] = state["__interrupt__"]
    assert pause.value == {
        "type": "tool_approval",
        "tool_call_id": pause.id,
        "name": "refund",
        "args": {"amount": 1200},
        "description": chat.request.description,
    }
    assert (chat.request.id, state["outcome"]) == (pause.id, None)
    assert list(pause.response_schema["discriminator"]["mapping"]) == ["approve", "edit", "reject"]


@pytest.mark.parametrize(
    ("kind", "durability"),
    [("pattern", "async"), ("hand-written", "async"), ("nested pattern", "exit")],
)
def test_a_malformed_resume_raises_and_a_corrected_one_works(run, kind, durability):
    till = Till()
    chat = Chat(ROOTS[kind](gates(till, 1, 2)), run)
    chat.ask()
    id = chat.request.id
    other = {"type": "edit", "edited_action": {"name": "delete", "args": {"amount": 1}}}
    for junk in ["no", "approve", True, False, {}, {"type": "aprove"}, other, {id: None}, {id: 1}]:
        with pytest.raises(ap.InvalidDecisionError):
            chat.resume(junk, durability=durability)
    with pytest.raises((ap.AgentPatternsError, UnboundLocalError)):  # LangGraph's, at its own root
        chat.resume(None)
    assert (len(asked(chat.send(None))), till.paid, chat.request.id) == (1, [], id)
    chat.resume(APPROVE, durability=durability)
    assert (till.paid, chat.request.args) == ([1], {"amount": 2})


def test_a_pattern_explains_that_none_is_no_answer(run):
    chat = Chat(Till().gate(**saved()), run)
    chat.ask()
    with pytest.raises(ap.AgentPatternsError, match="resume="):
        chat.resume(None)


def test_a_bare_answer_is_spent(run, root):
    till = Till()
    chat = Chat(root(gates(till, 1, 2, 3)), run)
    chat.ask()
    chat.resume(APPROVE)
    chat.send(None)
    assert till.paid == [1]
    chat.resume({chat.request.id: APPROVE})
    assert (till.paid, chat.request.args) == ([1, 2], {"amount": 3})
    chat.config["configurable"]["bare_resume"] = True
    assert reply(chat.resume(APPROVE)) == "Paid 3."


def test_a_spent_answer_does_not_reach_a_plain_interrupt(run, root):
    chat = Chat(root({"pay": Till().gate(), "ask": lambda _: {"order": interrupt("Which?")}}), run)
    chat.ask()
    assert asked(chat.resume(APPROVE)) == asked(chat.send(None)) == ["Which?"]
    assert chat.requests == []
    assert chat.resume("CR-1")["order"] == "CR-1"


class SlowToSaveAnswers(InMemorySaver):
    def put_writes(self, config, writes, *args):
        if list(writes) == [("__resume__", APPROVE)]:
            time.sleep(0.05)
        super().put_writes(config, writes, *args)


def test_an_answer_is_spent_however_slowly_it_is_saved():
    steps = chain(pay=Till().gate(), ask=lambda _: {"order": interrupt("Which?")})
    chat = Chat(chain(desk=steps, checkpointer=SlowToSaveAnswers()))
    chat.ask()
    assert asked(chat.resume(APPROVE)) == asked(chat.send(None)) == ["Which?"]


def test_the_answer_to_a_plain_interrupt_does_not_reach_a_gate(run, root):
    till = Till()
    chat = Chat(root({"ask": lambda _: {"log": [interrupt("Sure?")]}, "pay": till.gate()}), run)
    chat.ask()
    chat.resume(APPROVE)
    chat.send(None)
    assert (till.paid, chat.request.decision) == ([], None)


def test_an_answer_sent_before_the_question_is_none(run, root):
    till = Till(OSError())
    chat = Chat(root(gates(till, 1, 2)), run)
    chat.ask()
    with suppress(OSError):
        chat.resume(APPROVE)
    assert chat.request.decision == APPROVE
    chat.resume(REJECT)
    assert (till.paid, len(set(till.keys)), chat.request.args) == ([1, 1], 1, {"amount": 2})


def test_a_bare_answer_does_not_reach_a_request_that_a_failure_hid():
    till, faults = Till(), [ConnectionError()]

    def fails_once(state):
        if faults:
            raise faults.pop()

    together = parent(Shop, a=gates(till, 2)["g2"], b=fails_once)
    chat = Chat(chain(desk=chain(**gates(till, 1), together=together), **saved()))
    chat.config["max_concurrency"] = 1
    chat.ask()
    with pytest.raises(ConnectionError):
        chat.resume(APPROVE)
    chat.resume(APPROVE)
    assert (till.paid, chat.request.args) == ([1], {"amount": 2})


def test_an_action_may_pause_and_a_repeated_approval_does_not_answer_it(run):
    gate = ap.make_approval_gate(lambda _: f"To {interrupt('Which account?')}.")
    chat = Chat(chain(refund=gate, **saved()), run)
    chat.ask()
    id = chat.request.id
    assert asked(chat.resolve()) == asked(chat.resume({id: APPROVE})) == ["Which account?"]
    assert reply(chat.resume("savings")) == "To savings."


def test_a_gate_in_a_gate_needs_both_approvals(run):
    till = Till()
    chat = Chat(ap.make_approval_gate(till.gate(), **saved()), run)
    chat.ask()
    chat.resume(APPROVE), chat.send(None)
    assert till.paid == []
    assert len(chat.resolve()["outcome"]["approvals"]) == 2
    assert till.paid == [1200]


def test_a_new_message_cancels_the_request_and_approves_nothing(run, root):
    till = Till()
    chat = Chat(root({"pay": till.gate()}), run)
    chat.ask()
    cancelled = chat.request.id
    chat.ask(text="approved")
    with pytest.raises(ap.StaleApprovalError):
        chat.resolve(id=cancelled)
    with suppress(ap.StaleApprovalError):  # a hand-written root ignores it
        chat.resume({cancelled: APPROVE})
    assert (till.paid, chat.request.decision) == ([], None)


def test_the_action_gets_what_the_reviewer_saw_though_the_state_was_updated():
    till = Till()
    chat = Chat(till.gate(**saved()))
    chat.ask()
    chat.graph.update_state(chat.config, {"amount": 99_999})
    chat.send(None)
    chat.resolve()
    assert till.paid == [1200]


def test_a_late_resume_rejects(run, monkeypatch):
    till = Till()
    chat = Chat(till.gate(expires_after=60, **saved()), run)
    chat.ask()
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    ended = chat.resume(APPROVE)["outcome"]
    assert (ended["status"], ended["reason"], till.paid) == ("rejected", "expired", [])


def test_a_bad_answer_beside_a_good_one_does_not_pay_the_good_one_twice(run):
    till = Till()
    chat = Chat(parent(Shop, **gates(till, 1, 2), **saved()), run)
    chat.ask()
    one, two = chat.requests
    with pytest.raises(ap.InvalidDecisionError):
        chat.resume({one.id: APPROVE, two.id: "yes"})
    chat.resolve()
    assert till.paid == [1, 2]


def test_in_a_retry_each_of_two_equal_refunds_needs_its_own_approval(run):
    till = Till(ConnectionError())
    pay = ap.make_approval_gate(lambda _: till.pay(5))
    twice = ap.make_pipeline({"pay": pay}, until=lambda _: False, max_rounds=2)
    chat = Chat(ap.with_recovery(twice, retry_policy=AT_ONCE, **saved()), run)
    chat.ask()
    chat.resolve()
    assert (till.paid, len(set(till.keys))) == ([5, 5], 1)
    chat.resolve()
    assert (till.paid, len(set(till.keys))) == ([5, 5, 5], 2)


def test_a_retry_that_asks_for_something_else_is_reviewed_again(run):
    till, amounts = Till(ConnectionError()), iter([1, 2])
    gate = till.gate(describe=lambda _: {"amount": next(amounts)})
    chat = Chat(ap.with_recovery(gate, retry_policy=AT_ONCE, **saved()), run)
    chat.ask()
    chat.resolve()
    listed = [(request.args["amount"], request.decision) for request in chat.requests]
    assert (till.paid, listed) == ([1], [(1, APPROVE), (2, None)])


def refund_tool(till):
    @tool
    def refund(amount: int):
        """Pays."""
        return till.pay(amount)

    return refund


def agent(till, replies, **options):
    model, tools = ScriptedChatModel(replies), [refund_tool(till)]
    return ap.make_tool_agent_subgraph(model, tools, interrupt_on={"refund": True}, **options)


def test_the_helpers_serve_a_tool_agent_that_xray_cannot_see(run):
    till = Till()
    inner = agent(till, [tool_call("refund", amount=9), "Done."])
    delegate = tool("delegate", description="Asks.")(
        lambda: reply(inner.invoke({"messages": "Go"}))
    )
    model = ScriptedChatModel([tool_call("delegate"), "All done."])
    chat = Chat(ap.make_tool_agent_subgraph(model, [delegate], **saved()), run)
    chat.ask()
    assert (chat.request.name, chat.request.args) == ("refund", {"amount": 9})
    with pytest.raises(ap.InvalidDecisionError, match="amount"):
        chat.resolve(edit(amount="lots"))
    assert (reply(chat.resolve(edit(amount=4))), till.paid) == ("All done.", [4])


def test_an_approved_tool_call_keeps_its_key_under_recovery(run):
    till = Till(ConnectionError())
    replies = [tool_call("refund", amount=9), tool_call("refund", amount=9), "Done."]
    flaky = agent(till, replies, on_tool_error="raise")
    chat = Chat(ap.with_recovery(flaky, retry_policy=AT_ONCE, **saved()), run)
    chat.ask()
    assert (reply(chat.resolve()), till.paid, len(set(till.keys))) == ("Done.", [9, 9], 1)


def middleware_agent(till, replies):
    review = HumanInTheLoopMiddleware({"refund": True}, interrupt_mode="per_call")
    tools = [refund_tool(till)]
    return create_agent(ScriptedChatModel(replies), tools, middleware=[review], **saved())


def test_a_tools_pause_is_the_middlewares():
    call = tool_call("refund", amount=9)
    [ours] = Chat(agent(Till(), [call], **saved())).ask()["__interrupt__"]
    [theirs] = Chat(middleware_agent(Till(), [call])).ask()["__interrupt__"]
    assert ours.value == theirs.value
    assert ours.response_schema["oneOf"] == theirs.response_schema["oneOf"]
    for name in ("EditedAction", "EditDecision", "RejectDecision", "RespondDecision"):
        mine, other = (pause.response_schema["$defs"][name] for pause in (ours, theirs))
        assert (list(mine["properties"]), mine["required"]) == (
            list(other["properties"]),
            other["required"],
        )


def test_the_helpers_serve_the_middleware_too(run):
    till = Till()
    chat = Chat(middleware_agent(till, [tool_call("refund", amount=9), "Done."]), run)
    chat.ask()
    with pytest.raises(ValidationError):
        chat.resolve(edit(amount="lots"))
    assert (reply(chat.resolve()), till.paid) == ("Done.", [9])


@pytest.mark.parametrize(
    "policy",
    [
        None,
        "yes",
        {},
        {"allowed_decisions": []},
        {"allowed_decisions": "approve"},
        {"allowed_decisions": ["aprove"]},
        {"allowed_decisions": ["approve"], "wen": bool},
        {"allowed_decisions": ["approve"], "when": True},
        {"allowed_decisions": ["approve"], "description": 5},
    ],
    ids=str,
)
def test_a_wrong_policy_is_refused_at_build(policy):
    model, tools = ScriptedChatModel([]), [refund_tool(Till())]
    with pytest.raises((TypeError, ValueError), match=r"interrupt_on\['refund'\]"):
        ap.make_tool_agent_subgraph(model, tools, interrupt_on={"refund": policy})


def test_a_gate_below_a_graph_that_is_never_checkpointed_is_an_error(run):
    graph = chain(desk=chain(refund=Till().gate(), checkpointer=False), **saved())
    with pytest.raises(ap.AgentPatternsError, match="checkpointer"):
        Chat(graph, run).ask()


def test_gates_in_the_calls_of_one_tool_node_keep_apart_in_whatever_order_they_start(run):
    tills, first, has_gone = {"cash": Till(), "card": Till()}, ["cash"], threading.Semaphore(0)

    def pay(by: str, amount: int) -> str:
        """Pay in two instalments."""
        if by not in first:
            has_gone.acquire(timeout=20)
        try:
            gate = tills[by].gate(when=lambda state: state["amount"] > 1)
            return " ".join(reply(gate.invoke({"amount": part})) for part in (1, amount))
        finally:
            if by in first:
                has_gone.release()

    asked = {"cash": 4, "card": 8}
    calls = [{"name": "pay", "args": {"by": by, "amount": asked[by]}, "id": by} for by in asked]
    chat = Chat(chain(tools=ToolNode([pay]), **saved()), run)
    chat.send({"messages": [AIMessage("", tool_calls=calls)]})
    chat.resolve(id=next(request.id for request in chat.requests if request.args["amount"] == 4))
    first[:] = ["card"]
    chat.resolve(REJECT)
    assert (tills["cash"].paid, tills["card"].paid) == ([1, 4], [1])
    assert texts(chat.state)[1:] == ["Paid 1. Paid 4.", "Paid 1. Refused."]


def swapping(gate, other):
    """A node runs again when it is resumed, and may then call its graphs in another order."""
    choices = iter([gate, other, gate])
    return chain(desk=lambda state: next(choices).invoke(state), **saved())


@pytest.mark.parametrize(
    ("decision", "said", "paid"), [(APPROVE, "Paid 1200.", [1200]), (REJECT, "Refused.", [])]
)
def test_a_decision_never_runs_a_step_of_another_gate(run, decision, said, paid):
    own, other = Till(), Till()
    chat = Chat(swapping(own.gate(), other.gate(name="close_account", on_rejected="Kept.")), run)
    chat.ask()

    with pytest.raises(ap.AgentPatternsError, match=r"'refund'.*'close_account'.*retry=True"):
        chat.resolve(decision)
    assert (own.paid, other.paid, chat.request.decision) == ([], [], decision)

    chat.resolve(decision, retry=True)
    assert (own.paid, other.paid, chat.requests) == (paid, [], [])
    assert texts(chat.state)[1:] == [said]


def test_an_action_that_needed_no_review_exempts_no_other_gate(run):
    exempt, other = Till(ConnectionError()), Till()
    graph = swapping(exempt.gate(when=lambda state: False), other.gate(name="close_account"))
    chat = Chat(graph, run)
    with pytest.raises(ConnectionError):
        chat.ask()

    with pytest.raises(ap.AgentPatternsError, match=r"'refund'.*'close_account'"):
        chat.send(None)

    assert (texts(chat.send(None))[1:], other.paid) == (["Paid 1200."], [])


class OvertakenSaver(SqliteSaver):
    """Calls `rival` just before the first decision is written."""

    rival = None

    def put_writes(self, config, writes, *args, **kwargs):
        if self.rival and writes[0][0].startswith("verdict"):
            rival, self.rival = self.rival, None
            rival()
        super().put_writes(config, writes, *args, **kwargs)


@pytest.mark.parametrize("late", [APPROVE, REJECT])
def test_a_decision_that_a_resume_overtakes_at_the_last_moment_is_stale(late):
    def approve_directly():
        with pytest.raises(ConnectionError):
            chat.graph.invoke(Command(resume={id: APPROVE}), chat.config)

    till = Till(ConnectionError())
    with OvertakenSaver.from_conn_string(":memory:") as saver:
        chat = Chat(parent(Shop, refund=till.gate(), checkpointer=saver))
        chat.ask()
        id, saver.rival = chat.request.id, approve_directly
        with pytest.raises(ap.StaleApprovalError, match="already decided"):
            chat.resolve(late)
        assert (till.paid, chat.request.decision) == ([1200], APPROVE)
