import json
import operator
import threading
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware
from langchain_core.messages import AIMessage
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt
from pydantic import BaseModel

import agentpatterns as ap
from agentpatterns.testing import ScriptedChatModel
from tests.support import ends, reply, texts, thread, user


class Shop(ap.PatternState):
    log: Annotated[list, operator.add]
    title: str


def step(id, *needs, agent="work", task=None):
    return {"id": id, "agent": agent, "task": task or f"do {id}", "needs": list(needs)}


def plan(*steps):
    return json.dumps({"steps": steps})


def planner(replies, options=None, /, **agents):
    """A planner, its model, and the first line of each task that the agent `work` was given."""
    model, ran = ScriptedChatModel(replies), []

    def work(state):
        ran.append(state["messages"][-1].text.splitlines()[0])
        return {"log": [ran[-1]], "messages": [AIMessage(f"<{state['messages'][-1].text}>")]}

    routes = {name: ap.Route(s, f"For {name}.") for name, s in {"work": work, **agents}.items()}
    return ap.make_planner(model, routes, state_schema=Shop, **(options or {})), model, ran


def ending(state):
    return state["outcome"]["status"], state["outcome"]["reason"]


def test_each_step_gets_its_task_and_what_it_needs_and_only_the_last_reply_is_published(run):
    seen = []
    steps = plan(step("c", "a", agent="sum"), step("a"), step("b"))
    graph, model, _ = planner([steps, "Done."], sum=lambda state: seen.extend(texts(state)))
    state = run(graph, user("Go"))
    assert (texts(state), ending(state)) == (["Go", "Done."], ("ok", None))
    assert [("do c" in text, "<do a>" in text, "do b" in text) for text in seen] == [
        (True, True, False)
    ]
    assert "<do b>" in model.requests[-1][-1].text
    assert [each["id"] for each in state["outcome"]["steps"]] == ["a", "b", "c"]


def test_only_the_last_reply_streams():
    talker = ap.make_tool_agent_subgraph(ScriptedChatModel(["Working on it."]), [])
    graph, _, _ = planner([plan(step("a", agent="talk")), "All done."], talk=talker)
    chunks = list(ap.stream_reply(graph, user("Go")))
    assert ("".join(chunks), len(chunks) > 1) == ("All done.", True)


def test_independent_steps_run_together_within_max_concurrency(run):
    pair, running, most = threading.Barrier(2, timeout=20), [], []

    def meet(state):
        running.append(1)
        pair.wait()
        most.append(len(running))
        pair.wait()
        running.pop()

    steps = plan(*(step(id, agent="meet") for id in "abcd"))
    graph, _, _ = planner([steps, "Done."], {"max_concurrency": 2}, meet=meet)
    run(graph, user("Go"))
    assert most == [2] * 4


@pytest.mark.parametrize(
    ("bad", "told"),
    [
        (plan(step("a", "b"), step("b", "a"), step("c")), "cycle"),
        (plan(step("a", "a")), "cycle"),
        (plan(step("a"), step("b", agent="nobody")), "no agent 'nobody'"),
        (plan(step("a"), step("b", "z")), "needs 'z'"),
        (plan(step("a"), step("a", task="more")), "More than one"),
        (plan(*map(step, "abcdefghi")), "at most 8"),
        (plan(step("a"))[:-3], "cut off"),
        ("I will think about it.", "no JSON"),
    ],
)
def test_a_bad_plan_runs_nothing_is_explained_and_counts_as_a_replan(bad, told):
    graph, model, ran = planner([bad, bad], {"on_exhausted": "Sorry."})
    state = graph.invoke(user("Go"))
    assert (ran, reply(state), ending(state)) == ([], "Sorry.", ("exhausted", "max_replans"))
    assert told in model.requests[1][-1].text


@pytest.mark.parametrize(
    "written",
    [
        f"Here it is:\n```json\n{plan(step('b', 'a'), step('a'))}\n```",
        json.dumps([step("b", "a"), step("a")]),
        json.dumps({"plan": {"steps": [step("b", "A", agent=" Work"), step("a")]}}),
        plan({"id": 2, "agent": "work", "task": "do b", "depends_on": 1}, step(1, task="do a")),
    ],
)
def test_a_plan_that_has_one_meaning_is_read(written):
    graph, _, ran = planner([written, "Done."])
    assert (reply(graph.invoke(user("Go"))), ran) == ("Done.", ["do a", "do b"])


@pytest.mark.parametrize("again", [[], [step("a")], [step("x", task="do a")]])
def test_a_replan_builds_on_finished_steps_and_does_not_run_them_again(run, again):
    first = plan(step("a"), step("b", agent="broken"), step("c", "b"))
    second = plan(*again, step("b", "a"), step("c", "b"))
    graph, model, ran = planner([first, second, "Done."], broken=ends("failed", "error"))
    assert (ending(run(graph, user("Go"))), ran) == (("ok", None), ["do a", "do b", "do c"])
    assert '"status": "failed", "reason": "error"' in model.requests[1][-1].text


@pytest.mark.parametrize("second", [plan(), "No plan.", plan(step("b", agent="no"))])
def test_work_that_was_not_done_makes_it_partial_and_a_rejection_stands(second):
    asked = []
    first = plan(step("a"), step("b", agent="no"), step("c", "b"))
    graph, _, ran = planner(
        [first, second, "Only a."], no=lambda state: asked.append(1) or ends("rejected")(state)
    )
    state = graph.invoke(user("Go"))
    assert (reply(state), ending(state)) == ("Only a.", ("partial", "unfinished"))
    assert (ran, asked) == (["do a"], [1])


def test_a_plan_that_pauses_finishes_without_running_a_step_again(run, saver):
    steps = plan(step("a"), step("b", agent="ask"), step("c", "a", "b"))
    graph, _, ran = planner([steps, "Done."], {"checkpointer": saver}, ask=lambda _: interrupt("?"))
    run(graph, user("Go"), config := thread())
    assert run(graph, Command(resume="yes"), config)["log"] == ran == ["do a", "do c"]


def test_a_plan_that_crashes_finishes_without_running_a_step_again(run, saver):
    errors = [ConnectionError()]

    def flaky(state):
        if errors:
            raise errors.pop()

    steps = plan(step("a"), step("b", "a", agent="flaky"), step("c", "b"))
    graph, _, ran = planner([steps, "Done."], {"checkpointer": saver}, flaky=flaky)
    with pytest.raises(ConnectionError):
        run(graph, user("Go"), config := thread())
    assert (reply(run(graph, None, config)), ran) == ("Done.", ["do a", "do c"])


def test_steps_that_run_together_cannot_undo_each_others_write():
    steps = plan(step("a", agent="name"), step("b", agent="name"))
    graph, _, _ = planner([steps], name=lambda state: {"title": "x"})
    with pytest.raises(ap.MisuseError, match="'a' and 'b' ran in parallel and both set 'title'"):
        graph.invoke(user("Go"))


def test_a_last_reply_that_was_cut_off_is_not_published():
    half = AIMessage("The total is", response_metadata={"finish_reason": "length"})
    graph, _, _ = planner([plan(), half], {"on_exhausted": "Sorry."})
    state = graph.invoke(user("Go"))
    assert (texts(state), ending(state)) == (["Go", "Sorry."], ("failed", "cut_off"))


def test_the_system_prompt_may_be_a_function_and_worst_case_counts_every_plan():
    model = ScriptedChatModel([plan(), "Hello."])
    agent = ap.make_tool_agent_subgraph(model, [], max_model_calls=2)
    graph = ap.make_planner(
        model, {"plan": ap.Route(agent)}, system_prompt=lambda state: "Be {brief}.", max_steps=3
    )
    graph.invoke(user("Hi"))
    assert all(request[0].text.endswith("Be {brief}.") for request in model.requests)
    assert ap.worst_case(graph).model_calls == 2 + 2 * 3 * 2 + 1


@pytest.mark.parametrize("wrong", ["max_steps", "max_replans", "max_concurrency", "system_prompt"])
def test_wrong_arguments_are_named(wrong):
    with pytest.raises((TypeError, ValueError), match=wrong):
        planner([], {wrong: -1})


def test_the_next_turn_hears_of_steps_that_finished_in_one_that_was_cut_short(run, saver):
    steps = plan(step("a"), step("b", "a", agent="ask"))
    replies = [steps, plan(), "Hello."]
    graph, model, _ = planner(replies, {"checkpointer": saver}, ask=lambda _: interrupt("?"))
    run(graph, user("Go"), config := thread())
    run(graph, user("Never mind"), config)
    assert any("<do a>" in message.text for message in model.requests[1])


def test_a_pending_gate_that_another_agent_may_need_is_refused_when_built():
    gate = ap.with_recovery(ap.make_approval_gate("Refunded.", mode="pending"))
    with pytest.raises(ValueError, match=r"agents\['reply'\].*would never run"):
        planner([], reply=gate)
    planner([], {"max_steps": 1}, refund=gate)
    planner([], work=gate)
    planner([], refund=ap.make_approval_gate("Refunded."))


@pytest.mark.parametrize("replans", [[], [plan()], [plan(step("c", task="Say sorry"))]])
def test_the_steps_behind_a_filed_request_are_reported_as_not_run(run, saver, replans):
    gate = ap.make_approval_gate("Paid.", mode="pending", when=lambda s: "do a" in reply(s))
    options = {"checkpointer": saver, "store": InMemoryStore(), "max_replans": len(replans)}
    replies = [plan(step("a"), step("b", "a")), *replans, "Asked."]
    graph, model, _ = planner(replies, options, work=gate)
    state = run(graph, user("Go"), thread())
    assert ending(state) == ("partial", "unfinished")
    assert state["outcome"]["not_run"] == [step("b", "a")]
    assert json.dumps({**step("b", "a"), "status": "not run"}) in model.requests[-1][-1].text


def test_the_steps_that_a_replan_gives_up_are_reported_and_those_it_runs_are_not():
    def not_run(replan):
        first = plan(step("a", agent="shut"), step("b", "a"))
        graph, _, _ = planner([first, replan, "Sorry."], shut=ends("failed"))
        return graph.invoke(user("Go"))["outcome"].get("not_run")

    assert (not_run(plan()), not_run(plan(step("b")))) == ([step("b", "a")], None)


def test_a_step_gets_what_the_step_that_it_needs_put_in_an_output_key(run):
    count = ap.make_tool_agent_subgraph(ScriptedChatModel(["4 rye"]), [], output_key="title")
    graph, model, _ = planner([plan(step("a", agent="count"), step("b", "a")), "Hi."], count=count)
    assert run(graph, user("Go"))["title"] == "4 rye"
    steps = json.loads(model.requests[-1][-1].text.splitlines()[1])
    assert (steps[0]["result"], "4 rye" in steps[1]["result"]) == ("4 rye", True)


def test_the_model_is_not_given_a_reply_that_was_cut_off_as_a_result(run):
    half = AIMessage("The total is 1", response_metadata={"finish_reason": "length"})
    agent = create_agent(ScriptedChatModel([half]))
    graph, model, _ = planner([plan(step("a", agent="sum")), "No."], {"max_replans": 0}, sum=agent)
    run(graph, user("Go"))
    [ran] = json.loads(model.requests[-1][-1].text.splitlines()[1])
    assert (ran["reason"], ran["result"]) == ("cut_off", "")


def test_an_agent_keeps_its_state_from_wave_to_wave_and_from_turn_to_turn(run, saver):
    model, limit = ScriptedChatModel(lambda _: "Hi."), ModelCallLimitMiddleware(thread_limit=3)
    steps = plan(step("a", agent="talk"), step("b"), step("c", "a", agent="talk"))
    agent = create_agent(model, middleware=[limit])
    graph, _, _ = planner([steps, "Done."] * 2, {"checkpointer": saver}, talk=agent)
    run(graph, user("Go"), config := thread())
    run(graph, user("Again"), config)
    assert len(model.requests) == 3


class Booking(BaseModel):
    guests: int
    name: str


@pytest.mark.parametrize(("ids", "status"), [("a", "ok"), ("ab", "pending")])
def test_a_form_keeps_its_fields_unless_one_wave_runs_it_twice(run, saver, ids, status):
    form = ap.make_form(lambda state: json.loads(reply(state)), Booking, then="Booked.")
    first = plan(step("a", agent="book", task='{"guests": 4}'))
    second = plan(*(step(id, agent="book", task=json.dumps({"name": id})) for id in ids))
    options = {"checkpointer": saver, "max_replans": 0}
    graph, _, _ = planner([first, "Name?", second, "Done."], options, book=form)
    run(graph, user("Four"), config := thread())
    steps = run(graph, user("Asha"), config)["outcome"]["steps"]
    assert [each["status"] for each in steps] == [status] * len(ids)


def test_the_model_is_given_the_result_of_a_map_even_if_it_is_the_same_as_before(run):
    steps, count = plan(step("a", agent="count")), ap.make_map_reduce(len, sum)
    graph, model, _ = planner([steps, "Eight."], count=count)
    run(graph, user("Go", items=["rye", "spelt"], result=8))
    [ran] = json.loads(model.requests[-1][-1].text.splitlines()[1])
    assert ran["result"] == "8"


def test_a_result_that_json_cannot_hold_does_not_end_the_run(run):
    scan = ap.make_map_reduce(bytes.fromhex)
    graph, _, _ = planner([plan(step("a", agent="scan")), "Scanned."], scan=scan)
    assert run(graph, user("Go", items=["ff"]))["result"] == [b"\xff"]
