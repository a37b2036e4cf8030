import multiprocessing
import operator
import os
import threading
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from agentpatterns import Budget, make_map_reduce, make_pipeline, with_budget
from agentpatterns.testing import ScriptedChatModel
from tests.patterns.map_reduce.support import Crowd, mapped, numbers
from tests.support import thread, user


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture
def threads():
    with ThreadPoolExecutor(8, "the-users") as pool:
        yield pool


def test_the_cap_holds_on_a_larger_pool(run, threads):
    crowd = Crowd(3)

    def mapper(item):
        return crowd.block(threading.current_thread().name)

    names = mapped(run, mapper, range(9), executor=threads, max_concurrency=3)["result"]
    assert ({name.partition("_")[0] for name in names}, crowd.peak) == ({"the-users"}, 3)


def test_a_mapper_on_threads_may_pause(run, threads):
    graph = make_map_reduce(interrupt, executor=threads, checkpointer=InMemorySaver())
    run(graph, numbers(1), config := thread())
    assert run(graph, Command(resume="yes"), config)["result"] == ["yes"]


def test_a_budget_meters_a_mapper_on_threads(run, threads):
    model = ScriptedChatModel(lambda seen: "x")
    graph = with_budget(make_map_reduce(model, executor=threads), Budget(model_calls=2))
    assert len(run(graph, {"items": list("abcd")})["result"]) == len(model.requests) == 2


@pytest.mark.parametrize("batch_size", [1, 2])
def test_processes_give_values_and_errors(run, processes, batch_size):
    options = {"executor": processes, "on_error": "collect", "batch_size": batch_size}
    state = mapped(run, operator.call, [os.getpid, "x", os.getpid], **options)
    assert state["result"] == [processes.submit(os.getpid).result()] * 2
    assert [(e["index"], e["type"]) for e in state["outcome"]["errors"]] == [(1, "TypeError")]


class Refused(Exception):
    def __init__(self, message, *, status_code):
        super().__init__(message)
        self.status_code, self.lock = status_code, threading.Lock()


def refuse(kind):
    class Local(LookupError):
        pass

    if kind:
        raise Refused("slow down", status_code=429) if kind == "keywords" else Local("not here")


def test_an_error_that_cannot_be_pickled_costs_only_its_item(run, processes):
    state = mapped(run, refuse, ["keywords", "local", None], executor=processes, on_error="collect")
    errors = [(error["type"], error["message"]) for error in state["outcome"]["errors"]]
    assert (state["result"], errors) == ([None], [("Refused", "slow down"), ("Local", "not here")])
    with pytest.raises(Refused) as raised:
        mapped(run, refuse, ["keywords"], executor=processes)
    assert raised.value.status_code == 429


def test_items_that_an_executor_never_ran_are_not_listed_as_failed(run, threads):
    threads.shutdown()
    with pytest.raises(BrokenExecutor, match="shutdown"):
        mapped(run, abs, range(3), executor=threads, on_error="collect")


async def asynchronous(item):
    return item


@pytest.mark.parametrize(
    ("mapper", "message"),
    [
        (lambda item: item, "top level of a module"),
        (make_pipeline({"step": "Hello."}), "builds the graph"),
        (asynchronous, "is async"),
        (lambda item, runtime: item, "takes runtime"),
    ],
)
def test_a_mapper_that_cannot_be_sent_is_refused_at_build(processes, mapper, message):
    with pytest.raises(TypeError, match=message):
        make_map_reduce(mapper, executor=processes)


def test_a_graph_runs_on_threads(run, threads):
    [state] = mapped(run, make_pipeline({"step": "Hello."}), [user("Hi")], executor=threads)[
        "result"
    ]
    assert (len(state["messages"]), state["outcome"]["status"]) == (2, "ok")
