"""Measuring contenders side by side.

A benchmark is a module of this package with a function `run()` that returns a `report.Report`:

    def ours(trial):
        graph = make_something(checkpointer=trial.saver())  # set-up is not measured
        with trial.measured():
            return graph.invoke(input, trial.config)["answer"]

    def run():
        a, b = side_by_side(ours, by_hand)
        rows = [Row("The work", "by hand", "CPU", a.cpu, b.cpu, at_most=1.5)]
        return Report("Title", "What was run, and how.", rows)
"""

import gc
import sqlite3
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from langgraph.checkpoint.sqlite import SqliteSaver

_STORED = """
    SELECT (SELECT total(length(checkpoint) + length(metadata)) FROM checkpoints)
         + (SELECT total(length(value)) FROM writes)
"""


@dataclass(frozen=True)
class Figures:
    """What the measured part of a trial took.

    Attributes:
        cpu: Seconds of processor time, over all threads of this process.
        wall: Seconds on the clock.
        stored: Bytes of checkpoints and writes added to the trial's savers.
        counts: Whatever else the contender put in `trial.counts`.
    """

    cpu: float
    wall: float
    stored: float
    counts: dict[str, float]


class Trial(ExitStack):
    """One run of one contender, with a folder and a thread of its own."""

    def __init__(self) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.config: Any = {"configurable": {"thread_id": "benchmark"}}
        self.counts: dict[str, float] = {}
        self.cpu = self.wall = self.stored = 0.0
        self._savers: list[SqliteSaver] = []

    def saver(self) -> SqliteSaver:
        """A checkpointer on a new SQLite file."""
        path = self.folder / f"{len(self._savers)}.db"
        connection = self.enter_context(closing(sqlite3.connect(path, check_same_thread=False)))
        self._savers.append(saver := SqliteSaver(connection))
        saver.setup()
        return saver

    @contextmanager
    def measured(self) -> Iterator[None]:
        """Add what the block takes to this trial's figures."""
        gc.collect()
        stored, wall, cpu = self._stored(), time.perf_counter(), time.process_time()
        yield
        self.cpu += time.process_time() - cpu
        self.wall += time.perf_counter() - wall
        self.stored += self._stored() - stored

    def _stored(self) -> float:
        return sum(saver.conn.execute(_STORED).fetchone()[0] for saver in self._savers)


Contender = Callable[[Trial], Any]
"""Does the work inside `trial.measured()`, and returns its answer."""


def side_by_side(*contenders: Contender, repeats: int = 3) -> list[Figures]:
    """Each contender's medians. They take turns, and must all give the same answer."""
    if repeats < 3:
        raise ValueError("A median needs three runs or more.")
    trials: list[list[Trial]] = [[] for _ in contenders]
    for round in range(repeats):
        # Whoever goes first pays for cold caches, so the order turns round.
        order = sorted(range(len(contenders)), reverse=bool(round % 2))
        answers = []
        for position in order:
            with Trial() as trial:
                answers.append(contenders[position](trial))
            trials[position].append(trial)
        for position, answer in zip(order, answers, strict=True):
            if answer is None or answer != answers[0]:
                raise AssertionError(
                    f"Contender {position} answered {answer!r:.200}, "
                    f"and contender {order[0]} {answers[0]!r:.200}."
                )
    return [_medians(own) for own in trials]


def peak_memory(contender: Contender) -> int:
    """The most bytes that Python had allocated at once, in a run of its own: tracing is slow."""
    with Trial() as trial:
        gc.collect()
        tracemalloc.start()
        try:
            contender(trial)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


def _medians(trials: list[Trial]) -> Figures:
    if not all(trial.wall for trial in trials):
        raise AssertionError("A contender did nothing inside `with trial.measured():`.")
    median = statistics.median
    return Figures(
        cpu=median(trial.cpu for trial in trials),
        wall=median(trial.wall for trial in trials),
        stored=median(trial.stored for trial in trials),
        counts={name: median(t.counts[name] for t in trials) for name in trials[0].counts},
    )
