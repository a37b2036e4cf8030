"""Diagrams of nested graphs, with every node at every depth.

LangChain's Mermaid drawer refuses two boxes with one name, as any two wrappers have, and leaves
out a box that has no edge of its own. So it is only ever given one level, with no boxes.
"""

import re
from collections.abc import Iterator
from itertools import count
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.graph import Graph, Node
from langchain_core.runnables.graph_mermaid import _to_safe_id
from langgraph.constants import END, START
from langgraph.pregel import Pregel

from agentpatterns._base.flow import Flow, method

_BOX, _FLAT = ":", "|"  # what separates the levels of an id. A node's name can have neither.
_KEYWORD = re.compile(
    r"(end|graph|subgraph|flowchart|style|linkStyle|class|classDef|click|call|href|default)\b"
)


class Drawing(Graph):
    """What a pattern's `get_graph` returns."""

    def first_node(self) -> Node | None:
        return self.nodes.get(START)

    def last_node(self) -> Node | None:
        return self.nodes.get(END)

    def trim_first_node(self) -> None:
        """A hand-written parent calls this before it puts the drawing in a box of its own."""
        flat = self._flattened(names_its_ends=True)
        self.nodes, self.edges = flat.nodes, flat.edges

    def trim_last_node(self) -> None:
        """The end stays too, so that the parent's box always has an edge."""

    def draw_mermaid(self, **options: Any) -> str:
        text = self._flattened(names_its_ends=False).draw_mermaid(**options)
        boxes = _boxes([id.split(_BOX) for id in self.nodes], 0, {*self.nodes})
        text += "".join(f"\t{line}\n" for line in boxes)
        return text.replace(_to_safe_id(_FLAT), _to_safe_id(_BOX))

    def _flattened(self, *, names_its_ends: bool) -> Graph:
        nodes = {}
        for id, node in self.nodes.items():
            *above, name = id.split(_BOX)
            if names_its_ends and above and name in (START, END):
                name = f"{'start' if name == START else 'end'} of {above[-1]}"
            nodes[_flat(id)] = node.copy(id=_flat(id), name=_label(name))
        edges = [e.copy(source=_flat(e.source), target=_flat(e.target)) for e in self.edges]
        return Graph(nodes, edges)


def drawing_of(graph: Any, config: RunnableConfig | None, xray: int) -> Flow[Drawing]:
    """`get_graph`, in which each graph inside keeps its start and its end."""
    if not isinstance(graph, Pregel):
        remote = yield from method(graph, "get_graph", config, xray=xray)
        return Drawing(remote.nodes, remote.edges)
    own = Pregel.get_graph(graph, config)
    drawing = Drawing(own.nodes, own.edges)
    for name, subgraph in graph.get_subgraphs() if xray else ():
        inner = yield from drawing_of(subgraph, config, xray if xray is True else xray - 1)
        if START not in inner.nodes:
            continue
        del drawing.nodes[name]
        inner.nodes.setdefault(END, Node(END, END, None, None))
        drawing.extend(inner, prefix=name)
        drawing.edges = [
            edge.copy(
                source=f"{name}{_BOX}{END}" if edge.source == name else None,
                target=f"{name}{_BOX}{START}" if edge.target == name else None,
            )
            for edge in drawing.edges
        ]
    return drawing


def _boxes(paths: list[list[str]], depth: int, taken: set[str]) -> Iterator[str]:
    """The Mermaid lines that put the nodes at `paths` in their boxes, from `depth` down."""
    for name in dict.fromkeys(path[depth] for path in paths if len(path) > depth + 1):
        stem = _flat(re.sub(r"\W", "_", name, flags=re.ASCII))
        box = next(id for n in count(1) if (id := stem if n == 1 else f"{stem}_{n}") not in taken)
        taken.add(box)
        inside = [path for path in paths if path[depth] == name]
        yield f"subgraph {box}" if box == name else f"subgraph {box} [{_label(name)}]"
        yield from (_to_safe_id(_flat(_BOX.join(p))) for p in inside if len(p) == depth + 2)
        yield from _boxes([path for path in inside if len(path) > depth + 2], depth + 1, taken)
        yield "end"


def _flat(id: str) -> str:
    """An id of one level, in which Mermaid finds no keyword and no arrow."""
    flat = id.replace(_BOX, _FLAT).replace("--", "~~")
    return f"_{flat}" if _KEYWORD.match(flat) else flat


def _label(name: str) -> str:
    """A name as text, in which Mermaid finds no syntax."""
    if re.fullmatch(r"\w+( \w+)*", name):
        return name
    return '"' + re.sub(r"[^\w -]", lambda found: f"#{ord(found[0])};", name) + '"'
