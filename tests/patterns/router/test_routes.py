"""Running the routes that were chosen: one, or several joined into one reply."""

import operator
import threading
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from agentpatterns import (
    AgentPatternsError,
    Budget,
    PatternState,
    Route,
    make_retrieval_branch,
    make_retry_loop,
    make_router,
    make_tool_agent_subgraph,
    stream_reply,
    with_budget,
)
from agentpatterns.testing import ScriptedChatModel
from tests.patterns.router.kit import (
    HUMAN,
    TopicEmbeddings,
    broken,
    choose,
    echo,
    echoing_shop,
    ending,
    shop,
)
from tests.support import parent, reply, texts, thread, user

BOTH = choose("refund", "orders")


class Logged(PatternState):
    log: Annotated[list, operator.add]
    last: str


def look_up(what: str):
    """Look something up."""
    return f"{what} found"


def agent(name, **options):
    call = AIMessage("", tool_calls=[{"name": "look_up", "args": {"what": name}, "id": "call_1"}])
    model = ScriptedChatModel([call, f"{name} is done"], **options)
    return make_tool_agent_subgraph(model, [look_up])


def abstains():
    return make_retrieval_branch(None, lambda query: [], on_abstain="No idea.")


def test_one_route_gives_its_status_and_streams_its_own_reply(run):
    state = run(shop(choose("allergy"), steps={"allergy": abstains()}), user("Hi"))
    assert (ending(state), list(state["outcomes"])) == (("abstained", ["allergy"]), ["allergy"])
    router = shop(choose("orders"), steps={"orders": agent("orders")}, max_routes=2)
    assert list(stream_reply(router, user("Hi"))) == ["orders ", "is ", "done"]


def test_a_request_may_come_from_one_key_and_the_reply_go_to_another(run):
    router = echoing_shop(TopicEmbeddings(), max_routes=2, input_key="job", output_key="answer")
    state = run(router, {"job": "Is my order late? Are there nuts?"})
    assert state["answer"] == "orders: Is my order late?\n\nallergy: Are there nuts?"
    assert not state.get("messages")


def test_a_parent_with_no_messages_is_refused_before_the_model_is_asked():
    class Job(TypedDict):
        note: str

    model = ScriptedChatModel(["orders"])
    with pytest.raises(AgentPatternsError, match="messages"):
        parent(Job, sort=shop(model)).invoke({"note": "Hi"})
    assert model.requests == []


def test_one_route_takes_two_supersteps():
    updates = shop(choose("orders"), max_routes=2).stream(user("Hi"))
    assert [node for update in updates for node in update] == ["classify", "orders"]


@pytest.mark.parametrize(
    "name", ["classify", "join", "messages", "outcome", "__end__", "__start__", "two words", "退款"]
)
@pytest.mark.parametrize("others", [[], ["b"]])
def test_any_name_works_and_is_the_path_of_its_outcome(name, others):
    inner = shop(choose("allergy"), steps={"allergy": abstains()})
    routes = {name: Route(inner), "b": Route("b")}
    router = make_router(choose(name, *others), routes, fallback=HUMAN, max_routes=2)
    outcomes = parent(support=router).invoke(user("Hi"))["outcomes"]
    assert list(outcomes) == ["support", f"support/{name}", f"support/{name}/allergy"]
    assert outcomes["support"]["routes"] == [name, *others]


def test_routes_run_in_parallel_and_reply_once_in_the_order_chosen(run):
    meeting = threading.Barrier(2, timeout=20)

    def step(name):
        def meet(state):
            meeting.wait()
            return {"messages": [AIMessage(name)], "log": [name]}

        return meet

    steps = {name: step(name) for name in ("orders", "refund")}
    state = run(shop(BOTH, steps=steps, max_routes=2, state_schema=Logged), user("Hi", log=["old"]))
    assert (texts(state), ending(state)) == (
        ["Hi", "refund\n\norders"],
        ("ok", ["refund", "orders"]),
    )
    assert state["log"] == ["old", "refund", "orders"]


@pytest.mark.parametrize("other", ["orders", "fallback"])
def test_two_that_set_one_key_fail_clearly_and_leave_the_thread_usable(run, other):
    steps = dict.fromkeys(["refund", other], lambda state: {"last": state["last"] + "!"})
    model = ScriptedChatModel([f"refund, {other}", "refund"])
    router = shop(
        model, steps=steps, max_routes=2, state_schema=Logged, checkpointer=InMemorySaver()
    )
    config = thread()
    with pytest.raises(AgentPatternsError, match=f"'refund' and '{other}'.*'last'.*reducer"):
        run(router, user("One", last="a"), config)
    assert run(router, user("Two"), config)["last"] == "a!"


def test_of_two_parsed_replies_the_last_chosen_is_the_structured_response():
    class Answer(BaseModel):
        by: str

    steps = {name: make_retry_loop(f'{{"by": "{name}"}}', Answer) for name in ("orders", "refund")}
    state = shop(BOTH, steps=steps, max_routes=2).invoke(user("Hi"))
    assert state["structured_response"] == Answer(by="orders")


def test_routes_of_unequal_length_are_joined_once(run):
    joins = []
    router = shop(
        BOTH,
        steps={"orders": agent("orders")},
        max_routes=2,
        combine=lambda replies: joins.append(replies) or "Joined.",
    )
    assert texts(run(router, user("Hi"))).count("Joined.") == 1
    assert joins == [{"refund": "refund", "orders": "orders is done"}]


@pytest.mark.parametrize("by", ["embeddings", "model"])
def test_a_parts_pronoun_stands_for_the_words_before_it_and_not_for_the_last_turn(run, by):
    quotes = ScriptedChatModel(["orders: Is my scone order late?\nallergy: Does it have nuts?"])
    notes = make_retrieval_branch(
        None,
        lambda query: ["brownie has nuts", "scone has none"],
        grade=lambda question, note: note.page_content.split()[0] in question,
    )
    router = shop(
        quotes if by == "model" else TopicEmbeddings(), steps={"allergy": notes}, max_routes=2
    )
    said = [
        "Any nuts in the brownie?",
        AIMessage("Yes."),
        "Is my scone order late? Does it have nuts?",
    ]
    state = run(router, {"messages": said})
    assert texts(state)[2:] == [said[2], "orders\n\nscone has none"]


def test_a_part_that_stands_alone_is_not_shown_the_others():
    steps = {"allergy": lambda state: repr(texts(state))}
    router = shop(TopicEmbeddings(), steps=steps, max_routes=2)
    state = router.invoke(user("Is my order late? Are there nuts in scones?"))
    assert reply(state) == "orders\n\n['Are there nuts in scones?']"


def test_tool_records_are_kept_in_a_history_that_providers_accept(run):
    left_open = AIMessage("", tool_calls=[{"name": "look_up", "args": {}, "id": "call_1"}])
    steps = {"orders": agent("orders"), "refund": agent("refund"), "allergy": lambda _: left_open}
    router = shop(choose("refund", "orders", "allergy"), steps=steps, max_routes=3)
    state = run(router, user("Hi"))
    results = [message for message in state["messages"] if isinstance(message, ToolMessage)]
    assert [result.text for result in results[:2]] == ["refund found", "orders found"]
    assert len({result.tool_call_id for result in results}) == 3
    assert reply(state) == "refund is done\n\norders is done"
    assert list(state["outcomes"]) == ["refund", "orders"]
    strict = ScriptedChatModel(["Accepted"]).bind_tools([look_up])
    assert strict.invoke([*state["messages"], HumanMessage("More")]).text == "Accepted"


def test_only_the_joined_reply_is_streamed():
    def router():
        foreign = parent(speak=lambda state: {"messages": [AIMessage("foreign")]})
        return shop(BOTH, steps={"orders": agent("orders"), "refund": foreign}, max_routes=2)

    chunks = router().stream(user("Hi"), stream_mode="messages", subgraphs=True)
    spoken = [m.text for _, (m, _) in chunks if isinstance(m, AIMessage) and m.text]
    assert spoken == list(stream_reply(router(), user("Hi"))) == ["foreign\n\norders is done"]


def test_combine_gets_the_replies_in_order_and_the_fallbacks_last(run):
    router = shop(
        choose("weather", "refund", "allergy", "orders", "store_info"),
        steps={"allergy": lambda state: None},
        max_routes=3,
        combine=repr,
    )
    state = run(router, user("Hi"))
    assert reply(state) == repr({"refund": "refund", "orders": "orders", "fallback": HUMAN})
    assert ending(state) == ("partial", ["refund", "allergy", "orders"])


@pytest.mark.parametrize("combine", [None, lambda replies: "\n\n".join(replies.values())])
def test_a_joint_reply_renumbers_the_citations_of_its_parts(run, combine):
    def citing(text, *notes):
        metadata = {"sources": [{"page_content": note} for note in notes]}
        return lambda state: AIMessage(text, response_metadata=metadata)

    steps = {
        "refund": citing("No [2].", "a", "b"),
        "orders": citing("Yes [1, 2] [2011].", "c", "d"),
    }
    router = shop(choose("refund", "allergy", "orders"), steps=steps, max_routes=3, combine=combine)
    joint = run(router, user("Hi"))["messages"][-1]
    assert joint.text == "No [2].\n\nallergy\n\nYes [3, 4] [2011]."
    assert [source["page_content"] for source in joint.response_metadata["sources"]] == list("abcd")


def test_combine_must_give_text():
    with pytest.raises(AgentPatternsError, match="combine returned a list"):
        shop(BOTH, max_routes=2, combine=list).invoke(user("Hi"))


def test_the_status_is_the_one_that_all_share_or_else_partial():
    one = shop(BOTH, steps={"refund": abstains()}, max_routes=2)
    both = shop(BOTH, steps={"refund": abstains(), "orders": abstains()}, max_routes=2)
    assert [ending(r.invoke(user("Hi")))[0] for r in (one, both)] == ["partial", "abstained"]


def test_the_fallback_counts_as_fallback_however_it_ends():
    state = shop(None, steps={"fallback": abstains()}).invoke(user("Hi"))
    assert (ending(state), state["outcomes"]["fallback"]["status"]) == (
        ("fallback", []),
        "abstained",
    )


def test_a_route_that_is_asked_a_part_still_sees_attachments_and_earlier_turns():
    image = {"type": "image", "url": "https://example.com/cake.png"}
    seen = []
    model = ScriptedChatModel(["refund: It is squashed.\norders: Where is the other?"])
    router = shop(model, steps={"refund": lambda s: seen.extend(s["messages"])}, max_routes=2)
    asked = [{"type": "text", "text": "It is squashed. Where is the other?"}, image]
    state = router.invoke({"messages": ["Hi", AIMessage("Hello"), HumanMessage(asked)]})
    part = [{"type": "text", "text": "It is squashed."}, image]
    assert [message.content for message in seen] == ["Hi", "Hello", part]
    assert state["messages"][2].content == asked


@pytest.mark.parametrize("pauses", ["refund", "fallback"])
def test_a_pause_reruns_neither_the_classifier_nor_a_finished_route(run, pauses):
    ran = []
    steps = {"orders": lambda _: ran.append("orders") or "orders", pauses: lambda _: interrupt("?")}
    model = ScriptedChatModel([f"{pauses}, orders"])
    router, config = shop(model, steps=steps, max_routes=2, checkpointer=InMemorySaver()), thread()
    assert texts(run(router, user("Hi"), config)) == ["Hi"]
    state = run(router, Command(resume="resumed"), config)
    assert (sorted(reply(state).split()), ran) == (["orders", "resumed"], ["orders"])


def test_nothing_of_an_abandoned_turn_reaches_the_next(run):
    model = ScriptedChatModel(["orders, allergy, other", "refund, store_info"])
    steps = {"allergy": broken, "fallback": lambda state: interrupt("?")}
    options = {"max_routes": 2, "on_error": "fallback", "checkpointer": InMemorySaver()}
    router, config = shop(model, steps=steps, **options), thread()
    run(router, user("One"), config)
    assert texts(run(router, user("Two"), config)) == ["One", "Two", "refund\n\nstore_info"]


def test_a_route_that_raises_is_replaced_only_on_request(run, caplog):
    with pytest.raises(RuntimeError, match="down"):
        run(shop(choose("orders"), steps={"orders": broken}), user("Hi"))
    state = run(shop(choose("orders"), steps={"orders": broken}, on_error="fallback"), user("Hi"))
    assert (texts(state), ending(state)) == (["Hi", HUMAN], ("failed", ["orders"]))
    assert "the database is down" in caplog.text


def test_the_fallback_runs_once_for_all_that_failed_or_was_left_over(run):
    model = ScriptedChatModel(["refund: one\norders: two\nallergy: three\nother: four"])
    steps = {"refund": broken, "allergy": broken, "fallback": echo("fallback")}
    router = shop(model, steps=steps, max_routes=3, on_error="fallback")
    state = run(router, user("one two three four"))
    assert reply(state) == "orders\n\nfallback: one three four"
    assert ending(state) == ("partial", ["refund", "orders", "allergy"])


def test_an_error_of_the_fallback_itself_is_raised():
    with pytest.raises(RuntimeError, match="down"):
        shop(None, steps={"fallback": broken}, on_error="fallback").invoke(user("Hi"))


def test_a_spent_budget_keeps_the_routes_that_finished(run):
    def refund(state):
        has_begun.set()
        return "refund"

    def orders(state):
        assert has_begun.wait(20)  # once the budget is spent, no route starts
        return agent("orders").invoke(state)

    has_begun, steps = threading.Event(), {"orders": orders, "refund": refund}
    router = shop(
        choose("refund", "orders", "other"), steps=steps, max_routes=2, on_error="fallback"
    )
    state = run(with_budget(router, Budget(model_calls=1), on_exhausted="Spent."), user("Hi"))
    assert texts(state) == ["Hi", "", "orders found", "refund", "Spent."]
    assert state["outcome"]["status"] == "exhausted"
    assert state["outcomes"]["step"]["routes"] == ["refund", "orders"]


@pytest.mark.parametrize("stopped", ["classifier", "fallback"])
def test_a_budget_that_stops_the_classifier_or_the_fallback_ends_the_router_exhausted(stopped):
    classifier = ScriptedChatModel(["orders"]) if stopped == "classifier" else None
    router = shop(classifier, steps={"fallback": agent("fallback")}, on_error="fallback")
    outcomes = with_budget(router, Budget(model_calls=0)).invoke(user("Hi"))["outcomes"]
    assert (outcomes["step"]["status"], outcomes["step"]["routes"]) == ("exhausted", [])
