from itertools import combinations
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentpatterns import Route, make_map_reduce, make_router
from docs.tooling.diagrams import draw_arrows, draw_graph
from docs.tooling.figures import with_figures
from docs.tooling.layout import Edge, lay_out


def boxes(svg):
    return {text.text: text.get("class") for text in ElementTree.fromstring(svg).iter("text")}


def test_a_diagram_has_the_graphs_nodes_and_edges_with_names_as_text():
    name = '<b>"Q&A"'
    router = make_router(None, {name: Route("Yes.", when="why")}, fallback="No.")
    svg = draw_graph(router)
    assert boxes(svg) == {
        "start": "terminal",
        "classify": "own",
        name: "step",
        "fallback": "step",
        "end": "terminal",
    }
    assert svg.count('class="head"') == len(router.get_graph().edges)


def test_a_maps_chunks_are_left_out():
    drawn = boxes(draw_graph(make_map_reduce(len, sum, fan_in=2)))
    assert drawn.keys() == {"start", "split", "map", "merge", "reduce", "end"}


def test_arrows_may_be_labelled_and_may_loop():
    svg = draw_arrows("dough -> oven: when risen\noven -> oven\noven -> dough\n")
    assert boxes(svg) == {"dough": "own", "oven": "own", "when risen": "label"}
    assert svg.count('class="head"') == 3


def test_a_line_that_is_no_arrow_is_refused():
    with pytest.raises(ValueError, match="dough => oven"):
        draw_arrows("dough => oven")


def test_a_page_runs_only_as_far_as_its_graph():
    page = (
        "<!-- diagram: lengths -->\n\n"
        "```python\nimport agentpatterns\nlengths = agentpatterns.make_map_reduce(len)\n```\n\n"
        "```python\nraise SystemExit('needs a server')\n```\n"
    )
    assert ">split</text>" in with_figures(page)


def test_a_diagram_of_a_graph_that_the_page_lacks_is_an_error():
    with pytest.raises(NameError, match="'lengths'"):
        with_figures("<!-- diagram: lengths -->\n")


NAMES = st.sampled_from("abcdefg")


@given(st.lists(st.builds(Edge, NAMES, NAMES, st.sampled_from(["", "label"])), max_size=12))
def test_nothing_overlaps_and_each_edge_joins_its_ends(edges):
    labels = {edge: 40 for edge in edges if edge.source != edge.target}
    nodes, paths = lay_out({name: 30 + 10 * n for n, name in enumerate("abcdefg")}, labels)
    assert {edge: (path[0], path[-1]) for edge, path in paths.items()} == {
        edge: (nodes[edge.source], nodes[edge.target]) for edge in labels
    }
    slots = {*nodes.values(), *(slot for path in paths.values() for slot in path)}
    for one, other in combinations(slots, 2):
        assert one.row != other.row or abs(one.x - other.x) > (one.width + other.width) / 2
