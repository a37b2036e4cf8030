"""Finishing a job after some of its items have failed."""

import threading
from collections import Counter

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import RetryPolicy

from agentpatterns import (
    AgentPatternsError,
    make_approval_gate,
    make_map_reduce,
    make_pipeline,
    pending_approvals,
    resolve_approval,
    with_recovery,
)
from tests.patterns.map_reduce.support import FEW, MANY, SOME, Service, numbers, streamed
from tests.support import reply, thread, user

AT_ONCE = RetryPolicy(max_attempts=2, initial_interval=0, jitter=False)


def limited(mapper, reducer=None, **options):
    options = {"max_failures": 2, "max_concurrency": 1, **options}
    saver = InMemorySaver()
    return make_map_reduce(mapper, reducer, on_error="collect", checkpointer=saver, **options)


def test_the_error_names_its_item_and_a_resume_gives_that_all_its_attempts(run):
    service, config = Service(down_for={2}), thread()
    graph = make_map_reduce(service, retry_policy=AT_ONCE, checkpointer=InMemorySaver())
    for input in (numbers(4), None):
        with pytest.raises(ConnectionError, match="index 2"):
            run(graph, input, config)
    assert service.calls[2] == 4


def test_a_resume_that_fails_early_keeps_the_values_of_later_items(run):
    service, config, far_on = Service(down_for={0, 1, 2}), thread(), threading.Event()

    def mapper(item):
        if item == 600:
            far_on.set()
        elif item in service.down_for:
            far_on.wait(30)
        return service(item)

    graph = limited(mapper, max_concurrency=4)
    for input in (numbers(700), None):
        with pytest.raises(ConnectionError):
            run(graph, input, config)
    service.down_for = set()
    assert run(graph, None, config)["result"] == list(range(700))
    assert {item for item, calls in service.calls.items() if calls > 1} == {0, 1, 2}


@pytest.mark.parametrize(("count", "batch_size"), [(FEW, 1), (MANY, 1), (SOME, 4)])
def test_too_many_failures_end_the_run_and_a_resume_runs_only_what_is_left(run, count, batch_size):
    service, config = Service(down_for=set(range(1, count, 2))), thread()
    graph = limited(service, batch_size=batch_size)
    for input, failures in ((numbers(count), 3), (None, 6)):
        with pytest.raises(ConnectionError, match="max_failures=2"):
            run(graph, input, config)
        assert sum(service.calls[n] for n in service.down_for) == failures

    service.down_for = set()
    events = streamed(run, graph, None, config, stream_mode="custom")
    state = graph.get_state(config).values
    assert (state["result"], state["outcome"]["status"]) == (list(range(count)), "ok")
    assert service.calls.total() == count + 6
    assert events[-1] == {"type": "map_progress", "done": count, "total": count}


def test_failures_within_the_limit_are_collected(run):
    state = run(limited(Service(down_for={0, 3}), sum, fan_in=2), numbers(5), thread())
    assert (state["result"], state["outcome"]["status"]) == (7, "partial")
    assert state["outcome"]["errors"][0] == {"index": 0, "type": "ConnectionError", "message": "0"}


@pytest.mark.parametrize("count", [3, 34])
@pytest.mark.parametrize("options", [{"max_failures": 1, "on_error": "collect"}, {}])
def test_a_graph_that_failed_carries_on_from_its_finished_steps(run, count, options):
    service, drafted, config = Service(down_for={"0", "1"}), Counter(), thread()
    steps = {
        "draft": lambda state: drafted.update([state["messages"][0].text]),
        "send": lambda state: service(state["messages"][0].text),
    }
    graph = make_map_reduce(
        make_pipeline(steps), max_concurrency=1, checkpointer=InMemorySaver(), **options
    )
    for input in ({"items": [user(str(n)) for n in range(count)]}, None):
        with pytest.raises(ConnectionError):
            run(graph, input, config)
    service.down_for = set()
    assert list(map(reply, run(graph, None, config)["result"])) == list(map(str, range(count)))
    assert set(drafted.values()) == {1}


@pytest.mark.parametrize("count", [1, 34])
def test_a_graph_that_is_carried_on_may_ask_for_approval(count):
    service, config = Service(down_for={"0"}), thread()
    gate = make_approval_gate("Paid.", when=lambda state: state["messages"][0].text == "0")
    steps = {"check": lambda state: service(state["messages"][0].text), "pay": gate}
    graph = limited(make_pipeline(steps), max_failures=0)
    with pytest.raises(ConnectionError):
        graph.invoke({"items": [user(str(n)) for n in range(count)]}, config)
    service.down_for = set()
    graph.invoke(None, config)
    [request] = pending_approvals(graph, config)
    state = resolve_approval(graph, config, request.id, {"type": "approve"})
    assert list(map(reply, state["result"])) == ["Paid."] * count


def test_a_graph_that_gave_up_counts_as_a_failure_and_starts_afresh(run):
    service, config = Service(down_for={"a"}), thread()
    step = with_recovery(lambda state: service(state["messages"][0].text), on_error="Sorry.")
    graph = limited(step, max_failures=0)
    with pytest.raises(AgentPatternsError, match="max_failures=0"):
        run(graph, {"items": [user("a"), user("b")]}, config)
    service.down_for = set()
    assert list(map(reply, run(graph, None, config)["result"])) == ["a", "b"]


def test_progress_has_failed_from_the_first_failure_on(run):
    graph = make_map_reduce(
        Service(down_for={1}), on_error="collect", max_concurrency=1, batch_size=3
    )
    events = streamed(run, graph, numbers(3), stream_mode="custom")
    assert [event.get("failed") for event in events] == [None, 1, 1]
