"""Patterns written as a user would write them, on `agentpatterns.authoring` alone."""

import ast
import inspect
import operator
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, interrupt
from pydantic import BaseModel

import agentpatterns as ap
from agentpatterns.authoring import Pattern, outcome
from agentpatterns.testing import ScriptedChatModel, assert_composes
from tests.support import parent, reply, texts, thread, user


class Shop(ap.PatternState):
    log: Annotated[list, operator.add]
    title: str


def best_of(n, step, judge, **options):
    pattern = Pattern("best_of", **options)
    drafts = pattern.var("drafts", [])

    def draft(ctx):
        ctx[drafts] += [(yield from ctx.run(draft=True))]
        return "draft" if len(ctx[drafts]) < n else "pick"

    def pick(ctx):
        verdict = yield from ctx.ask(judge, "Pick one.")
        ctx.keep(best := ctx[drafts][int(verdict.text)])
        return best.ending()

    pattern.node("draft", draft, step=step, to=["draft", "pick"], max_runs=n, limit="n")
    pattern.node("pick", pick, model_calls=1)
    return pattern.compile()


def chat(*replies):
    return ap.make_tool_agent_subgraph(ScriptedChatModel(replies), [], max_model_calls=1)


def picking(number):
    return ScriptedChatModel(lambda messages: str(number))


def single(body, options=None, /, **declared):
    pattern = Pattern("mine", **(options or {}))
    pattern.node("only", body, **declared)
    return pattern.compile()


def relay(ctx):
    ctx.keep(result := (yield from ctx.run()))
    return result.ending()


def keep_all(ctx):
    for result in ctx.results.values():
        ctx.keep(result)
    return outcome("ok", names=list(ctx.results))


@pytest.mark.parametrize("name", ["pipeline", "blackboard", "form", "planner"])
def test_four_of_the_librarys_patterns_import_only_what_a_user_can(name):
    source = inspect.getsource(inspect.getmodule(getattr(ap, f"make_{name}")))
    imported = {n.module for n in ast.walk(ast.parse(source)) if isinstance(n, ast.ImportFrom)}
    assert {m for m in imported if m.startswith("agentpatterns")} == {"agentpatterns.authoring"}


def test_only_the_draft_that_is_kept_is_seen():
    def graph():
        return best_of(3, chat("one", "two", "three"), picking(1))

    assert texts(graph().invoke(user("Go"))) == ["Go", "two"]
    assert list(ap.stream_reply(graph(), user("Go"))) == ["two"]
    assert [m.text for m, _ in graph().stream(user("Go"), stream_mode="messages")] == ["two"]


def test_it_keeps_the_contract_with_results_held_across_pauses():
    def ask(state):
        return {"log": [interrupt("?")], "messages": [AIMessage("done")]}

    graph = best_of(2, ask, picking(0), state_schema=Shop)
    assert_composes(graph, user("Go", log=["old"]), resume="yes")


def test_worst_case_and_the_recursion_limit_follow_from_the_declarations():
    graph = best_of(30, chat(*["draft"] * 30), picking(0))
    assert ap.worst_case(graph).model_calls == 31
    assert reply(graph.invoke(user("Go"), {"recursion_limit": 5})) == "draft"


def test_it_obeys_a_budget(run):
    judge = picking(0)
    graph = ap.with_budget(best_of(3, chat("a", "b", "c"), judge), ap.Budget(model_calls=2))
    ended = run(graph, user("Go"))["outcome"]
    assert (ended["status"], ended["usage"]["model_calls"], judge.requests) == ("exhausted", 2, [])


def test_what_a_dropped_draft_spent_is_reported_once():
    graph = best_of(2, ap.with_budget(chat("a", "b"), ap.Budget()), picking(0))
    assert graph.invoke(user("Go"))["outcome"]["usage"]["model_calls"] == 2


def test_a_pending_approval_inside_it_is_resolved(saver, store):
    gate = ap.make_approval_gate("Paid.", mode="pending")
    graph = single(relay, {"checkpointer": saver, "store": store}, step=gate)
    config = thread()
    assert graph.invoke(user("Pay"), config)["outcome"]["status"] == "pending"
    [request] = ap.pending_approvals(graph, config)
    assert reply(ap.resolve_approval(graph, config, request.id, {"type": "approve"})) == "Paid."


def test_passing_max_runs_ends_exhausted_and_the_next_turn_counts_afresh(run, saver):
    runs = []
    graph = single(
        lambda ctx: runs.append(1) or "only",
        {"checkpointer": saver},
        to=["only"],
        max_runs=3,
        limit="max_tries",
    )
    config = thread()
    for total in (3, 6):
        assert run(graph, user("Go"), config)["outcome"] == outcome("exhausted", "max_tries")
        assert len(runs) == total


def run_twice(ctx):
    yield from ctx.run()
    yield from ctx.run()


def without_from(ctx):
    yield ctx.run()


@pytest.mark.parametrize(
    ("body", "declared", "fix"),
    [
        (lambda ctx: "elsewhere", {}, "Add the node to to="),
        (lambda ctx: None, {}, "Return the name of the next node"),
        (lambda ctx: {"messages": []}, {}, "Return the name of the next node"),
        (lambda ctx: ctx.close_with("only", outcome("ok")), {"to": ["only"]}, "pattern.closing"),
        (lambda ctx: ctx.ask(picking(0), "Pick."), {}, "Declare model_calls=1"),
        (lambda ctx: ctx.call(picking(0).invoke, "Pick."), {}, "Use ctx.ask"),
        (lambda ctx: ctx.keep(ctx.run()), {"step": "Hi."}, "yield from"),
        (relay, {}, "Declare one with step="),
        (run_twice, {"step": "Hi."}, "set max_runs="),
        (without_from, {"step": "Hi."}, "yield from"),
    ],
)
def test_a_node_that_breaks_its_declaration_is_named_with_the_fix(run, body, declared, fix):
    with pytest.raises(ap.MisuseError, match=f"Node 'only' .*{fix}"):
        run(ap.with_recovery(single(body, **declared), on_error="Sorry."), user("Go"))


async def awaiting(ctx):
    return outcome("ok")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: single(awaiting), "async def.*yield from"),
        (lambda: single(relay, to=["nowhere"]), "no such node"),
        (lambda: single(relay, max_runs=0, limit="n"), "n must be"),
        (lambda: single("Hello."), "must be a function"),
        (lambda: Pattern("mine").compile(), "no nodes"),
        (lambda: Pattern("mine").var("results", []), "Rename it"),
    ],
)
def test_a_wrong_declaration_is_refused_when_it_is_built(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


def test_a_body_sees_what_it_has_kept_and_a_function_gets_the_users_own_type(run):
    class Note(BaseModel):
        title: str = ""

    def body(ctx):
        ctx.keep((yield from ctx.run(title="rye")))
        ctx.say((yield from ctx.call(lambda note, runtime: note.title, ctx.state)))
        return outcome("ok", said=len(ctx.messages))

    graph = single(body, {"state_schema": Note}, step=lambda note: {"title": note.title.upper()})
    result = run(graph, user("Go"))
    assert (reply(result), result["outcome"]["said"]) == ("RYE", 2)


def test_a_model_is_not_asked_again_when_the_nodes_step_resumes(run, saver):
    model = ScriptedChatModel(["first", "second"])

    def body(ctx):
        verdict = yield from ctx.ask(model, "Decide.")
        yield from ctx.run()
        return outcome("ok", verdict.text)

    graph = single(body, {"checkpointer": saver}, step=lambda _: interrupt("?"), model_calls=1)
    run(graph, user("Go"), config := thread())
    assert run(graph, Command(resume="yes"), config)["outcome"]["reason"] == "first"


def test_two_groups_may_share_steps_and_their_names_may_be_those_of_nodes(run):
    pattern = Pattern("debate")
    sides = {"pro": "Yes.", "rebut": "No."}
    pattern.parallel("open", sides, lambda ctx: "rebut", to=["rebut"])
    pattern.parallel("rebut", sides, keep_all)
    result = run(pattern.compile(), user("Go"))
    assert (texts(result), result["outcome"]["names"]) == (["Go", "Yes.", "No."], ["pro", "rebut"])


def test_parallel_steps_that_are_kept_cannot_undo_each_other():
    pattern = Pattern("mine", state_schema=Shop)
    pattern.parallel("both", dict.fromkeys("ab", lambda state: {"title": "x"}), keep_all)
    with pytest.raises(ap.MisuseError, match="'a' and 'b' ran in parallel and both set 'title'"):
        pattern.compile().invoke(user("Go"))


@pytest.mark.parametrize(("titles", "ending"), [("xyz", "ok"), ("wxyz", "exhausted")])
def test_tasks_are_chosen_at_run_time_within_their_limit(run, titles, ending):
    pattern = Pattern("mine", state_schema=Shop)
    tasks = {title: ("say", {"title": title}) for title in titles}
    pattern.node("split", lambda ctx: ctx.fan_out("join", tasks), to=["join"])
    pattern.parallel("join", {"say": lambda state: state["title"]}, keep_all, max_tasks=3)
    result = run(pattern.compile(), {})
    assert result["outcome"]["status"] == ending
    assert texts(result) == (list(titles) if ending == "ok" else [])


def counter(**options):
    pattern = Pattern("counter", **options)
    heard = pattern.var("heard", [], lasts=True)

    def count(ctx):
        ctx[heard] += [ctx.user_message.text]
        ctx.say(" ".join(ctx[heard]))
        return outcome("ok")

    pattern.node("count", count)
    return pattern.compile()


def called_by_a_function(saver):
    graph = counter()
    return parent(MessagesState, checkpointer=saver, a=lambda state: graph.invoke(state))


PLACES = {
    "alone": lambda saver: counter(checkpointer=saver),
    "in a pattern": lambda saver: ap.with_recovery(counter(), checkpointer=saver),
    "in a graph": lambda saver: parent(MessagesState, checkpointer=saver, a=counter()),
    "in a function": called_by_a_function,
}
anywhere = pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)


@anywhere
def test_a_lasting_value_belongs_to_its_thread(run, saver, place):
    config = thread()
    assert [reply(run(place(saver), user(t), config)) for t in "abc"] == ["a", "a b", "a b c"]
    assert reply(run(place(saver), user("d"), thread())) == "d"
    saver.delete_thread(config["configurable"]["thread_id"])
    assert reply(run(place(saver), user("e"), config)) == "e"


@anywhere
def test_a_lasting_value_goes_back_with_a_thread_that_is_rewound(saver, place):
    graph, config = place(saver), thread()
    graph.invoke(user("a"), config)
    earlier = graph.get_state(config).config
    graph.invoke(user("b"), config)
    graph.invoke(user("c"), config)
    assert reply(graph.invoke(user("x"), earlier)) == "a x"
    assert reply(graph.invoke(user("y"), config)) == "a x y"


@anywhere
def test_a_turn_that_is_replayed_starts_from_the_value_that_it_first_had(saver, place):
    graph, config = place(saver), thread()
    graph.invoke(user("a"), config)
    graph.invoke(user("b"), config)
    for checkpoint in list(graph.get_state_history(config))[1:3]:
        assert reply(graph.invoke(None, checkpoint.config)) == "a b"
    assert reply(graph.invoke(user("c"), config)) == "a b c"


def test_a_rewind_is_noticed_turns_later_and_trimming_is_not_taken_for_one(saver):
    routes = {"count": ap.Route(counter(), when="^.$")}
    graph, config = ap.make_router(None, routes, fallback="?", checkpointer=saver), thread()
    graph.invoke(user("a"), config)
    earlier = graph.get_state(config).config
    graph.invoke(user("b"), config)
    graph.invoke(user("other"), earlier)
    state = graph.invoke(user("c"), config)
    assert reply(state) == "a c"
    graph.update_state(config, {"messages": [RemoveMessage(m.id) for m in state["messages"]]})
    assert reply(graph.invoke(user("d"), config)) == "a c d"


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize("turns_between", [0, 3])
def test_a_rewind_to_before_the_first_message_forgets_a_lasting_value(
    run, saver, by_hand, turns_between
):
    routes = {"count": ap.Route(counter(), when="^.$")}
    router = ap.make_router(None, routes, fallback="?", checkpointer=None if by_hand else saver)
    graph, config = parent(checkpointer=saver, a=router) if by_hand else router, thread()
    run(graph, user("a"), config)
    *_, start = graph.get_state_history(config)
    first, *later = [*["other"] * turns_between, "b", "c"]
    replies = [reply(run(graph, user(first), start.config))]
    replies += [reply(run(graph, user(text), config)) for text in later]
    assert replies[-2:] == ["b", "b c"]


def test_the_search_for_a_rewind_does_not_grow_with_a_trimmed_thread(monkeypatch):
    pattern = Pattern("greeter")
    name = pattern.var("name", None, lasts=True)

    def greet(ctx):
        ctx[name] = ctx[name] or ctx.user_message.text
        ctx.say(ctx[name])
        return outcome("ok")

    pattern.node("greet", greet)
    saver, config, searched = InMemorySaver(), thread(), []
    graph, search = parent(MessagesState, checkpointer=saver, a=pattern.compile()), saver.list
    monkeypatch.setattr(saver, "list", lambda *a, **k: searched.append(k) or search(*a, **k))
    for text in ["Ann", *["Hi"] * 40]:
        state = graph.invoke({"messages": [RemoveMessage(id=REMOVE_ALL_MESSAGES), text]}, config)
    assert reply(state) == "Ann"
    assert searched[-1]["filter"]["step"] > 100


def test_a_maps_items_do_not_share_a_lasting_value(saver):
    graph = ap.make_map_reduce(counter(), max_concurrency=1, checkpointer=saver)
    result = graph.invoke({"items": [user("a"), user("b")]}, thread())["result"]
    assert list(map(reply, result)) == ["a", "b"]
