"""What a step may be and do, in every factory that takes one."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.runnables import RunnableLambda
from langgraph.graph import START, StateGraph
from langgraph.managed import RemainingSteps
from langgraph.types import Command, interrupt

import agentpatterns as ap
from agentpatterns.testing import assert_composes
from tests.contract.factories import STEPS, Shop, always, order
from tests.support import parent, reply, texts, thread

pytestmark = pytest.mark.parametrize("case", STEPS.values(), ids=STEPS)


def change(state):
    return {"messages": [AIMessage("done")], "log": ["new"], "total": 5, "stack": "b", "note": "n"}


def echo(state):
    return {**state, "messages": [*state["messages"], AIMessage("done")], "note": "n"}


def counts_to(limit):
    builder = StateGraph(Shop).add_node("count", lambda state: {"total": 1})
    builder.add_conditional_edges("count", lambda s: "count" if s["total"] < limit else "__end__")
    return builder.add_edge(START, "count").compile()


WRITERS = {
    "function": change,
    "runnable": RunnableLambda(change),
    "command": lambda state: Command(update=change(state)),
    "graph": parent(Shop, change=change),
    "pattern": ap.make_pipeline({"change": change}, state_schema=Shop),
}


@pytest.mark.parametrize("step", WRITERS.values(), ids=WRITERS)
def test_writes_arrive_once_under_any_reducer(case, run, step):
    graph = parent(Shop, node=case.build(step, state_schema=Shop))
    result = run(graph, order())
    assert (result["log"], result["total"], result["stack"]) == (["old", "new"], 105, ["a", "b"])
    assert (result["note"], texts(result).count("done"), texts(result)[0]) == ("n", 1, "{hi}")


def test_a_step_that_writes_composes(case):
    assert_composes(case.build(WRITERS["graph"], state_schema=Shop), order())


def test_a_step_that_echoes_the_state_doubles_nothing(case):
    result = parent(Shop, node=case.build(echo, state_schema=Shop)).invoke(order())
    assert (result["log"], result["total"], result["stack"]) == (["old"], 100, ["a"])
    assert (texts(result).count("{hi}"), reply(result)) == (1, "done")


CANNED = AIMessage("done")
REPLIES = {
    "str": "done",
    "canned": lambda state: CANNED,
    "canned update": lambda state: {"messages": [CANNED]},
    "canned after an echo": lambda state: {"messages": [*state["messages"], CANNED]},
    "create_agent": create_agent(always("done")),
}


@pytest.mark.parametrize("step", REPLIES.values(), ids=REPLIES)
def test_each_turn_gets_its_own_reply(case, run, saver, step):
    graph, config = case.build(step, checkpointer=saver), thread()
    run(graph, order(), config)
    said = [text for text in texts(run(graph, order(), config)) if text in ("{hi}", "done")]
    assert said == ["{hi}", "done"] * 2


def test_a_removed_message_is_removed_in_the_parent(case, run):
    step = lambda state: {"messages": [RemoveMessage("old"), AIMessage("done")]}  # noqa: E731
    history = [HumanMessage("secret", id="old"), AIMessage("noted"), HumanMessage("forget it")]
    result = run(parent(node=case.build(step)), {"messages": history})
    assert (texts(result)[:2], reply(result)) == (["noted", "forget it"], "done")


def test_a_siblings_redaction_stands(case, run):
    def redact(state):
        return {"messages": [HumanMessage("[card]", id="card")]}

    graph = parent(a=ap.make_pipeline({"redact": redact}), b=case.build("done"))
    assert texts(run(graph, {"messages": [HumanMessage("4111", id="card")]}))[0] == "[card]"


def test_nested_outcomes_are_keyed_by_path_and_replaced(case, run, saver):
    inner = ap.make_pipeline({"say": "done"})
    graph, config = parent(Shop, node=case.build(inner), checkpointer=saver), thread()
    outcomes = run(graph, {**order(), "outcomes": {"node/stale": {}, "other": {}}}, config)[
        "outcomes"
    ]
    assert outcomes.keys() == {"other", "node", f"node/{case.node}"}
    assert outcomes["node"]["status"] == case.status


def test_a_childs_status_passes_up_unless_the_step_closes_the_pattern(case):
    abstains = ap.make_retrieval_branch(None, lambda query: [])
    status = case.build(abstains).invoke(order())["outcome"]["status"]
    beside_ok = case is STEPS["router of several"]
    assert status == ("partial" if beside_ok else {"ok": "abstained"}.get(case.status, case.status))


def test_a_function_may_take_config_and_runtime(case, run):
    def step(state, config, runtime):
        return f"{config['configurable']['tone']} {runtime.context}"

    result = run(case.build(step), order(), {"configurable": {"tone": "warm"}}, context="Baner")
    assert reply(result) == "warm Baner"


def test_an_async_step_needs_ainvoke(case):
    async def step(state):
        return "done"

    assert reply(asyncio.run(case.build(step).ainvoke(order()))) == "done"
    with pytest.raises(TypeError, match="ainvoke"):
        ap.with_recovery(case.build(step), on_error="Handled.").invoke(order())


def test_an_exception_propagates(case, run):
    with pytest.raises(ZeroDivisionError):
        run(case.build(lambda state: 1 / 0), order())


@pytest.mark.parametrize(
    "step", [lambda s: s["note"], lambda s: {"note": "n"}], ids=["read", "write"]
)
def test_an_undeclared_key_points_to_state_schema(case, step):
    with pytest.raises(ap.AgentPatternsError, match=r"'note'.*state_schema="):
        parent(Shop, node=case.build(step)).invoke({**order(), "note": "old"})


def test_it_sees_the_keys_that_its_child_patterns_declare(case):
    result = case.build(WRITERS["pattern"]).invoke(order())
    assert (result["log"], result["customer"]) == (["old", "new"], "Asha")


def test_what_is_no_step_is_refused(case):
    with pytest.raises(TypeError, match=r"\.compile\(\)"):
        case.build(StateGraph(Shop))


def test_a_graph_is_seen_by_xray_get_state_and_stream(case, saver):
    inner = parent(Shop, deep=lambda state: {"messages": [AIMessage(interrupt("sure?"))]})
    graph, config = case.build(inner, checkpointer=saver), thread()
    assert "deep" in graph.get_graph(xray=True).draw_mermaid()
    graph.invoke(order(), config)
    (task,) = [task for task in graph.get_state(config, subgraphs=True).tasks if task.interrupts]
    assert (task.name, task.state.next) == (case.node, ("deep",))
    chunks = graph.stream(Command(resume="yes"), config, stream_mode="updates", subgraphs=True)
    assert any(path and "deep" in update for path, update in chunks)


def test_with_fallbacks_does_not_swallow_a_pause(case, saver):
    asks = RunnableLambda(lambda state: interrupt("sure?"))
    graph = case.build(
        asks.with_fallbacks([RunnableLambda(lambda state: "no")]), checkpointer=saver
    )
    assert graph.invoke(order(), thread())["__interrupt__"][0].value == "sure?"


def test_children_get_the_callers_recursion_limit(case, run):
    graph = case.build(counts_to(140), state_schema=Shop)
    assert run(graph, order())["total"] == 140
    with pytest.raises(RecursionError):
        run(graph, order(), {"recursion_limit": 30})


def test_a_graphs_command_to_its_parent_is_refused_and_writes_nothing(case, run, saver):
    leaves = Command(graph=Command.PARENT, update={"messages": [AIMessage("unchecked")]})
    graph, config = case.build(parent(leave=lambda state: leaves), checkpointer=saver), thread()
    with pytest.raises(ap.MisuseError, match=r"Command\.PARENT"):
        run(graph, order(), config)
    assert "unchecked" not in texts(graph.get_state(config).values)


def test_a_graph_that_misses_an_undeclared_key_points_to_state_schema(case):
    reads = parent(Shop, read=lambda state: {"note": state["customer"]})
    with pytest.raises(KeyError, match=r"'customer'.*state_schema="):
        parent(Shop, node=case.build(reads)).invoke(order())


def test_a_managed_value_is_explained_and_not_called_undeclared(case):
    class Counted(ap.PatternState):
        remaining_steps: RemainingSteps

    graph = case.build(lambda state: str(state["remaining_steps"]), state_schema=Counted)
    with pytest.raises(ap.AgentPatternsError, match="'remaining_steps' is a value that LangGraph"):
        graph.invoke({"messages": "Hello"})
