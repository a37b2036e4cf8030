"""Place a small directed graph in rows, from top to bottom, with few crossings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import accumulate, pairwise
from statistics import fmean

GAP = 18
SWEEPS = 12


@dataclass(frozen=True)
class Edge:
    source: str
    target: str
    label: str = ""


@dataclass(eq=False)
class Slot:
    """Room in a row, for a node or for an edge that passes through. `x` is its middle."""

    row: int
    width: float
    x: float = 0
    above: list["Slot"] = field(default_factory=list)
    below: list["Slot"] = field(default_factory=list)


def lay_out(
    widths: Mapping[str, float], edges: Mapping[Edge, float]
) -> tuple[dict[str, Slot], dict[Edge, list[Slot]]]:
    """Each node's slot, and each edge's slots from source to target.

    `edges` gives the width of each one's label. None may lead from a node to itself.
    """
    downward = _point_down(list(widths), list(edges))
    nodes = {name: Slot(row, widths[name]) for name, row in _rows(list(widths), downward).items()}
    paths = {}
    for edge, (top, bottom) in downward.items():
        between = [Slot(row, 0) for row in range(nodes[top].row + 1, nodes[bottom].row)]
        if edge.label:
            between[len(between) // 2].width = edges[edge]
        path = [nodes[top], *between, nodes[bottom]]
        for upper, lower in pairwise(path):
            upper.below.append(lower)
            lower.above.append(upper)
        paths[edge] = path if top == edge.source else path[::-1]
    passing = [slot for path in paths.values() for slot in path[1:-1]]
    _arrange([*(nodes[name] for name in widths), *passing])
    return nodes, paths


def _point_down(names: Sequence[str], edges: Sequence[Edge]) -> dict[Edge, tuple[str, str]]:
    """Each edge's upper and lower end. One that closes a loop is turned round."""
    ends: dict[Edge, tuple[str, str]] = {}

    def visit(trail: list[str]) -> None:
        for edge in edges:
            if edge.source != trail[-1] or edge in ends:
                continue
            if edge.target in trail:
                ends[edge] = (edge.target, edge.source)
            else:
                ends[edge] = (edge.source, edge.target)
                visit([*trail, edge.target])

    for name in names:
        visit([name])
    return ends


def _rows(names: Sequence[str], downward: Mapping[Edge, tuple[str, str]]) -> dict[str, int]:
    """Each node goes just below the lowest that leads to it, with a row between for a label."""
    drops: dict[str, dict[str, int]] = {name: {} for name in names}
    for edge, (top, bottom) in downward.items():
        drops[bottom][top] = max(drops[bottom].get(top, 1), 2 if edge.label else 1)
    rows: dict[str, int] = {}
    for name in TopologicalSorter(drops).static_order():
        rows[name] = max((rows[top] + drop for top, drop in drops[name].items()), default=0)
    return rows


def _arrange(slots: Sequence[Slot]) -> None:
    """Sweep down and up, moving each slot towards its neighbours in the row before."""
    by_row = defaultdict(list)
    for slot in slots:
        by_row[slot.row].append(slot)
    rows = [by_row[number] for number in sorted(by_row)]
    for row in rows:
        _pack(row, dict.fromkeys(row, 0))
    for _ in range(SWEEPS):
        for side, ordered in (("above", rows), ("below", rows[::-1])):
            for row in ordered:
                wanted = {slot: fmean(n.x for n in getattr(slot, side) or [slot]) for slot in row}
                row.sort(key=wanted.__getitem__)
                _pack(row, wanted)
    for row in rows[::-1] * SWEEPS:  # the order is settled; this straightens the edges
        _pack(row, {slot: fmean(n.x for n in slot.above + slot.below or [slot]) for slot in row})


def _pack(row: Sequence[Slot], wanted: Mapping[Slot, float]) -> None:
    """Put the slots as near to where they are wanted as their order and widths allow."""
    distances = ((left.width + right.width) / 2 + GAP for left, right in pairwise(row))
    offsets = list(accumulate(distances, initial=0))
    runs: list[list[float]] = []  # slots that touch, and so move as one
    for slot, offset in zip(row, offsets, strict=True):
        runs.append([wanted[slot] - offset])
        while len(runs) > 1 and fmean(runs[-2]) > fmean(runs[-1]):
            runs[-2:] = [runs[-2] + runs[-1]]
    shifts = (fmean(run) for run in runs for _ in run)
    for slot, offset, shift in zip(row, offsets, shifts, strict=True):
        slot.x = offset + shift
