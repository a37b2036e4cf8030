"""What listing requests and applying a late update rely on."""

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from agentpatterns._base.flow import run_sync
from agentpatterns._langgraph.pauses import latest_checkpoint
from agentpatterns._langgraph.records import Thread

CONFIG = {"configurable": {"thread_id": "1"}}


def paused():
    builder = StateGraph(MessagesState).add_node("ask", lambda state: interrupt("Sure?"))
    graph = builder.add_edge(START, "ask").compile(InMemorySaver())
    graph.invoke({"messages": "Hi"}, CONFIG)
    return graph


def test_a_threads_pauses_can_be_read_without_its_graph():
    graph = paused()
    [pause] = graph.get_state(CONFIG).interrupts
    latest = run_sync(latest_checkpoint(Thread(graph.checkpointer, "1")))
    assert latest.pauses == {pause.id: "Sure?"}


def test_an_update_is_saved_with_the_metadata_of_its_config():
    graph = paused()
    graph.update_state({**CONFIG, "metadata": {"mark": "a"}}, {"messages": "Late"})
    assert len(list(graph.checkpointer.list(CONFIG, filter={"mark": "a"}))) == 1
