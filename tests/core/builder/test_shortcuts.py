"""A pattern leaves out some of LangGraph's work, and still looks like any graph from outside."""

import asyncio
import operator
import time
from contextlib import aclosing
from contextvars import ContextVar
from typing import Annotated, TypedDict

import pytest
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.config import get_stream_writer
from langgraph.graph import END, add_messages
from langgraph.types import Command

import agentpatterns as ap
from agentpatterns._langgraph.runs import is_abandoned
from tests.support import parent, texts, thread, user


def greeter(**options):
    return ap.make_pipeline({"greet": "Hello.", "offer": "Rye?"}, **options)


def test_a_nested_pattern_streams_its_input_and_then_each_step(saver):
    graph = parent(desk=greeter(), checkpointer=saver)
    chunks = graph.stream(user("Hi"), thread(), stream_mode="values", subgraphs=True)
    inner = [texts(state) for namespace, state in chunks if namespace]
    assert inner == [["Hi"], ["Hi", "Hello."], ["Hi", "Hello.", "Rye?"]]


@pytest.mark.parametrize("reducer", [add_messages, operator.add])
def test_a_stream_with_no_checkpointer_gives_its_input_before_any_step_runs(reducer):
    class Chat(TypedDict):
        messages: Annotated[list, reducer]

    ran = []
    graph = ap.make_pipeline({"greet": lambda state: ran.append(1) or "Hello."}, state_schema=Chat)
    chunks = graph.stream(user("Hi"), stream_mode="values")
    assert (texts(next(chunks)), ran) == (["Hi"], [])
    assert [texts(state) for state in chunks] == [["Hi", "Hello."]]


def test_a_stream_of_the_messages_alone_begins_with_the_input():
    chunks = greeter().stream(user("Hi"), stream_mode="values", output_keys="messages")
    assert [len(messages) for messages in chunks] == [1, 2, 3]


def test_a_turn_can_be_played_again_from_the_checkpoint_of_its_input(run, saver):
    graph, config = greeter(checkpointer=saver), thread()
    run(graph, user("Hi"), config)
    *_, first = graph.get_state_history(config)
    assert (first.next, texts(first.values)) == (("__start__",), [])
    assert texts(run(graph, None, first.config)) == ["Hi", "Hello.", "Rye?"]


def test_the_history_has_the_result_of_each_step_that_changed_the_state(run, saver):
    graph, config = greeter(checkpointer=saver), thread()
    run(graph, user("Hi"), config)
    _, offer, greet, _ = graph.get_state_history(config)
    assert [texts(state.tasks[0].result) for state in (greet, offer)] == [["Hello."], ["Rye?"]]


def guarded(step, saver=None):
    checks = [ap.checks.forbid("free")]
    return ap.make_guardrails(step, output_checks=checks, checkpointer=saver or InMemorySaver())


def test_a_draft_is_not_made_again_if_its_checkpoint_could_not_be_saved(run):
    drafts, failures, config = [], [OSError("The disk is full.")], thread()

    class FailsOnce(InMemorySaver):
        def put(self, config, checkpoint, *args):
            if "branch:to:check" in checkpoint["channel_values"] and failures:
                raise failures.pop()
            return super().put(config, checkpoint, *args)

    graph = guarded(lambda state: drafts.append(1) or "Rye?", FailsOnce())
    with pytest.raises(OSError, match="full"):
        run(graph, user("Hi"), config, durability="sync")
    assert (texts(run(graph, None, config)), drafts) == (["Hi", "Rye?"], [1])


async def test_a_draft_is_not_made_again_if_the_reader_left_before_its_checkpoint():
    drafts, config = [], thread()

    async def draft(state):
        drafts.append(1)
        get_stream_writer()("Thinking.")
        await has_chunk.wait()
        return "Rye?"

    graph, has_chunk = guarded(draft), asyncio.Event()
    async with aclosing(graph.astream(user("Hi"), config, stream_mode="custom")) as chunks:
        await anext(chunks)
        has_chunk.set()
        for _ in range(100):  # the step ends, while the run waits for its reader
            await asyncio.sleep(0)
    assert (texts(await graph.ainvoke(None, config)), drafts) == (["Hi", "Rye?"], [1])


def test_a_draft_that_is_finished_after_the_reader_left_is_not_made_again():
    drafts, config = [], thread()

    def draft(state):
        drafts.append(1)
        get_stream_writer()("Thinking.")
        while len(drafts) == 1 and not is_abandoned():
            time.sleep(0.01)
        return "Rye?"

    graph = guarded(draft)
    chunks = graph.stream(user("Hi"), config, stream_mode="custom")
    next(chunks)
    chunks.close()
    assert (texts(graph.invoke(None, config)), drafts) == (["Hi", "Rye?"], [1])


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
