"""An agent with a real client as a gate's action."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from agentpatterns import (
    make_approval_gate,
    make_tool_agent_subgraph,
    pending_approvals,
    resolve_approval,
)
from tests.support import reply, thread, user
from tests.wire.script import Reply


@pytest.mark.parametrize("mode", ["interrupt", "pending"])
def test_nothing_is_sent_before_an_approval_and_the_thread_stays_valid(provider, mode):
    provider.script(then=Reply("Refunded.", thinking="It was approved."))
    action = make_tool_agent_subgraph(provider.model(), [])
    gate = make_approval_gate(
        action, mode=mode, checkpointer=InMemorySaver(), store=InMemoryStore()
    )
    config = thread()
    for earlier_turns in range(2):
        gate.invoke(user("A refund, please."), config)
        assert len(provider.requests) == earlier_turns
        [request] = pending_approvals(gate, config)
        assert reply(resolve_approval(gate, config, request.id, {"type": "approve"})) == "Refunded."
    assert len(provider.requests) == 2
