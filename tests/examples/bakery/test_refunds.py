import pytest

from agentpatterns import pending_approvals, resolve_approval
from examples.bakery.consent import asks_for_refund, is_for_less_than_an_order
from examples.bakery.refund_desk import WHICH_ORDER


@pytest.mark.parametrize(
    "message",
    [
        "Refund CR-1043",
        "cr1043 REFUND   please",
        "CR-1043 didn't arrive, I want my money back",
        "Can I get a refund for #1043?",
        "I\u2019d like CR-1043 refunded",
        "Cancel CR-1043 and refund me",
        "order 1043 was stale\npls reimburse me",
        "I would like a refund as CR-1043 was squashed",
        "I am requesting a refund for CR-1043",
        "Can you give me back my money for CR-1043?",
        "Kindly initiate a refund for CR-1043 right away",
        "I want to be refunded for CR-1043",
    ],
)
def test_a_plain_request_counts(message):
    assert asks_for_refund(message)
    assert not is_for_less_than_an_order(message)


@pytest.mark.parametrize(
    "message",
    [
        "I don't want a refund for CR-1043",
        "please don\u2019t refund CR-1043",
        "What is the refund policy for CR-1043?",
        "Refund policy for CR-1043",
        "Is CR-1043 non-refundable?",
        "How do I get a refund for CR-1043?",
        "Do I need a refund for CR-1043?",
        "Refund CR-1043? No thanks",
        "Refund CR-1043 if it is late",
        "Deliver CR-1043 by seven, otherwise I want a refund",
        "I need CR-1043 delivered more than a refund",
        "Please cancel the refund for CR-1043",
        "Refund for CR-1043 received, thanks",
        "Has CR-1043 been refunded?",
        "have you refunded CR-1043",
        "Thanks, you have refunded CR-1043",
        "I am not asking for a refund for CR-1043",
        "CR-1043 was lovely. Refund my other order",
    ],
)
def test_talk_of_a_refund_does_not(message):
    assert not asks_for_refund(message)


@pytest.mark.parametrize(
    "message",
    [
        "Refund the delivery fee for CR-1043",
        "I want a full refund of the ribbon on CR-1043",
        "You added a service charge to CR-1043. Refund it",
        "Refund CR-1043, Rs. 100 will do",
        "Refund CR-1043, but only half",
    ],
)
def test_less_than_a_whole_order_is_left_to_a_teammate(say, ledger, message):
    assert "teammate" in say(message).text
    say("CR-1043")
    assert ledger.paid() == {}


def test_a_small_refund_is_paid_once_however_often_it_is_asked(say, ledger):
    assert "refunded Rs 450" in say("CR-1043 arrived squashed, I want my money back").text
    assert "already been refunded" in say("Refund cr 1043").text
    assert ledger.paid() == {"CR-1043": 450}


@pytest.mark.parametrize("answer", ["cr 1043", "The order number is CR-1043."])
def test_the_id_may_come_in_the_next_message(say, ledger, answer):
    assert WHICH_ORDER in say("I want my money back").text
    say(answer)
    assert ledger.paid() == {"CR-1043": 450}


@pytest.mark.parametrize(
    ("messages", "reply"),
    [
        (["Refund CR-9999"], "cannot find order CR-9999"),
        (["Refund CR-1042 and CR-1043"], WHICH_ORDER),
        (["I don't want a refund for CR-1043"], "not started a refund"),
        (["What is your refund policy?", "CR-1043"], "not started a refund"),
        (["I want my money back", "Where is CR-1043?"], "18:40"),
        (["If my order doesn't arrive by seven, please refund CR-1043"], "not started a refund"),
        (["Refund CR-1043. When does Baner close? Oh, never mind."], "not started a refund"),
    ],
)
def test_nothing_is_paid_or_filed(say, ledger, messages, reply):
    assert reply in say(*messages).text
    assert ledger.paid() == {}
    assert pending_approvals(say.bot, say.config) == []


def test_a_refund_beside_a_question_about_another_order(say, ledger):
    assert "tomorrow 11:00" in say("Please refund CR-1043. And when will CR-1042 arrive?").text
    assert ledger.paid() == {"CR-1043": 450}


def test_a_large_refund_waits_for_a_manager_while_the_chat_goes_on(say, ledger):
    assert say("Refund CR-1042 please").status == "pending"
    assert say("When does Baner close?").status == "ok"
    assert say("I want my money back for #1042").status == "pending"
    [request] = pending_approvals(say.bot, say.config)
    assert ledger.paid() == {}

    state = resolve_approval(say.bot, say.config, request.id, {"type": "approve"})
    assert state["messages"][-1].text == "I have refunded Rs 1,200 for CR-1042.\n\n- Team Crumb"
    assert "already been refunded" in say("Refund CR-1042 please").text
    assert ledger.paid() == {"CR-1042": 1200}


def test_an_approval_does_not_carry_over_to_later_messages(say, ledger):
    say("Refund CR-1042 please")
    [request] = pending_approvals(say.bot, say.config)
    resolve_approval(say.bot, say.config, request.id, {"type": "approve"})
    say("Refund CR-1043")
    assert ledger.paid() == {"CR-1042": 1200, "CR-1043": 450}


def test_in_interrupt_mode_a_large_refund_pauses_the_run(customer_of, ledger):
    say = customer_of(None, approval_mode="interrupt")
    [pause] = say.bot.invoke({"messages": "Refund CR-1042"}, say.config)["__interrupt__"]
    assert ledger.paid() == {}
    resolve_approval(say.bot, say.config, pause.id, {"type": "approve"})
    assert ledger.paid() == {"CR-1042": 1200}
