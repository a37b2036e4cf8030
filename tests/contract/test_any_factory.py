"""The contract, for every factory."""

import operator
from dataclasses import dataclass, field
from typing import Annotated

import pytest
from langchain_core.messages import HumanMessage
from langgraph.graph import add_messages
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import get_runtime
from langgraph.types import Command, interrupt
from pydantic import BaseModel

import agentpatterns as ap
from agentpatterns.testing import assert_composes
from tests.contract.factories import WORK, Shop, answer, order
from tests.support import parent, thread

pytestmark = pytest.mark.parametrize("case", WORK.values(), ids=WORK)

PUBLIC = {*Shop.__annotations__, "outcome", "active_agent", "structured_response"}
IMAGE = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}


@dataclass
class DataclassState:
    messages: Annotated[list, add_messages]
    log: Annotated[list, operator.add] = field(default_factory=list)
    items: list = field(default_factory=list)


class PydanticState(BaseModel):
    messages: Annotated[list, add_messages]
    log: Annotated[list, operator.add] = []
    items: list = []


def done():
    return "done"


def ask():
    return interrupt("sure?")


def test_alone_it_returns_its_whole_state_and_no_scratch(case, run):
    graph = case.build(done, state_schema=Shop, name="shop")
    result = run(graph, order())
    assert isinstance(graph, CompiledStateGraph)
    assert graph.name == "shop"
    assert (answer(result), result["outcome"]["status"]) == ("done", case.status)
    assert (result["log"], result["total"], result["customer"]) == (["old"], 100, "Asha")
    assert {"outcome", "outcomes"} <= result.keys() <= PUBLIC


def test_it_composes(case):
    assert_composes(case.build(done, state_schema=Shop), order())


def test_it_composes_across_a_pause(case):
    assert_composes(case.build(ask, state_schema=Shop), order(), resume="yes")


@pytest.mark.parametrize("schema", [DataclassState, PydanticState])
def test_its_schema_may_be_a_class(case, run, schema):
    result = run(case.build(done, state_schema=schema), order())
    assert (answer(result), result["log"]) == ("done", ["old"])


def test_nested_it_hands_back_only_what_it_changed(case):
    (update,) = parent(Shop, node=case.build(done, state_schema=Shop)).stream(order())
    assert update["node"].keys() <= {"messages", "result", "outcomes"}
    assert update["node"]["outcomes"]["node"]["status"] == case.status
    assert "{hi}" not in [message.text for message in update["node"].get("messages", ())]


def test_called_inside_a_node_it_hands_back_the_same(case):
    graph = case.build(done, state_schema=Shop)
    result = parent(Shop, node=lambda state: graph.invoke(state)).invoke(order())
    assert (answer(result), result["log"], result["total"]) == ("done", ["old"], 100)
    assert result["outcomes"]["node"]["status"] == case.status


def test_as_a_mapper_it_returns_what_it_does_alone(case, run):
    graph = ap.make_map_reduce(case.build(done, state_schema=Shop))
    (result,) = run(graph, {"items": [order()]})["result"]
    assert (answer(result), result["log"]) == ("done", ["old"])
    assert result["outcome"]["status"] == case.status


def test_each_turn_starts_afresh_and_the_thread_is_remembered(case, run, saver):
    graph, config = case.build(done, state_schema=Shop, checkpointer=saver), thread()
    first, second = run(graph, order(), config), run(graph, order(), config)
    assert len(second["messages"]) == 2 * len(first["messages"])
    assert second["log"] == ["old", "old"]
    varies = dict.fromkeys(("usage", "queries", "sources"))
    assert second["outcome"] | varies == first["outcome"] | varies


@pytest.mark.parametrize("nested", [False, True], ids=["alone", "nested"])
def test_a_pause_resumes_and_finished_work_is_not_repeated(case, run, saver, nested):
    before = []
    steps = {"before": lambda state: before.append(1), "node": case.build(ask, state_schema=Shop)}
    graph = (
        ap.make_pipeline(steps, checkpointer=saver)
        if nested
        else case.build(ask, state_schema=Shop, checkpointer=saver)
    )
    config = thread()
    for turn, word in enumerate(["yes", "again"], start=1):
        paused = run(graph, order(), config)
        assert (paused["outcome"], paused["__interrupt__"][0].value) == (None, "sure?")
        result = run(graph, Command(resume=word), config)
        assert (answer(result), result["outcome"]["status"]) == (word, case.status)
        assert (result["log"], len(before)) == (["old"] * turn, turn * nested)


def test_a_new_message_replaces_a_paused_turn(case, run, saver):
    works = iter([ask, done])
    graph, config = case.build(lambda: next(works)(), checkpointer=saver), thread()
    run(graph, order(), config)
    result = run(graph, order(), config)
    assert (answer(result), result["outcome"]["status"]) == ("done", case.status)


def test_update_state_keeps_a_paused_turn(case, saver):
    graph, config = case.build(ask, state_schema=Shop, checkpointer=saver), thread()
    graph.invoke(order(), config)
    graph.update_state(config, {"customer": "Ravi"})
    assert graph.invoke(None, config)["__interrupt__"][0].value == "sure?"
    result = graph.invoke(Command(resume="yes"), config)
    assert (answer(result), result["customer"]) == ("yes", "Ravi")


def test_a_pause_with_no_checkpointer_is_an_error_at_once(case, run):
    with pytest.raises(ap.AgentPatternsError, match="checkpointer="):
        run(parent(Shop, node=case.build(ask)), order())


def test_a_low_recursion_limit_does_not_break_it(case, run):
    assert answer(run(case.build(done), order(), {"recursion_limit": 2})) == "done"


def test_context_and_store_reach_the_work(case, run, store):
    def work():
        return f"{get_runtime().context['shop']} {get_runtime().store is store}"

    graph = case.build(work, context_schema=dict, store=store)
    assert answer(run(graph, order(), context={"shop": "Baner"})) == "Baner True"


@pytest.mark.parametrize(
    "messages",
    [[], [HumanMessage("")], [HumanMessage([IMAGE])], [HumanMessage("long " * 100_000)]],
    ids=["none", "empty", "image", "long"],
)
def test_odd_messages_leave_the_thread_usable(case, saver, messages):
    graph, config = case.build(done, checkpointer=saver), thread()
    try:
        ended = graph.invoke({**order(), "messages": messages}, config)["outcome"]["status"]
    except ap.AgentPatternsError:
        ended = "refused"
    assert ended in {case.status, "fallback", "abstained", "refused"}
    assert answer(graph.invoke(order(), config)) == "done"


def test_wrong_options_fail_when_it_is_built(case):
    for argument, value in [("state_schema", {}), ("store", {}), ("name", 1), ("chekpointer", 1)]:
        with pytest.raises(TypeError, match=argument):
            case.build(done, **{argument: value})


def test_an_input_with_none_of_its_keys_is_refused(case):
    with pytest.raises(ap.InvalidInputError, match=r"has \['message'\], and none"):
        case.build(lambda: "done").invoke({"message": "Hello"})
