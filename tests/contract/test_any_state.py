"""The six main factories in a graph that has no `messages`, whatever kind its state is."""

import dataclasses
from typing import Any, TypedDict

import pytest
from langgraph.types import Command, interrupt
from pydantic import BaseModel

import agentpatterns as ap
from agentpatterns.testing import assert_composes
from tests.contract.factories import always, as_tool, caller, no_problem
from tests.support import parent, thread


class AsTypedDict(TypedDict, total=False):
    request: Any
    answer: str | None


@dataclasses.dataclass
class AsDataclass:
    request: Any
    answer: str | None = None


class AsPydantic(BaseModel):
    request: Any
    answer: str | None = None


class Theirs(TypedDict, total=False):
    job: Any
    done: str


def router(work, request="request", answer="answer", **options):
    routes = {"a": ap.Route(lambda state: work(), "A")}
    keys = {"input_key": request, "output_key": answer}
    return ap.make_router(always("a"), routes, fallback="?", **keys, **options)


def tool_agent(work, request="request", answer="answer", **options):
    keys = {"input_key": request, "output_key": answer}
    return ap.make_tool_agent_subgraph(caller("work"), [as_tool(work)], **keys, **options)


def map_reduce(work, request="request", answer="answer", **options):
    keys = {"input_key": request, "output_key": answer}
    return ap.make_map_reduce(lambda item: work(), "".join, **keys, **options)


def retry_loop(work, request="request", answer="answer", **options):
    keys = {"input_key": request, "output_key": answer}
    return ap.make_retry_loop(lambda state: work(), no_problem, **keys, **options)


def retrieval(work, request="request", answer="answer", **options):
    keys = {"input_key": request, "output_key": answer}
    return ap.make_retrieval_branch(None, lambda query: [work()], **keys, **options)


def wrapper(work, request="request", answer="answer", **options):
    child = parent(Theirs, work=lambda state: {"done": work()})
    keys = {"to_child": {"job": request}, "from_child": {answer: "done"}}
    return ap.wrap_foreign_subgraph(child, **keys, **options)


pytestmark = pytest.mark.parametrize(
    "build", [router, tool_agent, map_reduce, retry_loop, retrieval, wrapper]
)
any_schema = pytest.mark.parametrize("schema", [AsTypedDict, AsDataclass, AsPydantic])


@any_schema
@pytest.mark.parametrize("is_told", [True, False], ids=["state_schema", "no state_schema"])
def test_as_a_node_it_puts_each_turns_result_in_the_output_key(run, saver, build, schema, is_told):
    results = iter(["first", "second"])
    pattern = build(lambda: next(results), state_schema=schema if is_told else None)
    graph, config = parent(schema, checkpointer=saver, node=pattern), thread()
    assert run(graph, {"request": ["a"]}, config) == {"request": ["a"], "answer": "first"}
    assert run(graph, {"request": ["b"]}, config) == {"request": ["b"], "answer": "second"}


@any_schema
def test_it_carries_on_after_a_pause(run, saver, build, schema):
    pattern = build(lambda: interrupt("What?"), state_schema=schema)
    graph, config = parent(schema, checkpointer=saver, node=pattern), thread()
    assert run(graph, {"request": ["a"]}, config)["__interrupt__"][0].value == "What?"
    assert run(graph, Command(resume="this"), config)["answer"] == "this"


@any_schema
def test_alone_it_gives_the_result_and_publishes_no_message(run, build, schema):
    state = run(build(lambda: "done", state_schema=schema), {"request": ["a"]})
    assert (state["answer"], state["outcome"]["status"]) == ("done", "ok")
    assert not state.get("messages")


def test_it_composes(build):
    assert_composes(build(lambda: "done", state_schema=AsPydantic), {"request": ["a"]})


@pytest.mark.parametrize("key", ["request", "answer"])
def test_a_misspelt_key_is_refused_before_any_work(run, build, key):
    pattern = build(lambda: pytest.fail("It ran."), **{key: "mispelt"})
    with pytest.raises(ap.AgentPatternsError, match="mispelt"):
        run(parent(AsTypedDict, node=pattern), {"request": ["a"]})
