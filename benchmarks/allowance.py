"""What a shared allowance adds to a model call, after few and after many earlier runs."""

import shutil
import tempfile
from functools import partial
from pathlib import Path

from langgraph.store.sqlite import SqliteStore

from agentpatterns import Budget, with_budget
from agentpatterns.testing import ScriptedChatModel
from benchmarks.harness import side_by_side
from benchmarks.report import Report, Row

FEW, MANY = 10, 10_000
RUNS, CALLS = 20, 5
LIMITS = {"model_calls": 10**6, "tokens": 10**9}
QUESTION = {"messages": "Hi"}

METHOD = f"""
A customer's allowance limits calls and tokens, in a `SqliteStore` on a file that is not synced to
disk. Each earlier run made one call of a scripted model. Figures are for one call, averaged over
{RUNS} further runs of {CALLS} calls. The counter reads a number from the store, checks it, and
writes it back after the call. It is as cheap as a stored limit can be, but runs that overlap
overspend it and lose each other's counts.
"""


def model():
    return ScriptedChatModel(lambda messages: "Hello.", strict=False, usage=(100, 10))


def asks(calls):
    chat = model()
    return lambda state: [chat.invoke("Hi").text for _ in range(calls)][-1]


def shared(store, calls=CALLS):
    budget = Budget(**LIMITS, per=lambda state: "asha")
    return with_budget(asks(calls), budget, name="monthly", store=store)


def per_turn(store):
    return with_budget(asks(CALLS), Budget(**LIMITS), store=store)


def with_a_counter(store):
    chat = model()

    def step(state):
        for _ in range(CALLS):
            item = store.get(("spent",), "asha")
            if (calls := item.value["calls"] if item else 0) < LIMITS["model_calls"]:
                reply = chat.invoke("Hi").text
                store.put(("spent",), "asha", {"calls": calls + 1})
        return reply

    return with_budget(step, Budget(**LIMITS), store=store)


def set_up(store):
    store.conn.execute("PRAGMA synchronous = OFF")
    store.setup()
    return store


def further_runs(build, history, trial):
    path = shutil.copy(history, trial.folder)
    graph = build(set_up(trial.enter_context(SqliteStore.from_conn_string(path))))
    with trial.measured():
        return [graph.invoke(QUESTION)["outcome"]["usage"]["model_calls"] for _ in range(RUNS)]


def run():
    with tempfile.TemporaryDirectory() as folder:
        short, long = Path(folder, "short.db"), Path(folder, "long.db")
        for path, runs in ((short, FEW), (long, MANY)):
            with SqliteStore.from_conn_string(str(path)) as store:
                graph = shared(set_up(store), calls=1)
                for _ in range(runs):
                    graph.invoke(QUESTION)
        contenders = [(shared, short), (shared, long), (per_turn, short), (with_a_counter, short)]
        figures = side_by_side(*(partial(further_runs, *c) for c in contenders), repeats=7)
    few, many, turn, counter = (figure.cpu / (RUNS * CALLS) for figure in figures)
    after_few, after_many = (f"A call after {runs:,} runs" for runs in (FEW, MANY))
    rows = [
        Row(after_few, "a budget per turn", "CPU", few, turn),
        Row(after_many, "a budget per turn", "CPU", many, turn),
        Row(after_many, "the same with a counter in the store", "CPU", many, counter),
        Row(after_many, f"the same after {FEW} runs", "CPU", many, few, at_most=1.3),
    ]
    return Report("Shared allowance", METHOD, rows)
