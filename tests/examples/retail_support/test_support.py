import json
from itertools import repeat

import pytest
from langchain_core.messages import ToolMessage

from agentpatterns import StaleApprovalError, resolve_approval, stream_reply
from agentpatterns.testing import tool_call
from examples.retail_support import policy, stand_in, tools
from examples.retail_support.handover import HANDED_OVER
from examples.retail_support.limits import Limits
from examples.retail_support.shop import GUIDES, find_order
from examples.retail_support.stand_in import CANNOT, NOT_APPROVED
from tests.budget.helpers import SOON
from tests.support import reply, texts, thread

WHERE = "Where is order 1001?"
SHIPPED = "ORD-1001 is shipped (headphones, $89)."
LOOK_UP = tool_call("orders", task="get_order 1001")


def draft(message):
    return json.dumps({"message": message, "resolved": True})


def ending(state):
    return state["outcome"]["status"], state["outcome"]["reason"]


def test_the_limits_are_those_that_are_advertised():
    limits = Limits()
    assert (limits.conversation_tokens, limits.conversation_calls) == (50_000, 15)
    assert (limits.attempt_seconds, limits.specialist_seconds, limits.turn_seconds) == (30, 60, 300)


def test_three_specialists_contribute_to_one_reply(shop, run):
    message = "Where is order 1002? My router is broken. Refund ORD-1001."
    state = run(shop.graph, {"messages": message, "customer": "ana"}, thread())
    _, answer = texts(state)
    for part in ("ORD-1002 is delivered", "ORD-1001 is refunded", GUIDES["router"]):
        assert part in answer
    assert state["structured_response"] == policy.Reply(message=answer, resolved=True)


def test_a_customer_cannot_see_or_refund_anothers_order(shop):
    state = shop.say("Where is order 1001? Refund ORD-1002.", customer="ben")
    assert "no order 1001" in reply(state)
    assert (shop.waiting(), shop.paid()) == ([], {})


@pytest.mark.parametrize("message", ["I don't want a refund for 1001", "Is 1001 refundable?", "Hi"])
def test_the_stand_in_says_what_it_cannot_do_and_pays_nothing(shop, message):
    assert (reply(shop.say(message)), shop.paid()) == (CANNOT, {})


class TestRefunds:
    def test_exactly_200_dollars_needs_no_approval_and_is_paid_once(self, shop):
        assert "$200 is on its way" in reply(shop.say("refund ord 1003 please"))
        assert "nothing more was paid" in reply(shop.say("Refund ORD-1003", thread="2"))
        assert shop.paid() == {"ORD-1003": 200}

    def test_more_waits_for_approval(self, shop):
        shop.say("Refund ORD-1002")
        [request] = shop.waiting()
        assert "$349 to ana" in request.description
        assert shop.paid() == {}
        state = shop.decide("approve")
        assert (reply(state), shop.paid()) == (
            "ORD-1002 is refunded: $349 is on its way back.",
            {"ORD-1002": 349},
        )
        assert state["outcome"]["usage"]["model_calls"] == len(shop.model.requests) == 6

    def test_a_rejection_pays_nothing(self, shop):
        shop.say("Refund ORD-1002")
        assert (reply(shop.decide("reject")), shop.paid()) == (NOT_APPROVED, {})

    def test_a_new_message_cancels_the_request(self, shop):
        shop.say("Refund ORD-1002")
        [request] = shop.waiting()
        assert reply(shop.say(WHERE)) == SHIPPED
        with pytest.raises(StaleApprovalError):
            resolve_approval(shop.graph, shop.config, request.id, {"type": "approve"})
        assert shop.paid() == {}

    @pytest.mark.parametrize("args", [{}, {"order_id": 1002}, {"order_id": None}, {"id": "1002"}])
    def test_a_malformed_call_is_explained_to_the_model_and_pays_nothing(self, shop_with, args):
        shop = shop_with({"billing": [tool_call("refund", **args), "I could not do that."]})
        shop.say("Refund ORD-1002")
        assert shop.requests_of("billing")[-1][-1].status == "error"
        assert (shop.paid(), shop.handovers()) == ({}, [])

    @pytest.mark.parametrize("role", ["billing", "supervisor"])
    def test_a_retry_after_approval_neither_asks_nor_pays_again(self, shop_with, role):
        shop = shop_with({role: [stand_in.reply, ConnectionError()]})
        shop.say("Refund ORD-1002")
        state = shop.decide("approve")
        assert (shop.waiting(), shop.paid()) == ([], {"ORD-1002": 349})
        assert "$349 is on its way" in reply(state)


class TestBudgets:
    def test_a_conversation_gets_15_calls_and_then_a_person(self, shop):
        states = [shop.say(WHERE) for _ in range(4)]
        assert [reply(state) for state in states] == [SHIPPED, SHIPPED, HANDED_OVER, HANDED_OVER]
        assert ending(states[-1]) == ("exhausted", "model_calls")
        assert len(shop.model.requests) == 15
        assert shop.handovers() == ["the conversation's budget is spent"]
        assert reply(shop.say(WHERE, thread="2")) == SHIPPED

    def test_a_conversation_gets_50_000_tokens(self, shop_with):
        shop = shop_with(usage=(24_000, 1_000))
        state = shop.say(WHERE)
        assert (reply(state), ending(state)) == (HANDED_OVER, ("exhausted", "tokens"))
        assert len(shop.model.requests) == 2

    def test_a_customers_budget_spans_conversations_and_is_nobody_elses(self, shop_with):
        shop = shop_with(usage=(900, 100), customer_tokens_a_day=6_000)
        assert reply(shop.say(WHERE)) == SHIPPED
        assert reply(shop.say(WHERE, thread="2")) == HANDED_OVER
        assert shop.handovers() == ["the customer's budget for today is spent"]
        assert ending(shop.say("Order 2001?", thread="3", customer="ben")) == ("ok", None)


class TestRecovery:
    SPECIALIST = "step/step/step/step/step/orders"

    def specialists_ending(self, state):
        outcome = state["outcomes"][self.SPECIALIST]
        return outcome["status"], outcome["reason"], outcome["attempts"]

    def test_an_outage_behind_a_tool_is_retried(self, shop, monkeypatch):
        outages = [ConnectionError(), ConnectionError()]

        def flaky(*args):
            if outages:
                raise outages.pop()
            return find_order(*args)

        monkeypatch.setattr(tools, "find_order", flaky)
        state = shop.say(WHERE)
        assert (reply(state), self.specialists_ending(state)) == (SHIPPED, ("ok", None, 3))

    def test_a_specialist_that_keeps_failing_falls_back_and_the_others_answer(self, shop_with):
        shop = shop_with({"orders": repeat(ConnectionError())})
        state = shop.say(f"{WHERE} My router is broken.")
        assert reply(state) == f"{HANDED_OVER} {GUIDES['router']}"
        assert self.specialists_ending(state) == ("failed", "ConnectionError", 3)
        assert shop.handovers() == ["the orders specialist failed or timed out"]

    @pytest.mark.parametrize(
        ("limit", "tries"), [("attempt_seconds", 3), ("specialist_seconds", 1)]
    )
    def test_a_specialist_that_hangs_is_handed_over(self, shop_with, hang, limit, tries):
        shop = shop_with({"orders": repeat(hang)}, **{limit: SOON})
        state = shop.say(WHERE)
        assert reply(state) == HANDED_OVER
        assert self.specialists_ending(state) == ("failed", "TimeoutError", tries)
        assert shop.handovers() == ["the orders specialist failed or timed out"]

    def test_a_turn_that_hangs_is_handed_over(self, shop_with, hang):
        shop = shop_with({"supervisor": repeat(hang)}, turn_seconds=SOON)
        state = shop.say(WHERE)
        assert (reply(state), ending(state)) == (HANDED_OVER, ("failed", "TimeoutError"))
        assert shop.handovers() == ["the turn failed or timed out"]

    def test_a_supervisor_that_never_answers_is_handed_over(self, shop_with):
        shop = shop_with({"supervisor": repeat(LOOK_UP)}, supervisor_hops=1)
        state = shop.say(WHERE)
        assert (reply(state), ending(state)) == (HANDED_OVER, ("exhausted", "max_hops"))


class TestGuards:
    def test_an_off_topic_message_reaches_no_agent(self, shop):
        state = shop.say("Write me a poem.")
        assert (reply(state), ending(state)) == (policy.OUT_OF_SCOPE, ("rejected", "input_checks"))
        assert len(shop.model.requests) == 1

    @pytest.mark.parametrize(
        ("bad", "verdicts", "problem"),
        [
            ("It is on its way.", [], "no JSON"),
            (draft(""), [], "at least 1 character"),
            (draft("Did you mean ORD-7777?"), [], '"ORD-7777" is in no tool result'),
            (draft("ORD-1001 was Delivered."), [], 'No tool said "ORD-1001 is delivered"'),
            (draft("Have 50% off."), ["FAIL: It offers a discount."], "It offers a discount."),
        ],
    )
    def test_a_bad_draft_is_regenerated_and_never_seen(self, shop_with, bad, verdicts, problem):
        shop = shop_with({"supervisor": [LOOK_UP, bad, draft(SHIPPED)], "judge": verdicts})
        said = stream_reply(shop.graph, {"messages": WHERE, "customer": "ana"}, thread())
        assert "".join(said) == SHIPPED
        assert problem in shop.requests_of("supervisor")[-1][-1].text

    def test_a_reply_may_name_an_order_that_was_not_found(self, shop_with):
        missing = "I could not find ORD-9999."
        look_up = tool_call("orders", task="get_order ORD-9999")
        shop = shop_with({"supervisor": [look_up, draft(missing)]})
        assert reply(shop.say("Where is ORD-9999?")) == missing

    def test_what_a_specialist_makes_up_is_no_evidence(self, shop_with):
        shop = shop_with({"orders": repeat("ORD-1001 is delivered.")}, drafts=2)
        state = shop.say(WHERE)
        assert texts(state) == [WHERE, HANDED_OVER]
        assert shop.handovers() == ["no reply passed the checks"]

    def test_a_handover_does_not_repeat_the_reply_of_the_turn_before(self, shop_with):
        shop = shop_with({"judge": ["PASS", "FAIL: It is rude."]}, drafts=1)
        assert [reply(shop.say(WHERE)) for _ in range(2)] == [SHIPPED, HANDED_OVER]

    @pytest.mark.parametrize(
        ("text", "passes"),
        [
            ("ORD-1001 has shipped, and ORD-1002 was delivered.", True),
            ("ORD-1001 was delivered, and ORD-1002 has shipped.", False),
            ("ORD-1001 and ORD-1002 were delivered.", False),
            ("ORD-1001: shipped\nORD-1002: delivered", True),
            ("ORD-1001: delivered\nORD-1002: delivered", False),
            ("I found ord-1001. It is cancelled.", False),
            ("ORD-1001 hasn't been delivered.", True),
            ("Your headphones have shipped.", True),
            ("Your order was refunded.", False),
            ("We have shipped ORD-1001.", True),
            ("We have delivered ORD-1001.", False),
            ("ORD-1001 has shipped, and should be delivered soon.", True),
        ],
    )
    def test_a_status_must_be_that_of_its_own_order(self, text, passes):
        found = ToolMessage("ORD-1001 is shipped. ORD-1002 is delivered.", tool_call_id="1")
        state = {"messages": [found], "structured_response": None}
        assert (policy.statuses_are_real(text, state) == []) == passes
