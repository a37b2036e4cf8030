import pytest
from langgraph.types import interrupt

import agentpatterns as ap
from agentpatterns.testing import assert_survives
from tests.core.turns.kit import Shop
from tests.support import user


def test_an_agent_whose_effects_go_by_their_key_survives():
    def setup(**storage):
        shop = Shop()
        return shop.agent(**storage), shop.charges

    assert_survives(setup, user("Buy"))


async def test_an_effect_that_is_repeated_is_reported_with_the_point_of_failure():
    def setup(**storage):
        sent = []
        return ap.make_pipeline({"mail": lambda state: sent.append("mail")}, **storage), sent

    with pytest.raises(
        AssertionError, match=r"After an? \w+ .* \d+ \(the saver's .*'mail', 'mail'"
    ):
        assert_survives(setup, user("Mail"))


def test_a_plain_pause_is_answered():
    def setup(**storage):
        def note(state):
            answers["name"] = interrupt("Who?")

        everyones.append(answers := {})
        return ap.make_pipeline({"ask": note}, **storage), answers

    everyones = []
    assert_survives(setup, user("Hi"), resume="Asha")
    assert len(everyones) > 10
    assert all(answers == {"name": "Asha"} for answers in everyones)


def test_effects_must_be_a_list_or_a_dict():
    with pytest.raises(TypeError, match="list or a dict"):
        assert_survives(lambda **storage: (ap.make_pipeline({"a": "A"}, **storage), 0), user("Hi"))
