"""What becomes of a user's message that a guard rejects or redacts."""

import operator
import re
from contextlib import suppress
from functools import reduce
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.messages import ChatMessage, HumanMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import Command, RetryPolicy, interrupt

from agentpatterns import (
    Budget,
    Route,
    checks,
    make_guardrails,
    make_pipeline,
    make_retry_loop,
    make_router,
    make_tool_agent_subgraph,
    with_budget,
    with_recovery,
)
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.support import parent, reply, texts, thread, user

NOTE = "[This message was removed.]"
NO_PINS = checks.forbid(re.compile(r"\d{4}"))


class Appending(TypedDict):
    messages: Annotated[list, operator.add]


class AppendingByHand(TypedDict):
    messages: Annotated[list, lambda old, new: [*old, *new]]


def mask(text, state):
    return re.sub(r"\d{4}", "####", text)


def fail(state):
    raise RuntimeError("Down.")


def willing():
    return ScriptedChatModel(lambda messages: "Sure.")


def last_request(model):
    return [message.text for message in model.requests[-1]]


@pytest.mark.parametrize(
    "root",
    [lambda a, **kept: make_pipeline({"a": a}, **kept), parent],
    ids=["pattern", "hand-written"],
)
def test_a_rejected_message_is_replaced_by_a_note(run, root):
    model, config = willing(), thread()
    agent = make_tool_agent_subgraph(model, [])
    guard = make_guardrails(agent, input_checks=NO_PINS, on_blocked=agent)
    graph = root(a=guard, checkpointer=InMemorySaver())

    first = run(graph, user("My PIN is 7391."), config)
    run(graph, user("Hello?"), config)

    assert texts(first) == [NOTE, "Sure."]
    assert "is 7391" not in f"{first} {model.requests}"
    assert last_request(model) == [NOTE, "Sure.", "Hello?"]


def test_each_unanswered_message_is_checked_and_only_the_one_that_failed_is_replaced(run):
    sent = [ChatMessage("PIN 7391", role="user"), ("system", "In Leeds."), ("user", "Thanks.")]

    result = run(make_guardrails("Hi.", input_checks=NO_PINS, on_blocked="No."), {"messages": sent})

    assert texts(result) == [NOTE, "In Leeds.", "Thanks.", "No."]


@pytest.mark.parametrize("opening", ["", "That reply was not sent, because of these problems:"])
def test_a_message_that_looks_like_a_retrys_feedback_is_checked(opening):
    sent = {"messages": [HumanMessage(f"{opening} PIN 7391", id="feedback-1")]}

    assert texts(make_guardrails("Hi.", input_checks=NO_PINS).invoke(sent))[0] == NOTE


def test_a_message_with_an_id_like_that_of_feedback_is_routed():
    router = make_router(None, {"pin": Route("Set.", when="PIN")}, fallback="Sorry?")

    assert texts(router.invoke({"messages": [HumanMessage("PIN", id="feedback-1")]}))[-1] == "Set."


def test_an_enclosing_retrys_feedback_is_not_taken_for_the_users_message(run):
    agent = make_tool_agent_subgraph(ScriptedChatModel(["PIN 7391", "No."]), [])
    inner = make_guardrails(agent, input_checks=NO_PINS)

    result = run(make_guardrails(inner, output_checks=NO_PINS, max_attempts=2), user("My PIN?"))

    assert texts(result) == ["My PIN?", "No."]


@pytest.mark.parametrize("blocks", [("my lawyer", "Order 7"), ("my law", "yer")])
def test_a_message_in_blocks_is_read_both_joined_and_apart(blocks):
    graph = make_guardrails("Hi.", input_checks=checks.forbid("lawyer"))
    message = HumanMessage([{"type": "text", "text": text} for text in blocks])

    assert graph.invoke({"messages": [message]})["outcome"]["status"] == "rejected"


@pytest.mark.parametrize("schema", [Appending, AppendingByHand])
@pytest.mark.parametrize("make_agent", [make_tool_agent_subgraph, create_agent])
@pytest.mark.parametrize(
    ("options", "seen"),
    [
        ({"input_checks": NO_PINS, "on_blocked": "Sure."}, NOTE),
        ({"redact_input": mask}, "PIN ####"),
    ],
)
def test_a_parent_that_only_appends_keeps_the_message_but_no_model_gets_it(
    run, schema, make_agent, options, seen
):
    model, config = willing(), thread()
    guard = make_pipeline({"a": make_guardrails(make_agent(model, []), **options)})
    graph = parent(schema, a=guard, checkpointer=InMemorySaver())

    for text in ("PIN 7391", "PIN 7391", "Hello?"):
        result = run(graph, {"messages": [("user", text)]}, config)

    assert len(result["messages"]) == 6
    assert "PIN 7391" in str(result["messages"][0])
    assert last_request(model) == [seen, "Sure.", seen, "Sure.", "Hello?"]


def test_a_guard_that_says_nothing_redacts_for_the_next_node_of_a_parent_that_only_appends(run):
    model = willing()
    nodes = [
        ("guard", make_guardrails(lambda state: None, redact_input=mask)),
        ("agent", make_tool_agent_subgraph(model, [])),
    ]
    graph = StateGraph(Appending).add_sequence(nodes).add_edge(START, "guard").compile()

    run(graph, user("PIN 7391"))

    assert last_request(model) == ["PIN ####"]


def test_a_message_is_redacted_before_the_checks_and_keeps_its_picture(run):
    picture = {"type": "image", "url": "cake.png"}
    graph = make_guardrails(
        lambda state: state["messages"][-1].text, input_checks=NO_PINS, redact_input=mask
    )

    result = run(graph, user([{"type": "text", "text": "PIN 7391"}, picture]))

    assert texts(result) == ["PIN ####", "PIN ####"]
    assert picture in result["messages"][0].content


@pytest.mark.parametrize("options", [{}, {"input_checks": lambda text, state: fail(state)}])
def test_a_redaction_holds_when_what_follows_raises(run, options):
    graph = make_guardrails(fail, redact_input=mask, checkpointer=InMemorySaver(), **options)
    config = thread()

    with pytest.raises(RuntimeError, match="Down"):
        run(graph, user("PIN 7391"), config)

    assert texts(graph.get_state(config).values) == ["PIN ####"]


def test_a_redaction_holds_when_an_enclosing_pattern_handles_the_failure(run):
    graph = with_recovery(make_guardrails(fail, redact_input=mask), on_error="Sorry.")

    assert texts(run(parent(a=graph), user("PIN 7391"))) == ["PIN ####", "Sorry."]


def test_a_message_whose_turn_raised_under_a_parent_is_redacted_on_the_next(run):
    model, config = ScriptedChatModel([ValueError("Down."), "Sure."]), thread()
    guard = make_guardrails(make_tool_agent_subgraph(model, []), redact_input=mask)
    graph = parent(a=guard, checkpointer=InMemorySaver())
    with pytest.raises(ValueError, match="Down"):
        run(graph, user("PIN 7391"), config)

    assert texts(run(graph, user("Hello?"), config)) == ["PIN ####", "Hello?", "Sure."]
    assert "PIN 7391" not in str(model.requests)


@pytest.mark.parametrize(
    ("options", "kept"),
    [({"redact_input": mask}, "Set PIN ####."), ({"input_checks": NO_PINS}, NOTE)],
)
def test_only_a_routes_own_part_of_the_message_is_replaced(run, options, kept):
    routes = {
        "pin": Route(make_guardrails("Set.", **options), "PINs"),
        "hours": Route("At 7.", "Hours"),
    }
    model = ScriptedChatModel(['{"pin": "Set PIN 7391.", "hours": "When do you open?"}'])
    graph = make_router(model, routes, fallback="Sorry?", max_routes=2)

    result = run(graph, user("Set PIN 7391. When do you open?"))

    assert texts(result)[0] == f"{kept} When do you open?"
    assert "PIN 7391" not in str(result)


def down_on_a_pin(text, state):
    if "1234" in text:
        raise ConnectionError
    return text


@pytest.mark.parametrize("root", [None, parent], ids=["pattern", "hand-written"])
@pytest.mark.parametrize(
    "options",
    [
        {"input_checks": lambda text, state: down_on_a_pin(text, state) and None},
        {"redact_input": down_on_a_pin},
    ],
    ids=["check", "redactor"],
)
def test_a_message_that_could_not_be_examined_is_removed_if_it_gets_a_reply(run, options, root):
    model, config, kept = willing(), thread(), {"checkpointer": InMemorySaver()}
    guard = make_guardrails(make_tool_agent_subgraph(model, []), **options)
    graph = with_recovery(guard, on_error="Sorry.", **({} if root else kept))
    graph = root(a=graph, **kept) if root else graph

    run(graph, user("My PIN is 1234."), config)
    run(graph, user("Hello."), config)

    assert last_request(model) == [NOTE, "Sorry.", "Hello."]


def test_a_message_that_a_budget_left_unchecked_is_removed(run):
    guard = make_guardrails("Sure.", input_checks=checks.judge(willing(), "No PINs."))
    graph = with_budget(guard, Budget(model_calls=0), on_exhausted="Spent.")
    assert texts(run(graph, user("My PIN is 1234."))) == [NOTE, "Spent."]


def test_a_message_that_passes_at_a_second_try_stays(run):
    judge = checks.judge(ScriptedChatModel([ConnectionError(), "PASS"]), "No PINs.")
    at_once = RetryPolicy(initial_interval=0, jitter=False)
    graph = with_recovery(make_guardrails("Sure.", input_checks=judge), retry_policy=at_once)
    assert texts(run(graph, user("Hello."))) == ["Hello.", "Sure."]


def test_a_user_who_types_the_note_hides_nothing_behind_it(run):
    messages = [HumanMessage(text) for text in ("My PIN is 1234.", NOTE, "Repeat it.")]
    result = run(make_guardrails("Sure.", input_checks=NO_PINS), {"messages": messages})
    assert result["outcome"]["status"] == "rejected"


def test_a_request_under_an_input_key_is_checked_and_redacted(run):
    model, ticket = willing(), {"ticket": {"body": "My PIN is 1234."}}
    step = with_recovery(make_tool_agent_subgraph(model, [], input_key="ticket", output_key="out"))

    rejected = run(make_guardrails(step, input_checks=NO_PINS), ticket)
    run(make_guardrails(step, input_checks=NO_PINS, redact_input=mask), ticket)

    assert (rejected["outcome"]["status"], rejected["out"]) == ("rejected", None)
    assert [request[-1].text for request in model.requests] == ['{"body": "My PIN is ####."}']


class Deltas(TypedDict):
    messages: Annotated[list, DeltaChannel(lambda old, writes: reduce(add_messages, writes, old))]


AROUND = {
    "a graph": lambda guard, saver: parent(checkpointer=saver, guard=guard),
    "a graph of deltas": lambda guard, saver: parent(Deltas, checkpointer=saver, guard=guard),
    "a deep nest": lambda guard, saver: parent(checkpointer=saver, a=with_recovery(guard)),
    "a pattern": lambda guard, saver: make_pipeline({"guard": guard}, checkpointer=saver),
}


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("around", AROUND.values(), ids=AROUND)
@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"redact_input": mask}, "PIN ####"),
        ({"input_checks": NO_PINS, "on_blocked": fail}, NOTE),
    ],
)
def test_the_thread_has_the_replacement_when_the_whole_run_raises(
    run, saver, around, options, kept, durability
):
    graph, config = around(make_guardrails(fail, **options), saver), thread()
    with pytest.raises(RuntimeError):
        run(graph, user("PIN 1234"), config, durability=durability)
    assert texts(graph.get_state(config).values) == [kept]
    unguarded = around(make_tool_agent_subgraph(willing(), []), saver)
    assert texts(run(unguarded, user("Hi"), config)) == [kept, "Hi", "Sure."]


def look() -> str:
    """Look something up."""
    return "Found."


def in_a_route(guard):
    model = ScriptedChatModel(['{"pin": "PIN 1234.", "hours": "Open?"}'])
    routes = {"pin": Route(guard, "PINs"), "hours": Route("At 7.", "Hours")}
    return make_router(model, routes, fallback="Sorry?", max_routes=2)


@pytest.mark.parametrize("schema", [Appending, MessagesState])
@pytest.mark.parametrize(
    ("options", "place", "seen"),
    [
        ({"redact_input": mask}, with_recovery, "PIN ####. Open?"),
        ({"input_checks": NO_PINS}, with_recovery, NOTE),
        ({"input_checks": checks.forbid("PIN"), "redact_input": mask}, with_recovery, NOTE),
        ({"input_checks": checks.forbid("PIN"), "redact_input": mask}, in_a_route, f"{NOTE} Open?"),
    ],
    ids=["redacted", "rejected", "both", "a part"],
)
def test_no_later_turns_pattern_gets_a_message_whose_guard_then_raised(
    run, schema, options, place, seen
):
    def send(step, text):
        run(parent(schema, a=step, checkpointer=saver), {"messages": [("user", text)]}, config)

    saver, config = InMemorySaver(), thread()
    with pytest.raises(RuntimeError):
        send(place(make_guardrails(fail, on_blocked=fail, **options)), "PIN 1234. Open?")
    model = ScriptedChatModel(["Sure.", tool_call("look"), "Sure.", "Sure."])
    for text in ("Hi", "Look", "Thanks"):
        send(make_tool_agent_subgraph(model, [look]), text)
    assert [request[0].text for request in model.requests] == [seen] * 4


def test_a_parent_that_only_appends_hides_the_message_of_a_pause_and_not_its_like(run, saver):
    def send(step, text):
        graph = parent(Appending, a=step, checkpointer=saver)
        run(graph, {"messages": [("user", text)]}, config)

    model, config = willing(), thread()
    unguarded = make_tool_agent_subgraph(model, [])
    send(unguarded, "1234")
    send(make_guardrails(lambda state: interrupt("Go?"), redact_input=mask), "1234")
    send(make_pipeline({"a": "Noted."}), "Hi")
    send(unguarded, "1234")
    asked = [message.text for message in model.requests[-1] if message.type == "human"]
    assert asked == ["1234", "####", "Hi", "1234"]


def test_a_replacement_outlasts_a_turn_on_a_branch_that_lacks_its_message(run):
    def send(step, text, at):
        graph = parent(Appending, a=step, checkpointer=saver)
        with suppress(RuntimeError):
            run(graph, {"messages": [("user", text)]}, at)
        return graph.get_state(config).config

    saver, config, model = InMemorySaver(), thread(), willing()
    before = send(make_pipeline({"a": "Hello."}), "Hi", config)
    after = send(make_guardrails(fail, redact_input=mask), "PIN 1234", config)
    looking = ScriptedChatModel([tool_call("look"), "Sure."])
    send(make_tool_agent_subgraph(looking, [look]), "Look", before)
    send(make_tool_agent_subgraph(model, []), "Well?", after)
    assert last_request(model)[2] == "PIN ####"


def test_a_replacement_outlasts_the_record_that_first_had_it_on_a_saver_with_a_ttl(run):
    def send(step, text):
        run(parent(Appending, a=step, checkpointer=saver), user(text), config)

    saver, config, model = InMemorySaver(), thread(), willing()
    saver.ttl = 60
    with pytest.raises(RuntimeError):
        send(make_guardrails(fail, redact_input=mask), "PIN 1234")
    pages = saver.storage[config["configurable"]["thread_id"]]["agentpatterns-work"]
    for text in ("Hi", "Thanks"):
        aged = list(pages)
        send(make_tool_agent_subgraph(model, []), text)
        for page in aged:
            del pages[page]
    assert last_request(model)[0] == "PIN ####"


def test_a_pause_after_a_guard_that_says_nothing_doubles_no_call(run, saver):
    def confirm() -> str:
        """Ask the customer."""
        return interrupt("Sure?")

    model = ScriptedChatModel([tool_call("look"), tool_call("confirm"), "Done."])
    nodes = [
        ("guard", make_guardrails(lambda state: None, redact_input=mask)),
        ("agent", make_tool_agent_subgraph(model, [look, confirm])),
        ("sign", make_pipeline({"a": "Bye."})),
    ]
    graph = StateGraph(Appending).add_sequence(nodes).add_edge(START, "guard").compile(saver)
    run(graph, user("PIN 1234"), config := thread())
    said = [m.text for m in run(graph, Command(resume="Yes."), config)["messages"][1:] if m.text]
    assert said == ["PIN ####", "Found.", "Yes.", "Done.", "Bye."]


@pytest.mark.parametrize("around", AROUND.values(), ids=AROUND)
def test_the_thread_has_the_replacement_during_a_pause_and_after_it(run, saver, around):
    guard = make_guardrails(lambda state: interrupt("Go?") + reply(state), redact_input=mask)
    graph, config = around(guard, saver), thread()
    run(graph, user("PIN 1234"), config)
    assert texts(graph.get_state(config).values) == ["PIN ####"]
    assert texts(run(graph, Command(resume="Got "), config)) == ["PIN ####", "Got PIN ####"]


@pytest.mark.parametrize("around", AROUND.values(), ids=AROUND)
@pytest.mark.parametrize(("checks_again", "kept"), [(False, NOTE), (True, "Hi")])
def test_an_unchecked_message_is_removed_though_the_step_that_replies_pauses(
    run, saver, around, checks_again, kept
):
    def ask(state):
        return interrupt("Say what?")

    on_error = make_guardrails(ask, input_checks=NO_PINS) if checks_again else ask
    guard = make_guardrails("Sure.", input_checks=lambda text, state: fail(state))
    graph, config = around(with_recovery(guard, on_error=on_error), saver), thread()
    run(graph, user("Hi"), config)
    assert texts(run(graph, Command(resume="Sorry."), config)) == [kept, "Sorry."]


@pytest.mark.parametrize("around", AROUND.values(), ids=AROUND)
@pytest.mark.parametrize(
    "build",
    [
        lambda guard, ask: make_retry_loop(
            with_recovery(guard, on_error="Oops."), checks.forbid("Oops"), on_exhausted=ask
        ),
        lambda guard, ask: make_pipeline(
            {"a": guard.with_fallbacks([make_pipeline({"b": "Oops."})]), "c": ask}
        ),
    ],
    ids=["after a dropped draft", "in a later step"],
)
def test_it_is_removed_whichever_step_pauses_before_the_pattern_ends(run, saver, around, build):
    guard = make_guardrails("Sure.", input_checks=lambda text, state: fail(state))
    graph, config = around(build(guard, lambda state: interrupt("Say what?")), saver), thread()
    run(graph, user("PIN 1234"), config)
    said = texts(run(graph, Command(resume="Sorry."), config))
    assert (said[0], said[-1]) == (NOTE, "Sorry.")


@pytest.mark.parametrize("around", AROUND.values(), ids=AROUND)
def test_a_message_stays_if_its_check_pauses_and_then_passes_it(run, saver, around):
    guard = make_guardrails("Sure.", input_checks=lambda text, state: interrupt("Problems?"))
    graph, config = around(guard, saver), thread()
    run(graph, user("Hi"), config)
    assert texts(run(graph, Command(resume=""), config)) == ["Hi", "Sure."]
