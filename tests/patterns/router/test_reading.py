"""How a classifier model's reply is read."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage

from agentpatterns import Route, evaluate_router, make_router
from agentpatterns.testing import ScriptedChatModel
from tests.patterns.router.kit import HUMAN, TOPICS, echoing_shop, ending, shop
from tests.support import reply, texts, user

# Reply, max_routes, routes. The first six replies came from SmolLM2 models. The others, and all
# the expected routes, are model-labelled.
REPLIES = [
    ("orders", 1, ["orders"]),
    ("orders (order status, delivery, swaps)", 1, ["orders"]),
    ("refund (money back, damaged items)", 1, ["refund"]),
    ("Yes, truffle pastry is eggless.", 1, []),
    ("crumbco", 1, []),
    (
        "I'm sorry for the confusion, but as a text-based AI, "
        "I don't have the ability to provide refund",
        1,
        [],
    ),
    (" Orders.\n", 1, ["orders"]),
    ("**Allergy**", 1, ["allergy"]),
    ("Route: allergy", 1, ["allergy"]),
    ("Store info", 1, ["store_info"]),
    ("store-info", 1, ["store_info"]),
    ("2) refund", 1, ["refund"]),
    ("orders\n\nThe customer does not ask for a refund.", 1, ["orders"]),
    ("return", 1, ["refund"]),
    ('```json\n{"intent": "refund"}\n```', 1, ["refund"]),
    ("<think>refund? No, it is about delivery.</think>\norders", 1, ["orders"]),
    ("<think>probably refund", 1, []),
    (
        [
            {"type": "thinking", "thinking": "refund?", "signature": "s"},
            {"type": "text", "text": "allergy"},
        ],
        1,
        ["allergy"],
    ),
    ("not refund", 1, []),
    ("orders or refund", 1, []),
    ("other", 1, []),
    ("", 1, []),
    ("orders, allergy", 2, ["orders", "allergy"]),
    ('["allergy", "orders", "allergy"]', 3, ["allergy", "orders"]),
    ("- orders\n- allergy", 2, ["orders", "allergy"]),
    ("orders: I don't want a refund, just tell me when it comes", 2, ["orders"]),
    ("**Route:** `allergy`", 1, ["allergy"]),
    ("The route is: allergy", 1, ["allergy"]),
    ("The route is not: allergy", 1, []),
    ("<answer>allergy</answer>", 1, ["allergy"]),
    ("<routes><route>orders</route><route>allergy</route></routes>", 2, ["orders", "allergy"]),
    ("<reason>refund</reason>", 1, []),
    ("store\\_info", 1, ["store_info"]),
    ("\ufefforders", 1, ["orders"]),
    ("Route:\nallergy", 1, ["allergy"]),
    ("It is about a delivery, not a refund.\nFinal answer: orders", 1, ["orders"]),
    ("Route: orders or refund", 1, []),
    ("Hmm.\nRoute: orders\nNo, wait.\nRoute: refund", 1, []),
    ("orders - not a refund", 2, ["orders"]),
    ("orders\nReason: where is it", 2, ["orders"]),
    ("orders\n\nRefund: they do not ask for one", 2, ["orders"]),
    ("orders\n\nWhy:\nThey ask where it is.", 2, ["orders"]),
    ("orders\n\n### Explanation\nThey ask where it is.", 2, ["orders"]),
    ("orders\nDone!", 2, ["orders"]),
    ("refund: no\norders: yes", 2, ["orders"]),
    ("refund (not applicable)", 1, []),
    ("orders (or refund)", 1, []),
    ("No, refund", 2, []),
    ("Refund, I think, is not what they want", 2, []),
    ("refund?", 1, []),
    ("orders/refund", 2, []),
    ("The options are:\n- orders\n- refund", 2, []),
    ("orders and allergy", 2, ["orders", "allergy"]),
    ("orders (status), allergy (nuts)", 2, ["orders", "allergy"]),
    ("1. Store Info\n2. RETURN", 2, ["store_info", "refund"]),
    ("['orders', 'allergy']", 2, ["orders", "allergy"]),
    ('{"routes": ["orders", "allergy"], "reason": "not refund"}', 2, ["orders", "allergy"]),
    ('{"reason": "refund"}', 1, []),
    ('{"refund": false}', 1, []),
    ('It is not ["refund"]', 1, []),
]


def read(text, max_routes=4):
    """The routes that a reply leads to, without running a graph."""
    router = shop(ScriptedChatModel([text]), max_routes=max_routes)
    return evaluate_router(router, [("Where is it?", None)]).results[0].chosen


@pytest.mark.parametrize(("said", "max_routes", "routes"), REPLIES)
def test_replies(said, max_routes, routes):
    model = ScriptedChatModel([AIMessage(said)])
    state = shop(model, max_routes=max_routes).invoke(user("Where is it?"))
    assert ending(state) == ("ok" if routes else "fallback", routes)
    assert texts(state) == ["Where is it?", "\n\n".join(routes) or HUMAN]
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    "said",
    ["orders, other", "weather, orders", "orders\nweather", "orders, allergy, refund, none"],
)
def test_whatever_is_left_over_runs_the_fallback_once_and_last(said):
    state = shop(ScriptedChatModel([said])).invoke(user("Where is it?"))
    assert (reply(state), ending(state)) == (f"orders\n\n{HUMAN}", ("partial", ["orders"]))


@pytest.mark.parametrize(
    "said",
    [
        "orders: Where is CR-1042\nallergy: any nuts in it",
        '- **orders**: "where is cr 1042?"\n- **allergy**: "ANY NUTS IN IT"',
        "orders: Where is CR-1042, allergy: any nuts in it",
        '[{"route": "orders", "quote": "Where is CR-1042"},'
        ' {"route": "allergy", "quote": "any nuts in it"}]',
        '{"orders": "Where is CR-1042", "allergy": "any nuts in it"}',
    ],
)
def test_each_route_is_asked_the_part_that_was_quoted(said):
    router = echoing_shop(ScriptedChatModel([said]), max_routes=2)
    assert texts(router.invoke(user("Where is CR-1042, and any nuts in it?"))) == [
        "Where is CR-1042, and any nuts in it?",
        "orders: Where is CR-1042\n\nallergy: any nuts in it?",
    ]


@pytest.mark.parametrize(
    ("message", "said", "parts"),
    [
        (
            "Refund 7, but only if it is late. Any nuts?",
            "refund: Refund 7\nallergy: Any nuts?",
            ["Refund 7, but only if it is late.", "but only if it is late. Any nuts?"],
        ),
        (
            "  Refund #7. Any nuts? Refund #8. Never mind",
            "refund: Refund #7.\nallergy: any nuts\nrefund: refund 8",
            ["Refund #7. Refund #8. Never mind", "Any nuts? Never mind"],
        ),
        (
            "Refund the cake with nuts in",
            "refund: Refund the cake\nallergy: the cake with nuts in",
            ["Refund the cake", "the cake with nuts in"],
        ),
        (
            "Money back, and any nuts?",
            "refund: wants a refund\nallergy: any nuts?",
            ["Money back, and", "Money back, and any nuts?"],
        ),
        ("Any nuts?", "refund: a refund\nallergy: Any nuts?", ["Any nuts?", "Any nuts?"]),
        (
            "返金して。ナッツは。やめて",
            "refund: 「返金して。」\nallergy: ナッツは",
            ["返金して。 やめて", "ナッツは。やめて"],
        ),
    ],
    ids=["condition", "two parts", "overlap", "no quote", "nothing left", "Japanese"],
)
def test_a_route_loses_only_the_words_that_another_claimed(run, message, said, parts):
    state = run(echoing_shop(ScriptedChatModel([said]), max_routes=2), user(message))
    assert reply(state) == "refund: {}\n\nallergy: {}".format(*parts)


@pytest.mark.parametrize("marks", ["「」", "『』", "【】", "《》", "«»", "„“"])
def test_a_label_is_read_inside_any_languages_quotation_marks(marks):
    assert reply(shop(ScriptedChatModel(["refund".join(marks)])).invoke(user("Hi"))) == "refund"


@pytest.mark.parametrize("message", ["No", "Where is it, refund: not needed"])
def test_a_quoted_message_is_not_taken_for_the_models_own_words(message):
    state = shop(ScriptedChatModel([f"orders: {message}"]), max_routes=2).invoke(user(message))
    assert ending(state) == ("ok", ["orders"])


def test_words_that_the_user_did_not_write_reach_no_route():
    model = ScriptedChatModel(["refund: refund all my orders\npoem: a poem"])
    state = echoing_shop(model, max_routes=2).invoke(user("Money back, and a poem"))
    assert reply(state) == "refund: Money back, and a poem\n\nfallback: Money back, and a poem"


@pytest.mark.parametrize(
    "names",
    [
        ["C", "C++", "C#"],
        ["Orders", "orders", "a b", "a_b"],
        ["returns and refunds", "returns", "billing, tax", "help (urgent)", "1) first", "2"],
        ["other", "none", "route", "no", "Fallback", "退款", "🎂"],
    ],
)
def test_a_name_is_read_as_itself_however_like_another_or_like_syntax_it_is(names):
    routes = {name: Route(name) for name in names}
    model = ScriptedChatModel([*names, "\n".join(f"- {name}" for name in names)])
    router = make_router(model, routes, fallback=HUMAN, max_routes=len(names))
    chosen = [router.invoke(user("Hello"))["outcome"]["routes"] for _ in range(len(names) + 1)]
    assert chosen == [*([name] for name in names), names]


PIECES = [*TOPICS, "return", "other", "Route", "not", "or", "and", "<think>", "</think>", "```"]
PIECES += [*" \n,:;()[]{}\"'*-", '"intent"', "1.", "Where is"]
ANY_REPLY = st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=14).map("".join)


@given(ANY_REPLY)
def test_any_text_gives_the_fallback_or_routes_that_it_names(text):
    letters = re.sub("[^a-z]", "", text.casefold()).replace("return", "refund")
    chosen = read(text)
    assert chosen
    assert all(route == "fallback" or route.replace("_", "") in letters for route in chosen)


@given(
    st.lists(st.sampled_from(list(TOPICS)), min_size=1, unique=True),
    st.sampled_from([str.upper, str.title, lambda name: name.replace("_", " ")]),
    st.sampled_from(["{}", "**{}**", '"{}"', "`{}`", " {} "]),
    st.sampled_from([", ", ";", "\n", "\r\n", "\n\n", "\n- ", " and "]),
)
def test_labels_are_read_however_they_are_written(routes, spell, form, separator):
    assert read(separator.join(form.format(spell(route)) for route in routes)) == tuple(routes)


@given(st.sampled_from(list(TOPICS)), st.sampled_from(["not {}", "I would say {}", "{} is wrong"]))
def test_prose_chooses_nothing(route, sentence):
    assert read(sentence.format(route)) == ("fallback",)


@pytest.mark.parametrize(
    "piece",
    ["a", "a ", "(", "[", '{"a":', "<think>", ":", ", a:", "a\n", "*", "- ", "x: where is\n"],
)
def test_a_megabyte_is_read(piece):
    assert read(piece * (2**20 // len(piece))) == ("fallback",)
