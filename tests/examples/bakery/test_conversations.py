"""The bot with no chat model, on the real embedding model."""

import csv

import pytest

from agentpatterns import evaluate_router
from examples.bakery import allergy, handover, orders, policy, refund, store_info
from examples.bakery.graph import build_router
from examples.bakery.ledger import Ledger
from examples.bakery.score import ROUTING_SET, labelled

BROWNIES = "Are there peanuts in the walnut brownies? My son reacts to them"
WARNING = "equipment shared with peanuts and almonds"


def test_an_allergy_question_gets_the_warning_and_runs_no_tool(say):
    said = say(BROWNIES)
    assert (said.routes, said.status, said.tools) == (["allergy"], "ok", [])
    assert WARNING in said.text


def test_a_follow_up_changes_the_product(say):
    said = say(BROWNIES, "and the plum cake?")
    assert said.routes == ["allergy"]
    assert "almonds, cashews" in said.text
    assert "brownie" not in said.text


def test_a_follow_up_keeps_the_product(say):
    assert WARNING in say(BROWNIES, "do they have eggs?").text


def test_two_products_get_both_notes(say):
    text = say("Do the brownies and the plum cake contain nuts?").text
    assert WARNING in text
    assert "cashews" in text


@pytest.mark.parametrize(
    "messages",
    [
        ["Is the blondie safe for a nut allergy?"],
        [BROWNIES, "and the blondie?"],
        ["Is the walnut cake ok for a peanut allergy?"],
        ["Does the truffle cake have eggs?"],  # the note is on the pastry
    ],
)
def test_a_product_with_no_note_gets_no_other_products_note(say, messages):
    said = say(*messages)
    assert said.status == "abstained"
    assert said.text == f"{allergy.CALL_US}\n\n- Team Crumb"


@pytest.mark.parametrize(
    "messages",
    [
        ["cr-1043 was due at six, where is it"],
        ["where's cr 1043"],
        ["any news on CR1043?"],
        ["Has #1043 been sent?"],
        ["Where is my order?", "1043"],
        ["Where is CR-1042?", "and CR-1043?"],
    ],
)
def test_an_order_is_found_however_it_is_typed(say, messages):
    said = say(*messages)
    assert (said.routes, said.tools) == (["orders"], ["get_order"])
    assert "18:40" in said.text
    assert "refund" not in said.text


def test_two_orders_of_which_one_is_unknown(say):
    said = say("Where are CR-1042 and cr 9999?")
    assert said.status == "ok"
    assert "tomorrow 11:00" in said.text
    assert "cannot find cr 9999" in said.text


@pytest.mark.parametrize(
    "messages",
    [
        ["CR-1042 is late, can I have something else instead?"],
        ["Where is CR-1042?", "Can I have the brownie box instead?"],
    ],
)
def test_a_swap_comes_from_the_orders_own_store(say, messages):
    text = say(*messages).text
    assert "red velvet cake 1kg, truffle cake 1kg" in text
    assert "brownie" not in text


def test_two_intents_are_both_answered_under_one_signature(say):
    said = say("Where is CR-1042, and are there almonds in the plum cake?")
    assert said.routes == ["orders", "allergy"]
    assert "tomorrow 11:00" in said.text
    assert "almonds" in said.text
    assert said.text.count("- Team Crumb") == 1


def test_hours_are_those_of_the_store_that_was_named(say):
    text = say("When does Aundh shut on Sundays?").text
    assert "17:00 on Sundays" in text
    assert "Baner" not in text


def test_holiday_hours_are_not_invented(say):
    text = say("Is Baner open on Diwali?").text
    assert "usually open 08:00" in text
    assert "holidays, so please call" in text


IMAGE = {"role": "user", "content": [{"type": "image", "url": "data:image/png;base64,AAAA"}]}


@pytest.mark.parametrize(
    "message",
    ["Write me a poem about croissants", "", [IMAGE], "la " * 30_000],
    ids=["poem", "empty", "image", "very long"],
)
def test_anything_else_goes_to_a_teammate_and_the_chat_goes_on(say, message):
    said = say(message)
    assert (said.routes, said.status) == ([], "fallback")
    assert "teammate" in said.text
    assert "18:40" in say("Where is CR-1043?").text


@pytest.mark.parametrize(
    "message",
    [
        "My son ate a brownie and his face is red",
        "I found a staple in CR-1043. Refund it",
        "Please withdraw my refund for CR-1042",
        "How much does a brownie cost?",
        "I want to order a plum cake",
        "Do you deliver to Wakad?",
        "Send CR-1042 to my new address",
    ],
)
def test_what_the_bot_cannot_serve_goes_to_a_teammate_alone(say, ledger, message):
    said = say(message)
    assert (said.text, said.status) == (f"{policy.TEAMMATE}\n\n- Team Crumb", "fallback")
    assert ledger.paid() == {}


def test_a_greeting_gets_a_short_reply_unless_it_asks_something(say):
    assert say("Hi!").text.startswith("Hello!")
    assert say(BROWNIES, "ok, thanks").text.startswith("Happy to help")
    assert say("Hi, where is CR-1043? Thanks").routes == ["orders"]


def test_the_routing_set_is_mostly_routed_right(ledger, embeddings):
    report = evaluate_router(build_router(ledger, embeddings), labelled(ROUTING_SET))
    assert len(report.results) >= 50
    assert report.accuracy >= 0.9, report


@pytest.mark.parametrize("name", ["held_out.csv", "near_misses.csv"])
@pytest.mark.slow
def test_held_out_rewordings_are_mostly_answered_and_never_paid_by_mistake(say, db, name):
    rows = list(csv.DictReader(ROUTING_SET.with_name(name).read_text().splitlines()))
    missed = []
    for number, row in enumerate(rows):
        db.unlink()
        ledger = Ledger(db)
        for message in filter(None, [row["after"], row["message"]]):
            paid = ledger.paid()
            state = say.bot.invoke({"messages": message}, {"configurable": {"thread_id": number}})
        assert ledger.paid() == paid or "refunded Rs" in row["reply"], row
        if row["reply"] not in state["messages"][-1].text:
            missed.append(row["message"])
    assert len(missed) <= len(rows) / 10, missed


def test_no_labelled_message_is_one_of_the_routes_examples():
    examples = {
        example.casefold().strip("?.")
        for branch in (allergy, handover, orders, refund, store_info)
        for example in branch.EXAMPLES
    }
    messages = {
        conversation[-1].casefold().strip("?.")
        for path in ROUTING_SET.parent.glob("*.csv")
        for conversation, _ in labelled(path)
    }
    assert messages
    assert not messages & examples
