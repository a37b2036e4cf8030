"""The map on a Dask cluster of worker processes, on loopback.

Tracing works through callbacks, which do not cross to another process: a trace has each item's
task, and none of the calls that a worker makes. A budget sends a share along with each item.
"""

import os
import signal
import threading
import uuid
from functools import partial

import pytest
from distributed import Client, LocalCluster
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from agentpatterns import Budget, make_map_reduce, make_tool_agent_subgraph, with_budget
from agentpatterns.testing import ScriptedChatModel
from tests.budget.programs import calls_made, counting_model
from tests.support import reply, thread, user


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None}
    http = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, scheduler_kwargs=http, **options
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def on_dask(client):
    """Dask's default executor, which merges calls that look alike."""
    return partial(make_map_reduce, executor=client.get_executor())


def where(item):
    return [item, os.getpid(), uuid.uuid4().hex]


def ask(question):
    agent = make_tool_agent_subgraph(ScriptedChatModel([question.upper()]), [])
    return reply(agent.invoke(user(question)))


@pytest.mark.parametrize("batch_size", [1, 8])
def test_equal_items_are_each_a_call_in_another_process(run, on_dask, batch_size):
    values = run(on_dask(where, batch_size=batch_size), {"items": ["same"] * 40})["result"]
    items, processes, calls = map(set, zip(*values, strict=True))
    assert (items, len(calls)) == ({"same"}, 40)
    assert os.getpid() not in processes


def test_an_item_that_looks_like_a_dask_task_stays_data(on_dask):
    items = [(len, "abc"), [(len, "abc")]]
    assert on_dask(lambda item: item).invoke({"items": items})["result"] == items


def test_a_workers_error_is_collected_under_its_own_type(run, on_dask):
    state = run(on_dask(lambda n: 1 / n, on_error="collect"), {"items": [1, 0, 2]})
    assert state["result"] == [1, 0.5]
    assert [(e["index"], e["type"]) for e in state["outcome"]["errors"]] == [
        (1, "ZeroDivisionError")
    ]


def test_a_worker_that_is_killed_midway_loses_no_item(client, on_dask, tmp_path):
    victim = tmp_path / "victim"

    def mapper(number):
        if number == 20 and not victim.exists():
            victim.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return 2 * number

    graph = on_dask(mapper, checkpointer=InMemorySaver())
    assert graph.invoke({"items": range(40)}, thread())["result"] == list(range(0, 80, 2))
    client.wait_for_workers(2)
    assert int(victim.read_text()) not in client.run(os.getpid).values()


@pytest.mark.parametrize("per", ["turn", "thread"])
def test_workers_never_pass_a_call_limit_and_each_call_is_counted(run, on_dask, tmp_path, per):
    def ask_twice(item):
        return [counting_model(tmp_path, lambda: "Well.").invoke("hi").text for _ in range(2)]

    budget, store = Budget(model_calls=41, per=per), InMemoryStore()
    graph = with_budget(on_dask(ask_twice), budget, name="job", store=store)
    ended = run(graph, {"items": range(60)}, thread())["outcome"]
    assert ended["reason"] == "model_calls"
    assert 30 <= calls_made(tmp_path) == ended["usage"]["model_calls"] <= 41


def test_a_budget_sees_a_workers_time(run, on_dask):
    graph = on_dask(lambda seconds: threading.Event().wait(seconds), max_concurrency=1)
    state = run(with_budget(graph, Budget(seconds=0.5)), {"items": [1, 1, 1]})
    assert (state["outcome"]["reason"], state["result"]) == ("seconds", [])


def test_a_trace_has_each_items_task_and_nothing_below_it(on_dask):
    tracer = RunCollectorCallbackHandler()
    on_dask(ask).invoke({"items": ["a", "b"]}, {"callbacks": [tracer]})
    [root] = tracer.traced_runs
    tasks = [run for run in root.child_runs if run.name == "map"]
    assert sorted(task.inputs["items"] for task in tasks) == [["a"], ["b"]]
    assert [task.child_runs for task in tasks] == [[], []]


def test_a_compiled_graph_is_refused_with_the_fix(on_dask):
    with pytest.raises(TypeError, match="function that builds the graph"):
        on_dask(make_tool_agent_subgraph(ScriptedChatModel([]), []))
