"""Pauses, crashes, forks and stops."""

from itertools import count

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, interrupt

from agentpatterns._core.limits.stop import Stop
from agentpatterns._core.steps.kinds import NOT_RUN
from agentpatterns.testing import tool_call
from tests.patterns.tool_agent.kit import (
    Shop,
    add,
    assert_each_call_answered,
    ending,
    price,
    raising,
    recording,
    result_texts,
    scripted,
)
from tests.support import parent, texts, thread, user

RYE, ADD = tool_call("price", item="rye"), tool_call("add", amount=1)
CONFIRM = tool_call("confirm")


def confirm() -> str:
    """Ask the customer."""
    return interrupt("Sure?")


BEGAN = "This call began, but the turn was cut short before it reported. It may have run."


def test_a_pause_resumes_from_disk_without_repeating_finished_calls(tmp_path):
    paid, config = [], thread()

    def invoke(input, replies):
        with SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver:
            agent, _ = scripted(replies, [recording("pay", paid), confirm])
            return parent(agent=agent, checkpointer=saver).invoke(input, config)

    invoke(user("Go"), [tool_call("pay", amount=1), [CONFIRM, tool_call("pay", amount=2)]])
    state = invoke(Command(resume="yes"), ["Done."])
    assert (paid, result_texts(state)) == ([1, 2], ["pay 1", "yes", "pay 2"])


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("parallel", [True, False])
def test_a_new_message_during_a_pause_keeps_finished_calls(run, durability, parallel):
    agent, _ = scripted(
        [RYE, [ADD, CONFIRM], "Fine.", "Bye."],
        [price, add, confirm],
        parallel_tools=parallel,
        state_schema=Shop,
        checkpointer=InMemorySaver(),
    )
    config = thread()
    paused = run(agent, user("Go", total=0), config, durability=durability)
    assert (texts(paused), paused["outcome"]) == (["Go"], None)

    state = run(agent, user("Never mind"), config, durability=durability)
    assert texts(state) == ["Go", "", "rye costs 3", "", "total 1", BEGAN, "Never mind", "Fine."]
    assert (state["total"], state["log"]) == (1, ["+1"])
    assert texts(run(agent, user("Bye"), config)) == [*texts(state), "Bye", "Bye."]


def test_crashes_in_a_row_lose_nothing_and_double_nothing():
    with SqliteSaver.from_conn_string(":memory:") as saver:
        agent, _ = scripted(
            [ADD, OSError(), [ADD, tool_call("flaky")], OSError(), "Back."],
            [add, raising(OSError())],
            on_tool_error="raise",
            parallel_tools=False,
            state_schema=Shop,
            checkpointer=saver,
        )
        config = thread()
        for input in (user("One", total=0), user("Two"), user("Three")):
            with pytest.raises(OSError):  # noqa: PT011
                agent.invoke(input, config)
        state = agent.invoke(user("Four"), config)
    assert texts(state) == [
        *("One", "", "total 1"),
        *("Two", "", "total 2", BEGAN),
        *("Three", "Four", "Back."),
    ]
    assert state["log"] == ["+1", "+1"]
    assert_each_call_answered(state)


def test_a_crashed_run_can_be_continued(run):
    replies = [RYE, TimeoutError(), "3."]
    agent, _ = scripted(replies, [price], checkpointer=InMemorySaver())
    config = thread()
    with pytest.raises(TimeoutError):
        run(agent, user("Go"), config)
    assert texts(run(agent, None, config)) == ["Go", "", "rye costs 3", "3."]


@pytest.mark.parametrize("node", ["model", "tools"])
def test_a_fork_has_only_its_own_transcript(node):
    ticks = count()

    def clock() -> str:
        """The time."""
        return f"tick {next(ticks)}"

    def script(messages):
        return {1: tool_call("clock"), 3: CONFIRM}.get(len(messages), "Done.")

    agent, _ = scripted(script, [clock, confirm], checkpointer=InMemorySaver())
    config = thread()
    agent.invoke(user("Go"), config)
    *_, first = (s for s in agent.get_state_history(config) if s.next == (node,))
    agent.invoke(None, first.config)
    state = agent.invoke(Command(resume="yes"), config)
    assert texts(state) == ["Go", "", "tick 1", "", "yes", "Done."]


def test_stored_bytes_grow_in_step_with_the_rounds():
    def stored(rounds):
        replies = (tool_call("price", item=str(n)) for n in count())
        with SqliteSaver.from_conn_string(":memory:") as saver:
            agent, _ = scripted(replies, [price], max_model_calls=rounds, checkpointer=saver)
            agent.invoke(user("Go"), thread())
            return len(saver.conn.serialize())

    assert stored(40) < 2.2 * stored(20)


class Refusing(BaseCallbackHandler):
    """Stops the run at a call of the tool `confirm`, or at a second model call."""

    raise_error = True  # not inline: LangChain would leave the other handlers' coroutines unawaited

    def on_tool_start(self, serialized, input_str, **kwargs):
        if serialized["name"] == "confirm":
            raise Stop("tool_calls")

    def on_chat_model_start(self, serialized, messages, **kwargs):
        if len(messages[0]) > 1:
            raise Stop("model_calls")


@pytest.mark.parametrize(
    ("calls", "parallel", "results", "reason"),
    [
        ([ADD], True, ["total 1"], "model_calls"),
        ([CONFIRM, ADD, CONFIRM], True, [NOT_RUN, "total 1", NOT_RUN], "tool_calls"),
        ([ADD, CONFIRM, ADD], False, ["total 1", NOT_RUN, NOT_RUN], "tool_calls"),
    ],
)
def test_a_stop_keeps_finished_calls_and_adds_no_apology(run, calls, parallel, results, reason):
    agent, _ = scripted([calls], [add, confirm], parallel_tools=parallel, state_schema=Shop)
    state = run(agent, user("Go", total=0), {"callbacks": [Refusing()]})
    assert (texts(state), state["total"]) == (["Go", "", *results], 1)
    assert ending(state) == ("exhausted", reason)


@pytest.mark.parametrize("nested", [False, True])
def test_editing_the_state_of_a_paused_agent_repeats_no_finished_call(run, nested):
    paid, config = [], thread()
    replies = [RYE, [tool_call("pay", amount=5), CONFIRM, ADD], "Done."]
    tools = [price, recording("pay", paid), confirm, add]
    saver = InMemorySaver()
    agent, _ = scripted(replies, tools, state_schema=Shop, checkpointer=None if nested else saver)
    graph = parent(Shop, agent=agent, checkpointer=saver) if nested else agent
    run(graph, user("Go", total=0), config)
    paused = graph.get_state(config).tasks[0].state if nested else config
    graph.update_state(paused, {"log": ["edited"]})
    run(graph, None, config)
    state = run(graph, Command(resume="yes"), config)
    assert (paid, state["log"][-1]) == ([5], "+1")
    assert result_texts(state) == ["rye costs 3", "pay 5", "yes", "total 1"]


def test_a_turn_does_not_read_back_to_the_last_one_that_called_a_tool():
    def rows_read(agent, saver, config):
        rows = []
        saver.conn.row_factory = lambda cursor, row: rows.append(row) or row
        agent.invoke(user("Hi"), config)
        return len(rows)

    with SqliteSaver.from_conn_string(":memory:") as saver:
        agent, _ = scripted([RYE, *["Yes."] * 8], [price], checkpointer=saver)
        config = thread()
        rows = [rows_read(agent, saver, config) for _ in range(8)]
    assert rows[-1] == rows[3]  # the lease begins a page every fourth turn


def test_a_transcript_keeps_its_order_on_a_saver_that_does_not(run):
    class Unordered(InMemorySaver):
        """Like the Valkey saver, which lists a checkpoint's writes as they happened to arrive."""

        def get_delta_channel_history(self, **which):
            histories = super().get_delta_channel_history(**which)
            return {key: {**h, "writes": h["writes"][::-1]} for key, h in histories.items()}

    replies = [RYE, tool_call("price", item="spelt"), CONFIRM, "Done."]
    agent, _ = scripted(replies, [price, confirm], checkpointer=Unordered())
    config = thread()
    run(agent, user("Go"), config, durability="exit")
    state = run(agent, Command(resume="yes"), config, durability="exit")
    assert texts(state) == ["Go", "", "rye costs 3", "", "spelt costs 3", "", "yes", "Done."]
