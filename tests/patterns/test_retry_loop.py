import operator
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from agentpatterns import (
    AgentPatternsError,
    PatternState,
    Route,
    checks,
    handoff_tool,
    make_approval_gate,
    make_retrieval_branch,
    make_retry_loop,
    make_router,
    make_tool_agent_subgraph,
    worst_case,
)
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.support import parent, reply, texts, thread, user

APPROVE = {"type": "approve"}


class Order(BaseModel):
    item: str
    count: int


class Logged(PatternState):
    log: Annotated[list, operator.add]


def not_bad(text, state):
    return "It is bad." if "bad" in text else None


def never(text, state):
    return "No."


def paying(payments):
    @tool
    def pay(amount: int, call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Pay."""
        payments.append(amount)
        receipt = ToolMessage("receipt R-7", tool_call_id=call_id)
        return Command(update={"messages": [receipt], "log": ["paid"]})

    return pay


def test_each_attempt_sees_the_drafts_and_then_their_problems(run):
    model = ScriptedChatModel(["bad one", "bad two", "fine"])
    graph = make_retry_loop(model, [not_bad, checks.forbid("two")], system_prompt="Be {brief}.")

    result = run(graph, user("Write."))

    system, question, first, _, second, problems = model.requests[2]
    assert (system.text, question.text) == ("Be {brief}.", "Write.")
    assert (first.text, second.text) == ("bad one", "bad two")
    assert isinstance(problems, HumanMessage)
    assert '- It is bad.\n- Do not say "two".' in problems.text
    assert texts(result) == ["Write.", "fine"]
    assert result["outcome"] == {"status": "ok", "reason": None, "attempts": 3, "problems": []}


@pytest.mark.parametrize("prompt", [SystemMessage("Be brief."), lambda state: "Be brief."])
def test_the_system_prompt_may_be_a_message_or_a_function(run, prompt):
    model = ScriptedChatModel(["fine"])

    run(make_retry_loop(model, not_bad, system_prompt=prompt), user("Go"))

    assert [message.text for message in model.requests[0]] == ["Be brief.", "Go"]


def test_a_second_turn_starts_clean(run):
    model = ScriptedChatModel(lambda request: "bad")
    graph, config = make_retry_loop(model, not_bad, checkpointer=InMemorySaver()), thread()
    run(graph, user("One"), config)

    result = run(graph, user("Two"), config)

    assert result["outcome"] == {
        "status": "exhausted",
        "reason": "max_attempts",
        "attempts": 3,
        "problems": ["It is bad."],
    }
    assert len(model.requests) == 6
    assert [m.text for m in model.requests[3]] == texts(result)[:3]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model,
        lambda model: make_tool_agent_subgraph(model, []),
        lambda model: create_agent(model, []),
        lambda model: lambda state: model.invoke(state["messages"]),
        lambda model: lambda state: {"messages": [*state["messages"], model.invoke("Go.")]},
    ],
    ids=["model", "pattern", "foreign", "function", "echoing function"],
)
def test_only_the_accepted_draft_reaches_the_messages_stream(wrap):
    graph = parent(loop=make_retry_loop(wrap(ScriptedChatModel(["bad", "fine"])), not_bad))

    stream = graph.stream(user("Write."), stream_mode="messages", subgraphs=True)

    assert [message.text for _, (message, _) in stream] == ["fine"]


def test_a_pydantic_check_parses_and_is_cleared_on_a_turn_without(run):
    model = ScriptedChatModel(
        ['{"item": "rye"}', '```json\n{"item": "rye", "count": 2}\n```', *"xy"]
    )
    graph = make_retry_loop(model, Order, max_attempts=2, checkpointer=InMemorySaver())
    config = thread()

    assert run(graph, user("Two rye"), config)["structured_response"] == Order(item="rye", count=2)
    assert isinstance(model.requests[0][0], SystemMessage)
    assert '"count"' in model.requests[0][0].text
    assert "count: Field required" in model.requests[1][-1].text
    assert run(graph, user("More"), config)["structured_response"] is None


def test_an_object_that_fails_another_check_is_not_published(run):
    graph = make_retry_loop('{"item": "bad", "count": 1}', [Order, not_bad])

    assert run(graph, user("Go"))["structured_response"] is None


def test_a_check_sees_the_updates_but_not_the_draft_and_only_accepted_updates_stay(run):
    drafts, seen = iter(["bad", "fine"]), []

    def write(state):
        draft = next(drafts)
        return {"messages": [AIMessage(draft)], "log": [draft]}

    def check(text, state):
        seen.append((state["log"], reply(state)))
        return not_bad(text, state)

    result = run(make_retry_loop(write, check, state_schema=Logged), user("Go", log=["old"]))

    assert seen == [(["old", "bad"], "Go"), (["old", "fine"], "Go")]
    assert result["log"] == ["old", "fine"]


def test_a_step_with_no_reply_is_validated_by_its_state(run):
    entries = iter(["bad", "fine"])
    graph = make_retry_loop(
        lambda state: {"log": [next(entries)]},
        lambda text, state: not_bad(state["log"][-1], state),
        state_schema=Logged,
    )

    assert run(graph, user("Go"))["log"] == ["fine"]


@pytest.mark.parametrize("output_mode", ["full_history", "last_message"])
def test_a_retried_agent_keeps_its_tool_results_and_updates(run, output_mode):
    payments = []
    model = ScriptedChatModel([["bad start", tool_call("pay", amount=5)], "bad", "Paid."])
    agent = make_tool_agent_subgraph(
        model, [paying(payments)], output_mode=output_mode, state_schema=Logged
    )

    result = run(make_retry_loop(agent, not_bad), user("Pay."))

    assert sum("receipt R-7" in message.text for message in model.requests[-1]) == 1
    records = ["", "receipt R-7"] if output_mode == "full_history" else []
    assert texts(result) == ["Pay.", *records, "Paid."]
    assert (payments, result["log"]) == ([5], ["paid"])


@pytest.mark.parametrize(
    "draft",
    [AIMessage("No nuts, but", response_metadata={"finish_reason": "length"}), "", tool_call("x")],
    ids=["cut off", "empty", "tool call"],
)
def test_a_reply_that_is_no_answer_is_a_rejected_attempt(run, draft):
    result = run(make_retry_loop(ScriptedChatModel([draft, "fine"]), not_bad), user("Go"))

    assert texts(result) == ["Go", "fine"]
    assert result["outcome"]["attempts"] == 2


def test_a_step_that_abstained_is_not_run_again(run):
    searches = []
    branch = make_retrieval_branch(None, lambda query: searches.append(query) or [], on_abstain="?")

    unparsed = run(make_retry_loop(branch, Order), user("Nuts?"))
    failed = run(make_retry_loop(branch, never, on_exhausted="Sorry."), user("Nuts?"))

    assert (reply(unparsed), unparsed["outcome"]["status"]) == ("?", "abstained")
    assert (texts(failed), failed["outcome"]["status"]) == (["Nuts?", "Sorry."], "abstained")
    assert len(searches) == 2


def test_a_handoff_is_passed_up_with_nothing_to_validate(run):
    model = ScriptedChatModel([tool_call("transfer_to_billing")])
    agent = make_tool_agent_subgraph(model, [handoff_tool("billing")])

    ended = run(make_retry_loop(agent, Order), user("Invoice?"))["outcome"]

    assert (ended["status"], ended["handoff"]) == ("ok", "billing")


def test_a_retried_router_routes_on_what_the_user_asked(run):
    model = ScriptedChatModel(["bad", "At 7."])
    hours = Route(make_tool_agent_subgraph(model, []), when="open")
    router = make_router(None, {"hours": hours}, fallback="A teammate will reply.")

    assert reply(run(make_retry_loop(router, not_bad), user("When do you open?"))) == "At 7."
    assert "It is bad." in model.requests[1][-1].text


@pytest.mark.parametrize("is_step", [False, True])
def test_trimming_never_loses_the_question_or_the_feedback(run, is_step):
    model = ScriptedChatModel(["bad", "fine"])
    trim = {"trim_history": lambda messages: messages[-1:]}
    if is_step:
        graph = make_retry_loop(make_tool_agent_subgraph(model, [], **trim), not_bad)
    else:
        graph = make_retry_loop(model, not_bad, **trim)

    run(graph, {"messages": [("user", "Old"), ("ai", "Older"), ("user", "New")]})

    assert [message.text for message in model.requests[1][:-1]] == ["New", "bad"]


def test_attempts_survive_a_pause_that_is_no_approval(run):
    graph = make_retry_loop(lambda state: interrupt("?"), not_bad, checkpointer=InMemorySaver())
    config = thread()
    run(graph, user("Go"), config)
    run(graph, Command(resume="bad"), config)

    result = run(graph, Command(resume="fine"), config)

    assert (texts(result), result["outcome"]["attempts"]) == (["Go", "fine"], 2)


def test_a_check_that_pauses_does_not_run_the_step_again(run):
    model = ScriptedChatModel(["fine"])
    graph = make_retry_loop(model, lambda t, s: interrupt(t), checkpointer=InMemorySaver())
    config = thread()
    run(graph, user("Go"), config)

    assert reply(run(graph, Command(resume=[]), config)) == "fine"


@pytest.mark.parametrize("schema", [None, PatternState, MessagesState])
@pytest.mark.parametrize("review", ["interrupt", "skipped", "pending"])
def test_nothing_is_run_again_after_a_gate(run, schema, review):
    reviews, payments = [], []
    gate = make_approval_gate(
        lambda state: payments.append(1) or "Paid.",
        when=lambda state: reviews.append(1) or review != "skipped",
        mode="pending" if review == "pending" else "interrupt",
    )
    step = parent(schema, gate=gate) if schema else gate
    graph = make_retry_loop(step, never, checkpointer=InMemorySaver(), store=InMemoryStore())
    config = thread()

    result = run(graph, user("Pay."), config)
    if review == "interrupt":
        result = run(graph, Command(resume=APPROVE), config)

    assert result["outcome"]["attempts"] == 1
    assert (len(reviews), len(payments)) == (1, review != "pending")
    assert "Paid." not in texts(result)


@pytest.mark.parametrize(
    ("mode", "decision"), [("batched", {"decisions": [APPROVE]}), ("per_call", APPROVE)]
)
def test_nothing_is_run_again_after_langchains_middleware_paused(run, mode, decision):
    payments = []
    agent = create_agent(
        ScriptedChatModel([tool_call("pay", amount=5), "bad"]),
        [paying(payments)],
        middleware=[HumanInTheLoopMiddleware({"pay": True}, interrupt_mode=mode)],
    )
    graph, config = make_retry_loop(agent, not_bad, checkpointer=InMemorySaver()), thread()
    run(graph, user("Pay."), config)

    ended = run(graph, Command(resume=decision), config)["outcome"]

    assert (ended["status"], ended["reason"], payments) == ("exhausted", "approval", [5])


@pytest.mark.parametrize(
    "returned", [True, False, 0, {"ok": True}, [None], Order(item="", count=1)]
)
def test_a_check_that_returns_anything_else_is_an_error(run, returned):
    with pytest.raises(AgentPatternsError, match=r"validate: the check <lambda> .* Return None"):
        run(make_retry_loop("fine", lambda text, state: returned), user("Go"))


async def test_an_async_check_needs_ainvoke():
    async def check(text, state):
        return not_bad(text, state)

    graph = make_retry_loop("bad", check, max_attempts=1)

    assert (await graph.ainvoke(user("Go")))["outcome"]["problems"] == ["It is bad."]
    with pytest.raises(TypeError, match="ainvoke"):
        graph.invoke(user("Go"))


def test_the_worst_case_counts_each_draft_and_each_verdict():
    model = ScriptedChatModel([])
    validate = [not_bad, checks.judge(model, "Be kind.")]

    assert worst_case(make_retry_loop(model, validate, max_attempts=4)).model_calls == 8


def test_many_attempts_outlast_the_recursion_limit(run):
    graph = make_retry_loop("bad", not_bad, max_attempts=20)

    assert run(graph, user("Go"), {"recursion_limit": 5})["outcome"]["attempts"] == 20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"validate": []}, "validate is empty"),
        ({"validate": "short"}, "validate: a check must be"),
        ({"validate": dict}, "validate: a check must be"),
        ({"validate": lambda text: None}, r"validate: <lambda> must be a function \(text, state"),
        ({"max_attempts": 0}, "max_attempts"),
        ({"system_prompt": "Be brief."}, "only when generate is a model"),
        ({"generate": 3}, "generate must be a step"),
        ({"generate": "nobody:nothing"}, "generate='nobody:nothing' gives no chat model"),
    ],
)
def test_wrong_arguments_fail_at_build(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make_retry_loop(**{"generate": "Note: fine.", "validate": not_bad, **arguments})


@pytest.mark.parametrize("order", [list, lambda checks: checks[::-1]])
def test_a_check_finds_the_parsed_draft_wherever_the_class_is_listed(run, order):
    seen = []

    def in_stock(text, state):
        seen.append(parsed := state["structured_response"])
        return "Only 5 are left." if parsed and parsed.count > 5 else None

    drafts = ['```json\n{"item": "rye", "count": 9}\n```', "Sorry.", '{"item": "rye", "count": 5}']
    result = run(make_retry_loop(ScriptedChatModel(drafts), order([Order, in_stock])), user("Rye"))
    assert seen == [Order(item="rye", count=9), None, Order(item="rye", count=5)]
    assert result["structured_response"] == Order(item="rye", count=5)


def test_the_updates_of_the_last_rejected_attempt_are_dropped_too(run):
    class Draft(PatternState):
        log: Annotated[list, operator.add]

    def draft(state):
        return {"messages": [AIMessage("A draft.")], "log": ["drafted"]}

    graph = make_retry_loop(draft, lambda text, state: "No.", max_attempts=2, state_schema=Draft)
    state = run(graph, user("Write", log=["asked"]))
    assert (state["outcome"]["status"], state["log"]) == ("exhausted", ["asked"])
