"""The state updates of tools that finished in a turn that was cut short."""

import operator
from contextlib import suppress
from typing import Annotated

import pytest
from langchain.agents import AgentState, create_agent
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Overwrite, interrupt

import agentpatterns as ap
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.core.turns.kit import saved
from tests.support import parent, texts, thread, user


class Shop(ap.PatternState):
    cart: Annotated[list, operator.add]
    last: str


class AgentShop(AgentState):
    cart: Annotated[list, operator.add]
    last: str


def add(item: str, runtime: ToolRuntime) -> Command:
    """Put an item in the cart."""
    added = ToolMessage("Added.", tool_call_id=runtime.tool_call_id)
    return Command(update={"cart": [item], "last": item, "messages": [added]})


def ask() -> str:
    """Ask the customer."""
    return interrupt("Anything else?")


def model(*then):
    calls = [tool_call("add", item="rye"), tool_call("add", item="bun")]
    return ScriptedChatModel([*calls, *then, *["Done."] * 4])


def agent(*then, **options):
    return ap.make_tool_agent_subgraph(model(*then), [add, ask], state_schema=Shop, **options)


def foreign_agent(*then):
    return create_agent(model(*then), [add, ask], state_schema=AgentShop)


PLACES = {
    "pattern": lambda step: ap.make_guardrails(ap.with_recovery(step), **saved()),
    "on_error": lambda step: ap.with_recovery(step, on_error="Sorry.", **saved()),
    "hand-written root": lambda step: parent(Shop, a=ap.with_recovery(step), **saved()),
    "side by side": lambda step: parent(
        Shop,
        a=ap.with_recovery(step),
        b=ap.make_pipeline({"a": lambda state: None}, state_schema=Shop),
        **saved(),
    ),
}


def cut_short(run, graph, **state):
    config = thread()
    with suppress(OSError):
        run(graph, user("Buy", **state), config)
    return config


@pytest.mark.parametrize("build", [agent, foreign_agent])
@pytest.mark.parametrize("end", [OSError(), tool_call("ask")], ids=["error", "pause"])
@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_they_join_the_state_once(run, place, end, build):
    graph = place(build(end))
    config = cut_short(run, graph, cart=["tea"])
    for text in ("Well?", "Thanks"):
        state = run(graph, user(text, cart=[]), config)
        assert (state["cart"], state["last"]) == (["tea", "rye", "bun"], "bun")


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_a_newer_value_stays(run, place):
    graph = place(agent(OSError()))
    state = run(graph, user("Well?", last="jam", cart=["jam"]), cut_short(run, graph))
    assert (sorted(state["cart"]), state["last"]) == (["bun", "jam", "rye"], "jam")


@pytest.mark.parametrize("resumes", [True, False])
@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_they_outlast_a_second_failure_and_nothing_is_doubled(run, place, resumes):
    graph = place(agent(OSError(), OSError()))
    config = cut_short(run, graph)
    with suppress(OSError):
        run(graph, user("Well?"), config)
    if resumes:
        run(graph, None, config)
    assert run(graph, user("Thanks"), config)["cart"] == ["rye", "bun"]


def test_those_that_arrived_without_their_calls_are_not_made_again(run):
    def fail_once(state):
        if len(state["messages"]) == 2:
            raise OSError

    steps = {"buy": agent(output_mode="last_message"), "then": fail_once}
    graph = ap.make_pipeline(steps, **saved())
    assert run(graph, user("Well?"), cut_short(run, graph))["cart"] == ["rye", "bun"]


def test_a_later_pattern_does_not_make_them_again_after_a_pause(run):
    def confirm(state):
        if state["messages"][-1].text == "Well?":
            ask()

    later = ap.make_pipeline({"a": "Bye."}, state_schema=Shop)
    builder = StateGraph(Shop).add_sequence([("buy", agent(OSError())), ("later", later)])
    builder.add_node(confirm).add_edge(START, "buy").add_edge(START, "confirm")
    graph = builder.compile(**saved())
    run(graph, user("Well?"), config := cut_short(run, graph))
    assert run(graph, Command(resume="No."), config)["cart"] == ["rye", "bun"]


def test_those_of_a_delegation_that_had_reported_join_too(run):
    boss = ScriptedChatModel([tool_call("clerk", task="Buy"), OSError(), "Done."])
    team = ap.make_supervisor(boss, {"clerk": ap.Route(agent(), "Buys.")})
    graph = ap.with_recovery(team, **saved())
    state = run(graph, user("Well?"), cut_short(run, graph))
    assert (state["cart"], "Added." in texts(state)) == (["rye", "bun"], False)


@pytest.mark.parametrize("end", [OSError(), [tool_call("add", item="jam"), tool_call("ask")]])
def test_an_agent_that_is_outermost_keeps_them_too(run, end):
    graph = agent(end, **saved())
    cart = run(graph, user("Well?"), cut_short(run, graph))["cart"]
    assert cart == ["rye", "bun", "jam"][: 2 + isinstance(end, list)]


def test_those_that_a_function_would_have_dropped_stay_out(run):
    def step(state):
        inner.invoke(state)

    inner = agent(OSError())
    graph = ap.make_pipeline({"a": step}, state_schema=Shop, **saved())
    assert run(graph, user("Well?"), cut_short(run, graph))["cart"] == []


class Front(ap.PatternState):
    basket: Annotated[list, operator.add]
    latest: str


class PlainFront(ap.PatternState):
    basket: list
    latest: str


def wrapped(step, *, both_ways=True):
    to_child = {"messages": "messages", **({"cart": "basket"} if both_ways else {})}
    from_child = {"messages": "messages", "basket": "cart", "latest": "last"}
    return ap.wrap_foreign_subgraph(step, to_child=to_child, from_child=from_child)


ROOTS = {
    "pattern": lambda schema, step: ap.with_recovery(step, state_schema=schema, **saved()),
    "hand-written": lambda schema, step: parent(schema, a=ap.with_recovery(step), **saved()),
}


@pytest.mark.parametrize("build", [agent, foreign_agent])
@pytest.mark.parametrize(
    ("schema", "both_ways"), [(Front, True), (Front, False), (PlainFront, True)]
)
@pytest.mark.parametrize("root", ROOTS.values(), ids=ROOTS)
def test_they_join_under_the_names_that_a_wrapper_gives_them(run, root, schema, both_ways, build):
    graph = root(schema, wrapped(build(OSError()), both_ways=both_ways))
    config = cut_short(run, graph, basket=["tea"])
    for text in ("Well?", "Thanks"):
        state = run(graph, user(text), config)
        assert (state["basket"], state["latest"]) == (["tea", "rye", "bun"], "bun")


@pytest.mark.parametrize("both_ways", [True, False])
@pytest.mark.parametrize("root", ROOTS.values(), ids=ROOTS)
def test_a_wrapper_adds_the_next_turns_to_them(run, root, both_ways):
    graph = root(
        Front, wrapped(agent(OSError(), tool_call("add", item="jam")), both_ways=both_ways)
    )
    assert run(graph, user("Jam too"), cut_short(run, graph))["basket"] == ["rye", "bun", "jam"]


def test_those_that_a_wrapper_does_not_map_stay_out(run):
    both = {"messages": "messages"}
    graph = ROOTS["pattern"](
        Shop, ap.wrap_foreign_subgraph(agent(OSError()), to_child=both, from_child=both)
    )
    assert run(graph, user("Well?"), cut_short(run, graph))["cart"] == []


def test_a_pattern_that_has_the_key_without_its_reducer_hands_them_all_up(run):
    class Plain(ap.PatternState):
        cart: list

    first = ap.make_pipeline({"a": lambda state: None}, state_schema=Plain)
    builder = StateGraph(Shop).add_sequence([("first", first), ("buy", agent(OSError()))])
    graph = builder.add_edge(START, "first").compile(**saved())
    state = run(graph, user("Well?"), cut_short(run, graph, cart=["tea"]))
    assert state["cart"] == ["tea", "rye", "bun"]


@pytest.mark.parametrize("root", ROOTS.values(), ids=ROOTS)
def test_an_overwrite_does_not_erase_what_a_wrapped_graph_was_not_given(run, root):
    def empty(runtime: ToolRuntime) -> Command:
        """Empty the cart."""
        done = ToolMessage("Emptied.", tool_call_id=runtime.tool_call_id)
        return Command(update={"cart": Overwrite([]), "messages": [done]})

    script = ScriptedChatModel([tool_call("empty"), tool_call("empty"), OSError(), "Done."])
    step = ap.make_tool_agent_subgraph(script, [empty], state_schema=Shop)
    graph = root(Front, wrapped(step, both_ways=False))
    assert run(graph, user("Well?"), cut_short(run, graph, basket=["tea"]))["basket"] == ["tea"]


@pytest.mark.parametrize("build", [agent, foreign_agent])
@pytest.mark.parametrize("root", ROOTS.values(), ids=ROOTS)
def test_they_join_a_key_that_has_a_reducer_only_in_the_agent(run, root, build):
    class Plain(ap.PatternState):
        cart: list

    graph = root(Plain, build(OSError()))
    config = cut_short(run, graph, cart=["tea"])
    for text in ("Well?", "Thanks"):
        assert run(graph, user(text), config)["cart"] == ["tea", "rye", "bun"]
