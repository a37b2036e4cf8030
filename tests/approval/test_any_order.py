"""Whatever is sent, in whatever order: no payment without its approval, and no request lost."""

import time
from contextlib import suppress
from itertools import count
from operator import attrgetter
from unittest.mock import patch

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import agentpatterns as ap
from tests.approval.kit import APPROVE, MODES, REJECT, Chat, Shop, chain, edit, saved
from tests.support import thread

LIFETIME = 3600
EDITED = 1
ID = attrgetter("id")

decisions = st.sampled_from([APPROVE, REJECT, edit(amount=EDITED)])
junk = st.sampled_from(["yes", {}, {"type": "aprove"}, {"type": "edit"}, edit(log=["not shown"])])
picks = st.integers(0, 3)


class Refunds(RuleBasedStateMachine):
    """Each message asks for two refunds, one after the other. An order names one refund.

    Attributes:
        listed: What `pending_approvals` must give: each order, with its decision.
        owed: The amount that each order was approved at.
    """

    def __init__(self, mode):
        super().__init__()
        self.mode, self.stores, self.config = mode, saved(), thread()
        self.turns, self.listed, self.owed, self.ids = count(), {}, {}, {}
        self.payments, self.bank_is_down, self.latest = [], False, None
        self.now = time.time()
        self.clock = patch("time.time", lambda: self.now)
        self.clock.start()
        self.restart()
        self.customer_writes("Refund me")

    def teardown(self):
        self.clock.stop()

    def pay(self, state):
        self.payments.append((state["order"], state["amount"], ap.idempotency_key()))
        if self.bank_is_down:
            raise OSError

    def gate(self, letter):
        return ap.make_approval_gate(
            self.pay,
            describe=lambda state: {"order": state["order"] + letter, "amount": state["amount"]},
            mode=self.mode,
            expires_after=LIFETIME,
            name="refund",
            state_schema=Shop,
        )

    @rule()
    def restart(self):
        graph = chain(desk=chain(a=self.gate("a"), b=self.gate("b")), **self.stores)
        self.chat = Chat(graph, config=self.config)

    @rule(text=st.sampled_from(["Refund me", "approved"]))
    def customer_writes(self, text):
        order = self.latest = str(next(self.turns))
        self.chat.ask(100, text, order=order)
        if self.mode == "interrupt":
            approved = {other: decision for other, decision in self.listed.items() if decision}
            self.listed = {**approved, f"{order}a": None}
        else:
            self.listed |= {f"{order}a": None, f"{order}b": None}

    @precondition(lambda self: self.listed)
    @rule(pick=picks, fails=st.booleans(), by_resume=st.booleans())
    def reviewer_approves(self, pick, fails, by_resume):
        self.decide(pick, APPROVE, fails, by_resume)

    @precondition(lambda self: self.listed)
    @rule(pick=picks, fails=st.booleans(), by_resume=st.booleans())
    def reviewer_edits(self, pick, fails, by_resume):
        self.decide(pick, edit(amount=EDITED), fails, by_resume)

    @precondition(lambda self: self.listed)
    @rule(pick=picks, by_resume=st.booleans())
    def reviewer_rejects(self, pick, by_resume):
        self.decide(pick, REJECT, False, by_resume)

    def decide(self, pick, decision, fails, by_resume):
        """A request that is decided already is retried."""
        order = list(self.listed)[pick % len(self.listed)]
        standing = self.listed[order]
        if self.mode == "interrupt" and order[:-1] != self.latest:  # its run is over
            self.chat.resolve(standing, self.ids[order], give_up=True)
            del self.listed[order]
            return
        decision = standing or decision
        if decision != REJECT:
            self.owed[order] = 100 if decision == APPROVE else EDITED
        self.bank_is_down, before = fails, len(self.payments)
        with suppress(OSError):
            self.deliver(decision, order, by_resume)
        assert [paid for paid, *_ in self.payments[before:]] == [order] * (decision != REJECT)
        if fails and decision != REJECT:
            self.listed[order] = decision
            self.assert_stale(order, decision)
            return
        del self.listed[order]
        if self.mode == "interrupt" and order.endswith("a"):
            self.listed[f"{order[:-1]}b"] = None

    @precondition(lambda self: self.waiting())
    @rule(pick=picks, answer=junk, by_resume=st.booleans())
    def junk_arrives(self, pick, answer, by_resume):
        order = self.waiting()[pick % len(self.waiting())]
        with pytest.raises(ap.InvalidDecisionError):
            self.deliver(answer, order, by_resume)

    @precondition(lambda self: self.ids.keys() - self.waiting())
    @rule(pick=picks, decision=decisions)
    def repeat_or_late_answer_arrives(self, pick, decision):
        over = sorted(self.ids.keys() - self.waiting())
        self.assert_stale(over[pick % len(over)], decision)

    @precondition(lambda self: self.waiting() and len(self.waiting()) == len(self.listed))
    @rule()
    def run_is_continued_with_no_answer(self):
        self.chat.send(None)

    @precondition(lambda self: self.waiting())
    @rule()
    def requests_expire(self):
        self.now += LIFETIME
        self.listed = {order: decision for order, decision in self.listed.items() if decision}

    def deliver(self, answer, order, by_resume):
        if by_resume and self.mode == "interrupt":
            self.chat.resume({self.ids[order]: answer})
        else:
            self.chat.resolve(answer, self.ids[order], retry=self.listed[order] is not None)

    def assert_stale(self, order, decision):
        with pytest.raises(ap.StaleApprovalError):
            self.chat.resolve(decision, self.ids[order])

    def waiting(self):
        return [order for order, decision in self.listed.items() if decision is None]

    @invariant()
    def no_request_is_lost_or_changes_its_id(self):
        requests = self.chat.requests
        assert {request.args["order"]: request.decision for request in requests} == self.listed
        assert set(map(ID, ap.list_approvals(self.chat.graph))) == set(map(ID, requests))
        for request in requests:
            assert self.ids.setdefault(request.args["order"], request.id) == request.id

    @invariant()
    def each_payment_has_its_own_approval_and_one_key(self):
        assert all(self.owed.get(order) == amount for order, amount, _ in self.payments)
        pairs = {(order, key) for order, _, key in self.payments}
        assert len(pairs) == len(dict(pairs)) == len(set(dict(pairs).values()))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.slow
def test_any_order_of_events(mode):
    quick = settings(max_examples=12, stateful_step_count=15)
    run_state_machine_as_test(lambda: Refunds(mode), settings=quick)
