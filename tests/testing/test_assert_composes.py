import operator
from itertools import count
from typing import Annotated, TypedDict

import pytest
from langgraph.graph import MessagesState
from langgraph.types import interrupt

from agentpatterns import make_pipeline
from agentpatterns.testing import assert_composes, tool_call
from tests.support import parent, user


class State(TypedDict):
    log: Annotated[list, operator.add]
    note: str
    customer: str


def test_it_finds_a_list_that_doubles():
    graph = parent(State, a=lambda state: {"log": ["new"]})
    with pytest.raises(AssertionError, match=r"TypedDict parent.*'log' is \['old', 'old', 'new'\]"):
        assert_composes(graph, {"log": ["old"]})


def test_it_finds_a_collision_with_a_sibling():
    graph = parent(State, a=lambda state: {"note": "n"})
    with pytest.raises(AssertionError, match=r"beside a sibling.*InvalidUpdateError"):
        assert_composes(graph, {"customer": "Asha"})


def test_it_finds_a_history_that_is_echoed():
    graph = parent(MessagesState, a=lambda state: {"messages": [("ai", "done")]})
    with pytest.raises(AssertionError, match=r"operator\.add"):
        assert_composes(graph, user("hi"))


def test_it_finds_an_unanswered_tool_call():
    with pytest.raises(AssertionError, match="'pay' has no result"):
        assert_composes(make_pipeline({"a": lambda state: tool_call("pay")}), user("hi"))


def test_it_finds_state_kept_outside_the_thread_unless_told_to_ignore_it():
    numbers = count()
    graph = make_pipeline({"a": lambda state: {"note": str(next(numbers))}}, state_schema=State)
    with pytest.raises(AssertionError, match="through stream: after turn 1, 'note'"):
        assert_composes(graph, {"log": ["old"]})
    assert_composes(graph, {"log": ["old"]}, ignore=("note",))


def test_a_pause_needs_an_answer():
    graph = make_pipeline({"a": lambda state: interrupt("sure?")})
    with pytest.raises(AssertionError, match="pass resume="):
        assert_composes(graph, user("hi"))
    assert_composes(graph, user("hi"), resume=str.upper)


async def test_it_takes_an_async_graph_inside_an_async_test():
    async def step(state, runtime):
        return runtime.context

    with pytest.raises(AssertionError, match="ainvoke"):
        assert_composes(make_pipeline({"a": step}), user("hi"), context="Baner")
    assert_composes(make_pipeline({"a": step}), user("hi"), context="Baner", async_only=True)
