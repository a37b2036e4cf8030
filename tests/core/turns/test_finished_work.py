"""What a turn had done when it was cut short reaches the thread, once."""

import asyncio
import operator
from typing import Annotated, TypedDict

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

import agentpatterns as ap
from agentpatterns.testing import tool_call
from tests.approval.kit import APPROVE, AT_ONCE, Chat
from tests.core.turns.kit import PLACES, Shop, saved
from tests.support import parent, texts, thread, user
from tests.waiting import StallingModel


@pytest.mark.parametrize("kind", ["agent", "foreign_agent"])
@pytest.mark.parametrize("place", PLACES)
def test_the_next_turn_sees_a_call_that_finished_before_the_model_failed(run, place, kind):
    shop, config = Shop(OSError()), thread()
    graph = PLACES[place](getattr(shop, kind)(), **saved())
    with pytest.raises(OSError):  # noqa: PT011
        run(graph, user("Buy"), config)
    run(graph, user("Well?"), config)
    state = run(graph, user("Thanks"), config)
    assert (len(shop.keys), texts(state).count("charged")) == (1, 1)
    assert "A draft." not in texts(state)


def test_a_call_joins_the_thread_after_on_error_has_answered(run):
    shop, config = Shop(OSError()), thread()
    graph = ap.with_recovery(shop.agent(output_mode="last_message"), on_error="Sorry.", **saved())
    run(graph, user("Buy"), config)
    state = run(graph, user("Well?"), config)
    assert texts(state) == ["Buy", "Sorry.", "", "charged", "Well?", "Done."]


def test_a_pattern_that_reads_a_key_and_writes_messages_adds_its_call_too(run):
    shop, config = Shop(OSError()), thread()
    routes = {"buy": ap.Route(shop.agent(), when="Buy")}
    graph = ap.make_router(None, routes, fallback="Hello.", input_key="ticket", **saved())
    with pytest.raises(OSError):  # noqa: PT011
        run(graph, {"ticket": "Buy"}, config)
    run(graph, {"ticket": "Hi"}, config)
    assert texts(run(graph, {"ticket": "Bye"}, config)) == ["", "charged", "Hello.", "Hello."]


def test_a_turn_that_took_no_lease_is_remembered_by_one_that_does(run):
    shop, config = Shop(OSError()), thread()
    routes = {"buy": ap.Route(shop.agent(), when="Buy")}
    graph = ap.make_router(None, routes, fallback="Hello.", **saved())
    run(graph, user("Hi"), config)
    with pytest.raises(OSError):  # noqa: PT011
        run(graph, user("Buy"), {"configurable": {**config["configurable"], "lock_thread": False}})
    assert "charged" in texts(run(graph, user("Well?"), config))


async def test_a_cancel_waits_for_a_result_that_is_being_recorded():
    async def cancel_and_be_slow(config, writes, *args):
        if isinstance(record := writes[0][1], dict) and "result" in record:
            running.cancel()
            await asyncio.sleep(0.5)
        await put_writes(config, writes, *args)

    shop, config = Shop(), thread()
    async with AsyncSqliteSaver.from_conn_string(":memory:") as saver:
        put_writes, saver.aput_writes = saver.aput_writes, cancel_and_be_slow
        graph = PLACES["budget"](shop.agent(), checkpointer=saver)
        running = asyncio.create_task(graph.ainvoke(user("Buy"), config))
        await asyncio.wait([running])
        saver.aput_writes = put_writes
        state = await graph.ainvoke(user("Well?"), config)
    assert texts(state) == ["Buy", "", "charged", "Well?", "Done."]


def test_turns_that_fail_one_after_another_lose_nothing(run):
    shop, config = Shop(OSError(), tool_call("charge", amount=7), OSError()), thread()
    graph = parent(a=shop.agent(), **saved())
    for text in ("Buy", "More"):
        with pytest.raises(OSError):  # noqa: PT011
            run(graph, user(text), config)
    assert texts(run(graph, user("Well?"), config)).count("charged") == 2


@pytest.mark.parametrize("locks", [True, False])
@pytest.mark.parametrize("place", PLACES)
def test_a_turn_that_finished_keeps_its_private_calls_private(run, place, locks):
    config = {"configurable": {"thread_id": "1", "lock_thread": locks}}
    graph = PLACES[place](Shop().agent(output_mode="last_message"), **saved())
    run(graph, user("Buy"), config)
    assert texts(run(graph, user("Again"), config)) == ["Buy", "Done.", "Again", "Done."]


def test_so_does_a_turn_that_failed_and_was_carried_on(run):
    graph = PLACES["budget"](Shop(OSError()).agent(output_mode="last_message"), **saved())
    config = thread()
    with pytest.raises(OSError):  # noqa: PT011
        run(graph, user("Buy"), config)
    run(graph, None, config)
    assert texts(run(graph, user("Again"), config)) == ["Buy", "Done.", "Again", "Done."]


@pytest.mark.parametrize("is_resumed", [True, False])
def test_a_pause_after_the_pattern_cuts_the_turn_short_unless_it_is_resumed(run, is_resumed):
    def confirm(state):
        if len(state["messages"]) == 2:
            interrupt("Sure?")

    steps = [("agent", Shop().agent(output_mode="last_message")), confirm]
    graph = StateGraph(ap.PatternState).add_sequence(steps).add_edge(START, "agent")
    graph, config = graph.compile(**saved()), thread()
    run(graph, user("Buy"), config)
    if is_resumed:
        run(graph, Command(resume="Yes"), config)
    assert ("charged" in texts(run(graph, user("Again"), config))) != is_resumed


def test_a_call_that_never_reported_may_have_run(run):
    @tool
    def ship() -> str:
        """Ship it."""
        raise OSError

    agent = Shop(tool_call("ship")).agent(ship, on_tool_error="raise")
    graph, config = PLACES["budget"](agent, **saved()), thread()
    with pytest.raises(OSError):  # noqa: PT011
        run(graph, user("Buy"), config)
    *_, charged, _, shipped, _, _ = texts(run(graph, user("Well?"), config))
    assert (charged, "may have run" in shipped) == ("charged", True)


def test_a_retry_that_makes_the_call_again_adds_no_second_record(run):
    shop, config = Shop(ConnectionError()), thread()
    graph = ap.with_recovery(shop.agent(), retry_policy=AT_ONCE, **saved())
    run(graph, user("Buy"), config)
    assert texts(run(graph, user("Well?"), config)).count("charged") == 1


def test_an_approved_action_is_remembered_when_a_later_step_fails(run):
    def receipt(state):
        raise OSError

    refund = ap.make_pipeline({"pay": ap.make_approval_gate("Refunded."), "receipt": receipt})
    routes = {"refund": ap.Route(refund, when="Refund")}
    chat = Chat(ap.make_router(None, routes, fallback="Hello.", **saved()), run)
    chat.send(user("Refund me"))
    with pytest.raises(OSError):  # noqa: PT011
        chat.resolve(APPROVE)
    assert texts(chat.send(user("Hi"))) == ["Refund me", "", "Refunded.", "Hi", "Hello."]


def test_a_root_that_only_appends_gets_the_call_once(run):
    class Log(TypedDict):
        messages: Annotated[list, operator.add]

    shop, config = Shop(OSError()), thread()
    graph = parent(Log, a=shop.agent(), **saved())
    with pytest.raises(OSError):  # noqa: PT011
        run(graph, {"messages": [("user", "Buy")]}, config)
    for text in ("Well?", "Thanks"):
        state = run(graph, {"messages": [("user", text)]}, config)
    results = [m for m in state["messages"] if getattr(m, "text", "") == "charged"]
    assert (len(shop.keys), len(results)) == (1, 1)


def test_a_fork_from_before_the_turn_gets_none_of_its_calls():
    shop, config = Shop(OSError()), thread()
    routes = {"buy": ap.Route(shop.agent(), when="Buy")}
    graph = ap.make_router(None, routes, fallback="Hello.", **saved())
    graph.invoke(user("Hi"), config)
    before = graph.get_state(config).config
    with pytest.raises(OSError):  # noqa: PT011
        graph.invoke(user("Buy"), config)
    assert texts(graph.invoke(user("Bye"), before)) == ["Hi", "Hello.", "Bye", "Hello."]


@pytest.mark.parametrize("then", ["approve", "write"])
def test_a_paused_agent_needs_none_of_its_older_checkpoints(run, then):
    @tool
    def ship() -> str:
        """Ship it."""
        return "shipped"

    shop, storage = Shop(tool_call("ship")), saved()
    chat = Chat(shop.agent(ship, interrupt_on={"ship": True}, **storage), run)
    chat.send(user("Buy"))
    checkpoints = storage["checkpointer"].storage[chat.config["configurable"]["thread_id"]][""]
    for expired in sorted(checkpoints)[:-1]:
        del checkpoints[expired]
    state = chat.resolve() if then == "approve" else chat.send(user("Well?"))
    assert (len(shop.keys), texts(state).count("charged"), texts(state)[-1]) == (1, 1, "Done.")


def test_an_update_that_would_restart_a_paused_graph_is_refused():
    steps = {"charge": "Charged.", "ask": lambda state: interrupt("Wrap it?")}
    graph, config = PLACES["budget"](ap.make_pipeline(steps), **saved()), thread()
    graph.invoke(user("Buy"), config)
    with pytest.raises(ap.MisuseError, match="subgraphs=True"):
        graph.update_state(config, user("A note"))
    assert texts(graph.invoke(Command(resume="Wrapped."), config)) == [
        "Buy",
        "Charged.",
        "Wrapped.",
    ]


@pytest.mark.parametrize("is_nested", [False, True])
def test_words_that_were_shown_before_the_stream_was_closed_are_kept(is_nested):
    model = StallingModel(["One is rye. WAIT and more.", "Fine."])
    agent = ap.make_tool_agent_subgraph(model, [], **({} if is_nested else saved()))
    graph, config = PLACES["router"](agent, **saved()) if is_nested else agent, thread()
    stream = ap.stream_reply(graph, user("What is there?"), config)
    shown = next(stream) + next(stream)
    stream.close()
    assert texts(graph.invoke(user("That one"), config))[1:] == [shown, "That one", "Fine."]


def test_a_redaction_holds_though_the_step_fails_and_the_next_turn_takes_another_route(run):
    def fail(state):
        raise OSError

    guarded = ap.make_guardrails(fail, redact_input=lambda text, state: text.replace("4111", "#"))
    routes, config = {"pay": ap.Route(guarded, when="card")}, thread()
    graph = ap.make_router(None, routes, fallback="Hello.", **saved())
    with pytest.raises(OSError):  # noqa: PT011
        run(graph, user("My card is 4111"), config)
    assert texts(run(graph, user("Hi"), config)) == ["My card is #", "Hi", "Hello."]


def test_carrying_on_at_a_step_that_was_renamed_is_refused_and_not_hidden(run):
    def deployed(name):
        steps = {"greet": "Hello.", name: lambda state: interrupt("Sure?")}
        return ap.with_recovery(ap.make_pipeline(steps), on_error="Sorry.", **storage)

    storage, config = saved(), thread()
    run(deployed("pay"), user("Buy"), config)
    with pytest.raises(ap.MisuseError, match="no longer has"):
        run(deployed("settle"), Command(resume="Yes"), config)
