from types import MappingProxyType as frozen

import pytest

from agentpatterns.testing import ScriptedChatModel
from examples.agent_loop import MAX_ROUNDS, act, build, perceive, reason, update


def test_perceive():
    seen = perceive(frozen({"room": -3, "target": 21}))
    assert seen == {"observation": "The room is at -3. The target is 21."}


@pytest.mark.parametrize(
    ("reply", "action"), [("heat", "heat"), (" **Cool.**\n", "cool"), ("Do not heat", "wait")]
)
def test_reason(reply, action):
    model = ScriptedChatModel([reply])
    assert reason(frozen({"observation": "Brr."}), model) == {"action": action}
    assert model.requests[0][-1].text == "Brr."


@pytest.mark.parametrize(("action", "room"), [("heat", 18), ("cool", 16), ("wait", 17)])
def test_act(action, room):
    assert act(frozen({"room": 17, "action": action})) == {"room": room}


@pytest.mark.parametrize(
    ("action", "room", "done"), [("stop", 21, True), ("stop", 20, False), ("heat", 21, False)]
)
def test_update(action, room, done):
    state = frozen({"observation": "Seen.", "action": action, "room": room, "target": 21})
    assert update(state) == {"log": [f"Seen. -> {action}"], "done": done}


def test_the_loop_reaches_the_target(example):
    output = example("agent_loop", "--room", 1, "--target", -1)
    assert output.count("-> cool") == 2
    assert output.endswith("-> stop\n[ok | rounds: 3 | room: -1]\n")


def test_a_model_that_never_stops_is_stopped():
    state = build(ScriptedChatModel(lambda messages: "heat")).invoke({"room": 0, "target": 5})
    assert (state["outcome"]["status"], len(state["log"])) == ("exhausted", MAX_ROUNDS)


def test_a_real_client_reasons(example, provider, model_options):
    provider.script("Heat.", "stop")
    output = example("agent_loop", "--room", 20, *model_options)
    assert output.endswith("[ok | rounds: 2 | room: 21]\n")
    assert provider.requests[1].last_text == "The room is at 21. The target is 21."
