"""What holds whether a gate pauses or files its request."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import datetime

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel, PositiveInt

import agentpatterns as ap
from agentpatterns import Route
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.approval.kit import APPROVE, AT_ONCE, MODES, REJECT, Chat, Shop, Till, chain, edit, saved
from tests.support import parent, reply, texts, thread, user

pytestmark = pytest.mark.parametrize("mode", MODES)

JUNK = [
    "no",
    "approve",
    True,
    {},
    None,
    {"type": "aprove"},
    {"type": ["approve"]},
    {"type": "respond", "message": "Paid."},
    {"type": "reject", "message": 5},
    {"type": "approve", "args": {"amount": 1}},
    {"type": "edit"},
    edit(order="CR-1"),
    {"decisions": [APPROVE, APPROVE]},
]


class Unlogged(ap.PatternState):
    amount: int


def everything(gate, **options):
    router = ap.make_router(None, {"refund": Route(gate, when="Refund")}, fallback="?")
    guarded = ap.make_guardrails(ap.with_recovery(router, timeout=60), output_checks=[])
    return ap.with_budget(guarded, ap.Budget(model_calls=3), **options)


def supervised(gate, **options):
    model = ScriptedChatModel([tool_call("refunds", task="Refund it"), "Done."])
    return ap.make_supervisor(model, {"refunds": Route(gate, "Refunds")}, **options)


def in_parallel_routes(gate, **options):
    routes = {"refund": Route(gate), "hours": Route("Open.")}
    return ap.make_router(lambda _: list(routes), routes, fallback="?", max_routes=2, **options)


def wrapped(gate, **options):
    return ap.wrap_foreign_subgraph(
        chain(refund=gate),
        to_child={"amount": "amount", "messages": "messages"},
        from_child={"messages": "messages", "log": "log"},
        state_schema=Shop,
        **options,
    )


PLACES = {
    "hand-written": lambda gate, **o: chain(refund=gate, **o),
    "hand-written twice": lambda gate, **o: chain(desk=chain(Unlogged, refund=gate), **o),
    "called in a node": lambda gate, **o: chain(refund=lambda state: gate.invoke(state), **o),
    "every wrapper": everything,
    "every wrapper, nested": lambda gate, **o: chain(desk=everything(gate), **o),
    "foreign step": lambda gate, **o: ap.make_pipeline(
        {"a": chain(b=gate)}, state_schema=Shop, **o
    ),
    "supervisor": supervised,
    "parallel routes": in_parallel_routes,
    "wrapped": wrapped,
}


@pytest.mark.parametrize("place", PLACES)
def test_an_edited_request_is_paid_once_at_any_depth(run, mode, place):
    till = Till()
    chat = Chat(PLACES[place](till.gate(mode), **saved()), run)
    chat.ask(log=["old"])
    request = chat.request
    assert (request.args, request.decision, till.paid) == ({"amount": 1200}, None, [])

    result = chat.resolve(edit(amount=600), by="Meera")

    assert (till.paid, chat.requests) == ([600], [])
    is_log_lost = (place, mode) == ("hand-written twice", "interrupt")  # that graph has no log
    assert result["log"] == ["old"] + ["paid"] * (not is_log_lost)
    assert result == chat.state
    assert texts(result).count("Refund me") == 1
    with pytest.raises(ap.StaleApprovalError):
        chat.resolve(id=request.id)
    assert till.paid == [600]


def test_the_outcome_says_who_decided_what_and_when(run, mode):
    chat = Chat(everything(Till().gate(mode), **saved()), run)
    chat.ask()
    id = chat.request.id
    result = chat.resolve(by="Meera")
    [approval] = result["outcome"]["approvals"]
    assert datetime.fromisoformat(approval.pop("at")).tzinfo
    assert approval == {"id": id, "type": "approve", "by": "Meera"}
    assert (result["outcome"]["status"], reply(result)) == ("ok", "Paid 1200.")
    assert {path: ended["status"] for path, ended in result["outcomes"].items()} == dict.fromkeys(
        ["step", "step/step", "step/step/step", "step/step/step/refund"], "ok"
    )


def test_a_rejection_runs_on_rejected_and_gives_the_reason(run, mode):
    till = Till()
    chat = Chat(till.gate(mode, **saved()), run)
    chat.ask()
    result = chat.resolve({"type": "reject", "message": "Too late"})
    assert (reply(result), till.paid, chat.requests) == ("Refused.", [], [])
    assert (result["outcome"]["status"], result["outcome"]["reason"]) == ("rejected", "Too late")


@pytest.mark.parametrize(("verdict", "paid"), [(False, [1200]), (None, []), (0, []), ("", [])])
def test_only_false_skips_the_review(mode, verdict, paid):
    till = Till()
    chat = Chat(till.gate(mode, when=lambda state: verdict, **saved()))
    chat.ask()
    assert (till.paid, len(chat.requests)) == (paid, 1 - len(paid))


def test_when_and_describe_are_asked_once(run, mode):
    verdicts, amounts, till = iter([True]), iter([7]), Till()
    options = {"when": lambda _: next(verdicts), "describe": lambda _: {"amount": next(amounts)}}
    chat = Chat(till.gate(mode, **options, **saved()), run)
    chat.ask()
    chat.resolve()
    assert till.paid == [7]


def test_malformed_decisions_change_nothing(run, mode):
    till = Till()
    chat = Chat(chain(refund=till.gate(mode), **saved()), run)
    chat.ask()
    before = (chat.request, chat.graph.get_state(chat.config))
    for junk in JUNK:
        with pytest.raises(ap.InvalidDecisionError, match="still open"):
            chat.resolve(junk)
    assert (chat.request, chat.graph.get_state(chat.config)) == before
    chat.resolve({"decisions": [APPROVE]})
    assert till.paid == [1200]


class Typed(BaseModel):
    amount: PositiveInt


def test_an_edit_that_the_state_refuses_can_be_corrected(run, mode):
    till = Till()
    gate = ap.make_approval_gate(
        lambda state: till.pay(state.amount),
        describe=lambda state: {"amount": state.amount},
        mode=mode,
        name="refund",
        state_schema=Typed,
        **saved(),
    )
    chat = Chat(gate, run)
    chat.ask()
    with pytest.raises(ap.InvalidDecisionError, match="amount"):
        chat.resolve(edit(amount=-5))
    assert chat.request.decision is None
    chat.resolve(edit(amount=5))
    assert till.paid == [5]


def test_an_edited_value_must_fit_its_key_and_may_come_as_a_form_sends_it(mode):
    till = Till()
    chat = Chat(till.gate(mode, **saved()))
    chat.ask()
    with pytest.raises(ap.InvalidDecisionError, match="'amount'"):
        chat.resolve(edit(amount="lots"))
    chat.resolve(edit(amount="600"))
    assert till.paid == [600]


def test_an_action_that_writes_the_edited_value_changes_the_state(run, mode):
    gate = ap.make_approval_gate(
        lambda state: {"amount": state["amount"]},
        describe=lambda state: {"amount": state["amount"]},
        mode=mode,
        name="refund",
        state_schema=Shop,
    )
    chat = Chat(chain(refund=gate, **saved()), run)
    chat.ask()
    assert chat.resolve(edit(amount=5))["amount"] == 5


def test_an_unknown_or_another_threads_request_is_stale(mode):
    till = Till()
    asha = Chat(till.gate(mode, **saved()))
    ravi = Chat(asha.graph)
    asha.ask(), ravi.ask()
    for id in ("nonsense", asha.request.id):
        with pytest.raises(ap.StaleApprovalError):
            ravi.resolve(id=id)
    assert (till.paid, len(asha.requests), len(ravi.requests)) == ([], 1, 1)


def test_a_repeated_webhook_does_not_approve_the_next_refund(run, mode):
    till = Till()
    chat = Chat(till.gate(mode, **saved()), run)
    chat.ask()
    first = chat.request.id
    chat.resolve()
    chat.ask()
    for retry in (False, True):
        with pytest.raises(ap.StaleApprovalError):
            chat.resolve(id=first, retry=retry)
    assert (till.paid, chat.request.decision) == ([1200], None)
    chat.resolve()
    assert len(set(till.keys)) == 2


def test_an_expired_request_is_stale(mode, monkeypatch):
    till = Till()
    chat = Chat(till.gate(mode, expires_after=60, **saved()))
    chat.ask()
    id, later = chat.request.id, time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    with pytest.raises(ap.StaleApprovalError, match="expired"):
        chat.resolve(id=id)
    assert (till.paid, chat.requests) == ([], [])


@pytest.mark.parametrize("place", ["alone", "hand-written twice", "every wrapper"])
def test_an_action_that_raises_keeps_its_decision_and_its_key(run, mode, place):
    till = Till(OSError("bank down"))
    graph = till.gate(mode, **saved()) if place == "alone" else None
    chat = Chat(graph or PLACES[place](till.gate(mode), **saved()), run)
    chat.ask()
    with pytest.raises(OSError, match="bank down"):
        chat.resolve(edit(amount=5), by="Meera")
    assert chat.request.decision == edit(amount=5)
    for decision, retry in [(edit(amount=5), False), (REJECT, False), (APPROVE, True)]:
        with pytest.raises(ap.StaleApprovalError):
            chat.resolve(decision, retry=retry)

    result = chat.resolve(chat.request.decision, retry=True, by="a cron job")

    assert (till.paid, len(set(till.keys)), chat.requests) == ([5, 5], 1, [])
    assert texts(result).count("Paid 5.") == 1
    assert "Meera" in str(result)
    assert "cron" not in str(result)


@pytest.mark.parametrize("nested", [False, True])
def test_recovery_retries_an_approved_action_with_its_key(run, mode, nested):
    till = Till(*[ConnectionError()] * 4)
    if nested:
        graph = chain(refund=ap.with_recovery(till.gate(mode), retry_policy=AT_ONCE), **saved())
    else:
        graph = ap.with_recovery(till.gate(mode), retry_policy=AT_ONCE, **saved())
    chat = Chat(graph, run)
    chat.ask()
    id = chat.request.id
    with pytest.raises(ConnectionError):
        chat.resolve()
    assert (len(till.paid), chat.request.id, chat.request.decision) == (3, id, APPROVE)
    with pytest.raises(ConnectionError) if mode == "interrupt" else nullcontext():
        chat.resolve(retry=True)  # a paused run has only its last attempt left
    if mode == "interrupt":
        chat.resolve(retry=True)
    assert (len(till.paid), len(set(till.keys)), chat.requests) == (5, 1, [])


def test_a_guard_checks_the_reply_and_never_pays_again(run, mode):
    till = Till()
    guard = ap.make_guardrails(
        till.gate(mode),
        output_checks=[ap.checks.forbid("paid")],
        max_attempts=3,
        on_blocked="Blocked.",
        **saved(),
    )
    chat = Chat(guard, run)
    chat.ask()
    result = chat.resolve()
    assert (till.paid, reply(result), result["outcome"]["status"]) == (
        [1200],
        "Blocked.",
        "rejected",
    )
    assert ("Paid 1200." not in texts(result), chat.requests) == (True, [])


def test_a_retry_loop_validates_the_reply_and_never_pays_again(run, mode):
    till = Till()
    options = {"on_exhausted": "Withheld.", **saved()}
    chat = Chat(ap.make_retry_loop(till.gate(mode), ap.checks.forbid("paid"), **options), run)
    chat.ask()
    result = chat.resolve()
    assert (till.paid, reply(result), chat.requests) == ([1200], "Withheld.", [])
    assert (result["outcome"]["reason"], "Paid 1200." in texts(result)) == ("approval", False)


def test_the_reply_of_a_gate_in_on_blocked_is_finalized_and_not_checked(run, mode):
    guard = ap.make_guardrails(
        "Consider it paid.",
        output_checks=ap.checks.forbid("paid"),
        on_blocked=Till().gate(mode),
        finalize=lambda text, state: f"{text} - Crumb",
        **saved(),
    )
    chat = Chat(guard, run)
    chat.ask()
    assert reply(chat.resolve()) == "Paid 1200. - Crumb"


def test_a_guard_never_repeats_an_action_whose_error_was_handled_below_it(run, mode):
    till = Till(TimeoutError())
    team = supervised(till.gate(mode, when=lambda _: False))
    guard = ap.make_guardrails(team, output_checks=ap.checks.forbid("done"), max_attempts=2)
    assert (Chat(guard, run).ask()["outcome"]["attempts"], till.paid) == (1, [1200])


def test_a_reply_is_grounded_in_the_tools_that_ran_before_the_gate(run, mode):
    price = tool("price", description="Prices.")(lambda: "Rs 1200")
    agent = ap.make_tool_agent_subgraph(ScriptedChatModel([tool_call("price"), "Found."]), [price])
    steps = ap.make_pipeline({"look": agent, "pay": Till().gate(mode)})
    grounded = ap.checks.grounded_in_tools(r"\d+")
    chat = Chat(ap.make_guardrails(steps, output_checks=grounded, **saved()), run)
    chat.ask()
    assert reply(chat.resolve()) == "Paid 1200."


def test_of_decisions_made_at_once_one_wins(mode):
    started, till = threading.Barrier(4), Till()

    def decide(id):
        started.wait(20)
        try:
            return reply(chat.resolve(id=id))
        except ap.StaleApprovalError:
            return "stale"

    chat = Chat(till.gate(mode, **saved()))
    chat.ask()
    with ThreadPoolExecutor(4) as pool:
        endings = sorted(pool.map(decide, [chat.request.id] * 4))
    assert (endings, till.paid) == (["Paid 1200.", "stale", "stale", "stale"], [1200])


def test_of_retries_made_at_once_one_runs(mode):
    till = Till(ConnectionError())
    chat = Chat(till.gate(mode, **saved()))
    chat.ask()
    id = chat.request.id
    with pytest.raises(ConnectionError):
        chat.resolve()
    with ThreadPoolExecutor(3) as pool:
        retries = [pool.submit(chat.resolve, id=id, retry=True) for _ in range(3)]
    errors = [type(retry.exception()) for retry in retries if retry.exception()]
    assert (errors, len(till.paid)) == ([ap.StaleApprovalError] * 2, 2)


def test_different_requests_of_a_thread_decided_at_once_are_all_kept(mode):
    till = Till()
    gates = {f"g{n}": till.gate(mode, describe=lambda _, n=n: {"amount": n}) for n in range(3)}
    chat = Chat(parent(Shop, desk=parent(Shop, **gates), **saved()))
    chat.ask()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda request: chat.resolve(id=request.id), chat.requests))
    assert (sorted(till.paid), chat.requests) == ([0, 1, 2], [])
    assert {"Paid 0.", "Paid 1.", "Paid 2."} <= set(texts(chat.state))


def test_each_item_of_a_map_has_its_own_request(run, mode):
    till = Till()
    chat = Chat(ap.make_map_reduce(till.gate(mode), len, **saved()), run)
    chat.send({"items": [user("Refund", amount=amount) for amount in (1, 2, 3)]})
    for request in chat.requests:
        chat.resolve(REJECT if request.args["amount"] == 2 else APPROVE, request.id)
    assert (sorted(till.paid), len(set(till.keys)), chat.requests) == ([1, 3], 2, [])


@pytest.mark.parametrize("place", ["alone", "hand-written twice"])
@pytest.mark.parametrize("input", [None, Command(resume=APPROVE)], ids=["replay", "resume"])
def test_no_rewind_lets_an_old_approval_pay_under_a_new_key(mode, place, input):
    till = Till()
    graph = till.gate(mode, **saved()) if place == "alone" else None
    chat = Chat(graph or PLACES[place](till.gate(mode), **saved()))
    chat.ask()
    id = chat.request.id
    chat.resolve()
    for snapshot in list(chat.graph.get_state_history(chat.config)):
        chat.graph.invoke(input, snapshot.config)
        with pytest.raises(ap.StaleApprovalError):
            chat.resolve(id=id)
    assert len(set(till.keys)) == 1


@dataclass
class Bank:
    name: str


def test_the_action_gets_the_context_and_the_config_of_the_decision(run, mode):
    def action(state, runtime, config):
        return f"{runtime.context.name} {config['configurable']['desk']}"

    gate = ap.make_approval_gate(action, mode=mode)
    chat = Chat(ap.make_pipeline({"pay": gate}, context_schema=Bank, **saved()), run)
    chat.ask()
    chat.config["configurable"]["desk"] = "Baner"
    assert reply(chat.resolve(context={"name": "SBI"})) == "SBI Baner"


def test_a_missing_checkpointer_is_an_error_at_once(run, mode):
    till = Till()
    graph = chain(refund=till.gate(mode), store=saved()["store"])
    with pytest.raises(ap.AgentPatternsError, match="checkpointer="):
        run(graph, user("Refund me", amount=1), thread())
    with pytest.raises(ap.AgentPatternsError, match="checkpointer="):
        ap.pending_approvals(graph, thread())
    with pytest.raises(ap.AgentPatternsError, match="thread_id"):
        ap.pending_approvals(till.gate(mode, checkpointer=InMemorySaver()), {})
    assert till.paid == []


@pytest.mark.parametrize(("described", "fix"), [({"sum": 1}, "state_schema="), (None, "a str")])
def test_a_description_that_cannot_be_used_fails_closed(mode, described, fix):
    till = Till()
    with pytest.raises(ap.AgentPatternsError, match=fix):
        Chat(till.gate(mode, describe=lambda _: described, **saved())).ask()
    assert till.paid == []


@pytest.mark.parametrize(
    "wrong",
    [
        {"when": True},
        {"describe": "Refund"},
        {"expires_after": 0},
        {"expires_after": "1h"},
        {"on_pending": 5},
        {"on_rejected": None},
    ],
    ids=str,
)
def test_a_wrong_argument_is_named_at_build(mode, wrong):
    with pytest.raises((TypeError, ValueError), match=next(iter(wrong))):
        Till().gate(mode, **wrong)
