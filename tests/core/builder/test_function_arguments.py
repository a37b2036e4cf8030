"""One rule for the arguments of every function that a factory takes."""

# One line a case.
# ruff: noqa: E501

import functools

import pytest
from langgraph.cache.memory import InMemoryCache
from pydantic import BaseModel

import agentpatterns as ap
from agentpatterns import Route
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.contract.factories import WORK, Shop, always, as_tool, caller, no_problem, order
from tests.support import parent, reply, user


class Empty(BaseModel):
    pass


def fails():
    raise OSError


def agent(**options):
    return ap.make_tool_agent_subgraph(always("Hi."), [], **options)


def retrieval(retriever=lambda query: ["Text."], **options):
    return ap.make_retrieval_branch(always("Text."), retriever, **options)


def wrapper(to_child=lambda state: {"note": ""}, from_child=lambda output: None, **options):
    return ap.wrap_foreign_subgraph(
        parent(Shop, a=lambda _: None), to_child=to_child, from_child=from_child, **options
    )


AB = {"a": Route("A", "A"), "b": Route("B", "B")}

# How many usual arguments the function has, what it returns, and the pattern that calls it.
# fmt: off
FUNCTIONS = {
    "step": (1, None, lambda f, **o: ap.make_pipeline({"a": f}, **o)),
    "when": (1, True, lambda f, **o: ap.make_pipeline({"a": Route("A", when=f)}, **o)),
    "until": (1, True, lambda f, **o: ap.make_pipeline({"a": "A"}, until=f, **o)),
    "mapper": (1, 1, lambda f, **o: ap.make_map_reduce(f, **o)),
    "reducer": (1, [], lambda f, **o: ap.make_map_reduce(str, f, **o)),
    "classifier": (1, "a", lambda f, **o: ap.make_router(f, AB, fallback="?", **o)),
    "decide": (2, "a", lambda f, **o: ap.make_router(always("{}"), AB, fallback="?", response_format=Empty, decide=f, **o)),
    "combine": (1, "AB", lambda f, **o: ap.make_router(lambda _: ["a", "b"], AB, fallback="?", max_routes=2, combine=f, **o)),
    "model": (1, always("Hi."), lambda f, **o: ap.make_tool_agent_subgraph(f, [], **o)),
    "select_tools": (1, [], lambda f, **o: agent(select_tools=f, **o)),
    "agent's prompt": (1, "Be brief.", lambda f, **o: agent(system_prompt=f, **o)),
    "trim_history": (1, [], lambda f, **o: agent(trim_history=f, **o)),
    "on_tool_error": (1, "No.", lambda f, **o: ap.make_tool_agent_subgraph(caller("work"), [as_tool(fails)], on_tool_error=f, **o)),
    "generate": (1, "Hi.", lambda f, **o: ap.make_retry_loop(f, no_problem, **o)),
    "validate": (2, None, lambda f, **o: ap.make_retry_loop("Hi.", f, **o)),
    "loop's prompt": (1, "Be brief.", lambda f, **o: ap.make_retry_loop(always("Hi."), no_problem, system_prompt=f, **o)),
    "retriever": (1, ["Text."], lambda f, **o: retrieval(f, **o)),
    "grade": (2, True, lambda f, **o: retrieval(grade=f, **o)),
    "rerank": (2, [], lambda f, **o: retrieval(rerank=f, **o)),
    "format_document": (1, "Text.", lambda f, **o: retrieval(format_document=f, **o)),
    "retrieval's prompt": (1, "Be brief.", lambda f, **o: retrieval(system_prompt=f, **o)),
    "to_child": (1, {"note": ""}, lambda f, **o: wrapper(to_child=f, **o)),
    "from_child": (1, None, lambda f, **o: wrapper(from_child=f, **o)),
    "supervisor's prompt": (1, "Be brief.", lambda f, **o: ap.make_supervisor(always("Hi."), AB, system_prompt=f, **o)),
    "on_agent_error": (1, "No.", lambda f, **o: ap.make_supervisor(caller("a", task="go"), {"a": Route(lambda _: fails(), "A")}, on_agent_error=f, **o)),
    "input check": (2, None, lambda f, **o: ap.make_guardrails("Hi.", input_checks=[f], **o)),
    "redact_input": (2, "Hi", lambda f, **o: ap.make_guardrails("Hi.", redact_input=f, **o)),
    "redact_output": (2, "Hi", lambda f, **o: ap.make_guardrails("Hi.", redact_output=f, **o)),
    "finalize": (2, "Hi", lambda f, **o: ap.make_guardrails("Hi.", finalize=f, **o)),
    "gate's when": (1, False, lambda f, **o: ap.make_approval_gate("Hi.", when=f, **o)),
    "describe": (1, "Pay?", lambda f, **o: ap.make_approval_gate("Hi.", describe=f, **o)),
    "tool's when": (1, False, lambda f, **o: ap.make_tool_agent_subgraph(caller("work"), [as_tool(str)], interrupt_on={"work": {"allowed_decisions": ["approve"], "when": f}}, **o)),
    "per": (1, "asha", lambda f, **o: ap.with_budget("Hi.", ap.Budget(model_calls=1, per=f), name="b", **o)),
    "limit": (1, 1, lambda f, **o: ap.with_budget(agent(), ap.Budget(model_calls=f), **o)),
}
# fmt: on
any_function = pytest.mark.parametrize(
    ("usual", "value", "build"), FUNCTIONS.values(), ids=FUNCTIONS
)


@any_function
def test_it_may_take_runtime_config_and_state_by_name(run, saver, store, usual, value, build):
    seen = []

    def one(first, config, runtime, *, state):
        seen.append((config["configurable"]["thread_id"], runtime.context, state["customer"]))
        return value

    def two(first, second, runtime, state, config):
        return one(first, config, runtime, state=state)

    graph = build([one, two][usual - 1], state_schema=Shop, checkpointer=saver, store=store)
    run(graph, order(), {"configurable": {"thread_id": "7"}}, context="shop")
    assert set(seen) == {("7", "shop", "Asha")}


@any_function
def test_an_argument_that_it_will_not_get_is_refused_when_built(usual, value, build):
    function = [lambda first, tenant: value, lambda first, second, tenant: value][usual - 1]
    with pytest.raises(TypeError, match=r"'tenant'.*runtime, config, state"):
        build(function)


def passing_on(function):
    @functools.wraps(function)
    def wrapped(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapped


@pytest.mark.parametrize(
    ("mapper", "expected"),
    [
        (lambda runtime: runtime, 7),
        (lambda item, state="own", items="own": (state, items), ("own", "own")),
        (lambda item, **others: others, {}),
        (functools.partial(lambda item, config: config, config="bound"), "bound"),
        (passing_on(lambda item, runtime: runtime.context), "shop"),
        (int, 7),
    ],
    ids=["usual name", "defaults", "**kwargs", "partial", "decorated", "no signature"],
)
def test_only_what_a_function_asks_for_is_given(mapper, expected):
    assert ap.make_map_reduce(mapper).invoke({"items": [7]}, context="shop")["result"] == [expected]


def test_a_generator_may_take_the_problems_of_the_last_attempt(run, saver):
    seen = []

    def generate(state, problems):
        seen.append(problems)
        return str(len(seen))

    loop = ap.make_retry_loop(
        generate, lambda text, _: None if text > "2" else f"Not {text}.", checkpointer=saver
    )
    config = {"configurable": {"thread_id": "1"}}
    assert [reply(run(loop, user("Go"), config)) for _ in range(2)] == ["3", "4"]
    assert seen == [[], ["Not 1."], ["Not 2."], []]


@pytest.mark.parametrize("include_raw", [False, True])
def test_a_structured_model_is_refused_as_a_step_with_the_fix(include_raw):
    model = ScriptedChatModel([tool_call("Empty")]).with_structured_output(
        Empty, include_raw=include_raw
    )
    with pytest.raises(TypeError, match=r"make_retry_loop\(model, Schema\)"):
        ap.make_retry_loop(model, no_problem)


@pytest.mark.parametrize("case", WORK.values(), ids=WORK)
def test_every_factory_takes_a_cache(case):
    cache = InMemoryCache()
    assert case.build(str, cache=cache).cache is cache
