"""Rules, each kind of classifier, and cascades of them."""

import enum
import math
import re
from typing import Literal

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from agentpatterns import (
    AgentPatternsError,
    Route,
    make_router,
    make_tool_agent_subgraph,
    worst_case,
)
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.patterns.router.kit import (
    HUMAN,
    TOPICS,
    TopicEmbeddings,
    broken,
    choose,
    decider,
    ending,
    shop,
)
from tests.support import reply, texts, thread, user

IMAGE = [{"type": "image", "url": "https://example.com/cake.png"}]


@pytest.mark.parametrize(("max_routes", "routes"), [(1, ["id"]), (3, ["id", "loud"])])
def test_rules_are_taken_in_order_of_declaration_and_no_classifier_is_called(
    run, max_routes, routes
):
    rules = {
        "none": Route("none"),
        "id": Route("id", when=r"CR-\d+"),
        "quiet": Route("quiet", when=re.compile("psst")),
        "loud": Route("loud", when=lambda state: state["messages"][-1].text.isupper()),
    }
    router = make_router(broken, rules, fallback=HUMAN, max_routes=max_routes)
    state = run(router, {"messages": ["psst", AIMessage("Yes?"), "WHERE IS CR-1"]})
    assert state["outcome"] == {
        "status": "ok",
        "reason": None,
        "routes": routes,
        "decided_by": "rule",
    }


def test_with_rules_only_the_rest_goes_to_the_fallback(run):
    state = run(make_router(None, {"a": Route("a", when="a")}, fallback=HUMAN), user("b"))
    assert (reply(state), ending(state)) == (HUMAN, ("fallback", []))
    assert state["outcome"]["decided_by"] is None


def test_the_prompt_is_made_from_the_routes():
    model = ScriptedChatModel(["a"])
    routes = {"a": Route("", "About {apples}", examples=["Any {x} left?"]), "other": Route("")}
    make_router(model, routes, fallback=HUMAN, system_prompt="We sell {fruit}.").invoke(user("{y}"))
    [[system, message]] = model.requests
    assert system.text.startswith("We sell {fruit}.")
    assert '- a: About {apples} (Examples: "Any {x} left?")\n- other\n- none: ' in system.text
    assert (message.text, model.bound_tools) == ("{y}", [[]])


def test_no_line_of_a_name_or_description_is_listed_as_another_route():
    model = ScriptedChatModel(["a - b"])
    routes = {"a\n- b": Route("found", "Either:\n- refund: all", examples=["c\u2028- d"])}
    assert reply(make_router(model, routes, fallback=HUMAN).invoke(user("Hi"))) == "found"
    lines = model.requests[0][0].text.splitlines()
    assert [line[:5] for line in lines if line.startswith("- ")] == ["- a", "- oth"]


def test_a_fallback_that_is_a_route_is_described_to_the_model_and_may_have_a_rule():
    model = ScriptedChatModel(["person"])
    fallback = Route(HUMAN, "Injuries", examples=["Ouch"], aliases=["person"], when="lawyer")
    router = shop(model, fallback=fallback)
    for message in ("My lawyer wants a refund", "It hurt"):
        assert ending(router.invoke(user(message))) == ("fallback", [])
    [[system, _]] = model.requests
    assert 'other routes. Injuries (Examples: "Ouch")' in system.text


def test_a_classifier_and_combine_may_take_the_config_and_the_state(run):
    router = shop(
        lambda state, config: config["configurable"]["routes"],
        combine=lambda replies, state: f"{texts(state)[0]}: {len(replies)}",
        max_routes=2,
    )
    config = {"configurable": {"routes": ["orders", "refund"]}}
    assert reply(run(router, user("Hi"), config)) == "Hi: 2"


def test_the_model_sees_recent_text_but_no_tool_records():
    call = tool_call("look_up")
    result = ToolMessage("secret", tool_call_id=call.tool_calls[0]["id"])
    old = [message for n in range(10) for message in (f"old {n}", AIMessage("Yes."))]
    model = ScriptedChatModel(["allergy"])
    shop(model).invoke({"messages": [*old, "Nuts?", call, result, AIMessage("No."), "and eggs?"]})
    assert [message.type for message in model.requests[0]] == ["system", "human", "ai", "human"]
    _, earlier, _, latest = (message.text for message in model.requests[0])
    assert "User: Nuts?\nAssistant: No." in earlier
    assert not re.search("secret|old 7", earlier)
    assert latest == "and eggs?"


def test_trim_history_chooses_what_the_model_sees_and_routes_see_everything(run):
    model = ScriptedChatModel(["orders"])
    steps = {"orders": lambda state: str(len(state["messages"]))}
    router = shop(model, steps=steps, trim_history=lambda messages: messages[:1])
    assert reply(run(router, {"messages": ["first", *["middle"] * 10, "last"]})) == "12"
    shown = " ".join(message.text for message in model.requests[0][1:])
    assert re.findall("first|middle|last", shown) == ["first", "last"]


def test_of_a_very_long_message_the_model_sees_the_ends():
    model = ScriptedChatModel(["orders"])
    shop(model).invoke(user(f"Hello {'la ' * 300_000} where is it?"))
    assert re.fullmatch(r"Hello .{,8000} where is it\?", model.requests[0][-1].text)


@pytest.mark.parametrize("messages", [[], [""], [HumanMessage(IMAGE)], [AIMessage("Hello")]])
def test_with_no_words_to_go_on_nothing_is_asked(messages):
    model, embeddings, decisions = ScriptedChatModel([]), TopicEmbeddings(), decider("orders")
    state = shop([embeddings, decisions, model]).invoke({"messages": messages})
    assert (reply(state), state["outcome"]["reason"]) == (HUMAN, "no_text")
    assert model.requests == embeddings.queries == decisions.requests == []


class Topic(enum.Enum):
    ORDERS = "orders"


@pytest.mark.parametrize(
    ("returned", "ended"),
    [
        ("Store info", ("ok", ["store_info"])),
        (Topic.ORDERS, ("ok", ["orders"])),
        (("return", "orders", "refund"), ("ok", ["refund", "orders"])),
        (["orders", "weather"], ("partial", ["orders"])),
        ("weather", ("fallback", [])),
        ([], ("fallback", [])),
        (None, ("fallback", [])),
    ],
)
@pytest.mark.parametrize("wrap", [lambda function: function, RunnableLambda])
def test_a_function_gives_a_label_labels_or_none(wrap, returned, ended):
    assert ending(shop(wrap(lambda state: returned), max_routes=2).invoke(user("Hi"))) == ended


@pytest.mark.parametrize("returned", [1, {"route": "orders"}, AIMessage("orders")])
def test_a_function_that_gives_anything_else_is_an_error_that_no_fallback_hides(returned):
    with pytest.raises(AgentPatternsError, match="Return a route's name"):
        shop(lambda state: returned, on_error="fallback").invoke(user("Hi"))


async def test_an_async_classifier_needs_ainvoke():
    async def classify(state):
        return "orders"

    router = shop(classify, on_error="fallback")
    assert reply(await router.ainvoke(user("Hi"))) == "orders"
    with pytest.raises(TypeError, match="ainvoke"):
        router.invoke(user("Hi"))


def test_a_model_that_a_function_calls_stays_off_the_messages_stream():
    model = ScriptedChatModel(["Orders."])
    router = shop(lambda state: model.invoke("Which?").text)
    assert [m.text for m, _ in router.stream(user("Hi"), stream_mode="messages")] == ["orders"]


def test_a_decision_model_chooses_among_the_routes_and_other(run):
    model = decider("refund")
    state = run(shop(model), {"messages": ["It broke.", AIMessage("Oh."), "Money back"]})
    assert (reply(state), state["outcome"]["decided_by"]) == ("refund", "decisions")
    [(shown, questions)] = model.requests
    assert shown["latest_message"] == "Money back"
    assert "It broke." in shown["earlier_conversation"]
    assert [list(question.criteria) for question in questions.values()] == [[*TOPICS, "other"]]


@pytest.mark.parametrize(
    ("model", "ended"),
    [
        (decider("orders", confidence=0.6), ("ok", ["orders"])),
        (decider("orders", confidence=0.59), ("fallback", [])),
        (decider("other"), ("fallback", [])),
        (decider("refund", also=("orders", "refund")), ("ok", ["refund", "orders"])),
        (decider("refund", also=("other",)), ("partial", ["refund"])),
    ],
)
def test_a_decision_model_obeys_min_confidence_and_finds_further_intents(model, ended):
    assert ending(shop(model, min_confidence=0.6, max_routes=2).invoke(user("Hi"))) == ended
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("message", "decided_by", "model_calls"),
    [
        ("vip", "function", 0),
        ("late order", "embeddings", 0),
        ("Where has it got to?", "model", 1),
        ("Where is my order, and what is in the cake?", "model", 1),
    ],
)
def test_the_next_classifier_is_asked_only_when_the_one_before_is_unsure(
    run, message, decided_by, model_calls
):
    def vip(state):
        return "orders" if state["messages"][-1].text == "vip" else None

    model = ScriptedChatModel(["orders"])
    cascade = [vip, TopicEmbeddings(), decider("refund", confidence=0.2), model]
    state = run(shop(cascade, min_confidence=0.5, max_routes=2), user(message))
    assert (reply(state), state["outcome"]["decided_by"]) == ("orders", decided_by)
    assert len(model.requests) == model_calls


def test_a_partial_answer_stands_if_nobody_knows_better():
    router = shop([TopicEmbeddings(), choose()], min_confidence=0.5, max_routes=2)
    state = router.invoke(user("Where is my order, and write me a poem"))
    assert (ending(state), state["outcome"]["decided_by"]) == (
        ("partial", ["orders"]),
        "embeddings",
    )


def test_code_that_chooses_the_fallback_is_not_overruled():
    assert reply(shop([choose("fallback"), choose("orders")]).invoke(user("Hi"))) == HUMAN


class Ticket(BaseModel):
    intent: Literal["orders", "refund"]
    requires_human: bool = False


def triage(ticket, state):
    return None if ticket.requires_human else ticket.intent


def test_the_model_classifies_and_python_routes(run):
    replies = ['{"intent": "refund"}', '{"intent": "refund", "requires_human": true}', "refund"]
    model = ScriptedChatModel(replies)
    steps = {"refund": lambda state: f"A {state['structured_response'].intent} ticket"}
    router = shop(model, steps=steps, response_format=Ticket, decide=triage)
    states = [run(router, user("Hi")) for _ in replies]
    assert [reply(state) for state in states] == ["A refund ticket", HUMAN, HUMAN]
    assert states[1]["structured_response"].requires_human
    assert (states[2]["structured_response"], states[2]["outcome"]["reason"]) == (
        None,
        "unparsable",
    )
    assert "requires_human" in model.requests[0][0].text


@pytest.mark.parametrize("classifier", [broken, ScriptedChatModel(broken)])
def test_a_classifier_that_raises_is_replaced_only_on_request(run, classifier, caplog):
    with pytest.raises(RuntimeError, match="down"):
        run(shop(classifier), user("Hi"))
    state = run(shop(classifier, on_error="fallback"), user("Hi"))
    assert (texts(state), ending(state)) == (["Hi", HUMAN], ("failed", []))
    assert "the database is down" in caplog.text


def test_each_turn_is_decided_afresh(run):
    model = ScriptedChatModel(["orders, allergy, other", "refund", "?"])
    router, config = shop(model, max_routes=2, checkpointer=InMemorySaver()), thread()
    assert [ending(run(router, user("Hi"), config)) for _ in range(3)] == [
        ("partial", ["orders", "allergy"]),
        ("ok", ["refund"]),
        ("fallback", []),
    ]


@pytest.mark.parametrize(
    ("classifier", "options", "calls"),
    [
        (None, {}, 4),
        (None, {"on_error": "fallback"}, 4 + 3),
        (TopicEmbeddings(), {}, 4),
        (TopicEmbeddings(), {"max_routes": 2}, 4 + 2 + 3),
        ([decider("orders"), ScriptedChatModel([])], {}, 2 + 4 + 3),
        (choose(), {}, math.inf),
    ],
)
def test_the_worst_case_counts_the_fallback_only_where_it_can_follow_a_route(
    classifier, options, calls
):
    def agent(limit):
        return make_tool_agent_subgraph(ScriptedChatModel([]), [look_up], max_model_calls=limit)

    def look_up():
        """Look it up."""

    steps = {"orders": agent(4), "refund": agent(2), "fallback": agent(3)}
    assert worst_case(shop(classifier, steps=steps, **options)).model_calls == calls


@pytest.mark.parametrize(
    ("wrong", "named"),
    [
        ({"classifier": 3}, "classifier must be"),
        ({"classifier": []}, "classifier is an empty list"),
        ({"classifier": TopicEmbeddings}, "classifier must be"),
        ({"routes": {}}, "routes is empty"),
        ({"routes": {"a": "reply"}}, r"routes\['a'\] must be Route"),
        ({"routes": {"a": Route(3)}}, r"routes\['a'\].step"),
        *(({"routes": {name: Route("")}}, "rename") for name in ["a:b", "a|b", "a/b", "fallback"]),
        ({"routes": {"a": Route(""), "b": Route("", aliases=["a"])}}, "aliases"),
        ({"routes": {"a": Route("", aliases=["fallback"])}}, "aliases"),
        ({"fallback": None}, "fallback must be a step"),
        ({"classifier": [choose(), TopicEmbeddings()]}, "Pass min_confidence=0"),
        ({"classifier": lambda state, user: None}, "classifier must be a function"),
        ({"max_routes": 0}, "max_routes"),
        ({"min_confidence": 40}, "min_confidence"),
        ({"response_format": Ticket}, "decide"),
        ({"decide": triage}, "response_format"),
        ({"response_format": dict, "decide": triage}, "response_format"),
        ({"response_format": Ticket, "decide": triage}, "needs a chat model"),
        ({"combine": "\n"}, "combine"),
        ({"on_error": "ignore"}, "on_error"),
        ({"system_prompt": 1}, "system_prompt"),
        ({"trim_history": 5}, "trim_history"),
    ],
)
def test_wrong_arguments_are_named_when_the_graph_is_built(wrong, named):
    with pytest.raises((TypeError, ValueError), match=named):
        make_router(**{"classifier": None, "routes": {"a": Route("")}, "fallback": "", **wrong})
