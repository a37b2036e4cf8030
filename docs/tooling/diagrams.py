"""Draw compiled graphs, and lists of arrows, as SVG. The colours are in assets/site.css."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from html import escape
from itertools import pairwise

from langgraph.constants import END, START
from langgraph.pregel import Pregel

from agentpatterns._core.steps.spec import spec_of
from docs.tooling.layout import Edge, Slot, lay_out

# Sizes in pixels.
ROW, HEIGHT, PADDING = 66, 30, 20  # of boxes
CHARACTER = 7.9  # the width of one, in a monospaced font of 13 pixels
HEAD, APART, LOOP = 7, 14, 22  # of arrows

TERMINALS = {START: "start", END: "end"}
# A map's second way to the same place, which it takes for long inputs.
BOOKKEEPING = {"chunked_map", "chunked_merge"}


def draw_graph(graph: Pregel) -> str:
    """The graph's own nodes and edges. A graph inside it is one box."""
    drawable, spec = graph.get_graph(), spec_of(graph)
    steps = spec.children if spec else drawable.nodes
    kinds = {
        name: "terminal" if name in TERMINALS else "step" if name in steps else "own"
        for name in drawable.nodes
        if name in steps or name not in BOOKKEEPING
    }
    edges = [Edge(edge.source, edge.target) for edge in drawable.edges]
    return draw(kinds, [edge for edge in edges if {edge.source, edge.target} <= kinds.keys()])


def draw_arrows(text: str) -> str:
    """Lines of `a -> b` or `a -> b: label`."""
    edges = []
    for line in filter(str.strip, text.splitlines()):
        if not (arrow := re.fullmatch(r"(.+?) -> (.+?)(?:: (.+))?", line.strip())):
            raise ValueError(f"A diagram's line is `a -> b` or `a -> b: label`, not {line!r}.")
        edges.append(Edge(*arrow.groups("")))
    return draw({name: "own" for edge in edges for name in (edge.source, edge.target)}, edges)


def draw(kinds: Mapping[str, str], edges: Sequence[Edge]) -> str:
    """`kinds` gives each node's CSS class."""
    texts = {name: TERMINALS.get(name, name) for name in kinds}
    arriving = Counter(edge.target for edge in edges)
    boxes = {
        name: max(len(text) * CHARACTER, (arriving[name] - 1) * APART) + PADDING
        for name, text in texts.items()
    }
    looped = [edge.source for edge in edges if edge.source == edge.target]
    nodes, paths = lay_out(
        {name: width + 2 * LOOP * (name in looped) for name, width in boxes.items()},
        {edge: len(edge.label) * CHARACTER for edge in edges if edge.source != edge.target},
    )
    ports = _ports({nodes[name]: width for name, width in boxes.items()}, paths)
    shapes = [
        *(_arrow(edge, path, ports) for edge, path in paths.items()),
        *(_loop(nodes[name].x + boxes[name] / 2, nodes[name].row * ROW) for name in looped),
        *(_box(texts[name], kinds[name], nodes[name], boxes[name]) for name in kinds),
    ]
    slots = [*nodes.values(), *(slot for path in paths.values() for slot in path)]
    left = min(slot.x - slot.width / 2 for slot in slots) - 4
    width = max(slot.x + slot.width / 2 for slot in slots) + 4 - left
    height = max(slot.row for slot in slots) * ROW + HEIGHT + 4
    spoken = "; ".join(f"{texts[edge.source]} to {texts[edge.target]}" for edge in edges)
    return (
        f'<svg role="img" aria-label="{escape(spoken)}" style="--width: {width:.0f}px" '
        f'viewBox="{left:.0f} {-HEIGHT / 2 - 2} {width:.0f} {height}">{"".join(shapes)}</svg>'
    )


Ports = dict[tuple[Edge, Slot], float]


def _ports(boxes: Mapping[Slot, float], paths: Mapping[Edge, Sequence[Slot]]) -> Ports:
    """Where each edge meets a box: spread along its side, in the order of where they lead."""
    sides = defaultdict(list)
    for edge, path in paths.items():
        for end, neighbour in ((path[0], path[1]), (path[-1], path[-2])):
            sides[end, neighbour.row].append((neighbour.x, edge))
    ports = {}
    for (slot, _), meeting in sides.items():
        apart = min(APART, (boxes[slot] - PADDING) / max(len(meeting) - 1, 1))
        for index, (_, edge) in enumerate(sorted(meeting, key=lambda pair: pair[0])):
            ports[edge, slot] = slot.x + (index - (len(meeting) - 1) / 2) * apart
    return ports


def _arrow(edge: Edge, path: Sequence[Slot], ports: Ports) -> str:
    """A line that runs straight through each row, and bends only between rows."""
    down = 1 if path[-1].row > path[0].row else -1
    half = down * HEIGHT / 2
    points = [(ports.get((edge, slot), slot.x), slot.row * ROW) for slot in path]
    line = f"M{points[0][0]:.1f} {points[0][1] + half}"
    for (x1, y1), (x2, y2) in pairwise(points):
        end = y2 - half - down * HEAD * ((x2, y2) == points[-1])
        middle = (y1 + half + end) / 2
        line += f"V{y1 + half}C{x1:.1f} {middle} {x2:.1f} {middle} {x2:.1f} {end}"
    x, y = points[-1]
    head = f"M{x:.1f} {y - half}l-4 {-down * HEAD}h8z"
    labels = (_text(edge.label, "label", slot) for slot in path[1:-1] if slot.width)
    return f'<path class="line" d="{line}"/><path class="head" d="{head}"/>{"".join(labels)}'


def _loop(x: float, y: float) -> str:
    line = f"M{x:.1f} {y + 7}h{HEAD}c{LOOP - 4} 0 {LOOP - 4} -14 0 -14"
    head = f"M{x:.1f} {y - 7}l{HEAD} -4v8z"
    return f'<path class="line" d="{line}"/><path class="head" d="{head}"/>'


def _box(text: str, kind: str, slot: Slot, width: float) -> str:
    return (
        f'<rect class="{kind}" x="{slot.x - width / 2:.1f}" y="{slot.row * ROW - HEIGHT / 2}" '
        f'width="{width:.1f}" height="{HEIGHT}" rx="{HEIGHT / 2 if kind == "terminal" else 4}"/>'
    ) + _text(text, kind, slot)


def _text(text: str, kind: str, slot: Slot) -> str:
    return f'<text class="{kind}" x="{slot.x:.1f}" y="{slot.row * ROW}">{escape(text)}</text>'
