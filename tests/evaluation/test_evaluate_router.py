import asyncio
import csv
import threading

import pytest
from langchain_core.messages import AIMessage
from pydantic import BaseModel

from agentpatterns import (
    Budget,
    Route,
    RoutedExample,
    RouterReport,
    aevaluate_router,
    evaluate_router,
    make_guardrails,
    make_pipeline,
    make_router,
    with_budget,
    with_recovery,
)
from agentpatterns.testing import ScriptedChatModel
from tests.patterns.router.kit import TOPICS, TopicEmbeddings, broken, decider, shop
from tests.support import parent


def parrot(**options):
    """A router whose model gives the message as its label, and whose steps must not run."""
    model = ScriptedChatModel(lambda request: request[-1].text)
    return shop(model, steps=dict.fromkeys([*TOPICS, "fallback"], broken), **options)


@pytest.fixture(params=["sync", "async"])
def evaluate(request):
    if request.param == "sync":
        return evaluate_router
    return lambda *args, **kwargs: asyncio.run(aevaluate_router(*args, **kwargs))


def test_the_figures(evaluate):
    examples = [
        ("orders", "orders"),
        ("orders", "refund"),
        ("orders", "refund"),
        ("refund", "refund"),
        ("allergy, orders", ["orders", "allergy"]),
        ("allergy, other", "allergy"),
        ("other", None),
        ("", None),
    ]
    report = evaluate(parrot(max_routes=2), iter(examples))
    assert report.accuracy == 5 / 8
    assert list(report.precision.values()) == [2 / 4, 1, 1, None, 2 / 3]
    assert report.recall == {
        "orders": 1,
        "allergy": 1,
        "refund": 1 / 3,
        "store_info": None,
        "fallback": 1,
    }
    assert report.confusions == {("refund", "orders"): 2, ("allergy", "allergy + fallback"): 1}
    assert [wrong.message for wrong in report.misrouted] == ["orders", "orders", "allergy, other"]
    assert (report.model_calls, report.suggested_min_confidence) == (7, None)


def test_labels_are_read_as_people_write_them():
    rows = ["store_info, Store Info ", "refund,RETURN", "other,", "other, ", "other,None"]
    examples = [*csv.reader(rows), ("other", float("nan")), ("other", [])]
    examples += [("orders, refund", "Refund; orders"), ("orders, other", ["orders", None])]
    examples += [("orders, refund", "orders + refund"), ("orders, refund", "orders\nrefund")]
    assert evaluate_router(parrot(max_routes=2), examples).misrouted == []


def test_empty_rows_are_no_examples():
    rows = [*csv.reader(["", "orders,orders", ",", " , ,", "refund,orders"]), (float("nan"),) * 2]
    assert evaluate_router(parrot(), rows).accuracy == 1 / 2


def test_an_outage_is_not_passed_off_as_bad_routing():
    model = ScriptedChatModel([ConnectionError(), "orders", ConnectionError()])
    examples = [("a", "orders"), ("b", "orders"), ("c", None)]
    report = evaluate_router(shop(model, on_error="fallback"), examples, max_concurrency=1)
    assert [r.error for r in report.results] == ["ConnectionError", None, "ConnectionError"]
    assert "fell back on ConnectionError  2" in str(report)


def test_the_suggested_threshold_is_never_negative():
    results = [
        RoutedExample("a", (expected,), ("fallback",), nearest="orders", confidence=confidence)
        for expected, confidence in [("fallback", -0.4), ("orders", -0.2), ("orders", 0.6)]
    ]
    assert RouterReport(("orders", "fallback"), tuple(results), 0).suggested_min_confidence == 0.3


@pytest.mark.parametrize(
    ("examples", "named"),
    [
        (
            [("a", "orders"), ("b", "orders, shipping")],
            r"examples\[1\] expects 'shipping'.*'refund'",
        ),
        ([("a", 3)], "expects '3'"),
        ([[], ("a", "N/A")], r"examples\[1\] expects 'N/A'"),
        ("labelled.csv", "for a file, its rows"),
        ([], "empty"),
        (["ab"], r"examples\[0\] must be a \(message, expected\) pair"),
        ([(None, "orders")], "must start with a text"),
        ({"a": "orders"}, r"\.items\(\)"),
    ],
)
def test_a_slip_in_the_examples_is_named_before_anything_is_called(examples, named):
    with pytest.raises((TypeError, ValueError), match=named):
        evaluate_router(shop(broken), examples)


def test_an_example_may_be_a_conversation_or_a_state():
    follow_up = ["Any nuts?", AIMessage("No."), "and the plum cake?"]
    assert evaluate_router(shop(TopicEmbeddings()), [(follow_up, "allergy")]).accuracy == 1

    class Customer(BaseModel):
        messages: list
        vip: bool = False

    routes = {"vip": Route("", when=lambda state: state.vip)}
    router = make_router(None, routes, fallback="", state_schema=Customer)
    examples = [({"messages": "Hi", "vip": True}, "vip"), ("Hi", None)]
    assert evaluate_router(router, examples).accuracy == 1


def test_an_example_is_the_value_of_the_input_key_or_a_state_that_has_it():
    examples = [("late", "orders"), ({"note": "nuts"}, "allergy"), ({"job": "money"}, "refund")]
    assert evaluate_router(shop(TopicEmbeddings(), input_key="job"), examples).accuracy == 1


def test_a_state_needs_no_messages():
    class Job(BaseModel):
        kind: str

    router = make_router(lambda job: job.kind, {"bill": Route("")}, fallback="", state_schema=Job)
    assert evaluate_router(router, [({"kind": "bill"}, "bill"), (Job(kind=""), None)]).accuracy == 1


def test_a_classifier_gets_the_runtime_and_the_state_as_in_a_run(evaluate):
    router = shop(lambda _, runtime, state: runtime.context[state["messages"][-1].text])
    examples = [("a", "orders"), ("b", "refund")]
    assert evaluate(router, examples, context=dict(examples)).accuracy == 1


def test_every_model_call_is_counted_and_no_embedding(evaluate):
    inner = ScriptedChatModel(lambda request: "orders")
    cascade = [TopicEmbeddings(), decider("other"), lambda state: inner.invoke("Which?").text]
    report = evaluate(shop(cascade), [("late", "orders"), ("Where is it?", "orders")])
    assert [result.decided_by for result in report.results] == ["embeddings", "function"]
    assert report.model_calls == 2


@pytest.mark.parametrize("current", [0, 0.2, 0.999])
def test_the_suggested_threshold_separates_the_examples_whatever_the_current_one(current):
    examples = [("my order", "orders"), ("any nuts in it", "allergy"), ("open" + " la" * 30, None)]
    report = evaluate_router(shop(TopicEmbeddings(), min_confidence=current), examples)
    tuned = shop(TopicEmbeddings(), min_confidence=report.suggested_min_confidence)
    assert report.accuracy < evaluate_router(tuned, examples).accuracy == 1
    assert f"suggested min_confidence  {report.suggested_min_confidence}" in str(report)


def test_max_concurrency_is_reached_and_never_passed(evaluate):
    meeting, slots = threading.Barrier(3, timeout=20), threading.Semaphore(3)

    def classify(state):
        assert slots.acquire(blocking=False)
        meeting.wait()
        slots.release()
        return "orders"

    assert evaluate(shop(classify), [("a", "orders")] * 9, max_concurrency=3).accuracy == 1


def test_progress_is_shown_on_long_sets_only(capsys):
    router, seen = shop(None), []
    evaluate_router(router, [("a", None)] * 99)
    evaluate_router(router, [("a", None)] * 200, progress=lambda *counts: seen.append(counts))
    assert seen == [(done, 200) for done in range(1, 201)]
    assert capsys.readouterr().err == ""
    evaluate_router(router, [("a", None)] * 200)
    assert capsys.readouterr().err.splitlines() == [
        f"Routed {n} of 200" for n in range(20, 201, 20)
    ]


def test_a_router_is_found_inside_other_patterns():
    wrapped = with_budget(make_guardrails(with_recovery(parrot())), Budget(model_calls=0))
    piped = make_pipeline({"greet": "Hello", "route": wrapped})
    assert evaluate_router(piped, [("orders", "orders")]).accuracy == 1
    with pytest.raises(ValueError, match="holds 2 routers"):
        evaluate_router(make_pipeline({"a": parrot(), "b": parrot()}), [("a", None)])
    with pytest.raises(TypeError, match="make_router"):
        evaluate_router(parent(a=broken), [("a", None)])


def test_the_table_stays_a_table_whatever_the_messages_hold():
    lines = str(
        evaluate_router(shop(None), [("a\nb\x1b[2J" + "c" * 500, "orders")] * 25)
    ).splitlines()
    assert lines[-2].startswith(r"orders    fallback  a\nb\x1b[2Jccc")
    assert lines[-1] == "and 5 more"
    assert max(map(len, lines)) < 100
