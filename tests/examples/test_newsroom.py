import threading

import pytest

from agentpatterns.testing import ScriptedChatModel
from examples.newsroom import MAX_TIPS, RECORD, TIPS, build, stand_in


def test_the_writer_sees_only_confirmed_claims():
    model = ScriptedChatModel(stand_in)
    board = build(model).invoke({"tips": TIPS, "record": RECORD})
    facts = ["The river bridge closes on 3 May.", "A free ferry will run every 20 minutes."]
    assert model.requests[-1][-1].text.splitlines() == facts
    assert board["article"] == " ".join(facts)
    assert board["outcome"] == {"status": "ok", "reason": None, "rounds": 4}


def test_one_tip_is_checked_while_the_next_is_read():
    both_at_work = threading.Barrier(2, timeout=30)

    def meet(messages):
        if (messages[0].text[:4], messages[-1].text) in [("Does", "One."), ("List", "Two.")]:
            both_at_work.wait()
        return stand_in(messages)

    board = build(ScriptedChatModel(meet)).invoke({"tips": ["One.", "Two."], "record": "Two."})
    assert board["verdicts"] == {"One.": False, "Two.": True}


def test_a_repeated_claim_is_checked_once():
    model = ScriptedChatModel(stand_in)
    build(model).invoke({"tips": ["Rain. Rain.", "Rain."], "record": "Rain."})
    assert sum(request[0].text.startswith("Does") for request in model.requests) == 1


@pytest.mark.parametrize("verdict", ["No.", "Yes and no", "yesterday", ""])
def test_only_a_plain_yes_confirms(verdict):
    board = build(ScriptedChatModel(["Rain.", verdict])).invoke({"tips": ["Wet"], "record": "?"})
    assert board["verdicts"] == {"Rain.": False}
    assert "article" not in board


def test_the_most_tips_fit_in_the_rounds(example):
    tips = [f"Fact {n}." for n in range(MAX_TIPS)]
    assert example("newsroom", *tips, "--record", "fact 9").endswith("\nFact 9.\n[rounds: 12]\n")


def test_a_real_client_takes_every_seat(example, provider, model_options):
    provider.script("It rained.\n\nIt snowed.", "**Yes.**", "no", "Rain falls on town.")
    output = example("newsroom", "Rain and snow", "--record", "Rain only.", *model_options)
    assert "confirmed:   It rained.\nunconfirmed: It snowed.\n\nRain falls on town." in output
    assert provider.requests[-1].last_text == "It rained."
