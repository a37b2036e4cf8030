import itertools
import math
import operator
from typing import Annotated, TypedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph
from langgraph.pregel.remote import RemoteGraph
from langgraph.types import RetryPolicy
from pydantic import BaseModel

from agentpatterns import AgentPatternsError, make_map_reduce, make_tool_agent_subgraph, worst_case
from agentpatterns.testing import ScriptedChatModel
from tests.patterns.map_reduce.support import FEW, MANY, double, mapped, numbers
from tests.support import parent, reply, thread, user


class Items(TypedDict):
    items: list


class Adding(Items):
    result: Annotated[list, operator.add]


@pytest.mark.parametrize(("count", "batch_size"), [(1, 1), (MANY, 1), (FEW, 5), (2100, 8)])
def test_values_come_in_input_order(run, count, batch_size):
    assert mapped(run, double, list(range(count)), batch_size=batch_size) == {
        "items": list(range(count)),
        "result": list(range(0, 2 * count, 2)),
        "outcome": {"status": "ok", "reason": None, "errors": []},
        "outcomes": {},
    }


@pytest.mark.parametrize("fan_in", [None, 2])
def test_the_reducer_is_called_when_there_are_no_items(run, fan_in):
    assert mapped(run, double, [], lambda values: [values], fan_in=fan_in)["result"] == [[]]


def test_each_turn_has_only_its_own_values(run):
    graph, config = make_map_reduce(double, checkpointer=InMemorySaver()), thread()
    results = [run(graph, {"items": [n, n]}, config)["result"] for n in (1, 2, 3)]
    assert results == [[2, 2], [4, 4], [6, 6]]


def test_falsy_items_and_values_are_kept(run):
    items = [None, 0, "", [], {}, False, {"__overwrite__": 1}]
    assert mapped(run, lambda item: item, items)["result"] == items
    assert mapped(run, lambda item: item, items, lambda values: None)["result"] is None


@pytest.mark.parametrize(
    "make", [lambda: (1, 2), lambda: range(1, 3), lambda: iter([1, 2]), {"a": 1, "b": 2}.values]
)
def test_any_finite_iterable_will_do_even_with_a_checkpointer(run, make):
    graph = make_map_reduce(double, checkpointer=InMemorySaver())
    assert run(graph, {"items": make()}, thread())["result"] == [2, 4]


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"items": "abc"}, "not a str"),
        ({"items": b"abc"}, "not a bytes"),
        ({"items": {"a": 1}}, "not a dict"),
        ({"items": None}, "not None"),
        ({"items": 3}, "list of items"),
        ({"items": [1, 2, 3, 4]}, "max_items"),
        ({"items": itertools.count()}, "max_items"),
        ({"items": range(10**30)}, "max_items"),
        ({"documents": [1]}, "input_key"),
    ],
)
def test_bad_items_are_refused_before_any_work_and_the_thread_goes_on(run, state, message):
    seen, config = [], thread()
    graph = make_map_reduce(seen.append, len, max_items=3, checkpointer=InMemorySaver())
    with pytest.raises(AgentPatternsError, match=message):
        run(graph, state, config)
    assert seen == []
    assert run(graph, numbers(3), config)["result"] == 3


def test_the_keys_can_be_named(run):
    graph = make_map_reduce(len, sum, input_key="pages", output_key="size")
    assert run(graph, {"pages": ["ab", "c"]})["size"] == 3


@pytest.mark.parametrize("options", [{}, {"state_schema": Adding}])
def test_nothing_doubles_under_a_reducer_in_the_parent(run, options):
    graph = parent(Adding, a=make_map_reduce(double, **options), b=make_map_reduce(str, **options))
    state = run(graph, {"items": [1, 2], "result": ["old"]})
    assert state == {"items": [1, 2], "result": ["old", 2, 4, "1", "2"]}


async def test_async_callables_need_ainvoke_whatever_the_error_options():
    async def halve(number):
        return number // 2

    async def total(values):
        return sum(values)

    graph = make_map_reduce(halve, total, on_error="collect", retry_policy=RetryPolicy())
    assert (await graph.ainvoke({"items": [2, 4]}))["result"] == 3
    with pytest.raises(TypeError, match="ainvoke"):
        graph.invoke({"items": [2, 4]})


def test_runnables_and_graphs_can_map_and_reduce(run):
    chain = RunnableLambda(double) | RunnableLambda(str)
    reducer = make_map_reduce(len, sum)
    assert mapped(run, chain, [1, 50], reducer)["result"]["result"] == 4


@pytest.mark.parametrize("batch_size", [1, 2])
def test_a_pattern_as_mapper_returns_its_whole_state(run, batch_size):
    agent = make_tool_agent_subgraph(ScriptedChatModel(lambda seen: seen[-1].text.upper()), [])
    states = mapped(run, agent, [user("a"), user("b")], batch_size=batch_size)["result"]
    assert [(len(s["messages"]), reply(s), s["outcome"]["status"]) for s in states] == [
        (2, "A", "ok"),
        (2, "B", "ok"),
    ]


def test_maps_nest(run):
    rows = [{"items": [1, 2]}, numbers(40)]
    states = mapped(run, make_map_reduce(double, sum), rows, max_concurrency=1)["result"]
    assert [state["result"] for state in states] == [6, 1560]


@settings(max_examples=12)
@given(st.integers(0, 90), st.integers(2, 5), st.integers(1, 3))
def test_a_tree_keeps_the_order_and_its_bounds(count, fan_in, batch_size):
    sizes = []

    def join(values):
        sizes.append(len(values))
        return "".join(values)

    graph = make_map_reduce("{},".format, join, fan_in=fan_in, batch_size=batch_size)
    result = graph.invoke(numbers(count), {"recursion_limit": 1})["result"]
    assert result == "".join(f"{n}," for n in range(count))
    assert max(sizes) <= fan_in


def test_worst_case_multiplies_by_max_items():
    model = ScriptedChatModel([])
    agent = make_tool_agent_subgraph(model, [], max_model_calls=3)
    each = worst_case(agent).model_calls
    assert worst_case(make_map_reduce(agent, len, max_items=10)).model_calls == 10 * each
    retried = make_map_reduce(model, max_items=10, retry_policy=RetryPolicy(max_attempts=2))
    assert worst_case(retried).model_calls == 20
    unknown = worst_case(make_map_reduce(double))
    assert (unknown.model_calls, list(unknown.unbounded)) == (math.inf, ["map"])


def test_the_bound_of_a_tree_of_model_calls_is_reached():
    model = ScriptedChatModel(lambda seen: "summary")
    graph = make_map_reduce(model, model, fan_in=2, max_items=5)
    graph.invoke({"items": list("abcde")})
    assert len(model.requests) == worst_case(graph).model_calls == 5 + 3 + 2 + 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mapper": "len"}, "mapper must be a function"),
        ({"mapper": StateGraph(Items)}, "compile"),
        ({"mapper": parent(Items, checkpointer=True, node=double)}, "checkpointer=True"),
        ({"mapper": lambda item, other: item}, "mapper must be a function.*other"),
        ({"reducer": operator.add}, "reducer must be a function"),
        ({"reducer": 3}, "reducer must be a function"),
        ({"max_concurrency": 0}, "max_concurrency"),
        ({"batch_size": 1.5}, "batch_size"),
        ({"max_items": -1}, "max_items"),
        ({"fan_in": 1, "reducer": sum}, "fan_in"),
        ({"fan_in": 2}, "needs a reducer"),
        ({"on_error": "ignore"}, "on_error"),
        ({"retry_policy": 3}, "retry_policy"),
        ({"mapper": RemoteGraph("desk", sync_client=object())}, "wrap_foreign_subgraph"),
        ({"max_failures": 3}, 'on_error="collect"'),
        ({"max_failures": -1, "on_error": "collect"}, "max_failures"),
        ({"cache_policy": True}, "cache_policy"),
        ({"executor": "threads"}, "executor"),
        ({"input_key": ""}, "input_key"),
        ({"input_key": "_mapped"}, "input_key"),
        ({"output_key": "outcome"}, "output_key"),
    ],
)
def test_wrong_arguments_are_refused_at_build(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make_map_reduce(**{"mapper": double, **options})


def test_items_arrive_as_a_pydantic_state_declares_them(run):
    class Cake(BaseModel):
        price: int

    class Basket(BaseModel):
        items: list[Cake] = [Cake(price=1)]

    graph = make_map_reduce(lambda cake: cake.price, sum, state_schema=Basket)
    assert run(graph, {"items": [{"price": "450"}, {"price": 50}]})["result"] == 500
    assert run(graph, {})["result"] == 1
