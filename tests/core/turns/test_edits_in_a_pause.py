"""`update_state` on a thread that is paused inside a nested pattern."""

import re

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.types import Command, StateUpdate, interrupt

import agentpatterns as ap
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.support import parent, reply, texts, thread, user


class Shop(ap.PatternState):
    customer: str
    items: list
    result: list


def ask() -> str:
    """Ask the customer."""
    return interrupt("Wrap it?")


def pipeline(charges):
    return ap.make_pipeline({"charge": lambda state: charges.append(1), "ask": lambda state: ask()})


def agent(charges):
    def charge() -> str:
        """Charge the card."""
        charges.append(1)
        return "Charged."

    script = [tool_call("charge"), tool_call("ask"), "Done."]
    model = ScriptedChatModel(lambda seen: script[sum(m.type == "tool" for m in seen)])
    return ap.make_tool_agent_subgraph(model, [charge, ask])


def mapped(charges):
    return ap.make_map_reduce(lambda item: ask() if item else charges.append(1))


def paused(run, saver, child, durability=None):
    graph, config = parent(Shop, checkpointer=saver, child=child), thread()
    run(graph, user("One rye.", items=[0, 1]), config, durability=durability)
    return graph, config


@pytest.mark.parametrize("durability", [None, "exit"])
@pytest.mark.parametrize("build", [pipeline, agent, mapped, lambda c: parent(a=pipeline(c))])
def test_finished_steps_do_not_run_again_and_the_error_shows_the_way(run, saver, build, durability):
    charges = []
    graph, config = paused(run, saver, build(charges), durability)
    graph.update_state(config, {"customer": "Asha"}, as_node="__start__")
    graph.update_state(config, {"customer": "Ravi"}, as_node="__start__")
    for input in (None, Command(resume="Yes.")):
        with pytest.raises(ap.MisuseError, match="would run again") as refusal:
            run(graph, input, config)
    [before] = re.findall(r'"checkpoint_id": "(.*?)"', str(refusal.value))
    at = {"configurable": {**config["configurable"], "checkpoint_id": before}}
    run(graph, Command(resume="Yes.", update={"customer": "Ravi"}), at)
    state = graph.get_state(config)
    assert (charges, state.values["customer"], state.next) == ([1], "Ravi", ())


def test_a_pattern_that_has_finished_nothing_starts_again_with_the_update(run, saver):
    gate = ap.make_approval_gate(lambda state: "Paid.", state_schema=Shop)
    graph, config = paused(run, saver, gate)
    graph.update_state(config, {"customer": "Ravi"})
    assert run(graph, None, config)["__interrupt__"][0].value["args"]["customer"] == "Ravi"


def test_a_fork_and_a_new_message_start_again(run, saver):
    charges = []
    graph, config = paused(run, saver, pipeline(charges))
    pause = graph.get_state(config).config
    assert reply(run(graph, Command(resume="Yes."), config)) == "Yes."
    run(graph, None, graph.update_state(pause, {"customer": "Ravi"}))
    graph.update_state(config, {"customer": "Asha"}, as_node="__start__")
    run(graph, user("Another."), config)
    assert charges == [1, 1, 1]


def test_a_fork_of_an_answered_pause_takes_another_answer(run, saver):
    graph, config = ap.with_recovery(lambda state: ask(), checkpointer=saver), thread()
    run(graph, user("One rye."), config)
    pause = graph.get_state(config).config
    run(graph, Command(resume="Yes."), config)
    run(graph, None, graph.update_state(pause, user("Make it two.")))
    assert texts(run(graph, Command(resume="No."), config)) == ["One rye.", "Make it two.", "No."]


def test_a_fork_of_a_finished_step_runs_it_on_the_new_state(run, saver):
    graph = ap.with_recovery(lambda state: reply(state).upper(), checkpointer=saver)
    run(graph, user("One rye."), config := thread())
    _, before, _ = graph.get_state_history(config)
    graph.update_state(before.config, user("Make it two."))
    assert reply(run(graph, None, config)) == "MAKE IT TWO."


@pytest.mark.parametrize("is_fork", [False, True])
@pytest.mark.parametrize("is_addressed", [False, True])
def test_an_update_keeps_the_call_that_finished_beside_the_pause(run, saver, is_fork, is_addressed):
    charges = []

    def charge() -> str:
        """Charge the card."""
        charges.append(1)
        return "Charged."

    model = ScriptedChatModel([[tool_call("charge"), tool_call("ask")], "Done.", "Done."])
    graph = ap.make_tool_agent_subgraph(model, [charge, ask], state_schema=Shop, checkpointer=saver)
    run(graph, user("One rye."), config := thread())
    pause = graph.get_state(config).config
    if is_fork:
        run(graph, Command(resume="Yes."), config)
    updated = graph.update_state(pause, {"customer": "Ravi"})
    run(graph, None, updated if is_addressed else config)
    state = run(graph, Command(resume="No."), config)
    assert (texts(state)[-3:], charges) == (["Charged.", "No.", "Done."], [1])


@pytest.mark.parametrize("depth", [1, 2])
def test_an_update_of_the_nested_pattern_reaches_the_thread(run, saver, depth):
    charges = []
    child = pipeline(charges) if depth == 1 else ap.make_pipeline({"till": pipeline(charges)})
    graph, config = paused(run, saver, child)
    inner = graph.get_state(config, subgraphs=True)
    for _ in range(depth):
        inner = inner.tasks[0].state
    corrected = HumanMessage("Two rye.", id=inner.values["messages"][0].id)
    graph.update_state(inner.config, {"messages": [corrected, AIMessage("Noted.")]})
    state = run(graph, Command(resume="Yes."), config)
    assert (texts(state), charges) == (["Two rye.", "Noted.", "Yes."], [1])


def test_a_nested_pattern_refuses_an_update_that_would_restart_the_one_below(run, saver):
    charges = []
    graph, config = paused(run, saver, ap.make_pipeline({"till": pipeline(charges)}))
    middle = graph.get_state(config, subgraphs=True).tasks[0].state
    with pytest.raises(ap.MisuseError, match="paused inside the graph at 'till'"):
        graph.update_state(middle.config, {"messages": [AIMessage("Noted.")]})
    assert (reply(run(graph, Command(resume="Yes."), config)), charges) == ("Yes.", [1])


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("as_node", ["charge", "ask", "__start__"])
def test_an_update_as_a_node_is_refused_and_the_pause_stands(run, saver, as_node, is_nested):
    charges, config = [], thread()
    child = pipeline(charges)
    graph = parent(checkpointer=saver, child=child) if is_nested else child.builder.compile(saver)
    run(graph, user("One rye."), config)
    where = graph.get_state(config).tasks[0].state if is_nested else config
    with pytest.raises(ap.MisuseError, match="Leave out as_node"):
        graph.update_state(where, {"messages": [AIMessage("Noted.")]}, as_node=as_node)
    assert (texts(run(graph, Command(resume="Yes."), config)), charges) == (
        ["One rye.", "Yes."],
        [1],
    )


def test_only_the_outermost_graph_can_end_a_paused_turn(saver):
    graph = ap.make_pipeline({"till": pipeline([])}, checkpointer=saver)
    graph.invoke(user("One rye."), config := thread())
    with pytest.raises(ap.MisuseError, match="outermost graph"):
        graph.update_state(graph.get_state(config).tasks[0].state, None, as_node="__end__")
    graph.update_state(config, None, as_node="__end__")
    assert graph.get_state(config).next == ()


def test_an_update_as_a_node_is_refused_after_other_updates_until_the_turn_is_ended(saver):
    graph = pipeline([]).builder.compile(saver)
    graph.invoke(user("One rye."), config := thread())
    for _ in range(2):
        graph.update_state(config, {"messages": [AIMessage("Noted.")]})
    with pytest.raises(ap.MisuseError, match="Leave out as_node"):
        graph.update_state(config, {"messages": [AIMessage("Done.")]}, as_node="ask")
    graph.update_state(config, None, as_node="__end__")
    graph.update_state(config, user("One bun."), as_node="__start__")
    graph.update_state(config, {"messages": [AIMessage("Done.")]}, as_node="ask")
    assert texts(graph.get_state(config).values)[-2:] == ["One bun.", "Done."]


def noted(as_node):
    return StateUpdate({"messages": [AIMessage("Noted.")]}, as_node)


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(
    "supersteps",
    [[[noted("ask")]] * 2, [[noted("charge"), noted("ask")]], [[noted(None)]] * 2],
)
def test_updates_in_bulk_are_refused_and_the_pause_stands(saver, supersteps, is_nested):
    child, config = pipeline([]), thread()
    graph = parent(checkpointer=saver, child=child) if is_nested else child.builder.compile(saver)
    graph.invoke(user("One rye."), config)
    where = graph.get_state(config).tasks[0].state if is_nested else config
    with pytest.raises(ap.MisuseError, match="one update at a time"):
        graph.bulk_update_state(where, supersteps)
    assert texts(graph.invoke(Command(resume="Yes."), config)) == ["One rye.", "Yes."]


def test_updates_in_bulk_are_taken_if_the_first_ends_the_turn(saver):
    graph = pipeline([]).builder.compile(saver)
    graph.invoke(user("One rye."), config := thread())
    graph.bulk_update_state(config, [[StateUpdate(None, "__end__")], [noted("ask")]])
    graph.bulk_update_state(config, [[noted("ask")]] * 2)
    assert texts(graph.get_state(config).values)[:2] == ["One rye.", "Noted."]


def test_an_update_that_is_given_as_a_command_keeps_the_pause_too(saver):
    graph = pipeline([]).builder.compile(saver)
    graph.invoke(user("One rye."), config := thread())
    graph.update_state(config, Command(update={"messages": [AIMessage("Noted.")]}))
    assert texts(graph.invoke(Command(resume="Yes."), config)) == ["One rye.", "Noted.", "Yes."]
