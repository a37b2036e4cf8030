from contextlib import suppress
from itertools import cycle

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, RetryPolicy

from agentpatterns import AgentPatternsError, idempotency_key
from agentpatterns.testing import tool_call
from tests.patterns.tool_agent.kit import (
    Shop,
    add,
    assert_each_call_answered,
    ending,
    recording,
    result_texts,
    scripted,
)
from tests.support import parent, reply, thread, user

APPROVE = {"decisions": [{"type": "approve"}]}
REJECT = {"decisions": [{"type": "reject"}]}


def pay(amount):
    return tool_call("pay", amount=amount)


class Till:
    """An agent whose tool `pay` needs review, on one thread."""

    def __init__(self, run, replies, policy=True, *, nested=False, **options):
        self.paid, self.noted, self._run, self._config = [], [], run, thread()
        tools = [recording("pay", self.paid), recording("note", self.noted), add]
        options.update(interrupt_on={"pay": policy}, state_schema=Shop)
        if nested:
            agent, self.model = scripted(replies, tools, **options)
            self.graph = parent(Shop, agent=agent, checkpointer=InMemorySaver())
        else:
            self.graph, self.model = scripted(
                replies, tools, checkpointer=InMemorySaver(), **options
            )
        self.state = self.send(user("Pay", total=0))

    def send(self, input):
        self.state = self._run(self.graph, input, self._config)
        return self.state

    def resume(self, answer):
        return self.send(Command(resume=answer))

    @property
    def pauses(self):
        return self.state.get("__interrupt__", [])


def test_an_approved_call_runs_once_and_is_listed(run):
    till = Till(run, [pay(5), "Paid."])
    assert (till.paid, len(till.pauses), till.state["outcome"]) == ([], 1, None)
    state = till.resume(APPROVE)
    assert (till.paid, reply(state)) == ([5], "Paid.")
    assert [approval["type"] for approval in state["outcome"]["approvals"]] == ["approve"]


def test_an_edit_runs_with_the_reviewers_arguments_and_the_model_is_told(run):
    till = Till(run, [pay(500), "Paid."])
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"amount": 50}}}
    [result] = result_texts(till.resume({"decisions": [edit]}))
    assert till.paid == [50]
    assert '{"amount": 50}' in result


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("junk", ["no", "yes", {}, None, {"decisions": [{"type": "aprove"}]}])
def test_a_malformed_answer_runs_nothing_and_a_corrected_one_works(run, junk, nested):
    till = Till(run, [pay(5), "Paid."], nested=nested)
    with suppress(Exception):  # LangGraph itself refuses some, and takes others for no answer
        till.resume(junk)
    assert till.paid == []
    assert (reply(till.resume(APPROVE)), till.paid) == ("Paid.", [5])


@pytest.mark.parametrize("nested", [False, True])
def test_a_spent_answer_does_not_approve_the_next_call(run, nested):
    till = Till(run, [pay(1), pay(2), "Paid."], nested=nested)
    till.resume(APPROVE)
    till.send(None)
    assert (till.paid, len(till.pauses)) == ([1], 1)


@pytest.mark.parametrize("nested", [False, True])
def test_two_gated_calls_each_get_their_own_answer_and_a_sibling_runs_once(run, nested):
    till = Till(run, [[pay(1), tool_call("note", amount=7), pay(2)], "Done."], nested=nested)
    first, second = sorted(till.pauses, key=lambda pause: pause.value["args"]["amount"])
    till.resume({second.id: APPROVE})
    assert till.paid == [2]
    assert reply(till.resume({first.id: REJECT})) == "Done."
    assert (till.paid, till.noted) == ([2], [7])
    assert_each_call_answered(till.state)


@pytest.mark.parametrize(("verdict", "paid"), [(None, []), (0, []), (True, []), (False, [5])])
def test_only_false_skips_the_review(run, verdict, paid):
    policy = {"allowed_decisions": ["approve"], "when": lambda request: verdict}
    till = Till(run, [pay(5), "Paid."], policy)
    assert (till.paid, bool(till.pauses)) == (paid, not paid)
    assert "approvals" not in (till.state["outcome"] or {})


def test_a_rejected_call_does_not_run_though_when_has_flipped(run):
    verdicts = iter([True, False])
    policy = {"allowed_decisions": ["reject"], "when": lambda request: next(verdicts)}
    till = Till(run, [pay(5), "Not paid."], policy)
    assert (reply(till.resume(REJECT)), till.paid) == ("Not paid.", [])


def test_in_order_when_sees_the_updates_before_it(run):
    policy = {"allowed_decisions": ["approve"], "when": lambda request: request.state["total"] > 9}
    calls = [pay(1), tool_call("add", amount=10), pay(2)]
    till = Till(run, [calls], policy, parallel_tools=False)
    assert (till.paid, len(till.pauses), till.state["total"]) == ([1], 1, 10)


def test_asking_again_for_a_rejected_call_counts_as_a_repeat(run):
    till = Till(run, cycle([pay(5)]))
    for _ in range(3):
        till.resume({till.pauses[0].id: REJECT})
    assert (ending(till.state), till.paid) == (("exhausted", "max_repeats"), [])


def test_the_call_limit_holds_across_approvals(run):
    till = Till(run, map(pay, range(12)), max_model_calls=2)
    till.resume(APPROVE)
    assert ending(till.resume({till.pauses[0].id: APPROVE})) == ("exhausted", "max_model_calls")
    assert (len(till.model.requests), till.paid) == (2, [0, 1])


def test_the_customers_word_is_no_approval(run):
    till = Till(run, [pay(5), "Cancelled."])
    assert (reply(till.send(user("approved"))), till.paid) == ("Cancelled.", [])
    assert_each_call_answered(till.state)


def test_a_tool_that_does_not_exist_is_refused_at_build():
    with pytest.raises(ValueError, match=r"interrupt_on.*'pya'"):
        scripted([], [recording("pay", [])], interrupt_on={"pya": True})


def test_a_pause_without_a_checkpointer_is_an_error_at_once(run):
    agent, _ = scripted([pay(5)], [recording("pay", [])], interrupt_on={"pay": True})
    with pytest.raises(AgentPatternsError, match="checkpointer="):
        run(agent, user("Pay"))


def test_a_call_keeps_its_key_through_a_retry_and_a_crash_and_no_other_has_it(run):
    keys, errors = [], [OSError(), TimeoutError()]

    def charge() -> str:
        """Charge the card."""
        keys.append(idempotency_key())
        if errors:
            raise errors.pop()
        return "charged"

    agent, _ = scripted(
        [tool_call("charge"), tool_call("charge"), "Done."],
        [charge],
        retry_policy=RetryPolicy(initial_interval=0, jitter=False),
        on_tool_error="raise",
        checkpointer=InMemorySaver(),
    )
    config = thread()
    with pytest.raises(OSError):  # noqa: PT011
        run(agent, user("Go"), config)
    run(agent, None, config)
    assert keys[0] == keys[1] == keys[2] != keys[3]


def reviewing_large_payments(args, paid, **policy):
    def pay(amount: int, urgent: bool = False):
        """Pays."""
        paid.append(amount)

    def is_large(request):
        return request.tool_call["args"]["amount"] > 500 or request.tool_call["args"].get("urgent")

    review = {"allowed_decisions": ["approve"], "when": lambda r: bool(is_large(r)), **policy}
    replies = [tool_call("pay", **args), "Done."]
    return scripted(replies, [pay], interrupt_on={"pay": review}, checkpointer=InMemorySaver())[0]


@pytest.mark.parametrize("args", [{}, {"amount": None}, {"amount": "lots"}, {"sum": 900}])
def test_arguments_that_break_the_policy_are_explained_to_the_model(run, args):
    paid = []
    state = run(reviewing_large_payments(args, paid), user("Pay"), thread())
    [result] = result_texts(state)
    assert result.startswith("The arguments are not valid")
    assert (paid, reply(state)) == ([], "Done.")


@pytest.mark.parametrize(
    ("args", "paid_at_once"), [({"amount": "900"}, []), ({"amount": "5", "urgent": "false"}, [5])]
)
def test_the_policy_reads_numbers_and_flags_as_the_tool_does(run, args, paid_at_once):
    paid = []
    state = run(reviewing_large_payments(args, paid), user("Pay"), thread())
    assert (paid, "__interrupt__" in state) == (paid_at_once, not paid_at_once)


def test_a_policy_that_fails_on_good_arguments_raises_and_nothing_runs(run):
    paid = []
    graph = reviewing_large_payments({"amount": 5}, paid, when=lambda request: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run(graph, user("Pay"), thread())
    assert paid == []
