"""What the library relies on to work with a graph from `create_agent`."""

from langchain.agents import create_agent
from langgraph.graph import MessagesState

from agentpatterns import handoff_tool
from agentpatterns._langgraph.graphs import is_langchain_agent
from agentpatterns._langgraph.tools import tools_of
from agentpatterns.testing import ScriptedChatModel
from tests.support import parent


def test_create_agent_marks_its_graph():
    agent = create_agent(ScriptedChatModel([]), []).with_config(metadata={"team": "a"})
    assert is_langchain_agent(agent), "its history would no longer be repaired for providers"
    assert not is_langchain_agent(parent(MessagesState, only=lambda state: None))


def test_its_tools_are_in_a_tool_node():
    tools = [handoff_tool("billing")]
    found = tools_of(create_agent(ScriptedChatModel([]), tools))
    assert found == tools, "its handoffs would be neither checked nor obeyed at once"
