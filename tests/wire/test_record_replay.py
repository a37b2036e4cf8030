"""Recording the real clients, and replaying them with no server."""

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.exceptions import ModelAuthenticationError
from langchain_core.tools import tool

from agentpatterns.testing import RecordingChatModel, ReplayChatModel
from tests.wire.script import Call, Failure, Reply

QUESTION = {"messages": [("user", "How much is rye?")]}


@tool
def price(item: str):
    """Look up a price."""
    return f"{item}: 4.50"


def agent(model):
    return create_agent(model, [price], system_prompt="You sell bread.")


def transcript(state):
    return [
        (message.content, getattr(message, "tool_calls", None)) for message in state["messages"]
    ]


@pytest.mark.parametrize("modes", [["values"], ["values", "messages"]], ids=["whole", "streamed"])
async def test_a_tool_loop_replays_with_its_thinking_and_usage(provider, tmp_path, modes):
    path = tmp_path / "run.json"
    provider.script(Reply(thinking="Look.", calls=[Call("price", {"item": "rye"})]), "It is 4.50.")
    live = agent(RecordingChatModel(provider.model(stream_usage=True), path))
    with get_usage_metadata_callback() as live_usage:
        events = [event async for event in live.astream(QUESTION, stream_mode=modes)]
    recorded = [state for mode, state in events if mode == "values"][-1]

    replay = ReplayChatModel(path)
    with get_usage_metadata_callback() as replayed_usage:
        replayed = agent(replay).invoke(QUESTION)

    assert transcript(replayed) == transcript(recorded)
    assert replayed["messages"][-1].text == "It is 4.50."
    assert replayed_usage.usage_metadata == live_usage.usage_metadata
    assert live_usage.usage_metadata[provider.model_name]["total_tokens"] == 30
    assert replay.model_name == provider.model_name
    assert len(provider.requests) == 2
    replay.assert_all_used()


@pytest.mark.parametrize(
    ("scripted", "reason"),
    [
        (Reply("No.", refused=True), "refusal"),
        (Reply(calls=[Call("price", '{"item": "ry')], cut_off=True), "length"),
    ],
)
def test_an_unfinished_reply_replays_as_one(provider, tmp_path, scripted, reason):
    provider.script(scripted)
    path = tmp_path / "run.json"
    live = RecordingChatModel(provider.model(), path).bind_tools([price]).invoke("Hi")
    replayed = ReplayChatModel(path).bind_tools([price]).invoke("Hi")

    assert replayed.response_metadata["normalized_finish_reason"] == reason
    assert replayed.content_blocks == live.content_blocks
    assert replayed.invalid_tool_calls == live.invalid_tool_calls


def test_no_key_header_or_address_is_recorded(provider, tmp_path):
    path = tmp_path / "run.json"
    provider.script(Failure(401, f"Incorrect API key: {provider.api_key}"), then="Hello.")
    settings = {"include_response_headers": True} if provider.name == "openai" else {}
    client = provider.model(default_headers={"X-Team": "private-team"}, **settings)
    model = RecordingChatModel(client, path).bind(extra_headers={"X-User": "private-user"})

    with pytest.raises(ModelAuthenticationError):
        model.invoke("Hi")
    model.invoke("Hi")
    list(model.stream("Hi"))

    sent = {name.lower(): value for name, value in provider.requests[-1].headers.items()}
    assert (sent["x-team"], sent["x-user"]) == ("private-team", "private-user")
    text = path.read_text(encoding="utf-8")
    assert text.count("Hello.") == 2
    for secret in (provider.api_key, "private", "127.0.0.1", "headers"):
        assert secret not in text
