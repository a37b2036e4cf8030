import json

import pytest

from agentpatterns.testing import ScriptedChatModel
from examples.ticket_triage import TO_A_PERSON, build


def verdict(intent, priority="normal", requires_human=False):
    return json.dumps({"intent": intent, "priority": priority, "requires_human": requires_human})


def triage(reply):
    return build(ScriptedChatModel([reply])).invoke({"messages": "A ticket."})


@pytest.mark.parametrize(
    ("intent", "priority", "route"),
    [
        ("billing", "normal", "billing"),
        ("billing", "urgent", "billing"),
        ("technical", "normal", "technical"),
        ("technical", "urgent", "on_call"),
        ("general", "urgent", "general"),
    ],
)
def test_python_routes_and_a_human_overrides_all(intent, priority, route):
    assert triage(verdict(intent, priority))["outcome"]["routes"] == [route]
    assert triage(verdict(intent, priority, requires_human=True))["outcome"]["routes"] == ["human"]


@pytest.mark.parametrize("reply", ["billing", verdict("sales"), '{"intent": "billing"}'])
def test_an_invalid_classification_goes_to_a_person(reply):
    result = triage(reply)
    assert (result["outcome"]["status"], result["messages"][-1].text) == ("fallback", TO_A_PERSON)


def test_the_stand_in_classifies_new_tickets_or_says_that_it_cannot(example):
    output = example("ticket_triage", "URGENT: the app crashes", "Wo bleibt mein Paket?")
    assert "engineer on call" in output
    assert f"[not classified]\n{TO_A_PERSON}" in output


def test_a_real_client_classifies(example, provider, model_options):
    provider.script(f"```json\n{verdict('billing')}\n```")
    output = example("ticket_triage", "What is {this} line?", *model_options)
    assert output.startswith("> What is {this} line?")
    assert "This goes to billing." in output
    assert "requires_human" in provider.requests[0].system
