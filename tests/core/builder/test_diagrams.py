"""`get_graph(xray=True).draw_mermaid()` shows every node at every depth."""

import asyncio
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import agentpatterns as ap
from tests.nests import Models, Nest
from tests.support import parent


def leaves(graph):
    """The name of each node, at any depth, that holds no graph."""
    inner = dict(graph.get_subgraphs())
    own = [name for name in graph.nodes if name not in inner and name != "__start__"]
    return own + [name for subgraph in inner.values() for name in leaves(subgraph)]


def assert_drawn_whole(graph):
    text = graph.get_graph(xray=True).draw_mermaid()
    declared = dict(re.findall(r"^\t([^\s(]+)\((.*)\)", text, re.MULTILINE))
    edges = re.findall(r"^\t(\S+) -\S+> (\S+);", text, re.MULTILINE)
    boxes = re.findall(r"^\tsubgraph (\S+)", text, re.MULTILINE)
    assert {end for edge in edges for end in edge} == declared.keys()
    assert sorted(name for name in declared.values() if name.isidentifier()) == sorted(
        leaves(graph)
    )
    assert len(set(boxes)) == len(boxes) == text.count("\tend\n")
    assert not declared.keys() & boxes


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.data())
def test_any_nest_is_drawn_whole_alone_and_twice_in_a_hand_written_graph(data):
    nest = Nest(data.draw, Models(), depth=2).any()
    assert_drawn_whole(nest)
    assert_drawn_whole(parent(ap.PatternState, one=nest, two=nest))


def budgets(depth):
    return ap.with_budget(budgets(depth - 1) if depth else "Hi.", ap.Budget())


def test_boxes_with_one_name_keep_that_name_and_their_nodes_keep_their_paths():
    drawing = budgets(2).get_graph(xray=True)
    assert "step:step:step" in drawing.nodes
    assert "subgraph step_2 [step]" in drawing.draw_mermaid()
    assert asyncio.run(budgets(2).aget_graph(xray=True)).nodes.keys() == drawing.nodes.keys()


def test_a_number_limits_the_depth():
    nodes = budgets(2).get_graph(xray=1).nodes
    assert max(id.count(":") for id in nodes) == 1


@pytest.mark.parametrize("name", ['a"] --> b', "refund (urgent)", "<b>x", "end", "a\nb", "#1;"])
@pytest.mark.parametrize("step", ["Hi.", budgets(0)], ids=["node", "box"])
def test_a_routes_name_is_only_ever_text(name, step):
    router = ap.make_router(None, {name: ap.Route(step, when="x")}, fallback="?")
    id, label = r"(?!end\b)(?:[\w\\~]|-(?!-))+", r'(?:[\w ]+|"(?:[\w -]|#\d+;)+"|\[?<p>\w+</p>\]?)'
    line = (
        rf"{id}(\({label}\)(:::\w+)?| -(-|\.-)> {id};)?|subgraph \w+( \[{label}\])?|end|classDef .*"
    )
    for graph in (router, parent(ap.PatternState, desk=router)):
        body = graph.get_graph(xray=True).draw_mermaid().partition("graph TD;\n")[2]
        assert [text for text in body.splitlines() if not re.fullmatch(line, text.strip())] == []
