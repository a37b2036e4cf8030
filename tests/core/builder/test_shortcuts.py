"""A pattern leaves out some of LangGraph's work, and still looks like any graph from outside."""

from contextvars import ContextVar

import pytest
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import END
from langgraph.types import Command

import agentpatterns as ap
from tests.support import parent, texts, thread, user


def greeter(**options):
    return ap.make_pipeline({"greet": "Hello.", "offer": "Rye?"}, **options)


def test_a_nested_pattern_streams_its_input_and_then_each_step(saver):
    graph = parent(desk=greeter(), checkpointer=saver)
    chunks = graph.stream(user("Hi"), thread(), stream_mode="values", subgraphs=True)
    inner = [texts(state) for namespace, state in chunks if namespace]
    assert inner == [["Hi"], ["Hi", "Hello."], ["Hi", "Hello.", "Rye?"]]


def test_a_turn_can_be_played_again_from_the_checkpoint_of_its_input(run, saver):
    graph, config = greeter(checkpointer=saver), thread()
    run(graph, user("Hi"), config)
    *_, first = graph.get_state_history(config)
    assert (first.next, texts(first.values)) == (("__start__",), [])
    assert texts(run(graph, None, first.config)) == ["Hi", "Hello.", "Rye?"]


def test_a_tracer_sees_each_node(run):
    tracer = RunCollectorCallbackHandler()
    run(greeter(), user("Hi"), {"callbacks": [tracer]})
    [traced] = tracer.traced_runs
    assert [child.name for child in traced.child_runs] == ["greet", "offer"]


def test_a_context_variable_that_a_step_sets_stays_in_the_step():
    customer = ContextVar("customer", default="nobody")

    def sign_in(state):
        customer.set("Asha")

    steps = {"sign_in": sign_in, "greet": lambda state: customer.get()}
    assert texts(ap.make_pipeline(steps).invoke(user("Hi"))) == ["Hi", "nobody"]
    assert customer.get() == "nobody"


def test_a_breakpoint_before_the_first_node_gives_the_input(run):
    assert texts(run(greeter(), user("Hi"), interrupt_before=["greet"])) == ["Hi"]


def test_a_command_can_start_a_pattern_that_has_no_checkpointer(run):
    assert "Rye?" in texts(run(greeter(), Command(update=user("Hi"), goto="offer")))


def test_ctrl_c_in_the_middle_of_a_write_loses_no_step():
    presses = [KeyboardInterrupt()]

    class Interrupted(JsonPlusSerializer):
        def dumps_typed(self, value):
            if value is None and greeted and presses:  # the write that starts the next step
                raise presses.pop()
            return super().dumps_typed(value)

    greeted, config = [], thread()
    steps = {"greet": lambda state: greeted.append(1) or "Hello.", "offer": "Rye?"}
    graph = ap.make_pipeline(steps, checkpointer=InMemorySaver(serde=Interrupted()))
    with pytest.raises(KeyboardInterrupt):
        graph.invoke(user("Hi"), config)
    assert (texts(graph.invoke(None, config)), greeted) == (["Hi", "Hello.", "Rye?"], [1])


def test_a_pattern_whose_builder_gets_a_conditional_edge_still_runs(run):
    builder, seen = greeter().builder, []
    builder.add_conditional_edges("offer", lambda state: seen.append(texts(state)[-1]) or END)
    assert (texts(run(builder.compile(), user("Hi")))[-1], seen) == ("Rye?", ["Rye?"])
