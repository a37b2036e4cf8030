"""What the map relies on to run many tasks of one node."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import current_thread

import pytest
from langchain_core.messages import AIMessage
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.errors import GraphDrained
from langgraph.func import task
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import Command, interrupt

from agentpatterns._base.errors import can_handle
from agentpatterns._base.scope import using
from agentpatterns._core.limits.visibility import keep_off_stream
from agentpatterns._langgraph.fan_out import (
    after_its_siblings,
    asking_again,
    cache_in_reach,
    cache_namespace,
    durability_of,
    memory_of_run,
    never_resumed,
    on_behalf_of,
    place_of,
    taking_over,
)
from agentpatterns._langgraph.tasks import checkpointer_of, passed_on_to_tasks
from tests.support import parent, thread, user


def test_a_nested_task_reaches_the_roots_cache_and_memory():
    seen = []
    inner = parent(inner=lambda state: seen.append((cache_in_reach(), memory_of_run())))
    graph = parent(first=inner, second=inner).builder.compile(cache=(cache := InMemoryCache()))
    graph.invoke(user("Hi"))
    assert seen[0][0] is cache
    assert seen[0][1] is seen[1][1]

    cache.set({(key := (cache_namespace("first"), "key")): ("value", None)})
    graph.clear_cache()
    assert cache.get([key]) == {}


def test_a_task_can_carry_on_a_graph_that_an_ended_task_began():
    def in_a_row(nodes):
        builder = StateGraph(MessagesState).add_sequence(nodes)
        return builder.set_entry_point(next(iter(builder.nodes)))

    steps, places = [], []
    nodes = [
        ("one", lambda state: steps.append(1)),
        ("two", lambda state: 1 // len(places) and None),
    ]
    inner = in_a_row(nodes).compile()

    def begin(state, config):
        with pytest.raises(ZeroDivisionError):
            inner.invoke(state)
        places.append(place_of(config))

    def carry_on(state, config):
        with using(taking_over(places[0], config)):
            inner.invoke(state)

    in_a_row([begin, carry_on]).compile(InMemorySaver()).invoke(user("Hi"), thread())
    assert steps == [1]


def test_work_in_a_helper_graph_gets_the_outer_stream_and_durability_and_a_pool_for_tasks():
    def outer(state, config):
        outer_config = config

        def inner(state, config):
            with using(own := on_behalf_of(outer_config, config, pool)):
                name = task(lambda: current_thread().name, name="name")().result()
                get_stream_writer()([durability_of(config), durability_of(own), name])

        parent(inner=inner).invoke(state, durability="exit")

    graph = parent(outer=outer, checkpointer=InMemorySaver())
    with ThreadPoolExecutor(1, "pool") as pool:
        events = list(graph.stream(user("hi"), thread(), stream_mode="custom", durability="sync"))
    assert events == [["exit", "sync", "pool_0"]]


def test_work_that_is_never_resumed_finds_no_saver_answer_or_task_result():
    calls = []

    def node(state, config):
        with using(own := never_resumed(passed_on_to_tasks(config))):
            task(lambda: calls.append(checkpointer_of(own)))().result()
            interrupt("go on?")

    graph, config = parent(node=node, checkpointer=InMemorySaver()), thread()
    graph.invoke(user("hi"), config)
    assert "__interrupt__" in graph.invoke(Command(resume="yes"), config)
    assert calls == [None, None]


def test_another_attempt_gets_the_answers_of_the_first():
    def node(state, config):
        first = interrupt("go on?")
        with using(asking_again(config)):
            return {"messages": [first + interrupt("go on?")]}

    graph, config = parent(node=node, checkpointer=InMemorySaver()), thread()
    graph.invoke(user("hi"), config)
    assert graph.invoke(Command(resume="yes"), config)["messages"][-1].text == "yesyes"


def test_a_drained_task_stays_due_and_hides_no_siblings_error(run):
    def raising(error):
        def node(state):
            raise error

        return node

    nodes = {f"drained_{n}": raising(GraphDrained()) for n in range(5)}
    graph, config = (
        parent(checkpointer=InMemorySaver(), failed=raising(KeyError()), **nodes),
        thread(),
    )
    with pytest.raises(KeyError):
        run(graph, user("hi"), config)
    assert set(nodes) <= set(graph.get_state(config).next)


def test_an_error_can_wait_until_its_queued_siblings_are_saved():
    def failing(state):
        marks.enter_context(after_its_siblings(error))
        raise error

    error, siblings = KeyError(), {f"sibling_{n}": lambda state: time.sleep(0.01) for n in range(5)}
    graph, config = parent(checkpointer=InMemorySaver(), failing=failing, **siblings), thread()
    with ExitStack() as marks, pytest.raises(KeyError):
        graph.invoke(user("hi"), {**config, "max_concurrency": 1})
    assert graph.get_state(config).next == ("failing",)
    assert can_handle(error)


def test_the_messages_stream_passes_over_what_it_believes_it_has_seen():
    def node(state):
        keep_off_stream(hidden := AIMessage("hidden"))
        return {"messages": [hidden, AIMessage("shown")]}

    stream = parent(node=node).stream(user("hi"), stream_mode="messages")
    assert [message.text for message, _ in stream] == ["shown"]
