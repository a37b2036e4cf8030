import threading
from collections import Counter

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, RetryPolicy

from agentpatterns import (
    Budget,
    MisuseError,
    make_map_reduce,
    make_tool_agent_subgraph,
    with_budget,
    with_recovery,
)
from agentpatterns.testing import ScriptedChatModel
from tests.budget.helpers import SOON
from tests.patterns.map_reduce.support import FEW, MANY, SOME, double, mapped, numbers
from tests.support import parent, reply, thread, user

SHAPES = pytest.mark.parametrize(("count", "batch_size"), [(FEW, 1), (SOME, 1), (MANY, 8)])
AT_ONCE = RetryPolicy(max_attempts=3, initial_interval=0, jitter=False)


def reciprocal(number):
    return 1 / number


@pytest.mark.parametrize(("count", "batch_size"), [(FEW, 1), (MANY, 1), (MANY, 8)])
def test_an_error_starts_no_further_item(run, count, batch_size):
    seen = []

    def mapper(item):
        seen.append(item)
        if len(seen) == 3:
            raise LookupError("third")

    with pytest.raises(LookupError, match="third"):
        mapped(run, mapper, range(count), max_concurrency=1, batch_size=batch_size)
    assert len(seen) == 3


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("count", [FEW, SOME])
def test_after_an_error_only_the_unfinished_items_run(run, count, durability):
    seen = []

    def mapper(item):
        seen.append(item)
        if len(seen) == count - 2:
            raise LookupError
        return item

    graph, config = (
        make_map_reduce(mapper, max_concurrency=1, checkpointer=InMemorySaver()),
        thread(),
    )
    with pytest.raises(LookupError):
        run(graph, numbers(count), config, durability=durability)
    assert run(graph, None, config)["result"] == list(range(count))
    assert len(seen) == count + 1


@SHAPES
def test_collected_errors_are_listed_by_index(run, count, batch_size):
    items = [0, *[1] * (count - 2), None]
    state = mapped(run, reciprocal, items, sum, on_error="collect", batch_size=batch_size)
    assert (state["result"], state["outcome"]["status"]) == (count - 2, "partial")
    first, last = state["outcome"]["errors"]
    assert first == {"index": 0, "type": "ZeroDivisionError", "message": "division by zero"}
    assert (last["index"], last["type"]) == (count - 1, "TypeError")


def test_the_reducer_runs_when_the_only_item_fails(run):
    state = mapped(run, reciprocal, [0], len, on_error="collect")
    assert (state["result"], state["outcome"]["status"]) == (0, "failed")
    assert [error["index"] for error in state["outcome"]["errors"]] == [0]


def test_an_enclosing_pattern_can_handle_an_items_error(run):
    graph = with_recovery(make_map_reduce(reciprocal), on_error="Sorry.")
    assert reply(run(graph, {**numbers(3), **user("go")})) == "Sorry."


@pytest.mark.parametrize("fan_in", [None, 2])
def test_a_reducers_error_is_not_collected(run, fan_in):
    with pytest.raises(TypeError):
        mapped(run, double, range(5), reciprocal, on_error="collect", fan_in=fan_in)


@pytest.mark.parametrize("batch_size", [1, 4])
def test_only_transient_errors_are_retried_and_only_for_their_item(run, batch_size):
    attempts = Counter()

    def mapper(item):
        attempts[item] += 1
        if item == "down" or (item == "flaky" and attempts[item] == 1):
            raise ConnectionError
        return {"fine": 1, "flaky": 2}[item]

    items = ["fine", "flaky", "down", "wrong"]
    options = {"retry_policy": AT_ONCE, "on_error": "collect", "batch_size": batch_size}
    assert mapped(run, mapper, items, **options)["result"] == [1, 2]
    assert attempts == {"fine": 1, "flaky": 2, "down": 3, "wrong": 1}


def budgeted(run, graph, items, **limits):
    state = run(with_budget(graph, Budget(**limits)), {"items": items, **user("go")})
    return state["result"], state["outcomes"]["step"]


@pytest.mark.parametrize(
    ("count", "batch_size", "fan_in"), [(FEW, 1, None), (MANY, 1, 2), (MANY, 8, None)]
)
def test_a_spent_budget_keeps_and_reduces_what_finished(run, count, batch_size, fan_in):
    model = ScriptedChatModel(lambda seen: "x")
    options = {"on_error": "collect", "batch_size": batch_size, "fan_in": fan_in}
    graph = make_map_reduce(lambda n: len(model.invoke("hi").text), sum, **options)
    result, ended = budgeted(run, graph, list(range(count)), model_calls=5)
    assert (result, len(model.requests)) == (5, 5)
    assert (ended["status"], ended["reason"], ended["errors"]) == ("exhausted", "model_calls", [])
    assert len(set(ended["unfinished"])) == count - 5


def test_a_pattern_that_the_budget_stopped_gives_no_value(run):
    graph = make_map_reduce(make_tool_agent_subgraph(ScriptedChatModel(lambda seen: "Yes."), []))
    states, ended = budgeted(run, graph, [user("Open?")] * 5, model_calls=3)
    assert ([reply(state) for state in states], len(ended["unfinished"])) == (["Yes."] * 3, 2)


@pytest.mark.parametrize("fan_in", [None, 2])
def test_the_values_are_kept_if_the_budget_stops_the_reducer(run, fan_in):
    model = ScriptedChatModel([])
    graph = make_map_reduce(double, lambda values: model.invoke("Sum up."), fan_in=fan_in)
    result, ended = budgeted(run, graph, [1, 2, 3], model_calls=0)
    assert (result, ended["status"], ended["unreduced"]) == (None, "exhausted", [2, 4, 6])


@pytest.mark.parametrize(("count", "batch_size"), [(4, 1), (40, 1), (40, 20)])
def test_a_deadline_keeps_what_finished(run, clock, count, batch_size):
    begun, released = threading.Semaphore(0), threading.Event()

    def mapper(number):
        if number == 2:
            # There are two slots, so when two others have begun, one has finished.
            assert all(begun.acquire(timeout=20) for _ in range(2))
            clock.advance(SOON)
            released.wait(20)
        begun.release()
        return number

    graph = make_map_reduce(mapper, batch_size=batch_size, max_concurrency=2)
    try:
        result, ended = budgeted(run, graph, list(range(count)), seconds=SOON)
    finally:
        released.set()
    assert (ended["status"], ended["reason"]) == ("exhausted", "seconds")
    assert 2 in ended["unfinished"]
    assert result == [n for n in range(count) if n not in ended["unfinished"]] != []


@SHAPES
def test_a_mappers_command_to_its_parent_is_an_error_and_not_a_missing_value(count, batch_size):
    leaves = parent(leave=lambda state: Command(graph=Command.PARENT, goto="elsewhere"))
    graph = make_map_reduce(leaves, batch_size=batch_size, on_error="collect")
    with pytest.raises(MisuseError, match=r"'mapper'.*Command\.PARENT"):
        graph.invoke({"items": [user("Hi")] * count})
