import operator
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, ChatMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel

from agentpatterns import (
    AgentPatternsError,
    Budget,
    PatternState,
    checks,
    make_approval_gate,
    make_guardrails,
    make_retrieval_branch,
    make_tool_agent_subgraph,
    pending_approvals,
    resolve_approval,
    stream_reply,
    with_budget,
    worst_case,
)
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.support import parent, reply, texts, thread, user

NO_REFUNDS = checks.forbid("refund")
AGENTS = pytest.mark.parametrize("make_agent", [make_tool_agent_subgraph, create_agent])


@tool
def get_order(id: str) -> str:
    """Look up an order."""
    return f"{id} is late"


def sign(text, state):
    return f"{text} - Crumb"


def guard(step, **options):
    return make_guardrails(step, **{"output_checks": [NO_REFUNDS], "on_blocked": "No.", **options})


def promises_early():
    return ScriptedChatModel([["A refund is due.", tool_call("get_order", id="CR-1")], "Late."])


def test_a_blocked_input_never_reaches_the_step(run):
    graph = guard(ScriptedChatModel([]).invoke, input_checks=[checks.forbid("poem")], finalize=sign)

    result = run(graph, {"messages": [HumanMessage("A poem!"), HumanMessage("Please.")]})

    assert reply(result) == "No. - Crumb"
    assert result["outcome"] == {
        "status": "rejected",
        "reason": "input_checks",
        "attempts": 0,
        "problems": ['Do not say "poem".'],
    }


def test_a_blocked_input_does_not_block_the_next_turn(run):
    graph = guard("Hello.", input_checks=checks.forbid("poem"), checkpointer=InMemorySaver())
    config = thread()
    run(graph, user("A poem!"), config)

    assert reply(run(graph, user("Hi"), config)) == "Hello."


@pytest.mark.parametrize("messages", [[], [HumanMessage([{"type": "image", "url": "cake.png"}])]])
def test_input_without_text_is_checked_as_empty(run, messages):
    graph = guard("Hello.", input_checks=lambda text, state: None if text else "Say something.")

    assert run(graph, {"messages": messages})["outcome"]["problems"] == ["Say something."]


@AGENTS
def test_words_before_a_call_are_blocked_and_the_record_of_the_call_stays(run, make_agent):
    result = run(guard(make_agent(promises_early(), [get_order])), user("Where?"))

    assert texts(result) == ["Where?", "", "CR-1 is late", "No."]
    assert (result["outcome"]["status"], result["outcome"]["reason"]) == (
        "rejected",
        "output_checks",
    )
    next_model = ScriptedChatModel(["Valid."]).bind_tools([get_order])
    assert next_model.invoke([*result["messages"], HumanMessage("And?")]).text == "Valid."


@AGENTS
def test_blocked_text_is_in_no_customer_facing_stream(make_agent):
    def graph():
        return parent(exit=guard(make_agent(promises_early(), [get_order])))

    stream = graph().stream(user("Where?"), stream_mode="messages", subgraphs=True)

    assert [message.text for _, (message, _) in stream] == ["", "CR-1 is late", "No."]
    assert list(stream_reply(graph(), user("Where?"))) == ["No."]
    assert "refund is" not in str(list(graph().stream(user("Where?"), stream_mode="updates")))


def test_a_warning_that_only_contains_a_forbidden_word_goes_out(run):
    warning = "It has peanuts, and is non-refundable."

    assert reply(run(guard(warning), user("Nuts?"))) == warning


@AGENTS
def test_a_blocked_reply_is_regenerated_and_signed_once(run, make_agent):
    model = ScriptedChatModel(
        [["Checking.", tool_call("get_order", id="CR-1")], "Refund!", "Late."]
    )
    graph = guard(make_agent(model, [get_order]), max_attempts=2, finalize=sign)

    result = run(graph, user("Where?"))

    assert texts(result) == ["Where?", "", "CR-1 is late", "Late. - Crumb"]
    assert 'Do not say "refund"' in model.requests[-1][-1].text
    assert (result["outcome"]["status"], result["outcome"]["attempts"]) == ("ok", 2)


def test_only_the_final_reply_is_signed(run):
    agent = make_tool_agent_subgraph(promises_early(), [get_order])

    result = run(make_guardrails(agent, finalize=sign), user("Where?"))

    assert texts(result) == ["Where?", "A refund is due.", "CR-1 is late", "Late. - Crumb"]


@pytest.mark.parametrize(
    ("notice", "sent", "status"),
    [("Call us.", "Call us. - Crumb", "abstained"), ("Refund?", "No. - Crumb", "rejected")],
)
def test_a_reply_that_is_not_ok_is_checked_and_signed_but_not_retried(run, notice, sent, status):
    branch = make_retrieval_branch(None, lambda query: [], on_abstain=notice)

    result = run(guard(branch, max_attempts=3, finalize=sign), user("Nuts?"))

    assert texts(result) == ["Nuts?", sent]
    assert (result["outcome"]["status"], result["outcome"]["attempts"]) == (status, 1)


@pytest.mark.parametrize(
    ("edit", "earlier", "status"), [("Refund!", "Hi.", "rejected"), ("Hey.", "Hey.", "ok")]
)
def test_an_edit_to_an_earlier_reply_is_checked(run, edit, earlier, status):
    graph = guard(lambda state: {"messages": [AIMessage(edit, id="1")]})

    result = run(graph, {"messages": [AIMessage("Hi.", id="1"), HumanMessage("So?")]})

    assert (texts(result)[0], result["outcome"]["status"]) == (earlier, status)


def test_earlier_replies_that_a_step_only_moves_are_not_checked(run):
    def prepend(state):
        return {"messages": {"__overwrite__": [HumanMessage("Note"), *state["messages"]]}}

    result = run(guard(prepend), {"messages": [AIMessage("Refund."), HumanMessage("So?")]})

    assert texts(result) == ["Note", "Refund.", "So?"]


@pytest.mark.parametrize(
    "said",
    [
        ChatMessage("Refund!", role="assistant"),
        AIMessage([{"type": "text", "text": "Ref"}, {"type": "text", "text": "und!"}]),
        AIMessage("Refund!", tool_calls=[{"name": "get_order", "args": {}, "id": "1"}]),
        AIMessage("No nuts, but", response_metadata={"finish_reason": "length"}),
    ],
)
def test_any_form_of_reply_is_blocked_without_a_trace(run, said):
    assert texts(run(guard(lambda state: {"messages": [said]}), user("Hi"))) == ["Hi", "No."]


@pytest.mark.parametrize("said", ["<think>No refund.</think> Late.", "Refund!</think>Late."])
def test_inline_reasoning_is_neither_checked_nor_sent(run, said):
    assert reply(run(guard(said), user("Hi"))) == "Late."


def test_a_reply_that_mentions_the_think_tag_is_checked_and_sent_in_full(run):
    sent = list(stream_reply(guard("Type <think> first.", finalize=sign), user("How?")))

    assert sent == ["Type <think> first. - Crumb"]
    assert reply(run(guard("Type <think> for a refund."), user("How?"))) == "No."


def test_what_a_blocked_step_did_stands_but_not_the_object_that_it_parsed(run):
    class Answer(BaseModel):
        text: str

    class Logged(PatternState):
        log: Annotated[list, operator.add]

    paid = guard(
        lambda state: {"messages": [AIMessage("Refund!")], "log": ["paid"]}, state_schema=Logged
    )
    model = ScriptedChatModel(['{"text": "A refund"}'])
    parsed = guard(make_tool_agent_subgraph(model, [], response_format=Answer))

    assert run(paid, user("Hi"))["log"] == ["paid"]
    assert run(parsed, user("Hi"))["structured_response"] is None


def test_a_pydantic_check_parses_only_the_final_reply(run):
    class Status(BaseModel):
        late: bool

    model = ScriptedChatModel([["Checking.", tool_call("get_order", id="CR-1")], '{"late": true}'])
    graph = guard(make_tool_agent_subgraph(model, [get_order]), output_checks=Status)

    assert run(graph, user("Where?"))["structured_response"] == Status(late=True)


@AGENTS
@pytest.mark.parametrize("uses_judge", [False, True])
def test_the_output_of_a_step_that_a_budget_stopped_is_still_checked(run, make_agent, uses_judge):
    check = checks.judge(ScriptedChatModel(["PASS"]), "Be kind.") if uses_judge else NO_REFUNDS
    guarded = guard(make_agent(promises_early(), [get_order]), output_checks=[check])

    result = run(with_budget(guarded, Budget(model_calls=1), on_exhausted="Spent."), user("Where?"))

    assert texts(result) == ["Where?", "", "CR-1 is late", "Spent."]
    assert (result["outcome"]["status"], result["outcome"]["reason"]) == (
        "exhausted",
        "model_calls",
    )


def test_a_reply_that_finalize_had_no_budget_for_is_not_sent(run):
    editor = ScriptedChatModel(["Edited."])
    guarded = make_guardrails(
        make_tool_agent_subgraph(promises_early(), [get_order]),
        finalize=lambda text, state: editor.invoke(text).text,
    )

    result = run(with_budget(guarded, Budget(model_calls=2), on_exhausted="Spent."), user("Where?"))

    assert texts(result) == ["Where?", "", "CR-1 is late", "Spent."]


@pytest.mark.parametrize(("said", "sent"), [("Paid.", "Paid. - Crumb"), ("Refund!", "No. - Crumb")])
def test_a_late_approval_passes_the_output_checks_but_not_the_input_checks(said, sent):
    inputs, payments = [], []
    graph = guard(
        make_approval_gate(lambda state: payments.append(1) or said, mode="pending"),
        input_checks=lambda text, state: inputs.append(text),
        max_attempts=3,
        finalize=sign,
        checkpointer=InMemorySaver(),
        store=InMemoryStore(),
    )
    config = thread()
    assert graph.invoke(user("Pay."), config)["outcome"]["status"] == "pending"
    [request] = pending_approvals(graph, config)

    result = resolve_approval(graph, config, request.id, {"type": "approve"})

    assert (reply(result), inputs, payments) == (sent, ["Pay."], [1])


def test_a_judge_is_asked_once_an_attempt_as_the_worst_case_says(run):
    model = ScriptedChatModel([["Checking.", tool_call("get_order", id="CR-1")], "Late."] * 2)
    verdicts = ScriptedChatModel(["PASS", "FAIL: Rude.", "PASS"])
    judge = checks.judge(verdicts, "Be kind.")
    agent = make_tool_agent_subgraph(model, [get_order], max_model_calls=2)
    graph = guard(agent, input_checks=[judge], output_checks=[judge], max_attempts=2)

    result = run(graph, user("Where?"))

    assert reply(result) == "Late."
    assert len(model.requests) + len(verdicts.requests) == worst_case(graph).model_calls == 7
    assert sum(isinstance(message, ToolMessage) for message in result["messages"]) == 2


def test_a_model_that_a_check_calls_stays_off_the_messages_stream():
    model = ScriptedChatModel(["verdict"] * 2)

    def check(text, state):
        model.invoke(text)

    graph = guard("Hello.", input_checks=check, output_checks=check)

    assert [m.text for m, _ in graph.stream(user("Hi"), stream_mode="messages")] == ["Hello."]


def test_finalize_must_give_text(run):
    with pytest.raises(AgentPatternsError, match="finalize gave a NoneType"):
        run(guard("Hello.", finalize=lambda text, state: None), user("Hi"))


@pytest.mark.parametrize(
    "arguments",
    [
        {"input_checks": ["poem"]},
        {"output_checks": [lambda: None]},
        {"max_attempts": 0},
        {"finalize": "- Crumb"},
        {"finalize": lambda text: text},
        {"on_blocked": None},
        {"redact_input": lambda text: text},
        {"redact_output": "####"},
        {"release": "word"},
    ],
)
def test_wrong_arguments_fail_at_build(arguments):
    with pytest.raises((TypeError, ValueError), match=next(iter(arguments))):
        make_guardrails("Hello.", **arguments)


@pytest.mark.parametrize("side", ["input_checks", "output_checks"])
@pytest.mark.parametrize(("count", "status"), [(5, "ok"), (9, "rejected")])
def test_a_check_finds_the_parsed_object(run, side, count, status):
    class Basket(BaseModel):
        count: int

    def in_stock(text, state):
        return "Only 5 are left." if state["structured_response"].count > 5 else None

    basket = f'{{"count": {count}}}'
    result = run(make_guardrails(basket, **{side: [Basket, in_stock]}), user(basket))
    assert result["outcome"]["status"] == status
    assert result["structured_response"] == (Basket(count=5) if status == "ok" else None)
