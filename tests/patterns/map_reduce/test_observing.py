from typing import TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config, get_stream_writer
from langgraph.runtime import get_runtime
from langgraph.types import interrupt

from agentpatterns import PatternState, make_map_reduce, make_tool_agent_subgraph, stream_reply
from agentpatterns.testing import ScriptedChatModel
from tests.patterns.map_reduce.support import FEW, MANY, double, numbers, streamed
from tests.support import parent, thread, user


class Number(TypedDict):
    n: int


class Listing(PatternState):
    items: list
    result: list


@pytest.mark.parametrize(("count", "batch_size"), [(FEW, 1), (MANY, 1), (MANY, 4)])
def test_progress_counts_every_item_once_and_no_reducer_call(run, count, batch_size):
    graph = make_map_reduce(
        lambda n: 1 / n, sum, batch_size=batch_size, fan_in=9, on_error="collect"
    )
    events = streamed(run, graph, numbers(count), stream_mode="custom", subgraphs=True)
    assert [event.pop("failed", 0) for _, event in events][-1] == 1
    assert events == [
        ((), {"type": "map_progress", "done": done, "total": count}) for done in range(1, count + 1)
    ]


@pytest.mark.parametrize("count", [2, 40])
def test_a_mapper_has_the_callers_stream_context_and_limits(run, count):
    def mapper(item):
        config = get_config()
        seen = [get_runtime().context, config["max_concurrency"], config["recursion_limit"]]
        get_stream_writer()(seen)

    config = {"max_concurrency": 3, "recursion_limit": 7}
    events = streamed(
        run, make_map_reduce(mapper), numbers(count), config, context="shop", stream_mode="custom"
    )
    assert [event for event in events if isinstance(event, list)] == [["shop", 3, 7]] * count


def test_xray_shows_the_mapper_and_the_reducer():
    mapper, reducer = parent(Number, inner_map=double), parent(Number, inner_reduce=double)
    graph = make_map_reduce(mapper, lambda values: reducer.invoke({"n": len(values)}))
    assert {"map:inner_map", "reduce:inner_reduce"} <= set(graph.get_graph(xray=True).nodes)


@pytest.mark.parametrize("count", [2, 34])
def test_state_and_stream_see_into_a_graph_as_mapper(run, count):
    mapper = parent(Number, check=lambda state: {"n": state["n"] or interrupt("zero?")})
    graph, config = make_map_reduce(mapper, checkpointer=InMemorySaver()), thread()
    items = {"items": [{"n": n} for n in range(count)]}
    updates = streamed(run, graph, items, config, stream_mode="updates", subgraphs=True)
    assert sorted(u["check"]["n"] for _, u in updates if "check" in u) == list(range(1, count))

    snapshot = graph.get_state(config, subgraphs=True)
    while snapshot.next != ("check",):
        [snapshot] = [task.state for task in snapshot.tasks if task.interrupts]
    assert snapshot.values == graph.get_state(snapshot.config).values == {"n": 0}


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("reducer", [None, lambda values: values[0]])
def test_messages_among_the_values_stay_off_the_messages_stream(run, reducer, is_nested):
    graph = make_map_reduce(AIMessage, reducer)
    graph = parent(Listing, node=graph) if is_nested else graph
    items = {"items": ["a", "b"]}
    assert streamed(run, graph, items, stream_mode="messages", subgraphs=True) == []


def test_no_model_below_the_map_speaks_to_the_customer():
    agent = make_tool_agent_subgraph(ScriptedChatModel(lambda seen: "A note."), [])
    graph = make_map_reduce(agent, lambda states: agent.invoke(user("Sum up.")))
    assert list(stream_reply(graph, {"items": [user("a"), user("b")]})) == []


def test_a_result_under_messages_is_a_reply():
    graph = make_map_reduce(double, lambda values: AIMessage(str(values)), output_key="messages")
    assert "".join(stream_reply(graph, numbers(2))) == "[0, 2]"
