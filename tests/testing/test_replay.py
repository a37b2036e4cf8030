import json
from pathlib import Path

import pytest
from langchain_core.tools import tool

from agentpatterns import make_map_reduce, make_tool_agent_subgraph, with_recovery
from agentpatterns.testing import (
    RecordingChatModel,
    ReplayChatModel,
    ReplayMismatchError,
    ScriptedChatModel,
    tool_call,
)
from tests.support import reply, texts, user

VERSION_1 = Path(__file__).parent / "recordings" / "version_1.json"


@tool
def price(item: str):
    """Look up a price."""
    return f"{item}: ₹450"


def agent(model, prompt="You sell bread.\nBe brief."):
    return make_tool_agent_subgraph(model, [price], system_prompt=prompt)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.json"


def test_a_version_1_recording_replays(run):
    model = ReplayChatModel(VERSION_1)
    assert texts(run(agent(model), user("Rye?"))) == ["Rye?", "", "rye: ₹450", "It is ₹450."]
    model.assert_all_used()


def test_parallel_branches_replay_in_any_order(run, path):
    def shout(model, items):
        graph = make_map_reduce(lambda item: model.invoke(item).text)
        return run(graph, {"items": items})["result"]

    live = ScriptedChatModel(lambda seen: seen[-1].text.upper())
    shout(RecordingChatModel(live, path), list("abcdefgh"))
    assert shout(ReplayChatModel(path), list("hgfedcba")) == list("HGFEDCBA")


def test_a_changed_request_shows_the_difference_and_no_fallback_hides_it():
    changed = agent(ReplayChatModel(VERSION_1), "You sell bread.\nBe chatty.")
    with pytest.raises(ReplayMismatchError, match=r'(?s)\n-\s+"Be brief\.".*\n\+\s+"Be chatty\."'):
        with_recovery(changed, on_error="Sorry.").invoke(user("Rye?"))


def test_unused_and_overused_replies_are_reported():
    model = ReplayChatModel(VERSION_1)
    with pytest.raises(ReplayMismatchError, match="2 of 2 replies"):
        model.assert_all_used()
    agent(model).invoke(user("Rye?"))
    with pytest.raises(ReplayMismatchError, match="more often"):
        agent(model).invoke(user("Rye?"))


def test_a_new_recording_replaces_the_old_unless_it_appends(path):
    for text, append in [("one", False), ("two", False), ("three", True)]:
        RecordingChatModel(ScriptedChatModel(text), path, append=append).invoke("hi")
    calls = json.loads(path.read_bytes())["calls"]
    assert [call["reply"]["content"] for call in calls] == ["two", "three"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recording_saved_again_by_an_editor_replays(path, encoding):
    path.write_text(VERSION_1.read_text("utf-8"), encoding, newline="\r\n")
    assert reply(agent(ReplayChatModel(path)).invoke(user("Rye?"))) == "It is ₹450."


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "not valid JSON"),
        ("[]", "not a recording"),
        ('{"format": "agentpatterns-recording", "version": 2}', "version 2"),
        ('{"format": "agentpatterns-recording", "version": "1"}', 'without quotes.* is "1"'),
        ('{"format": "agentpatterns-recording", "version": true}', "whole number.* is true"),
        ('{"format": "agentpatterns-recording"}', '"version" .* is missing'),
        ('{"format": "agentpatterns-recording", "version": 1, "calls": [1]}', "call 1"),
    ],
)
def test_an_unusable_file_is_explained_and_left_alone(path, content, cause):
    path.write_text(content)
    with pytest.raises(ValueError, match=cause):
        ReplayChatModel(path)
    with pytest.raises(ValueError, match=cause):
        RecordingChatModel(ScriptedChatModel("a"), path)
    assert path.read_text() == content


def test_a_recorded_tool_loop_replays(run, path):
    live = ScriptedChatModel([tool_call("price", item="rye"), "It is ₹450."])
    recorded = run(agent(RecordingChatModel(live, path)), user("Rye?"))
    assert texts(run(agent(ReplayChatModel(path)), user("Rye?"))) == texts(recorded)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model.with_retry(wait_exponential_jitter=False),
        lambda model: model.with_retry().with_fallbacks([ScriptedChatModel([])]),
        lambda model: model.bind(seed=1).with_config(tags=["live"]),
    ],
    ids=["retry", "fallbacks", "bindings"],
)
def test_a_wrapped_model_is_recorded_with_its_tools_and_name(path, wrap):
    live = ScriptedChatModel([tool_call("price", item="rye"), "It is ₹450."], model_name="baker")
    agent(RecordingChatModel(wrap(live), path)).invoke(user("Rye?"))
    replayed = agent(ReplayChatModel(path, model_name="baker")).invoke(user("Rye?"))
    assert reply(replayed) == "It is ₹450."


def test_a_graph_is_not_taken_for_a_model(path):
    with pytest.raises(TypeError, match="model must be a chat model"):
        RecordingChatModel(agent(ScriptedChatModel([])), path)
