"""A thread set up as the deploying guide says: a `DeltaChannel` at the root, and `prune`."""

from typing import Annotated, TypedDict

import pytest
from langgraph.channels import DeltaChannel
from langgraph.graph.message import _messages_delta_reducer
from langgraph.types import Command

import agentpatterns as ap
from tests.approval.kit import APPROVE
from tests.contract.factories import as_tool, caller
from tests.integration.backends import Connection
from tests.support import reply, texts, thread, user

CYCLE = 5  # turns from one snapshot to the next
STORED = """
    SELECT (SELECT sum(length(checkpoint::text)) FROM checkpoints)
         + (SELECT sum(length(blob)) FROM checkpoint_blobs)
         + (SELECT sum(length(blob)) FROM checkpoint_writes) AS bytes
"""


class Flat(TypedDict):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer, snapshot_frequency=2 * CYCLE)]


@pytest.fixture
def saver(postgres, lasting_leases):
    """No lease is renewed, so what is stored does not depend on how long a turn takes."""
    postgres.empty()
    with Connection("postgres", postgres.url) as connection:
        connection.set_up()
        yield connection.saver


def nest(saver, work=lambda: "Done.", state_schema=Flat, **options):
    agent = ap.make_tool_agent_subgraph(caller("work"), [as_tool(work)], **options)
    return ap.with_recovery(ap.with_recovery(agent), state_schema=state_schema, checkpointer=saver)


def stored(saver):
    return saver.conn.execute(STORED).fetchone()["bytes"]


def prune(saver, config):
    saver.prune([config["configurable"]["thread_id"]])


def test_a_turn_stores_no_more_after_a_long_conversation_than_after_a_short_one(saver):
    def one_more_turn(earlier):
        graph, config = nest(saver), thread()
        graph.invoke({"messages": [("user", "Hi"), ("ai", "Hello")] * earlier}, config)
        before = stored(saver)
        graph.invoke(user("Work"), config)
        return stored(saver) - before

    assert one_more_turn(500) < 1.05 * one_more_turn(1)


def test_a_pruned_thread_keeps_its_messages_and_little_else(saver):
    graph, config, sizes = nest(saver), thread(), []
    for turn in range(3 * CYCLE):
        graph.invoke(user(f"Work {turn}"), config)
        prune(saver, config)
        sizes.append(stored(saver))
    state = graph.get_state(config).values
    assert texts(state)[::4] == [f"Work {n}" for n in range(3 * CYCLE)]
    _, added = saver.serde.dumps_typed(state["messages"][-4 * CYCLE :])
    assert sizes[-1] - sizes[-1 - CYCLE] < 1.2 * len(added)


@pytest.mark.parametrize("schema", [Flat, None])
def test_a_turn_that_is_pruned_while_it_is_paused_goes_on(saver, schema):
    runs = []
    graph = nest(saver, lambda: runs.append(1) or "Done.", schema, interrupt_on={"work": True})
    config = thread()
    for turn in range(3):
        [pause] = graph.invoke(user("Work"), config)["__interrupt__"]
        prune(saver, config)
        state = graph.get_state(config, subgraphs=True)
        assert state.tasks[0].state.tasks[0].state.values["messages"] == state.values["messages"]
        assert reply(graph.invoke(Command(resume={pause.id: APPROVE}), config)) == "Done."
        assert len(runs) == turn + 1
