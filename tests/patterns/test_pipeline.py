import operator
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from agentpatterns import PatternState, Route, make_approval_gate, make_pipeline, with_recovery
from agentpatterns.testing import ScriptedChatModel
from tests.support import ends, parent, texts, thread, user


class Counting(PatternState):
    count: Annotated[int, operator.add]


def count(state):
    return {"count": 1}


def test_each_step_sees_what_those_before_it_wrote(run):
    steps = {"add": count, "say": lambda state: f"count {state['count']}", "sign": "Bye."}
    result = run(make_pipeline(steps, state_schema=Counting), user("hi", count=4))
    assert texts(result) == ["hi", "count 5", "Bye."]
    assert result["outcome"] == {"status": "ok", "reason": None, "rounds": 1}


@pytest.mark.parametrize(
    ("message", "replies"), [("rye", ["first", "middle"]), ("oat", ["middle", "last"])]
)
def test_a_route_is_skipped_when_its_rule_is_false(run, message, replies):
    async def never(state):
        return False

    steps = {
        "first": Route("first", when="rye"),
        "middle": Route("middle"),
        "never": Route("never", when=never if run.is_async else lambda state: None),
        "last": Route("last", when=lambda state: len(state["messages"]) == 2),
    }
    assert texts(run(make_pipeline(steps), user(message))) == [message, *replies]


def test_with_every_step_skipped_it_is_ok(run):
    result = run(make_pipeline({"only": Route("no", when="rye")}), {})
    assert (result["messages"], result["outcome"]["status"]) == ([], "ok")


@pytest.mark.parametrize("status", ["rejected", "pending", "failed", "exhausted"])
def test_a_step_that_ends_badly_stops_it(run, status):
    steps = {"first": ends(status, "why"), "second": "not reached"}
    result = run(make_pipeline(steps, max_rounds=2, on_exhausted="not its limit"), user("hi"))
    assert texts(result) == ["hi", status]
    assert result["outcome"] == {"status": status, "reason": "why", "rounds": 1}


@pytest.mark.parametrize("status", ["abstained", "fallback", "partial"])
def test_a_later_step_that_is_ok_does_not_hide_one_that_was_not(run, status):
    steps = {"a": ends(status, "why"), "b": Route("b", when=lambda state: True)}
    result = run(make_pipeline(steps), {})
    assert texts(result) == [status, "b"]
    assert result["outcome"] == {"status": "partial", "reason": "why", "rounds": 1}
    steps = {"a": "a", "b": ends(status), "skipped": Route("c", when="rye")}
    assert run(make_pipeline(steps), {})["outcome"]["status"] == status


@pytest.mark.parametrize(
    ("goal", "counted", "status", "replies"),
    [(0, 1, "ok", []), (3, 3, "ok", []), (4, 3, "exhausted", ["gave up"])],
)
def test_until_is_asked_after_each_round(run, goal, counted, status, replies):
    pipeline = make_pipeline(
        {"add": count},
        until=lambda state: state["count"] >= goal,
        max_rounds=3,
        on_exhausted="gave up",
        state_schema=Counting,
    )
    result = run(pipeline, {"count": 0})
    assert (result["count"], result["outcome"]["rounds"]) == (counted, counted)
    assert (result["outcome"]["status"], texts(result)) == (status, replies)


def test_without_on_exhausted_nothing_is_added(run):
    result = run(make_pipeline({"say": "draft"}, until=lambda state: False), user("hi"))
    assert texts(result) == ["hi", "draft"]
    assert result["outcome"] == {"status": "exhausted", "reason": "max_rounds", "rounds": 1}


def test_without_until_it_runs_every_round_afresh_each_turn_whatever_the_recursion_limit(run):
    steps = {"add": Route(count, when=lambda state: True)}
    pipeline = make_pipeline(
        steps, max_rounds=20, state_schema=Counting, checkpointer=InMemorySaver()
    )
    config = {**thread(), "recursion_limit": 2}
    results = [run(pipeline, user("hi"), config) for _ in range(2)]
    assert [(r["count"], r["outcome"]["status"]) for r in results] == [(20, "ok"), (40, "ok")]


def test_a_rule_is_not_asked_again_when_its_step_resumes(run):
    answers = iter([True, False])
    ask = Route(lambda state: interrupt("?"), when=lambda state: next(answers))
    pipeline, config = make_pipeline({"ask": ask}, checkpointer=InMemorySaver()), thread()
    run(pipeline, user("hi"), config)
    assert texts(run(pipeline, Command(resume="yes"), config)) == ["hi", "yes"]


def test_steps_may_have_the_names_of_its_own_nodes(run):
    names = ["round", "a_when", "on_exhausted", "messages", "__end__", "two words"]
    steps = {"a": Route("a", when="hi"), **{name: name for name in names}}
    result = run(make_pipeline(steps, until=lambda state: False, on_exhausted="end"), user("hi"))
    assert texts(result) == ["hi", "a", *names, "end"]


@pytest.mark.parametrize("wrap", [lambda step: step, lambda step: make_pipeline({"in": step})])
def test_a_foreign_agent_after_a_reply_gets_a_closing_message_that_is_not_kept(run, wrap):
    model = ScriptedChatModel(["edited"])
    steps = {"write": "draft", "edit": wrap(create_agent(model, []))}
    assert texts(run(make_pipeline(steps), user("hi"))) == ["hi", "draft", "edited"]
    assert [message.type for message in model.requests[0]] == ["human", "ai", "human"]


def test_the_closing_message_is_not_kept_after_a_pause_and_edits_are(run):
    def edit(state):
        draft, closing = state["messages"][-2:]
        return {"messages": [RemoveMessage(draft.id), AIMessage(interrupt(closing.type))]}

    steps = {"write": "draft", "edit": parent(MessagesState, edit=edit)}
    pipeline, config = make_pipeline(steps, checkpointer=InMemorySaver()), thread()
    assert run(pipeline, user("hi"), config)["__interrupt__"][0].value == "human"
    assert texts(run(pipeline, Command(resume="edited"), config)) == ["hi", "edited"]


def test_a_pattern_inside_a_foreign_graph_does_not_take_the_closing_message_for_the_users(run):
    inner = make_pipeline({"match": Route("about rye", when="rye")})
    steps = {"greet": "hello", "foreign": parent(inner=inner)}
    assert texts(run(make_pipeline(steps), user("rye?"))) == ["rye?", "hello", "about rye"]


def test_a_graph_with_its_own_memory_does_not_bring_old_closing_messages_back(run):
    builder = StateGraph(MessagesState).add_node("say", lambda s: {"messages": [AIMessage("b")]})
    steps = {"a": "a", "b": builder.add_edge(START, "say").compile(checkpointer=True)}
    pipeline, config = make_pipeline(steps, checkpointer=InMemorySaver()), thread()
    run(pipeline, user("one"), config)
    assert texts(run(pipeline, user("two"), config)) == ["one", "a", "b", "two", "a", "b"]


@pytest.mark.parametrize(
    ("arguments", "error", "names"),
    [
        ({"steps": ["a"]}, TypeError, "steps must be a dict"),
        ({"steps": {}}, ValueError, "steps is empty"),
        ({"steps": {"a/b": "a"}}, ValueError, "rename 'a/b'"),
        ({"steps": {"a": 3}}, TypeError, r"steps\['a'\]"),
        ({"until": True}, TypeError, "until"),
        ({"max_rounds": 0}, ValueError, "max_rounds"),
        ({"on_exhausted": 3}, TypeError, "on_exhausted"),
    ],
)
def test_wrong_arguments_are_named(arguments, error, names):
    with pytest.raises(error, match=names):
        make_pipeline(**{"steps": {"a": "a"}, **arguments})


def test_the_closing_message_is_on_no_stream():
    def echo(state):
        return {"messages": [*state["messages"], AIMessage("edited")]}

    pipeline = make_pipeline({"write": "draft", "edit": parent(MessagesState, echo=echo)})
    chunks = pipeline.stream(user("hi"), stream_mode="messages", subgraphs=True)
    assert [message.text for _, (message, _) in chunks] == ["draft", "edited"]


def test_after_a_step_abstains_only_those_with_a_when_run(run):
    steps = {"look": ends("abstained"), "pay": "paid", "tell": Route("told", when="hi"), "z": "z"}
    assert texts(run(make_pipeline(steps), user("hi"))) == ["hi", "abstained", "told"]
    assert run(make_pipeline({"look": ends("abstained"), "pay": "paid"}), {})["outcome"] == {
        "status": "abstained",
        "reason": None,
        "rounds": 1,
    }


def test_a_step_that_is_done_again_in_a_later_round_is_forgiven():
    endings = iter(["abstained", "ok"])
    steps = {"look": lambda state: ends(next(endings))(state), "pay": "paid"}
    result = make_pipeline(steps, max_rounds=2).invoke({})
    assert (texts(result), result["outcome"]["status"]) == (["abstained", "ok", "paid"], "ok")


def test_a_compiled_graphs_own_outcome_stops_it(run):
    class Checked(PatternState):
        outcome: dict

    check = parent(Checked, check=ends("rejected", "lapsed"))
    result = run(make_pipeline({"check": check, "pay": "paid"}), user("hi"))
    assert texts(result) == ["hi", "rejected"]
    assert result["outcome"] == {"status": "rejected", "reason": "lapsed", "rounds": 1}


def test_a_reply_that_was_cut_off_stops_it():
    half = AIMessage("The dose is", response_metadata={"finish_reason": "length"})
    steps = {"draft": create_agent(ScriptedChatModel([half]), []), "send": "sent"}
    result = make_pipeline(steps).invoke(user("hi"))
    assert result["outcome"] == {"status": "failed", "reason": "cut_off", "rounds": 1}


@pytest.mark.parametrize(
    "around", [lambda gate: gate, with_recovery, lambda gate: parent(gate=with_recovery(gate))]
)
def test_a_pending_gate_may_only_be_the_last_step(around):
    gate = around(make_approval_gate("charged", mode="pending"))
    assert make_pipeline({"check": "fine", "charge": gate})
    assert make_pipeline({"charge": make_approval_gate("charged"), "ship": "shipped"})
    with pytest.raises(ValueError, match="Move the later steps into the action"):
        make_pipeline({"charge": gate, "ship": "shipped"})


def test_a_models_name_is_no_fixed_reply():
    with pytest.raises(ValueError, match=r"steps\['a'\].*make_tool_agent_subgraph"):
        make_pipeline({"a": "openai:gpt-5"})
    replies = ["Note:closed", "together: we can", "https://example.com"]
    assert texts(make_pipeline(dict(zip("abc", replies, strict=True))).invoke({})) == replies


def test_a_function_that_only_mentions_a_pattern_does_not_take_on_its_keys():
    other = make_pipeline({"count": count}, state_schema=Counting)
    assert "count" not in make_pipeline({"a": lambda state: other.name}).invoke({})
    assert make_pipeline({"a": lambda state: other.invoke(state)}).invoke({})["count"] == 1


@pytest.mark.parametrize("pauses", [False, True])
def test_a_compiled_graph_does_not_undo_a_siblings_write_under_any_reducer(run, pauses):
    def add_counts(old, new):
        return {key: old.get(key, 0) + new.get(key, 0) for key in {*old, *new}}

    class Tally(PatternState):
        used: Annotated[dict, add_counts]

    graph = StateGraph(Tally).add_edge(START, "a")
    graph.add_sequence(
        [
            ("a", lambda state: {"used": {"in": 1}}),
            ("b", lambda state: {"used": {"in": interrupt("?") if pauses else 2}}),
        ]
    )
    pattern = make_pipeline({"step": graph.compile()}, state_schema=Tally)
    top = parent(Tally, checkpointer=InMemorySaver(), a=lambda _: {"used": {"in": 10}}, b=pattern)
    result = run(top, {"used": {"in": 100}}, config := thread())
    result = run(top, Command(resume=2), config) if pauses else result
    assert result["used"] == {"in": 113}
