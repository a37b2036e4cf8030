"""A deep agent keeps its files inside a pattern, as it does alone."""

import pytest
from deepagents import create_deep_agent

from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.core.builder.test_agent_state import PLACES
from tests.support import reply, thread, user


def keep_notes(messages):
    if messages[-1].type == "tool":
        return messages[-1].text
    if messages[-1].text == "write":
        return tool_call("write_file", file_path="/notes.txt", content="claim notes")
    return tool_call("read_file", file_path="/notes.txt")


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_its_files_last_from_turn_to_turn(run, saver, place):
    agent = create_deep_agent(model=ScriptedChatModel(keep_notes, strict=False))
    graph, config = place(agent, saver), thread()
    run(graph, user("write"), config)
    assert "claim notes" in reply(run(graph, user("read"), config))
    assert "not found" in reply(run(graph, user("read"), thread()))
