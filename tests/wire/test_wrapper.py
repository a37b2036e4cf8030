"""A wrapped agent with a real client."""

from langchain.agents import create_agent
from langchain_core.tools import tool

from agentpatterns import stream_reply, wrap_foreign_subgraph
from tests.support import user
from tests.wire.script import Call, Reply


@tool
def look_up() -> str:
    """Look up the order."""
    return "in the van"


def test_only_what_from_child_gives_is_streamed(provider):
    provider.script(Reply("Looking.", calls=[Call("look_up")], thinking="Look."), "In the van.")
    graph = wrap_foreign_subgraph(
        create_agent(provider.model(), [look_up]),
        to_child={"messages": "messages"},
        from_child=lambda output: output["messages"][-1].text.upper(),
    )
    assert list(stream_reply(graph, user("Where is it?"))) == ["IN THE VAN."]
    assert len(provider.requests) == 2
