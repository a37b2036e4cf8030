"""Canaries: each test names what a new LangGraph must still do for `_core/engine/graphs.py`."""

import operator
from typing import Annotated, TypedDict

import pytest
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph._internal._config import ensure_config
from langgraph.config import get_config
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime, get_runtime
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Send, interrupt

from agentpatterns import make_pipeline
from agentpatterns._base.flow import refuses_sync_call
from agentpatterns._core.state.journal import JournalTap
from agentpatterns._langgraph.callbacks import feeds_messages_stream
from agentpatterns._langgraph.editing import waiting_tasks
from agentpatterns._langgraph.graphs import (
    DEFAULT_RECURSION_LIMIT,
    is_reserved_node_name,
    overwrite,
    runtime_setting,
    with_channel,
)
from agentpatterns._langgraph.savers import items_in_memory
from agentpatterns._langgraph.tasks import (
    calling_node,
    channels_of_caller,
    checkpointer_of,
    effective_config,
    read_state,
    was_sent,
)
from tests.support import parent, thread


class State(TypedDict):
    log: Annotated[list, operator.add]
    note: str


def inside_a_node(probe, config=None, **options):
    """What `probe(config)` gives in the node "inner", two graphs down."""
    seen = []
    inner = parent(State, inner=lambda state: seen.append(probe(get_config())))
    list(
        parent(State, outer=inner, **options).stream({"note": "n"}, config, stream_mode="messages")
    )
    return seen[0]


def test_checkpoint_ns_ends_with_the_calling_node():
    assert inside_a_node(calling_node) == "inner"
    assert calling_node(thread()) is None


def test_a_task_config_holds_the_saver(saver):
    assert inside_a_node(checkpointer_of, thread(), checkpointer=saver) is saver
    assert inside_a_node(checkpointer_of) is None


def test_a_task_config_reads_the_state_and_its_channels():
    assert inside_a_node(lambda config: read_state(config, ["note"])) == {"note": "n"}
    assert inside_a_node(channels_of_caller)["log"].operator is operator.add


def test_naming_a_thread_detaches_a_call_from_its_node():
    def detached(config):
        seen = []
        parent(State, a=lambda s: seen.append(get_config())).invoke({"note": ""}, thread())
        is_root = "|" not in seen[0]["configurable"]["checkpoint_ns"]
        return is_root, calling_node(effective_config(thread()))

    assert inside_a_node(detached) == (True, None)


def test_the_default_recursion_limit_is_known_and_marked():
    limit = ensure_config()["recursion_limit"]
    assert limit == DEFAULT_RECURSION_LIMIT
    assert type(limit) is not int


def test_one_handler_class_feeds_the_messages_stream():
    handlers = inside_a_node(lambda config: config["callbacks"].inheritable_handlers)
    assert [feeds_messages_stream(handler) for handler in handlers] == [True]


def test_sent_and_triggered_tasks_show_in_the_checkpoint_and_the_config(saver):
    def wait(state, config):
        interrupt(was_sent(config))

    builder = StateGraph(State).add_edge(START, "a").add_node("b", wait).add_node("c", wait)
    builder.add_node("a", lambda state: Command(goto=["b", Send("c", 1)]))
    config = thread()
    paused = builder.compile(saver).invoke({"note": ""}, config)
    assert sorted(pause.value for pause in paused["__interrupt__"]) == [False, True]
    assert waiting_tasks(saver.get_tuple(config).checkpoint) == ["b", Send("c", 1)]


def test_an_overwrite_may_be_a_plain_dict():
    graph = parent(State, a=lambda state: {"log": overwrite(["new"])})
    assert graph.invoke({"log": ["old"]})["log"] == ["new"]


def test_a_run_builds_its_channels_with_from_checkpoint():
    tap = JournalTap()
    with_channel(parent(State, a=lambda state: {"log": [2]}), "log", tap).invoke({"log": [1]})
    assert tap.entries == [1, 2]


def test_subgraphs_are_found_through_runnable_lambda_deps():
    inner = parent(State, a=lambda state: None)
    assert list(make_pipeline({"step": inner}).get_subgraphs()) == [("step", inner)]


def test_a_reclassed_graph_keeps_its_class_when_copied():
    graph = make_pipeline({"say": "Hello."})
    assert type(graph.with_config(tags=["copy"])) is type(graph) is type(graph.builder.compile())


async def only_async(state: dict):
    """Has no sync form."""


@pytest.mark.parametrize(
    "runnable", [parent(State, a=only_async), RunnableLambda(only_async), tool(only_async)]
)
def test_the_refusals_of_a_sync_call_are_recognised(runnable):
    with pytest.raises((TypeError, NotImplementedError)) as refusal:
        runnable.invoke({"note": "", "state": {}})
    assert refuses_sync_call(refusal.value)


@pytest.mark.parametrize(
    "name", [START, "__end__", "configurable", "checkpoint_ns", "checkpoint_id"]
)
def test_the_node_names_that_langgraph_refuses_are_known(name):
    with pytest.raises(ValueError, match="reserved"):
        parent(State, **{name: lambda state: None})
    assert is_reserved_node_name(name)


def test_an_in_memory_store_keeps_a_dict_of_items_for_each_namespace():
    store = InMemoryStore()
    store.put(("a",), "own", {"n": 1})
    store.put(("a", "b"), "below", {"n": 2})
    assert [item.value for item in items_in_memory(store, ("a",))] == [{"n": 1}]
    assert items_in_memory(store, ("c",)) == []


def test_the_runtime_is_found_in_the_config():
    config = {"configurable": runtime_setting(Runtime(context="mine"))}
    assert RunnableLambda(lambda _: get_runtime().context).invoke(None, config) == "mine"
