"""Whatever a tool returns, and whatever arguments a model writes, the run and the thread go on."""

import json
from typing import Any

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from agentpatterns import PatternState
from agentpatterns.testing import tool_call
from tests.patterns.tool_agent.kit import price, result_texts, results, scripted
from tests.support import reply, thread, user

PICTURE = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}


def looking(output, *, return_direct=False, **options):
    look = tool("look", description="Look.", return_direct=return_direct)(lambda: output)
    return scripted([tool_call("look"), "Seen.", "Welcome."], [look], **options)


@pytest.mark.parametrize(
    "output",
    [
        [],
        ["5107", "5230"],
        [{"type": "file", "name": "a.pdf", "url": "/a.pdf"}],
        [{"type": "document", "source": "wiki"}],
        [{"type": "text", "text": "Lovely.", "author": "Asha"}],
    ],
)
def test_a_list_of_strings_or_records_is_sent_as_json(output):
    agent, model = looking(output)
    agent.invoke(user("Look"))
    assert json.loads(model.requests[1][-1].content) == output


def test_records_that_look_like_media_are_cut_like_any_text():
    agent, _ = looking([{"type": "file", "name": n} for n in range(999)], max_result_chars=100)
    assert len(result_texts(agent.invoke(user("Look")))[0]) < 200


def test_a_string_beside_a_picture_becomes_a_block():
    [result] = results(looking(["The cake:", PICTURE])[0].invoke(user("Look")))
    assert result.content == [{"type": "text", "text": "The cake:"}, PICTURE]


def test_blocks_stay_apart_for_a_model_with_no_tools():
    state = looking([{"type": "text", "text": n} for n in ("12", "34")])[0].invoke(user("Look"))
    writer, model = scripted(["Done."], [])
    writer.invoke({"messages": state["messages"]})
    assert '"12" "34"' in model.requests[0][0].text


def test_a_picture_that_ends_the_turn_is_the_reply_and_later_a_note():
    options = {"output_mode": "last_message", "checkpointer": InMemorySaver()}
    agent, model = looking([PICTURE], return_direct=True, **options)
    config = thread()
    assert agent.invoke(user("Show me"), config)["messages"][-1].content == [PICTURE]
    agent.invoke(user("Thanks"), config)
    assert model.requests[-1][1].content == "[A file was attached: image/png]"


class Kept(PatternState):
    kept: Any


@pytest.mark.parametrize(
    "output",
    [
        ToolMessage("Found.", tool_call_id="", artifact=object()),
        Command(update={"kept": object(), "messages": [ToolMessage("Found.", tool_call_id="")]}),
    ],
)
def test_a_value_that_cannot_be_stored_costs_one_call(run, output):
    agent, _ = looking(output, state_schema=Kept, checkpointer=InMemorySaver())
    config = thread()
    [result] = results(run(agent, user("Look"), config))
    assert (result.status, result.text[:21]) == ("error", "Found.\n[The tool ran,")
    assert reply(run(agent, user("Thanks"), config)) == "Welcome."


def test_with_no_checkpointer_any_artifact_is_kept():
    table = object()
    agent, _ = looking(ToolMessage("Found.", tool_call_id="", artifact=table))
    assert results(agent.invoke(user("Look")))[0].artifact is table


@pytest.mark.parametrize(
    ("item", "told"),
    [
        (10**22, "Write it as a string"),
        (json.loads("[" * 300 + "]" * 300), "levels deep"),
        (float("nan"), "not finite"),
        ("rye \ud83d", "half of a Unicode character"),
    ],
    ids=["long", "deep", "nan", "half"],
)
def test_arguments_that_cannot_be_sent_or_stored_cost_one_call(run, item, told):
    calls = [tool_call("price", item=item), tool_call("price", item="rye")]
    agent, _ = scripted([calls, "It is 3."], [price], checkpointer=InMemorySaver())
    refused, good = result_texts(run(agent, user("Cost?"), thread()))
    assert (told in refused, good) == (True, "rye costs 3")
