"""`input_key` and `output_key`: what the model is asked, and what the key gets."""

import json
import operator
from datetime import date
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.types import Command, Overwrite, interrupt
from pydantic import BaseModel

import agentpatterns as ap
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.support import parent, texts, thread, user

KEYS = {"input_key": "question", "output_key": "answer"}


class Order(BaseModel):
    item: str
    due: date = date(2030, 1, 2)


def stock(item: str) -> str:
    """How many are left."""
    return "4 left"


def agent(*replies, **options):
    model = ScriptedChatModel(list(replies))
    return ap.make_tool_agent_subgraph(model, [stock], **options), model


def asked(model):
    return [[message.text for message in request] for request in model.requests]


def test_text_is_the_request_as_it_is_and_anything_else_is_json(run):
    graph, model = agent("One.", "Two.", **KEYS)
    run(graph, {"question": ' {"as": is} '})
    run(graph, {"question": [Order(item="crème")]})
    [text], [data] = asked(model)
    assert text == ' {"as": is} '
    assert "crème" in data
    assert json.loads(data) == [{"item": "crème", "due": "2030-01-02"}]


@pytest.mark.parametrize("value", [None, object()])
def test_a_request_that_cannot_be_read_is_refused_before_a_model_call(run, value):
    graph, model = agent(**KEYS)
    with pytest.raises(ap.InvalidInputError, match="'question'"):
        run(graph, {"question": value})
    assert not model.requests


def test_each_request_stands_alone_on_a_thread(run, saver):
    graph, model = agent(tool_call("stock", item="rye"), "Four.", "No.", checkpointer=saver, **KEYS)
    config = thread()
    run(graph, {"question": "Rye?"}, config)
    assert run(graph, {"question": "Spelt?"}, config).keys() == {
        *KEYS.values(),
        "outcome",
        "outcomes",
    }
    assert asked(model)[-1] == ["Spelt?"]


def test_with_only_an_input_key_the_reply_is_published_and_the_request_is_not(run):
    class Desk(ap.PatternState):
        question: str

    graph, model = agent("Yes.", input_key="question")
    state = run(parent(Desk, node=graph), user("Earlier.", question="Rye?"))
    assert (texts(state), asked(model)) == (["Earlier.", "Yes."], [["Rye?"]])


def test_with_only_an_output_key_the_conversation_is_read_and_left_alone(run):
    graph, model = agent(tool_call("stock", item="rye"), "Four.", output_key="answer")
    state = run(graph, user("Rye?"))
    assert (texts(state), state["answer"], asked(model)[0]) == (["Rye?"], "Four.", ["Rye?"])


def test_nothing_is_streamed_as_a_reply():
    graph, _ = agent("Four.", **KEYS)
    assert list(ap.stream_reply(graph, {"question": "Rye?"})) == []


def test_a_schema_gives_the_parsed_object(run):
    drafts = ["Rye.", '{"item": "rye"}']
    loop = ap.make_retry_loop(ScriptedChatModel(drafts), Order, **KEYS)
    nested = ap.Route(agent(*drafts, response_format=Order)[0], when="Rye")
    router = ap.make_router(None, {"order": nested}, fallback="?", **KEYS)
    for graph in (loop, agent(*drafts, response_format=Order, **KEYS)[0], router):
        assert run(graph, {"question": "Rye?"})["answer"] == Order(item="rye")


def test_a_routers_classification_is_not_its_result(run):
    def router(step, **keys):
        model, routes = ScriptedChatModel(['{"item": "a"}']), {"a": ap.Route(step, "A")}
        choice = {"response_format": Order, "decide": lambda parsed, state: parsed.item}
        return ap.make_router(model, routes, fallback="?", **choice, **keys)

    assert run(router(router("Baked."), **KEYS), {"question": "Rye?"})["answer"] == "Baked."


def test_a_route_may_write_the_output_key_itself(run):
    routes = {"a": ap.Route(lambda state: {"answer": 4}, when="Rye")}
    router = ap.make_router(None, routes, fallback=lambda state: None, **KEYS)
    assert run(router, {"question": "Rye?", "answer": "old"})["answer"] == 4
    assert run(router, {"question": "Hm?", "answer": "old"})["answer"] is None


REFUSAL = AIMessage("No.", response_metadata={"finish_reason": "refusal"})
GIVING_UP = {
    "exhausted": lambda: agent(tool_call("stock", item="rye"), max_model_calls=1, **KEYS)[0],
    "failed": lambda: agent(REFUSAL, **KEYS)[0],
    "rejected draft": lambda: ap.make_retry_loop("Draft.", lambda text, state: "Bad.", **KEYS),
    "abstained": lambda: ap.make_retrieval_branch(None, lambda query: [], **KEYS),
    "route": lambda: ap.make_router(
        None, {"a": ap.Route(agent(REFUSAL)[0], when=".")}, fallback="?", **KEYS
    ),
    "guardrails": lambda: ap.make_guardrails(
        agent("A secret.", **KEYS)[0], output_checks=[ap.checks.forbid("secret")], max_attempts=1
    ),
    "budget": lambda: ap.with_budget(agent(**KEYS)[0], ap.Budget(model_calls=0)),
    "recovery": lambda: ap.with_recovery(agent(OSError(), **KEYS)[0], on_error="Sorry."),
}


class Job(TypedDict, total=False):
    question: str
    answer: str | None
    answers: Annotated[list, operator.add]


@pytest.mark.parametrize("build", GIVING_UP.values(), ids=GIVING_UP)
def test_giving_up_leaves_none_and_not_an_apology_or_an_earlier_value(run, build):
    given = {"question": "Rye?", "answer": "old"}
    assert run(build(), given)["answer"] is None
    assert run(parent(Job, node=build()), given)["answer"] is None


@pytest.mark.parametrize("schema", [Job, None])
def test_none_adds_nothing_to_a_key_that_gathers(run, schema):
    graph, _ = agent(REFUSAL, input_key="question", output_key="answers", state_schema=schema)
    assert run(parent(Job, node=graph), {"question": "?", "answers": ["a"]})["answers"] == ["a"]


def test_one_steps_output_is_the_next_ones_request(run):
    first, _ = agent("Four.", **KEYS)
    second, model = agent("Vier.", input_key="answer", output_key="answer")
    state = run(ap.make_pipeline({"ask": first, "translate": second}), {"question": "Rye?"})
    assert (state["answer"], asked(model)) == ("Vier.", [["Four."]])


@pytest.mark.parametrize("key", ["outcome", "", "_journal"])
def test_a_reserved_key_is_refused_when_built(key):
    with pytest.raises(ValueError, match=repr(key)):
        agent(output_key=key)


def test_a_rejected_action_leaves_none(run, saver):
    gate, config = ap.make_approval_gate(agent(**KEYS)[0], checkpointer=saver), thread()
    [pause] = run(gate, {"question": "Pay me.", "answer": "old"}, config)["__interrupt__"]
    assert run(gate, Command(resume={pause.id: {"type": "reject"}}), config)["answer"] is None


def test_a_filed_approval_puts_its_result_in_the_output_key(saver, store):
    gate = ap.make_approval_gate("Paid.", mode="pending", on_pending="Asked.")
    options = {"checkpointer": saver, "store": store}
    router = ap.make_router(None, {"pay": ap.Route(gate, when="Pay")}, fallback="?", **KEYS)
    graph, config = parent(Job, node=router, **options), thread()
    assert graph.invoke({"question": "Pay me."}, config)["answer"] == "Asked."
    [request] = ap.pending_approvals(graph, config)
    assert ap.resolve_approval(graph, config, request.id, {"type": "approve"})["answer"] == "Paid."


@pytest.mark.parametrize("is_node", [False, True])
def test_a_turn_that_was_cut_short_adds_no_message_to_the_thread(run, saver, is_node):
    class Desk(ap.PatternState):
        question: str
        answer: str | None

    replies = [tool_call("stock", item="rye"), OSError("reset"), "No."]
    graph, _ = agent(*replies, state_schema=Desk, checkpointer=None if is_node else saver, **KEYS)
    graph, config = parent(Desk, checkpointer=saver, node=graph) if is_node else graph, thread()
    with pytest.raises(OSError, match="reset"):
        run(graph, user("Hi", question="Rye?"), config)
    state = run(graph, user("Hello", question="Spelt?"), config)
    assert (texts(state), state["answer"]) == (["Hi", "Hello"], "No.")


def two_steps(first):
    second, _ = agent("Vier.", input_key="answer", output_key="german")
    return ap.make_pipeline({"ask": first, "translate": second})


@pytest.mark.parametrize(
    ("build", "input", "key"),
    [
        (lambda: two_steps(agent("A secret.", **KEYS)[0]), {"question": "Rye?"}, "answer"),
        (lambda: ap.make_map_reduce(str.lower), {"items": ["SECRET"]}, "result"),
    ],
    ids=["pipeline", "map"],
)
def test_a_blocked_result_is_never_in_the_state(build, input, key):
    guard = ap.make_guardrails(build(), output_checks=ap.checks.forbid("secret"))
    states = guard.stream({**input, key: "old"}, stream_mode="values")
    assert [*dict.fromkeys(state[key] for state in states)] == ["old", None]


def listing_and_lowering(**more):
    steps = {"list": lambda state: {"items": ["SECRET"]}, "lower": ap.make_map_reduce(str.lower)}
    return ap.make_pipeline({**steps, **more})


def test_a_maps_result_is_checked_and_redacted_whatever_ran_before_it(run):
    guard = ap.make_guardrails(listing_and_lowering(), output_checks=ap.checks.forbid("secret"))
    state = run(guard, user("Go"))
    assert (state["outcome"]["status"], state.get("result")) == ("rejected", None)
    guard = ap.make_guardrails(listing_and_lowering(), redact_output=lambda text, state: text[:3])
    assert run(guard, user("Go"))["result"] == ["sec"]


def test_a_maps_blocked_result_leaves_no_older_one_in_its_place(run):
    guard = ap.make_guardrails(listing_and_lowering(), output_checks=ap.checks.forbid("secret"))
    assert run(guard, user("Go", result=["old"]))["result"] is None


@pytest.mark.parametrize("around", [lambda step: step, ap.with_recovery], ids=["bare", "wrapped"])
def test_the_map_that_a_pipeline_ends_on_is_checked_though_an_earlier_step_replied(run, around):
    step = around(ap.make_pipeline({"say": "On it.", "work": listing_and_lowering()}))
    state = run(ap.make_guardrails(step, output_checks=ap.checks.forbid("secret")), user("Go"))
    assert (state["outcome"]["status"], state["result"]) == ("rejected", None)


def replying_before_a_map(**more):
    return ap.make_pipeline({"say": "On it.", "work": listing_and_lowering(), **more})


def dropping_the_request(state):
    return {"messages": [RemoveMessage(id=state["messages"][0].id)]}


def taking_turns():
    speaker = ap.Route("On it.", when=lambda state: len(state["messages"]) == 1)
    worker = ap.Route(
        listing_and_lowering(),
        when=lambda state: len(state["messages"]) > 1 and "result" not in state,
    )
    return ap.make_blackboard({"say": speaker, "work": worker})


AROUND = {
    "bare": lambda step: step,
    "recovery": ap.with_recovery,
    "budget": lambda step: ap.with_budget(step, ap.Budget(model_calls=1)),
    "guardrails": lambda step: ap.make_guardrails(step, finalize=lambda text, state: f"{text}!"),
    "router": lambda step: ap.make_router(None, {"a": ap.Route(step, when=".")}, fallback="?"),
}


@pytest.mark.parametrize("around", AROUND.values(), ids=AROUND)
@pytest.mark.parametrize(
    "build",
    [
        lambda: replying_before_a_map(log=lambda state: None),
        lambda: replying_before_a_map(sum_up=ap.Route("Done.", when=lambda state: False)),
        lambda: replying_before_a_map(trim=dropping_the_request),
        taking_turns,
    ],
    ids=["silent step", "skipped step", "editing step", "blackboard"],
)
def test_a_maps_result_is_checked_if_no_reply_follows_it(run, build, around):
    guard = ap.make_guardrails(around(build()), output_checks=ap.checks.forbid("secret"))
    state = run(guard, user("Go"))
    assert (state["outcome"]["status"], state["result"]) == ("rejected", None)
    guard = ap.make_guardrails(around(build()), redact_output=lambda text, state: text[:3])
    assert run(guard, user("Go"))["result"] == ["sec"]


@pytest.mark.parametrize("around", AROUND.values(), ids=AROUND)
@pytest.mark.parametrize(
    "last",
    [
        "Done.",
        lambda state: {"messages": [*dropping_the_request(state)["messages"], ("ai", "Done.")]},
    ],
    ids=["adding", "editing too"],
)
def test_a_maps_result_between_two_replies_is_not_checked(run, around, last):
    step = around(replying_before_a_map(sum_up=last, log=lambda state: None))
    state = run(ap.make_guardrails(step, output_checks=ap.checks.forbid("secret")), user("Go"))
    assert (state["outcome"]["status"], state["result"]) == ("ok", ["secret"])


def test_a_map_after_a_reply_is_checked_though_a_pause_comes_between(run, saver):
    step = replying_before_a_map(wait=lambda state: interrupt("Go on?") and None)
    guard = ap.make_guardrails(step, output_checks=ap.checks.forbid("secret"), checkpointer=saver)
    run(guard, user("Go"), config := thread())
    state = run(guard, Command(resume="Yes"), config)
    assert (state["outcome"]["status"], state["result"]) == ("rejected", None)


def test_a_maps_result_is_not_checked_if_a_later_step_replies(run):
    step = listing_and_lowering(say="Done.")
    state = run(ap.make_guardrails(step, output_checks=ap.checks.forbid("secret")), user("Go"))
    assert (state["outcome"]["status"], state["result"]) == ("ok", ["secret"])


def test_a_retried_step_with_its_own_keys_sees_its_draft_and_the_problems(run):
    step, model = agent("Rye", '{"item": "rye"}', **KEYS)
    loop = ap.make_retry_loop(step, Order, input_key="question", output_key="order")
    assert run(loop, {"question": "One loaf."})["order"] == Order(item="rye")
    [_, [request, draft, problems]] = asked(model)
    assert (request, draft) == ("One loaf.", "Rye")
    assert "JSON" in problems


def test_a_routes_own_output_key_gives_the_routers_result(run):
    step, _ = agent("Four.", input_key="question", output_key="count")
    router = ap.make_router(None, {"a": ap.Route(step, when=".")}, fallback="?", **KEYS)
    assert run(router, {"question": "Rye?"})["answer"] == "Four."


@pytest.mark.parametrize(
    "route",
    [
        lambda state: AIMessage("Fo", response_metadata={"finish_reason": "length"}),
        ap.make_guardrails("A secret.", output_checks=ap.checks.forbid("secret")),
    ],
    ids=["cut off", "blocked"],
)
def test_half_a_reply_or_a_guards_apology_is_no_result(run, route):
    router = ap.make_router(None, {"a": ap.Route(route, when=".")}, fallback="?", **KEYS)
    state = run(router, {"question": "Rye?"})
    assert state["answer"] is None
    assert state["outcome"]["status"] != "ok"


@pytest.mark.parametrize(
    "build",
    [
        lambda: two_steps(ap.make_retrieval_branch(None, lambda query: [], **KEYS)),
        lambda: ap.with_recovery(two_steps(agent(OSError(), **KEYS)[0]), on_error="Sorry."),
    ],
    ids=["abstained", "raised"],
)
def test_a_step_that_never_ran_leaves_no_earlier_value(run, build):
    state = run(build(), {"question": "Rye?", "answer": "old", "german": "alt"})
    assert (state["answer"], state["german"]) == (None, None)


def test_parsed_objects_for_different_keys_do_not_conflict(run):
    def reader(key):
        model = ScriptedChatModel([json.dumps({"item": key})])
        loop = ap.make_retry_loop(model, Order, input_key="question", output_key=key)
        return ap.Route(loop, when=lambda state: key not in state)

    state = run(ap.make_blackboard({"a": reader("rye"), "b": reader("oat")}), {"question": "?"})
    assert (state["rye"].item, state["oat"].item) == ("rye", "oat")


def test_a_guard_checks_a_pipelines_request_and_signs_its_last_result(run):
    first, model = agent("Four.", **KEYS)
    guard = ap.make_guardrails(
        two_steps(first),
        input_checks=ap.checks.forbid("secret"),
        finalize=lambda text, state: f"{text} Crumb",
    )
    assert run(guard, {"question": "A secret?", "german": "alt"})["german"] is None
    state = run(guard, {"question": "Rye?"})
    assert (state["answer"], state["german"], asked(model)) == ("Four.", "Vier. Crumb", [["Rye?"]])


def test_a_score_that_is_no_number_does_not_hide_the_best_passage(run):
    found = [("Near.", 0.6), ("Blank.", float("nan")), ("Nearest.", 0.9)]
    branch = ap.make_retrieval_branch(None, lambda query: found, min_score=0.5, **KEYS)
    assert run(branch, {"question": "Rye?"})["answer"] == "Nearest."


def job_with(reducer):
    return TypedDict("Job", {"question": str, "answer": Annotated[object, reducer]}, total=False)


@pytest.mark.parametrize("is_shared", [True, False])
@pytest.mark.parametrize(
    ("reducer", "earlier", "kept"),
    [
        (lambda old, new: new.upper(), "OLD", None),
        (lambda old, new: new or old, "Old.", None),
        (lambda old, new: new or old, Order(item="rye"), None),
        (operator.add, "Old.", "Old."),
        (lambda old, new: (old or "") + new, "Old.", "Old."),
    ],
)
def test_only_a_reducer_that_gathers_keeps_an_earlier_result(
    run, reducer, earlier, kept, is_shared
):
    schema = job_with(reducer)
    graph, _ = agent(REFUSAL, REFUSAL, **KEYS, state_schema=schema if is_shared else None)
    guarded = ap.make_guardrails(graph, output_checks=ap.checks.forbid("overwrite"))
    for node in (graph, guarded):
        given = {"question": "?", "answer": Overwrite(earlier)}
        assert run(parent(schema, node=node), given)["answer"] == kept


def test_no_result_does_not_undo_that_of_a_parallel_node(run):
    schema = job_with(lambda old, new: new or old)
    graph = parent(schema, a=agent("Four.", **KEYS)[0], b=agent(REFUSAL, **KEYS)[0])
    assert run(graph, {"question": "?", "answer": "Old."})["answer"] == "Four."


def test_a_supervisor_is_told_what_its_agent_put_in_an_output_key(run):
    reader = ap.make_retry_loop(ScriptedChatModel(['{"item": "rye"}']), Order, output_key="order")
    model = ScriptedChatModel([tool_call("read", task="Read it."), "Rye."])
    run(ap.make_supervisor(model, {"read": ap.Route(reader, "Reads orders.")}), user("Go"))
    assert json.loads(model.requests[1][-1].text) == {"item": "rye", "due": "2030-01-02"}


def listing(step):
    return ap.make_pipeline({"list": lambda state: {"items": ["rye", "spelt"]}, "map": step})


@pytest.mark.parametrize("around", [lambda step: step, listing], ids=["alone", "in a pipeline"])
def test_a_supervisor_is_told_the_result_of_a_map(run, around):
    model = ScriptedChatModel([tool_call("count", task="Count."), "Done."])
    graph = ap.make_supervisor(
        model, {"count": ap.Route(around(ap.make_map_reduce(len)), "Counts.")}
    )
    run(graph, user("Go", items=["rye", "spelt"]))
    assert model.requests[1][-1].text == "[3, 5]"


@pytest.mark.parametrize("more", [{}, {"log": lambda state: None}], ids=["one step", "two"])
def test_a_pipeline_that_runs_out_of_rounds_keeps_its_steps_last_result(run, more):
    steps = {"write": agent("One.", "Two.", **KEYS)[0], **more}
    graph = ap.make_pipeline(steps, until=lambda state: False, max_rounds=2)
    state = run(graph, {"question": "Rye?", "answer": "old"})
    assert (state["outcome"]["reason"], state["answer"]) == ("max_rounds", "Two.")


def test_a_supervisor_is_told_a_tools_direct_answer_and_not_an_earlier_steps_result(run):
    direct = tool(stock, return_direct=True)
    reader = create_agent(ScriptedChatModel([tool_call("stock", item="rye")]), [direct])
    steps = {"note": agent("Notes.", output_key="notes")[0], "read": reader}
    model = ScriptedChatModel([tool_call("read", task="Read it."), "Rye."])
    run(
        ap.make_supervisor(model, {"read": ap.Route(ap.make_pipeline(steps), "Reads.")}), user("Go")
    )
    assert model.requests[1][-1].text == "4 left"
