"""Routing by embeddings: follow-ups, several intents, and the index."""

import asyncio
import math
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from langchain_core.embeddings import DeterministicFakeEmbedding, Embeddings
from langchain_core.messages import AIMessage

from agentpatterns import Route, make_router
from tests.patterns.router.kit import HUMAN, TOPICS, TopicEmbeddings, echoing_shop, ending, shop
from tests.support import reply, user

NUTS = "Are there peanuts in the brownies?"


def chat(*said):
    return {"messages": [m for text in said for m in (text, AIMessage("We open at 7."))][:-1]}


@pytest.mark.parametrize(
    ("message", "min_confidence", "routes"),
    [
        ("late order", 1, ["orders"]),
        ("late order refund", 0.85, ["orders"]),
        ("late order refund", 0.95, []),
        ("late order refund", 0, ["orders"]),
        ("Write me a poem", 0, []),
        ("?!", 0, []),
    ],
)
def test_the_nearest_route_is_taken_if_it_is_near_enough(run, message, min_confidence, routes):
    state = run(shop(TopicEmbeddings(), min_confidence=min_confidence), user(message))
    assert state["outcome"]["routes"] == routes
    assert state["outcome"]["decided_by"] == ("embeddings" if routes else None)


def test_a_route_that_covers_unlike_requests_is_near_to_each():
    routes = {"any": Route("any", examples=list(TOPICS.values()))}
    router = make_router(TopicEmbeddings(), routes, fallback=HUMAN, min_confidence=0.99)
    assert reply(router.invoke(user("refund"))) == "any"


class Points(Embeddings):
    """Each text is its own vector, such as "1 0.5"."""

    def embed_query(self, text):
        return [float(number) for number in text.split()]

    def embed_documents(self, texts):
        assert len(texts) <= 32, "as some services insist"
        return list(map(self.embed_query, texts))


def at(degrees):
    return f"{math.cos(math.radians(degrees))} {math.sin(math.radians(degrees))}"


def router_of(examples, min_confidence=0):
    routes = {name: Route(name, examples=own) for name, own in examples.items()}
    return make_router(Points(), routes, fallback=HUMAN, min_confidence=min_confidence)


@pytest.mark.parametrize(
    "count", [40, 600, 4200], ids=["one fit", "in bands", "a fit for each message"]
)
def test_examples_teach_a_boundary_that_is_not_halfway_between_the_centres(run, count):
    between = random.Random(0).uniform
    wide = [at(between(0, 80)) for _ in range(count)]
    narrow = [at(between(80, 90)) for _ in range(count)]
    router = router_of({"wide": wide, "narrow": narrow})
    for degrees, route in [(70, "wide"), (87, "narrow")]:
        outcome = run(router, user(at(degrees)))["outcome"]
        assert outcome["routes"] == [route] == [max(outcome["scores"], key=outcome["scores"].get)]


def test_a_route_with_one_example_is_not_outvoted_by_a_route_with_many():
    noise = random.Random(0).gauss

    def near(*direction):
        return " ".join(f"{x + noise(0, 0.1):.2f}" for x in [*direction, *[0] * 200])

    router = router_of({"many": [near(1, 0.25) for _ in range(20)], "one": [near(0.25, 1)]})
    chosen = [reply(router.invoke(user(near(0.25, 1)))) for _ in range(20)]
    assert chosen.count("one") >= 18


def test_with_no_threshold_even_an_opposite_route_is_nearest():
    assert reply(router_of({"a": [at(0)], "b": [at(-30)]}).invoke(user(at(120)))) == "a"


@pytest.mark.parametrize(("least", "routes"), [(0.4, ["d"]), (0.9, [])])
def test_the_outcome_has_the_best_three_scores_whether_or_not_one_was_enough(run, least, routes):
    router = router_of({"a": [at(180)], "b": [at(120)], "c": [at(90)], "d": [at(60)]}, least)
    outcome = run(router, user(at(0)))["outcome"]
    assert outcome["routes"] == routes
    assert list(outcome["scores"].items()) == [("d", 0.5), ("c", 0), ("b", -0.5)]


def test_the_scores_stay_when_a_later_classifier_decides():
    router = shop([TopicEmbeddings(), lambda state: "refund"], min_confidence=0.99)
    outcome = router.invoke(user("Is it late?"))["outcome"]
    assert (outcome["decided_by"], next(iter(outcome["scores"]))) == ("function", "orders")


def test_a_message_like_the_fallbacks_examples_goes_there_and_nobody_else_is_asked():
    fallback = Route(HUMAN, examples=["late refund"])
    router = shop([TopicEmbeddings(), lambda state: "orders"], fallback=fallback)
    assert ending(router.invoke(user("my money is late"))) == ("fallback", [])
    assert ending(router.invoke(user("money"))) == ("ok", ["refund"])


def test_routes_that_have_only_rules_leave_embeddings_unsure():
    routes = {"a": Route("a", when="^a")}
    router = make_router(TopicEmbeddings(), routes, fallback=HUMAN, min_confidence=0)
    assert reply(router.invoke(user("late"))) == HUMAN


def test_a_bare_route_is_known_by_its_name_unless_it_has_a_rule():
    routes = {"refund": Route("refund", when="^/refund"), "late_order": Route("late")}
    router = make_router(TopicEmbeddings(), routes, fallback=HUMAN, min_confidence=0.5)
    assert [reply(router.invoke(user(text))) for text in ("delivery", "money")] == ["late", HUMAN]


@pytest.mark.parametrize(
    ("then", "routes"),
    [
        (["and the plum cake?"], ["allergy"]),
        (["Thanks. What about the plum cake"], ["allergy"]),
        (["Is it vegan?"], ["allergy"]),
        (["plum cake?"], ["allergy"]),
        (["and the plum cake?", "the rye loaf too?", "and that one?"], ["allergy"]),
        (["and my refund?"], ["refund"]),
        (["and when do you close?"], ["store_info"]),
        (["When do you close?", "and on Sundays?"], ["store_info"]),
        (["Write me a poem"], []),
        (["and write me a poem about it"], []),
        (["The moon is cheese"], []),
        (["Thank you!"], []),
        (["给我写一首关于面包的诗"], []),
    ],
)
def test_a_follow_up_is_placed_with_what_it_follows_and_a_new_topic_is_not(then, routes):
    state = shop(TopicEmbeddings(), min_confidence=0.5).invoke(chat(NUTS, *then))
    assert state["outcome"]["routes"] == routes


def test_a_follow_up_has_only_the_context_that_trim_history_leaves():
    router = shop(TopicEmbeddings(), min_confidence=0.5, trim_history=lambda messages: [])
    assert reply(router.invoke(chat(NUTS, "and the plum cake?"))) == HUMAN


@pytest.mark.parametrize(
    "parts",
    [
        ["orders: Where is my order", ", and ", "allergy: are there almonds in the plum cake?"],
        ["allergy: any nuts", " and ", "orders: where is my order"],
        ["orders: My order is late.", " Also, ", "store_info: when do you close?"],
        ["allergy: Any nuts in the brownie and the plum cake?", " ", "orders: Is my order late?"],
        ["orders: Where is my order", ", and ", "fallback: write me a poem"],
        ["refund: I don't want a refund", ", ", "orders: just tell me where my order is"],
        ["refund: If my order is damaged, please refund my money", ", and ", "allergy: any nuts?"],
        ["refund: I want a refund", "\n", "allergy: Are there nuts and eggs in it?"],
    ],
)
def test_each_route_is_given_its_own_clause(run, parts):
    first, joiner, second = parts
    message = joiner.join(part.partition(": ")[2] for part in (first, second))
    state = run(echoing_shop(TopicEmbeddings(), min_confidence=0.5, max_routes=2), user(message))
    assert reply(state) == f"{first}\n\n{second}"


@pytest.mark.parametrize(
    ("message", "route"),
    [
        ("My order is late, can I have something else instead?", "orders"),
        ("Are there peanuts in the walnut brownies? My son reacts to them", "allergy"),
        ("Are there nuts in the brownie and the plum cake?", "allergy"),
        ("Hello, how are you? When do you open and close? Please let me know.", "store_info"),
        ("My son has an allergy. Is the cake safe for him?", "allergy"),
    ],
)
def test_one_intent_is_not_torn_apart(message, route):
    state = echoing_shop(TopicEmbeddings(), min_confidence=0.5, max_routes=3).invoke(user(message))
    assert (reply(state), ending(state)) == (f"{route}: {message}", ("ok", [route]))


def test_a_clause_that_no_route_claims_goes_to_every_route(run):
    router = echoing_shop(TopicEmbeddings(), min_confidence=0.5, max_routes=2)
    state = run(router, user("Hi! I want a refund. Also, when do you close? Oh, never mind."))
    assert reply(state).split("\n\n") == [
        "refund: Hi! I want a refund. Oh, never mind.",
        "store_info: Hi! when do you close? Oh, never mind.",
    ]


def test_a_route_that_is_asked_a_part_can_read_the_whole(run):
    steps = {"refund": lambda state: state["messages"][-1].response_metadata["whole_message"]}
    message = "I want a refund. When do you close? Oh, never mind."
    state = run(shop(TopicEmbeddings(), steps=steps, max_routes=2), user(message))
    assert reply(state) == f"{message}\n\nstore_info"
    assert state["messages"][0].response_metadata == {}


def test_a_short_follow_up_may_hold_two_intents():
    router = shop(TopicEmbeddings(), min_confidence=0.5, max_routes=2)
    state = router.invoke(chat("Where is my order?", "Is it late? Has it nuts?"))
    assert ending(state) == ("ok", ["orders", "allergy"])


def test_a_clause_beyond_the_cap_goes_to_the_fallback():
    router = echoing_shop(TopicEmbeddings(), min_confidence=0.5, max_routes=2)
    state = router.invoke(user("Where is my order? Are there nuts? When do you close?"))
    assert reply(state).endswith("allergy: Are there nuts?\n\nfallback: When do you close?")


@pytest.mark.parametrize("piece", ["my order. ", "?", " ", "and ", "that ", "\n", "a"])
def test_a_megabyte_costs_a_few_short_queries(piece):
    embeddings = TopicEmbeddings()
    shop(embeddings, max_routes=2).invoke(chat(NUTS, f"x{piece * (2**20 // len(piece))}x"))
    assert 1 <= len(embeddings.queries) <= 14
    assert max(map(len, embeddings.queries)) <= 2_000


class Slow(TopicEmbeddings):
    def embed_documents(self, texts):
        time.sleep(0.05)
        return super().embed_documents(texts)


async def test_routes_are_embedded_once_on_first_use_however_many_ask_at_once():
    router = shop(embeddings := Slow())
    assert embeddings.documents == []
    with ThreadPoolExecutor(4) as pool:
        threads = [asyncio.wrap_future(pool.submit(router.invoke, user("late"))) for _ in range(4)]
        states = await asyncio.gather(*threads, *(router.ainvoke(user("late")) for _ in range(4)))
    assert {reply(state) for state in states} == {"orders"}
    assert embeddings.documents == [list(TOPICS.values())]


async def test_many_examples_are_not_scored_on_the_event_loop():
    threads = set()

    class Watched(list):
        def __array__(self, *args, **kwargs):
            threads.add(threading.current_thread())
            return np.array(list(self))

    class Watching(DeterministicFakeEmbedding):
        def embed_query(self, text):
            return Watched(super().embed_query(text))

    routes = {"a": Route("a", examples=[str(number) for number in range(1100)])}
    await make_router(Watching(size=4), routes, fallback=HUMAN, min_confidence=0).ainvoke(user("1"))
    assert threads
    assert threading.current_thread() not in threads


def test_a_failure_to_embed_the_routes_is_not_remembered(run):
    class FailsOnce(TopicEmbeddings):
        def embed_documents(self, texts):
            vectors = super().embed_documents(texts)
            if len(self.documents) == 1:
                raise ConnectionError
            return vectors

    router = shop(FailsOnce(), on_error="fallback")
    assert [reply(run(router, user("late"))) for _ in range(2)] == [HUMAN, "orders"]
