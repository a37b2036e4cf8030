import uuid
from itertools import count, cycle

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.messages.content import create_text_block
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import RetryPolicy
from pydantic import BaseModel

from agentpatterns import handoff_tool, make_tool_agent_subgraph
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.patterns.tool_agent.kit import (
    APOLOGY,
    assert_each_call_answered,
    ending,
    price,
    recording,
    result_texts,
    results,
    scripted,
)
from tests.support import parent, reply, texts, thread, user

RYE, BUN = tool_call("price", item="rye"), tool_call("price", item="bun")
CUT_OFF = {"finish_reason": "length"}
AT_ONCE = RetryPolicy(initial_interval=0, jitter=False)


class Quote(BaseModel):
    total: int


def test_calls_tools_until_the_model_answers(run):
    agent, model = scripted([["Checking.", RYE, BUN], "6 in all."], [price])
    state = run(agent, user("How much?"))
    assert texts(state) == ["How much?", "Checking.", "rye costs 3", "bun costs 3", "6 in all."]
    assert state.keys() == {"messages", "outcome", "outcomes"}
    assert state["outcome"] == {"status": "ok", "reason": None}
    assert model.bound_tools == [["price"], ["price"]]


def test_without_tools_it_is_a_chat_step_that_reads_earlier_calls_as_text(run):
    history = run(scripted([RYE, "3."], [price])[0], user("How much?"))["messages"]
    agent, model = scripted([BUN, "Welcome."], [], system_prompt="Be {kind}.")
    state = run(agent, {"messages": [*history, HumanMessage("Thanks")]})
    assert (reply(state), model.bound_tools) == ("Welcome.", [[], []])
    assert model.requests[0][0].text == "Be {kind}."
    assert "no tools" in model.requests[1][-1].text


@pytest.mark.parametrize(
    "input",
    [
        {},
        {"messages": []},
        user(""),
        user([{"type": "image", "url": "cake.png"}]),
        {"messages": [AIMessage("Hello.")]},
        {"messages": [HumanMessage("Hi"), RYE, HumanMessage("Well?")]},
    ],
)
def test_any_history_becomes_a_request_that_providers_accept(input):
    assert reply(scripted([BUN, "3."], [price])[0].invoke(input)) == "3."


def test_the_calls_of_the_last_allowed_reply_still_run(run):
    ran = []
    replies = (tool_call("pay", amount=n) for n in count())
    agent, model = scripted(replies, [recording("pay", ran)], max_model_calls=3)
    state = run(agent, user("Go"))
    assert (ran, len(model.requests)) == ([0, 1, 2], 3)
    assert (ending(state), reply(state)) == (("exhausted", "max_model_calls"), APOLOGY)
    assert_each_call_answered(state)


def test_limits_start_afresh_each_turn_and_on_exhausted_sees_the_transcript():
    agent, model = scripted(
        cycle([RYE]),
        [price],
        max_model_calls=2,
        on_exhausted=lambda state: f"I only know that {state['messages'][-1].text}.",
        checkpointer=InMemorySaver(),
    )
    config = thread()
    agent.invoke(user("One"), config)
    state = agent.invoke(user("Two"), config)
    assert (len(model.requests), len(state["messages"])) == (4, 12)
    assert reply(state) == "I only know that rye costs 3."


@pytest.mark.parametrize("parallel", [True, False])
def test_a_low_recursion_limit_does_not_end_the_loop(parallel):
    replies = ([tool_call("price", item=f"{n}.{k}") for k in range(4)] for n in count())
    agent, _ = scripted(replies, [price], max_model_calls=6, parallel_tools=parallel)
    assert len(results(agent.invoke(user("Go"), {"recursion_limit": 3}))) == 24


@pytest.mark.parametrize(
    ("replies", "requests"), [([RYE], 3), ([RYE, BUN], 5), ([tool_call("nothing")], 3)]
)
def test_going_in_circles_ends_the_loop(replies, requests):
    agent, model = scripted(cycle(replies), [price])
    assert ending(agent.invoke(user("Go"))) == ("exhausted", "max_repeats")
    assert len(model.requests) == requests


def test_a_changing_result_is_no_repeat_and_polling_can_be_allowed():
    ticks = count()
    clock = tool("clock", description="The time.")(lambda: str(next(ticks)))
    changing, _ = scripted([*[tool_call("clock")] * 5, "Done."], [clock])
    polling, _ = scripted([*[RYE] * 5, "Done."], [price], max_repeats=None)
    assert reply(changing.invoke(user("Go"))) == reply(polling.invoke(user("Go"))) == "Done."


def test_the_same_check_after_each_new_change_is_no_loop():
    replies = [call for n in range(4) for call in (tool_call("edit", amount=n), RYE)]
    agent, _ = scripted([*replies, RYE, "Done."], [recording("edit", []), price])
    assert reply(agent.invoke(user("Go"))) == "Done."


def test_equal_calls_in_one_reply_are_no_loop():
    added = []
    agent, _ = scripted([[tool_call("add")] * 3, "Done."], [recording("add", added)])
    assert (reply(agent.invoke(user("Go"))), len(added)) == ("Done.", 3)


@pytest.mark.parametrize(
    "result",
    [lambda: [create_text_block("pending")], lambda: {"is": "pending", "id": str(uuid.uuid4())}],
)
def test_results_that_differ_only_by_a_generated_id_are_the_same(result):
    status = tool("status", description="Where it is.")(result)
    agent, model = scripted(cycle([tool_call("status")]), [status])
    assert ending(agent.invoke(user("Go"))) == ("exhausted", "max_repeats")
    assert len(model.requests) == 3


def test_a_reply_with_too_many_calls_runs_none_and_the_model_is_told_why(run):
    sent = []
    agent, _ = scripted([[tool_call("send")] * 129, "Done."], [recording("send", sent)])
    state = run(agent, user("Go"))
    assert sent == []
    assert "at most 128 calls" in result_texts(state)[0]
    assert_each_call_answered(state)


def test_a_model_that_answered_beside_its_call_and_fell_silent_is_asked_once_more(run):
    agent, _ = scripted([["It is 3.", RYE], AIMessage([]), "It is 3."], [price])
    assert texts(run(agent, user("Go"))) == ["Go", "It is 3.", "rye costs 3", "It is 3."]
    mute, _ = scripted([["It is 3.", RYE], "", ""], [price])
    assert ending(run(mute, user("Go"))) == ("failed", "empty")


@pytest.mark.parametrize(("result", "requests"), [('{"total": 6}', 1), ("six", 2)])
def test_a_direct_result_is_the_answer_only_if_it_has_the_response_format(result, requests):
    quote = tool("quote", description="The total.", return_direct=True)(lambda: result)
    agent, model = scripted([tool_call("quote"), '{"total": 6}'], [quote], response_format=Quote)
    assert agent.invoke(user("Go"))["structured_response"] == Quote(total=6)
    assert len(model.requests) == requests


def test_no_call_of_a_cut_off_reply_runs(run):
    paid = []
    cut_off = tool_call("pay", amount=12).model_copy(update={"response_metadata": CUT_OFF})
    agent, _ = scripted([cut_off, tool_call("pay", amount=1200), "Paid."], [recording("pay", paid)])
    state = run(agent, user("Pay 1200"))
    assert paid == [1200]
    assert "cut off" in result_texts(state)[0]


def test_invalid_and_unknown_calls_are_explained_and_the_rest_run(run):
    mixed = AIMessage(
        "",
        tool_calls=[*tool_call("cost").tool_calls, *RYE.tool_calls],
        invalid_tool_calls=[{"name": "price", "args": "{item: ", "id": "bad", "error": None}],
    )
    state = run(scripted([mixed, "3."], [price])[0], user("Go"))
    unknown, good, invalid = result_texts(state)
    assert unknown == "There is no tool named 'cost'. Use one of: price."
    assert (good, reply(state)) == ("rye costs 3", "3.")
    assert "not a valid JSON" in invalid
    assert_each_call_answered(state)


@pytest.mark.parametrize("id", [None, "", "same"])
def test_missing_and_repeated_ids_become_distinct(id):
    calls = [{"name": "price", "args": {"item": item}, "id": id} for item in "ab"]
    twice = AIMessage("", tool_calls=calls)
    agent, _ = scripted(cycle([twice, twice, "Done."]), [price], checkpointer=InMemorySaver())
    config = thread()
    agent.invoke(user("One"), config)
    state = agent.invoke(user("Two"), config)
    assert result_texts(state) == ["a costs 3", "b costs 3"] * 4
    assert_each_call_answered(state)


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (AIMessage("No peanuts in the recipe, but", response_metadata=CUT_OFF), "cut_off"),
        (AIMessage("", additional_kwargs={"refusal": "No."}), "refused"),
        (BUN.model_copy(update={"response_metadata": {"stop_reason": "refusal"}}), "refused"),
        (AIMessage("<think>Hmm.</think> "), "empty"),
    ],
)
def test_a_reply_that_is_no_answer_is_replaced(answer, reason):
    state = scripted([RYE, answer], [price])[0].invoke(user("Nuts?"))
    assert texts(state) == ["Nuts?", "", "rye costs 3", APOLOGY]
    assert ending(state) == ("failed", reason)


def test_last_message_keeps_the_transcript_out(run):
    answering, _ = scripted([RYE, "3."], [price], output_mode="last_message")
    circling, _ = scripted(cycle([RYE]), [price], output_mode="last_message")
    assert texts(run(answering, user("Go"))) == ["Go", "3."]
    assert texts(run(circling, user("Go"))) == ["Go", APOLOGY]


def test_an_answer_that_does_not_parse_is_sent_back_and_never_shown():
    agent, model = scripted(
        [RYE, '{"total": "lots"}', '{"total": 3}'], [price], response_format=Quote
    )
    chunks = list(agent.stream(user("Go"), stream_mode=["messages", "values"]))
    state = chunks[-1][1]
    assert state["structured_response"] == Quote(total=3)
    assert texts(state) == ["Go", "", "rye costs 3", '{"total": 3}']
    assert "JSON Schema" in model.requests[0][0].text
    assert "total: Input should be a valid integer" in model.requests[2][-1].text
    assert "lots" not in "".join(chunk[0].text for mode, chunk in chunks if mode == "messages")


def test_a_turn_whose_answer_never_parses_has_no_structured_response(run):
    agent, _ = scripted(
        ['{"total": 3}', "three", "3!"],
        [],
        response_format=Quote,
        max_model_calls=2,
        checkpointer=InMemorySaver(),
    )
    config = thread()
    run(agent, user("One"), config)
    state = run(agent, user("Two"), config)
    assert (state["structured_response"], texts(state)[2:]) == (None, ["Two", APOLOGY])


def test_the_first_handoff_wins_after_the_other_calls_finish(run):
    calls = [tool_call("transfer_to_billing"), tool_call("transfer_to_sales"), RYE]
    tools = [price, handoff_tool("sales"), handoff_tool("billing")]
    state = run(scripted([calls], tools, max_model_calls=1)[0], user("Go"))
    assert state["outcome"] == {"status": "ok", "reason": None, "handoff": "billing"}
    assert reply(state) == "rye costs 3"


def test_a_transient_model_error_repeats_only_that_call(run):
    paid = []
    replies = [tool_call("pay"), TimeoutError(), ConnectionError(), "Paid."]
    agent, _ = scripted(replies, [recording("pay", paid)], retry_policy=AT_ONCE)
    assert (reply(run(agent, user("Go"))), paid) == ("Paid.", [0])


@pytest.mark.parametrize(("error", "policy"), [(TimeoutError(), None), (ValueError(), AT_ONCE)])
def test_other_model_errors_propagate(error, policy):
    with pytest.raises(type(error)):
        scripted([error, "Hi."], [], retry_policy=policy)[0].invoke(user("Go"))


def test_the_messages_stream_has_each_message_once_and_in_order():
    graph = parent(agent=scripted([["Checking. ", RYE], "It is 3."], [price])[0])
    chunks = graph.stream(user("Go"), stream_mode="messages", subgraphs=True)
    assert "".join(message.text for _, (message, _) in chunks) == "Checking. rye costs 3It is 3."


@pytest.mark.parametrize(
    "wrong",
    [
        {"model": object()},
        {"tools": price},
        {"tools": ["price"]},
        {"tools": [price, price]},
        {"tools": [recording("a.b", []), recording("a.b", [])]},
        {"tools": [lambda item: item]},
        {"system_prompt": 3},
        {"max_model_calls": 0},
        {"max_repeats": 0},
        {"retry_policy": 3},
        {"on_tool_error": "ignore"},
        {"on_tool_error": True},
        {"response_format": dict},
        {"output_mode": "last"},
        {"parallel_tools": "no"},
        {"max_result_chars": -1},
        {"on_exhausted": 3},
        {"trim_history": 10},
    ],
    ids=lambda wrong: next(iter(wrong)),
)
def test_a_wrong_argument_is_named_at_build(wrong):
    with pytest.raises((TypeError, ValueError), match=next(iter(wrong))):
        make_tool_agent_subgraph(**{"model": ScriptedChatModel([]), "tools": [price], **wrong})
