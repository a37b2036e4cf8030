"""What the library relies on to work with a graph from `create_agent`."""

from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
from langgraph.graph import MessagesState

from agentpatterns import handoff_tool
from agentpatterns._langgraph.clients import model_of_agent, native_provider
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


def test_its_model_is_in_its_nodes_closure():
    model = ScriptedChatModel([])
    assert model_of_agent(create_agent(model, [])) is model, "it would lose its compaction blocks"


def test_clients_tell_whether_they_take_their_providers_own_blocks():
    unused = {"model": "loopback", "base_url": "http://127.0.0.1:1", "api_key": "none"}
    gpt, claude = ChatOpenAI(**unused), ChatAnthropic(**unused)
    responses = gpt.bind(reasoning={"effort": "low"})
    compacting = claude.bind(context_management={"edits": [{"type": "compact_20260112"}]})
    assert (native_provider(responses), native_provider(compacting)) == ("openai", "anthropic")
    assert not any(map(native_provider, [gpt, claude, responses.with_fallbacks([compacting])]))
