"""What the library relies on to work with a graph from `create_agent`."""

from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
from langgraph.graph import MessagesState
from pydantic import BaseModel

from agentpatterns import handoff_tool
from agentpatterns._langgraph.agents import (
    has_response_format,
    is_model_name,
    model_of_agent,
    saved_keys,
    with_keys_exposed,
)
from agentpatterns._langgraph.clients import native_provider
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


def test_its_model_node_tells_whether_it_has_a_response_format():
    class Quote(BaseModel):
        total: int

    parsing = create_agent(ScriptedChatModel([]), [], response_format=Quote)
    assert has_response_format(parsing), "a pattern would drop its structured_response"
    assert not has_response_format(create_agent(ScriptedChatModel([]), []))


def test_a_copy_can_take_and_return_the_private_keys_of_its_middleware():
    limit = ModelCallLimitMiddleware(thread_limit=9)
    agent = create_agent(ScriptedChatModel(["Hi."]), [], middleware=[limit])
    key = "thread_model_call_count"
    assert saved_keys(agent) == [key]
    state = with_keys_exposed(agent, [key]).invoke({"messages": "Hello", key: 3})
    assert state[key] == 4, "middleware would forget its state on every turn"


def test_langchain_lists_its_providers():
    assert is_model_name("groq:llama"), "only the commonest providers' names would be refused"
