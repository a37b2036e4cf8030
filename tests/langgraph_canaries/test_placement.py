"""A pattern tells a node from its conditional edge, and a parent that draws it from a user."""

import pytest
from langchain_core.runnables import RunnableLambda
from langchain_core.runnables.graph import Graph
from langgraph.graph import END, START, MessagesState, StateGraph

from agentpatterns._base.scope import current_config
from agentpatterns._langgraph.levels import innermost_level, loops_around
from tests.support import parent, user


@pytest.mark.parametrize("update", [None, user("More")])
def test_a_conditional_edge_can_be_told_from_its_node(run, update):
    seen = []

    def note(returned):
        return lambda _: (
            seen.append(innermost_level(current_config()).is_choosing_an_edge) or returned
        )

    builder = StateGraph(MessagesState).add_node("node", note(update))
    builder.add_conditional_edges(START, note("node")).add_conditional_edges("node", note(END))
    run(builder.compile(), user("Hi"))
    assert seen == [True, False, True]


def test_only_the_functions_of_a_node_and_its_edge_get_their_tasks_own_metadata(run):
    seen = []

    def note(_):
        config = current_config()
        [task] = next(loops_around(config)).tasks.values()
        seen.append(config["metadata"] is task.config["metadata"])

    builder = StateGraph(MessagesState).add_edge(START, "node")
    builder.add_node("node", lambda state: note(state) or RunnableLambda(note).invoke(state))
    run(builder.add_conditional_edges("node", lambda s: note(s) or END).compile(), user("Hi"))
    assert seen == [True, False, True]


def test_a_parent_trims_a_subgraphs_drawing_before_it_takes_the_nodes(monkeypatch):
    def trim(graph):
        graph.nodes["leaf"] = graph.nodes["leaf"].copy(name="trimmed")

    monkeypatch.setattr(Graph, "trim_first_node", trim)
    drawing = parent(inner=parent(leaf=lambda _: None)).get_graph(xray=True)
    assert drawing.nodes["inner:leaf"].name == "trimmed"
