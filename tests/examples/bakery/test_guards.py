"""The bot with a chat model that says what it must not."""

import pytest
from langchain_core.messages import AIMessage

from agentpatterns import stream_reply
from agentpatterns.testing import ScriptedChatModel
from examples.bakery import limits, policy

WARNING = "equipment shared with peanuts and almonds"


def look_up(*order_ids):
    calls = [{"name": "get_order", "args": {"order_id": i}, "id": i} for i in order_ids]
    return AIMessage("", tool_calls=calls)


@pytest.mark.parametrize(
    "slip",
    [
        "You will be refunded.",
        "CR-7777 comes tomorrow.",
        "Have the Walnut Brownie Box instead.",  # which is at another store
    ],
)
def test_a_slip_about_an_order_is_written_again_and_never_shown(customer_of, slip):
    say = customer_of(ScriptedChatModel(["orders", look_up("CR-1042"), slip, "CR-1042 is late."]))
    shown = "".join(stream_reply(say.bot, {"messages": "Where is CR-1042?"}, say.config))
    assert shown == "CR-1042 is late.\n\n- Team Crumb"
    assert slip not in [m.text for m in say.bot.get_state(say.config).values["messages"]]


@pytest.mark.parametrize(
    ("answer", "is_published"),
    [
        ("No peanuts are listed.", True),
        ("They have walnuts, and are non-refundable.", True),
        ("If he reacts, you get your money back.", False),
    ],
)
def test_the_warning_goes_out_whatever_the_model_says(customer_of, answer, is_published):
    text = customer_of(ScriptedChatModel(["allergy", answer]))("Peanuts in the brownies?").text
    assert WARNING in text
    assert (answer in text) == is_published


def test_blocking_one_branch_erases_no_other(customer_of):
    model = ScriptedChatModel(["orders, store_info", *["You will get a refund."] * 2])
    said = customer_of(model)("Where is my order, and when does Aundh shut?")
    assert said.status == "partial"
    assert "17:00" in said.text
    assert "refund" not in said.text


def test_the_exit_blocks_a_request_for_card_details(customer_of):
    said = customer_of(ScriptedChatModel(["orders", "What is your CVV?"]))("Where is my order?")
    assert (said.status, said.text) == ("rejected", f"{policy.TEAMMATE}\n\n- Team Crumb")


def test_a_spent_budget_hands_over_to_a_teammate(customer_of):
    too_many = [f"CR-{2000 + n}" for n in range(limits.TURN.tool_calls + 1)]
    said = customer_of(ScriptedChatModel(["orders", look_up(*too_many)]))("Where is my order?")
    assert (said.status, said.text) == ("exhausted", f"{policy.TEAMMATE}\n\n- Team Crumb")
