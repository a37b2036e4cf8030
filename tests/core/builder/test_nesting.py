"""Nesting that does not depend on the factory. The pipeline stands for them all."""

import operator
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, TypedDict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.runnables import RunnableLambda
from langgraph.graph import START, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, Overwrite, interrupt

from agentpatterns import (
    AgentPatternsError,
    PatternState,
    make_pipeline,
    make_retry_loop,
    with_recovery,
    worst_case,
)
from agentpatterns.testing import ScriptedChatModel
from tests.support import parent, reply, texts, thread, user


class State(PatternState):
    log: Annotated[list, operator.add]
    total: Annotated[int, operator.add]
    stack: Annotated[list, lambda stack, item: [*stack, item]]
    facts: Annotated[dict, operator.or_]
    peak: Annotated[int, lambda old, new: max(old, new)]
    note: str


def pipeline(*steps, **options):
    return make_pipeline({f"s{n}": step for n, step in enumerate(steps)}, **options)


small = st.integers(0, 3)
updates = st.fixed_dictionaries(
    {},
    optional={
        "log": st.lists(small, max_size=2) | st.lists(small, max_size=2).map(Overwrite),
        "total": small | small.map(Overwrite),
        "stack": small,
        "facts": st.dictionaries(st.sampled_from("ab"), small),
        "peak": small,
        "note": st.sampled_from("xy"),
    },
)


@given(
    st.lists(
        st.tuples(updates, st.sampled_from(["function", "graph", "pattern"])),
        min_size=1,
        max_size=4,
    )
)
def test_nested_writes_equal_the_same_writes_made_flat(steps):
    def writer(update):
        return lambda state: update

    wrap = {
        "function": writer,
        "graph": lambda update: parent(State, a=writer(update)),
        "pattern": lambda update: pipeline(writer(update), state_schema=State),
    }
    flat = StateGraph(State).add_edge(START, "s0")
    flat.add_sequence([(f"s{n}", writer(update)) for n, (update, _) in enumerate(steps)])
    nested = parent(State, a=pipeline(*(wrap[kind](u) for u, kind in steps), state_schema=State))
    start = {"log": [1], "total": 2, "stack": 1, "facts": {"a": 1}, "peak": 1, "note": "x"}
    assert nested.invoke(start) | {"outcomes": {}} == flat.compile().invoke(start)


class Plain(TypedDict):
    messages: list
    log: list
    total: int


def test_a_parent_without_reducers_gets_whole_values(run):
    child = pipeline(lambda state: {"log": ["new"], "total": 5}, "done", state_schema=State)
    result = run(parent(Plain, a=child), user("hi", log=["old"], total=100))
    assert (texts(result), result["log"], result["total"]) == (["hi", "done"], ["old", "new"], 105)


def test_a_child_without_reducers_does_not_double_under_a_parent_with_them(run):
    def step(state):
        return {"log": [*state["log"], "new"], "total": state["total"] + 5}

    result = run(
        parent(State, a=pipeline(step, state_schema=Plain)), {"log": ["old"], "total": 100}
    )
    assert (result["log"], result["total"]) == (["old", "new"], 105)


def test_removing_a_message_under_a_parent_that_only_appends_names_the_fix():
    class Appending(TypedDict):
        messages: Annotated[list, operator.add]

    child = pipeline(lambda state: {"messages": [RemoveMessage(state["messages"][0].id)]})
    with pytest.raises(AgentPatternsError, match="add_messages"):
        parent(Appending, a=child).invoke(user("hi"))


def test_a_history_that_is_written_anew_reaches_the_parent(run):
    summary = [RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage("summary")]
    child = pipeline(lambda state: {"messages": summary}, "done")
    assert texts(run(parent(a=pipeline(child)), user("long"))) == ["summary", "done"]


def test_a_list_changed_in_place_and_returned_adds_only_the_change(run):
    def step(state):
        state["log"].append("new")
        return state

    graph = parent(State, a=pipeline(step, state_schema=State))
    result = run(graph, user("hi", log=["old"], total=100))
    assert (result["log"], result["total"]) == (["old", "new"], 100)


def test_a_dataclass_state_may_be_changed_and_returned(run):
    @dataclass
    class Basket:
        log: Annotated[list, operator.add] = field(default_factory=list)
        note: str = ""

    def step(basket):
        basket.note = "packed"
        return basket

    result = run(parent(Basket, a=pipeline(step, state_schema=Basket)), Basket(["old"]))
    assert result == {"log": ["old"], "note": "packed"}


async def test_siblings_do_not_collide_under_astream_events_with_a_narrow_output():
    class Narrow(TypedDict):
        log: Annotated[list, operator.add]

    builder = StateGraph(State, output_schema=Narrow)
    for name in "ab":
        child = pipeline(lambda state, name=name: {"log": [name]}, state_schema=State)
        builder.add_node(name, child).add_edge(START, name)
    events = [event async for event in builder.compile().astream_events({"note": "shared"})]
    assert events[-1]["data"]["output"]["log"] == ["a", "b"]


def test_a_finished_sibling_does_not_double_after_a_pause(run, saver):
    finished = pipeline(lambda state: {"log": ["a"]}, "first", state_schema=State)
    graph = parent(State, a=finished, b=pipeline(lambda s: interrupt("?")), checkpointer=saver)
    config = thread()
    run(graph, user("hi", log=["old"]), config)
    result = run(graph, Command(resume="second"), config)
    assert (texts(result), result["log"]) == (["hi", "first", "second"], ["old", "a"])


INNER = parent(State, deep=lambda state: {"note": "deep"})
GRAPHS = {"inner": INNER}


def through(graph, state):
    return {"note": graph.invoke(state)["note"]}


class Caller:
    def __init__(self):
        self.graph = INNER

    def __call__(self, state):
        return through(self.graph, state)


@pytest.mark.parametrize(
    "step",
    [lambda state: through(GRAPHS["inner"], state), partial(through, INNER), Caller()],
    ids=["dict", "partial", "object"],
)
def test_a_graph_behind_a_dict_a_partial_or_an_object_is_shown(step):
    graph = pipeline(step, state_schema=State)
    assert dict(graph.get_subgraphs()) == {"s0": INNER}
    assert graph.invoke(user("hi"))["note"] == "deep"


def test_a_long_graph_inside_a_runnable_lambda_finishes(run):
    builder = StateGraph(State).add_node("count", lambda state: {"total": 1})
    builder.add_conditional_edges("count", lambda s: "count" if s["total"] < 40 else "__end__")
    counter = builder.add_edge(START, "count").compile()
    step = RunnableLambda(lambda state: str(counter.invoke(state)["total"]))
    assert reply(run(pipeline(step), user("hi"))) == "40"


def test_a_pattern_with_its_own_memory_doubles_nothing(run, saver):
    child = pipeline(lambda state: {"log": ["new"]}, "done", state_schema=State, checkpointer=True)
    graph, config = parent(State, a=child, checkpointer=saver), thread()
    run(graph, user("one"), config)
    result = run(graph, user("two"), config)
    assert (texts(result), result["log"]) == (["one", "done", "two", "done"], ["new", "new"])


def test_a_hand_written_graph_between_two_patterns_passes_outcomes_up():
    result = pipeline(parent(middle=pipeline("done"))).invoke(user("hi"))
    assert result["outcomes"]["s0/middle"]["status"] == "ok"


def test_a_reply_is_on_the_messages_stream_once():
    graph = parent(a=pipeline(pipeline(lambda state: AIMessage("done"))))
    for subgraphs in (False, True):
        chunks = graph.stream(user("hi"), stream_mode="messages", subgraphs=subgraphs, version="v2")
        assert [chunk["data"][0].text for chunk in chunks] == ["done"]


@pytest.mark.parametrize(
    ("returned", "message"), [(42, "returned a int"), (Command(goto="s0"), "more than update")]
)
def test_a_result_that_is_no_update_is_explained(returned, message):
    with pytest.raises(AgentPatternsError, match=message):
        pipeline(lambda state: returned).invoke(user("hi"))


@pytest.mark.parametrize("input", ["hi", {"messages": [42]}])
def test_bad_input_is_refused_and_leaves_the_thread_as_it_was(saver, input):
    graph, config = pipeline("done", checkpointer=saver), thread()
    graph.invoke(user("one"), config)
    with pytest.raises(AgentPatternsError):
        graph.invoke(input, config)
    assert texts(graph.invoke(user("two"), config)) == ["one", "done", "two", "done"]


def test_a_checkpointer_without_a_thread_names_the_fix(saver):
    with pytest.raises(AgentPatternsError, match="thread_id"):
        pipeline("done", checkpointer=saver).invoke(user("hi"))


def test_the_error_for_an_enclosing_patterns_key_says_where_to_declare_it():
    outer = pipeline(pipeline(lambda state: state["note"]), state_schema=State)
    with pytest.raises(AgentPatternsError, match="state_schema= to the innermost pattern"):
        outer.invoke(user("Hi", note="rye"))


@pytest.mark.parametrize("first_fails", [False, True])
def test_the_fallbacks_of_a_pattern_do_not_take_a_pause_for_a_failure(run, saver, first_fails):
    def fail(state):
        raise ConnectionError

    asks = with_recovery(lambda state: interrupt("Say what?"))
    first, second = (with_recovery(fail), asks) if first_fails else (asks, with_recovery("No."))
    graph, config = with_recovery(first.with_fallbacks([second]), checkpointer=saver), thread()
    run(graph, user("Hi"), config)
    assert texts(run(graph, Command(resume="Hello."), config)) == ["Hi", "Hello."]


def test_the_fallbacks_of_a_pattern_count_in_the_worst_case():
    first, second = (make_retry_loop(ScriptedChatModel([]), lambda t, s: None) for _ in "ab")
    both = with_recovery(first.with_fallbacks([second]))
    assert worst_case(both).model_calls == 2 * worst_case(first).model_calls
