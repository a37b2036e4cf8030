"""A benchmark's results, as a Markdown table and a plot."""

import math
import os
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

_SECONDS = ("CPU", "time")
_BYTES = ("bytes stored", "peak memory")


@dataclass(frozen=True)
class Row:
    """One comparison, in which less is better.

    Attributes:
        measure: `"CPU"` and `"time"` are in seconds, `"bytes stored"` and `"peak memory"` in
            bytes. Anything else is a count.
        at_most: The target for `ours / theirs`: `1 / 3` asks for three times less.
        below: A ratio that `ours / theirs` must stay strictly under.
        limit: A target for `ours` itself.
    """

    work: str
    against: str
    measure: str
    ours: float
    theirs: float
    at_most: float | None = None
    below: float | None = None
    limit: float | None = None

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs if self.theirs else math.inf if self.ours else 1.0

    @property
    def met(self) -> bool | None:
        """Whether the target is met, or None if the row has none."""
        if self.at_most is not None:
            return self.ratio <= self.at_most
        if self.below is not None:
            return self.ratio < self.below
        return None if self.limit is None else self.ours <= self.limit

    def cells(self) -> list[str]:
        figures = [self._amount(self.ours), self._amount(self.theirs), _times(self.ratio)]
        verdict = {True: "yes", False: "**no**", None: ""}[self.met]
        return [self.work, self.against, self.measure, *figures, self._target(), verdict]

    def _target(self) -> str:
        if self.at_most is not None:
            return f"at most {_times(self.at_most)}"
        if self.below is not None:
            return f"under {_times(self.below)}"
        return "" if self.limit is None else f"at most {self._amount(self.limit)}"

    def _amount(self, value: float) -> str:
        if self.measure in _SECONDS:
            return f"{value:.3g} s" if value >= 0.9995 else f"{value * 1e3:.3g} ms"
        if self.measure in _BYTES:
            return f"{value / 1e6:,.2f} MB" if value >= 1e6 else f"{value / 1e3:.1f} kB"
        return f"{value:,.0f}"


@dataclass(frozen=True)
class Plot:
    """Lines of `{x: y}` by label, drawn to `docs/assets/bench-<name>.svg`."""

    name: str
    x_label: str
    y_label: str
    lines: Mapping[str, Mapping[float, float]]
    logarithmic: bool = False

    def save(self, folder: Path) -> None:
        figure = Figure(figsize=(6.4, 3.8), layout="constrained")
        axes = figure.subplots()
        for label, points in self.lines.items():
            axes.plot(list(points), list(points.values()), marker="o", label=label)
        axes.set(xlabel=self.x_label, ylabel=self.y_label)
        if self.logarithmic:
            axes.set(xscale="log", yscale="log")
            measured = sorted({x for points in self.lines.values() for x in points})
            axes.set_xticks(measured, [f"{x:,}" for x in measured])
            axes.set_xticks([], minor=True)
            axes.yaxis.set_major_formatter("{x:g}")
        else:
            axes.set_ylim(bottom=0)
            axes.locator_params(axis="x", integer=True)
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
        with mpl.rc_context({"svg.hashsalt": self.name, "svg.fonttype": "none"}):
            figure.savefig(folder / f"bench-{self.name}.svg", metadata={"Date": None})


@dataclass(frozen=True)
class Report:
    """`method` is Markdown that says what was run, so that a reader could do it again."""

    title: str
    method: str
    rows: Sequence[Row]
    plots: Sequence[Plot] = ()

    def markdown(self, name: str) -> str:
        header = ["Work", "Against", "Measure", "Ours", "Theirs", "Ratio", "Target", "Met"]
        rule = ["---"] * 3 + ["---:"] * 3 + ["---"] * 2
        lines = [header, rule, *(row.cells() for row in self.rows)]
        table = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
        source = (
            f"From `python -m benchmarks {name}` on {_machine()}. The ratio is ours over theirs, "
            "so above 1 we lose. Contenders take turns in one run and must give the same answer. "
            "Times are medians of three runs or more."
        )
        return "\n\n".join([f"## {self.title}", table, self.method.strip(), source]) + "\n"


def _times(ratio: float) -> str:
    return f"1/{1 / ratio:.3g}" if 0 < ratio < 0.4 else f"{ratio:.2f}"


def _machine() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    processor = next(models, platform.processor() or platform.machine())
    return (
        f"{os.cpu_count()} cores of {processor}, with {platform.system()}, "
        f"Python {platform.python_version()} and LangGraph {version('langgraph')}"
    )
