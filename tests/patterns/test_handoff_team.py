import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import after_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from agentpatterns import (
    Budget,
    PatternState,
    Route,
    handoff_tool,
    make_blackboard,
    make_guardrails,
    make_handoff_team,
    make_pipeline,
    make_router,
    make_tool_agent_subgraph,
    with_budget,
    with_recovery,
)
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.support import ends, parent, reply, texts, thread, user


@pytest.fixture(params=[make_tool_agent_subgraph, create_agent], ids=["ours", "create_agent"])
def agent(request):
    """`agent(replies, *tools)`, of each kind. A tool given as a name hands off to that agent."""

    def build(replies, *tools):
        model = replies if isinstance(replies, ScriptedChatModel) else ScriptedChatModel(replies)
        return request.param(model, [handoff_tool(t) if isinstance(t, str) else t for t in tools])

    return build


def team(options=None, /, **members):
    agents = {name: Route(step) for name, step in members.items()}
    return make_handoff_team(agents, start=next(iter(agents)), **(options or {}))


def to(name):
    return tool_call(f"transfer_to_{name}")


@tool
def look_up() -> str:
    """Look up the order."""
    return "found"


def test_the_target_answers_and_the_handoff_is_on_record(run, agent):
    result = run(team(desk=agent([to("billing")], "billing"), billing=agent(["paid"])), user("hi"))
    assert texts(result) == ["hi", "", "Transferred to billing.", "paid"]
    assert result["outcome"] == {"status": "ok", "reason": None, "agents": ["desk", "billing"]}
    assert result["active_agent"] == "billing"


@pytest.mark.parametrize("stream_mode", ["values", "messages"])
def test_other_calls_finish_and_the_first_handoff_wins(run, agent, stream_mode):
    model = ScriptedChatModel([[to("b"), tool_call("look_up"), to("c")]])
    graph = team(
        {"checkpointer": InMemorySaver()},
        a=agent(model, look_up, "b", "c"),
        b=agent(["from b"], look_up),
        c="from c",
    )
    run(graph, user("hi"), config := thread(), stream_mode=stream_mode)
    assert texts(graph.get_state(config).values)[2:] == [
        "Transferred to b.",
        "found",
        "Not transferred to c, as the conversation had already gone to b.",
        "from b",
    ]
    assert len(model.requests) == 1


def test_a_handoff_waits_for_a_call_beside_it_that_pauses(run, agent):
    @tool
    def confirm() -> str:
        """Ask a person."""
        return interrupt("?")

    a = agent([[to("b"), tool_call("confirm")]], confirm, "b")
    graph, config = team({"checkpointer": InMemorySaver()}, a=a, b=agent(["from b"])), thread()
    run(graph, user("hi"), config)
    result = run(graph, Command(resume="yes"), config)
    assert texts(result) == ["hi", "", "Transferred to b.", "yes", "from b"]


def test_a_create_agent_member_runs_its_closing_hooks_after_a_lone_handoff(run):
    closed = []
    hook = after_agent(lambda state, runtime: closed.append(True))
    a = create_agent(ScriptedChatModel([to("b")]), [handoff_tool("b")], middleware=[hook])
    assert (reply(run(team(a=a, b="from b"), user("hi"))), closed) == ("from b", [True])


def test_one_members_reasoning_is_not_sent_to_another(run, agent):
    thinking = {"type": "thinking", "thinking": "Not mine.", "signature": "signed"}
    model = ScriptedChatModel([[thinking, to("b")], "from b"])
    result = run(team(a=agent(model, "b"), b=agent(model, look_up)), user("hi"))
    assert "Not mine." not in str(model.requests[1])
    assert thinking in result["messages"][1].content


@pytest.mark.parametrize("limit", [0, 5])
def test_handing_back_and_forth_ends_exhausted_and_the_thread_goes_on(run, agent, limit):
    def pass_to(name):
        return lambda request: "fine" if request[-1].text == "again" else to(name)

    options = {"max_handoffs": limit, "on_exhausted": "sorry", "checkpointer": InMemorySaver()}
    graph = team(options, a=agent(pass_to("b"), "b"), b=agent(pass_to("a"), "a"))
    result = run(graph, user("hi"), config := thread())
    agents = [*"ababab"[: limit + 1]]
    assert result["outcome"] == {"status": "exhausted", "reason": "max_handoffs", "agents": agents}
    assert (reply(result), result["active_agent"]) == ("sorry", agents[-1])
    assert reply(run(graph, user("again"), config)) == "fine"


class Remembering(PatternState):
    active_agent: str


@pytest.mark.parametrize(
    ("root", "second_reply"),
    [
        (lambda team, saver: make_guardrails(team, checkpointer=saver), "from b"),
        (lambda team, saver: with_budget(team, Budget(tokens=999), checkpointer=saver), "from b"),
        (lambda team, saver: parent(Remembering, checkpointer=saver, team=team), "from b"),
        (lambda team, saver: parent(PatternState, checkpointer=saver, team=team), "from b"),
    ],
    ids=["guardrails", "budget", "parent declares it", "parent does not"],
)
def test_who_holds_the_thread_next_turn(run, agent, root, second_reply):
    graph = root(team(a=agent([to("b"), "from a"], "b"), b="from b"), InMemorySaver())
    run(graph, user("one"), config := thread())
    assert reply(run(graph, user("two"), config)) == second_reply


@pytest.mark.parametrize(("active", "answers"), [("b", "b"), ("gone", "a"), (None, "a")])
def test_the_caller_may_name_the_active_agent(run, active, answers):
    result = run(team(a="a", b="b"), user("hi", active_agent=active))
    assert (reply(result), result["active_agent"]) == (answers, answers)


WRAPPERS = {
    "pipeline": lambda step: make_pipeline({"step": step}),
    "guardrails": make_guardrails,
    "recovery": lambda step: with_recovery(step, on_error="broken"),
    "budget": lambda step: with_budget(step, Budget(model_calls=3)),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_wrappers_pass_the_handoff_up_and_the_team_consumes_it(run, agent, wrap):
    result = run(wrap(team(a=wrap(agent([to("b")], "b")), b="from b")), user("hi"))
    assert (reply(result), result["outcomes"]["step/a"]["handoff"]) == ("from b", "b")
    assert "handoff" not in result["outcome"]


@pytest.mark.parametrize(
    "around",
    [
        lambda member: parent(member=member),
        lambda member: lambda state: member.invoke(state),
        lambda member: member.with_retry(),
    ],
    ids=["hand-written graph", "function", "binding"],
)
def test_a_handoff_is_followed_though_the_member_could_not_be_stopped_at_it(run, around):
    @tool
    def note():
        """Take a note."""
        return "Noted."

    model = ScriptedChatModel([[tool_call("note"), to("b")], "I have passed you on."])
    member = create_agent(model, [note, handoff_tool("b")])
    result = run(team(a=around(member), b="from b"), user("hi"))
    assert texts(result)[-2:] == ["I have passed you on.", "from b"]
    assert result["active_agent"] == "b"


@pytest.mark.parametrize(
    ("around", "inner_name"),
    [(lambda inner: inner, "b"), (lambda inner: parent(inner=inner), "y")],
    ids=["a name that both teams have", "inside a hand-written graph"],
)
def test_an_inner_teams_handoff_is_not_followed_again(run, agent, around, inner_name):
    inner = team(x=agent([to(inner_name)], inner_name), **{inner_name: "inner"})
    result = run(team(a=around(inner), b="outer"), user("hi"))
    assert (reply(result), result["outcome"]["agents"]) == ("inner", ["a"])


def test_a_team_may_be_a_member(run, agent):
    inner = team(x=agent([to("y")], "y"), y="from y")
    result = run(team(a=agent([to("b")], "b"), b=inner), user("hi"))
    assert (reply(result), result["active_agent"]) == ("from y", "b")
    assert result["outcomes"]["b"]["agents"] == ["x", "y"]


def test_two_teams_may_run_side_by_side(run, agent):
    teams = {name: Route(team(a=agent([to("b")], "b"), b=name)) for name in ("one", "two")}
    result = run(make_blackboard(teams, until=lambda state: True), user("hi"))
    assert (texts(result)[3], reply(result)) == ("one", "two")


def test_it_takes_the_last_agents_status(run):
    assert run(team(a=ends("abstained", "why")), {})["outcome"]["reason"] == "why"


@pytest.mark.parametrize("wrap", [lambda step: step, *WRAPPERS.values()], ids=["bare", *WRAPPERS])
def test_an_unknown_target_is_refused_when_the_team_is_built(agent, wrap):
    with pytest.raises(ValueError, match=r"agents\['a'\] has handoff_tool\('nobody'\)"):
        team(a=wrap(agent([], "nobody")))


def test_an_unknown_target_that_was_hidden_ends_in_a_reply(run, agent):
    def hidden(state):
        return agent([to("nobody")], "nobody").invoke(state)

    result = run(team({"on_exhausted": "sorry"}, a=hidden), user("hi"))
    assert result["outcome"] == {"status": "failed", "reason": "unknown_agent", "agents": ["a"]}
    assert reply(result) == "sorry"


def test_a_budget_ends_it_and_the_handoff_is_kept(run, agent):
    graph = team(a=agent([to("b")], "b"), b=agent(["not asked"]))
    result = run(with_budget(graph, Budget(model_calls=1), on_exhausted="spent"), user("hi"))
    assert texts(result) == ["hi", "", "Transferred to b.", "spent"]
    assert result["outcomes"]["step"]["status"] == "exhausted"


@pytest.mark.parametrize(
    ("build", "names"),
    [
        (lambda: make_handoff_team({"a": Route("a")}, start="b"), "start must be 'a'"),
        (lambda: team({"max_handoffs": -1}, a="a"), "max_handoffs"),
        (lambda: handoff_tool(""), "to=''"),
    ],
)
def test_wrong_arguments_are_named(build, names):
    with pytest.raises(ValueError, match=names):
        build()


@pytest.mark.parametrize("target", ["会計", "経理", "a b", "a_b", "x" * 60])
def test_an_agent_may_have_any_name(run, agent, target):
    names = ["会計", "経理", "a b", "a_b", "x" * 60]
    desk = agent([tool_call(handoff_tool(target).name)], *names)
    assert reply(run(team(desk=desk, **{name: name for name in names}), user("hi"))) == target


def test_teams_under_one_router_each_keep_their_own_agent(run, agent):
    def desk(name):
        return team(desk=agent([to("expert")], "expert"), expert=f"{name} expert")

    routes = {
        "sales": Route(desk("sales"), when="buy"),
        "help": Route(team(desk="help desk", expert="help expert"), when="broken"),
    }
    graph, config = make_router(None, routes, fallback="?", checkpointer=InMemorySaver()), thread()
    replies = [reply(run(graph, user(text), config)) for text in ("broken", "buy", "broken", "buy")]
    assert replies == ["help desk", "sales expert", "help desk", "sales expert"]


def test_a_team_in_a_hand_written_member_keeps_its_handoffs_to_itself(agent):
    inner = team(desk=agent([to("billing")], "billing"), billing="inner billing")
    result = team(shop=parent(inner=inner), billing="outer billing").invoke(user("hi"))
    assert (reply(result), result["outcome"]["agents"]) == ("inner billing", ["shop"])


def test_a_team_whose_agent_was_cut_off_is_not_ok(run, agent):
    half = AIMessage("The total is 1", response_metadata={"finish_reason": "length"})
    ended = run(team(desk=agent([half]), till="Paid."), user("How much?"))["outcome"]
    assert (ended["status"], ended["reason"]) == ("failed", "cut_off")
