import json
from datetime import date
from enum import Enum
from typing import Literal

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, RetryPolicy, interrupt
from pydantic import BaseModel, ConfigDict, Field, SecretStr, create_model, model_validator

import agentpatterns as ap
from agentpatterns.testing import ScriptedChatModel, assert_survives
from tests.approval.kit import AT_ONCE, chain
from tests.support import parent, reply, thread, user

GUESTS, NAME = "For how many?", "In whose name?"


class Booking(BaseModel):
    guests: int = Field(le=8, description=GUESTS)
    name: str = Field(description=NAME)
    day: date | None = Field(None, description="On which day?")


def echo():
    """A model that extracts whatever JSON the user typed."""
    return ScriptedChatModel(lambda seen: seen[-1].text if "{" in seen[-1].text else "{}")


def form(orders, extract=None, schema=Booking, **options):
    def place(state):
        orders.append(state["structured_response"])
        return "Booked."

    return ap.make_form(extract or echo(), schema, **{"then": place, **options})


def talk(graph, *said, run=lambda graph, *args: graph.invoke(*args), config=None):
    config = config or thread()
    texts = (text if isinstance(text, str) else json.dumps(text) for text in said)
    return [reply(run(graph, user(text), config)) for text in texts]


def routed(step, **options):
    routes = {"book": ap.Route(step, when="table"), "hours": ap.Route("At 7.", when="open")}
    return ap.make_router(None, routes, fallback="Sorry?", **options)


PLACES = {
    "alone": lambda build, saver: build(checkpointer=saver),
    "guarded": lambda build, saver: ap.make_guardrails(
        build(), output_checks=[lambda text, state: None], checkpointer=saver
    ),
    "in a graph": lambda build, saver: parent(MessagesState, checkpointer=saver, a=build()),
}


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_it_asks_until_the_object_is_valid_runs_then_once_and_is_empty_again(run, saver, place):
    orders = []
    graph = place(lambda **options: form(orders, **options), saver)
    said = ["Hi", {"guests": 2}, {"guests": 4}, {"name": " Asha "}, "Thanks"]
    assert talk(graph, *said, run=run) == [GUESTS, NAME, NAME, "Booked.", GUESTS]
    assert orders == [Booking(guests=4, name="Asha")]


def test_a_question_is_pending_and_names_what_is_missing():
    state = form([]).invoke(user("Hi"))
    assert state["outcome"] == {
        "status": "pending",
        "reason": "needs_input",
        "missing": ["guests", "name"],
    }
    assert state["structured_response"] is None


def test_an_invalid_field_is_asked_for_again_with_the_reason_and_the_others_are_kept(saver):
    graph = form(orders := [], checkpointer=saver)
    first, second = talk(graph, {"guests": 50, "name": "Asha"}, {"guests": 5, "name": None})
    assert first == f"Input should be less than or equal to 8. {GUESTS}"
    assert (second, orders) == ("Booked.", [Booking(guests=5, name="Asha")])


def test_an_invalid_optional_field_is_asked_for_until_it_is_given_or_withdrawn(saver):
    graph = form(orders := [], checkpointer=saver)
    replies = talk(graph, {"guests": 2, "name": "A", "day": "soon"}, "Hmm", {"day": None})
    assert [text.endswith("On which day?") for text in replies] == [True, True, False]
    assert orders == [Booking(guests=2, name="A")]


def test_a_rule_over_several_fields_is_explained_and_aliases_and_strict_types_work(saver):
    class Stay(BaseModel):
        model_config = ConfigDict(strict=True)
        first: date = Field(alias="from")
        last: date

        @model_validator(mode="after")
        def in_order(self):
            if self.last < self.first:
                raise ValueError("The stay ends before it begins.")
            return self

    said = iter([{"first": date(2030, 1, 5)}, {"last": date(2030, 1, 2)}, {"from": "2030-01-01"}])
    graph = form([], lambda state: next(said), Stay, checkpointer=saver)
    assert talk(graph, "a", "b", "c") == [
        "What is the last?",
        "The stay ends before it begins. What would you like to change?",
        "Booked.",
    ]


@pytest.mark.parametrize(
    "written",
    [
        'Sure!\n```json\n{"guests": "2", "name": "A"}\n```',
        '{"booking": {"guests": 2, "name": "A"}}',
        '{"Guests": 2, "NAME": "A", "day": null, "mood": "glad"}',
    ],
)
def test_json_that_has_one_meaning_is_read(written):
    form(orders := [], ScriptedChatModel([written])).invoke(user("Two, for A."))
    assert orders == [Booking(guests=2, name="A")]


def test_a_choice_is_read_in_any_case_and_spacing():
    class Size(Enum):
        BIG = "extra_large"

    class Cake(BaseModel):
        size: Size
        diets: list[Literal["gluten-free", "vegan"]]
        grade: Literal["A", "A-"] | None

    said = {"size": "Extra Large", "diets": ["Gluten free", "VEGAN"], "grade": "a-"}
    form(orders := [], lambda state: said, Cake).invoke(user("A cake."))
    assert orders == [Cake(size=Size.BIG, diets=["gluten-free", "vegan"], grade="A-")]


@pytest.mark.parametrize(
    "unreadable",
    [
        '{"guests": 3} or {"guests": 4}',
        AIMessage("{}", response_metadata={"finish_reason": "length"}),
    ],
)
def test_a_reply_that_cannot_be_read_is_explained_to_the_model(unreadable):
    model = ScriptedChatModel([unreadable, '{"guests": 2}'])
    graph = form([], model)
    assert reply(graph.invoke(user("Two."))) == NAME
    assert "cannot be used" in model.requests[1][-1].text
    assert ap.worst_case(ap.make_form(model, Booking, then="Booked.")).model_calls == 2


def test_nothing_runs_on_a_message_that_could_not_be_read():
    schema = create_model("Wish", note=(str, ""))
    state = form(orders := [], ScriptedChatModel(["?", "?"]), schema).invoke(user("No nuts."))
    assert (orders, state["outcome"]) == ([], {"status": "failed", "reason": "unreadable"})


def test_the_model_sees_the_last_question_but_no_earlier_booking(saver):
    model = echo()
    talk(form([], model, checkpointer=saver), {"guests": 2, "name": "Asha"}, "Again", "Three")
    assert [message.text for message in model.requests[-1][-2:]] == [GUESTS, "Three"]
    assert not any("Asha" in message.text for message in model.requests[-1])


def test_it_gives_up_after_max_questions_and_is_empty_again(saver):
    graph = form([], max_questions=2, on_exhausted="Call us.", checkpointer=saver)
    assert talk(graph, {"guests": 2}, "No", "No", "Hi") == [NAME, NAME, "Call us.", GUESTS]


def test_a_long_form_asks_for_several_fields_at_once():
    schema = create_model("Long", **{name: (int, Field(description=f"{name}?")) for name in "abcd"})
    assert reply(form([], schema=schema, max_questions=2).invoke(user("Hi"))) == "a? b?"


def test_then_may_pause_and_runs_once(run, saver):
    orders = []
    graph = form([], then=lambda state: orders.append(interrupt("Sure?")), checkpointer=saver)
    run(graph, user('{"guests": 2, "name": "A"}'), config := thread())
    run(graph, Command(resume="yes"), config)
    assert (orders, talk(graph, "Hi", config=config)) == (["yes"], [GUESTS])


@pytest.mark.parametrize("mode", ["interrupt", "pending"])
def test_an_approved_action_gets_the_object_that_it_was_asked_for_with(saver, store, mode):
    gate = ap.make_approval_gate(
        lambda state: f"Booked for {state['structured_response'].guests}.",
        describe=lambda state: str(state["structured_response"]),
        mode=mode,
    )
    graph, config = routed(form([], then=gate), checkpointer=saver, store=store), thread()
    talk(graph, 'A table {"guests": 2, "name": "A"}', config=config)
    if mode == "pending":
        talk(graph, 'A table {"guests": 5, "name": "B"}', config=config)
    first = ap.pending_approvals(graph, config)[0]
    state = ap.resolve_approval(graph, config, first.id, {"type": "approve"})
    assert ("guests=2" in first.description, reply(state)) == (True, "Booked for 2.")


def test_a_gate_with_no_describe_shows_the_object_and_files_two_that_end_in_the_same_words(run):
    def book(state):
        return f"Booked for {state['structured_response'].guests}."

    gate, config = ap.make_approval_gate(book, mode="pending"), thread()
    graph = form([], then=gate, checkpointer=InMemorySaver(), store=InMemoryStore())
    for guests in (2, 5, 5):
        talk(graph, {"guests": guests}, {"name": "Asha"}, run=run, config=config)
    two, five = ap.pending_approvals(graph, config)
    assert ("guests=2" in two.description, "guests=5" in five.description) == (True, True)
    assert reply(ap.resolve_approval(graph, config, two.id, {"type": "approve"})) == "Booked for 2."


class Address(BaseModel):
    street: str
    city: str
    flat: str = ""


class Delivery(BaseModel):
    address: Address
    name: str


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ({"street": "High St"}, {"city": "Pune"}),
        ({"street": "High St"}, {"street": None, "city": "Pune"}),
        ({"street": "Low St", "city": "Goa", "flat": "2"}, {"street": "High St", "city": "Pune"}),
        ({"street": "High St", "city": "Goa"}, {"city": "Pune"}),
    ],
)
def test_a_part_of_a_nested_object_adds_to_it_and_a_whole_one_replaces_it(first, then):
    orders = []
    graph = form(orders, schema=Delivery, checkpointer=InMemorySaver())
    talk(graph, {"address": first}, {"address": then, "name": "Asha"})
    assert [order.address for order in orders] == [Address(street="High St", city="Pune")]


def test_in_a_router_in_a_budget_it_survives_a_change_of_subject_and_a_restart(tmp_path):
    orders, config, replies = [], thread(), []
    for text in ['A table {"guests": 2}', "When do you open?", '{"name": "Asha"}', "Thanks"]:
        with SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver:
            graph = ap.with_budget(routed(form(orders)), ap.Budget(), checkpointer=saver)
            replies += talk(graph, text, config=config)
    assert replies == [NAME, "At 7.", "Booked.", "Sorry?"]
    assert orders == [Booking(guests=2, name="Asha")]


def test_a_router_finds_an_open_form_at_any_depth(run, saver):
    graph = routed(parent(MessagesState, a=routed(form([]))), checkpointer=saver)
    said = ["Hi", "A table", "When do you open?", {"guests": 2, "name": "A"}, "Hi"]
    assert talk(graph, *said, run=run) == ["Sorry?", GUESTS, "At 7.", "Booked.", "Sorry?"]


def test_of_two_open_forms_the_one_that_asked_last_gets_the_answer(saver):
    routes = {name: ap.Route(form([], then=name), when=name) for name in ("lunch", "dinner")}
    graph = ap.make_router(None, routes, fallback="Sorry?", checkpointer=saver)
    said = ['dinner {"guests": 2}', 'lunch {"guests": 3}', {"name": "A"}, {"name": "B"}]
    assert talk(graph, *said) == [NAME, NAME, "lunch", "dinner"]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"schema": dict}, "schema"),
        ({"extract": 3}, "extract"),
        ({"extract": lambda state, more: {}}, "extract"),
        ({"then": None}, "then"),
        ({"max_questions": 0}, "max_questions"),
    ],
)
def test_wrong_arguments_are_named(arguments, named):
    with pytest.raises((TypeError, ValueError), match=named):
        form([], **arguments)


WHOLE = {"guests": 2, "name": "Asha"}


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
@pytest.mark.slow
def test_then_places_one_order_whatever_fails(place):
    def setup(checkpointer, store):
        orders = {}

        def then(state):
            orders.setdefault(ap.idempotency_key(), state["structured_response"].name)
            return "Booked."

        return place(lambda **options: form([], then=then, **options), checkpointer), orders

    assert_survives(setup, user(json.dumps(WHOLE)))


def failing(keys, *, times, fault=ConnectionError):
    def then(state):
        keys.append(ap.idempotency_key())
        if len(keys) <= times:
            raise fault
        return "Booked."

    return then


def exempt(action):
    return ap.make_approval_gate(action, when=lambda state: False)


def retried(node):
    builder = StateGraph(MessagesState).add_node("desk", node, retry_policy=AT_ONCE)
    return builder.set_entry_point("desk").compile()


AROUND_THEN = {
    "bare": lambda step: step,
    "in a gate": exempt,
    "in two gates": lambda step: exempt(exempt(step)),
    "in a gate under recovery": lambda step: ap.with_recovery(exempt(step)),
    "in a gate in a retried node": lambda step: retried(exempt(step)),
    "in a gate in a map": lambda step: ap.make_pipeline(
        {
            "list": lambda state: {"items": [user("Book")]},
            "book": ap.make_map_reduce(exempt(step), len),
            "say": "Booked.",
        }
    ),
}


@pytest.mark.parametrize("around", AROUND_THEN.values(), ids=AROUND_THEN)
def test_then_keeps_its_key_until_it_finishes_or_a_field_changes(run, saver, around):
    then = around(failing(keys := [], times=2, fault=ValueError))
    graph = ap.with_recovery(form([], then=then), on_error="Oops.", checkpointer=saver)
    said = [WHOLE, "Again", {"guests": 3}, {**WHOLE, "guests": 3}]
    assert talk(graph, *said, run=run) == ["Oops.", "Oops.", "Booked.", "Booked."]
    assert [keys.index(key) for key in keys] == [0, 0, 2, 3]


def test_each_gate_in_then_has_a_key_of_its_own(run):
    gate = exempt(failing(keys := [], times=0))
    then = ap.make_pipeline({"a": gate, "b": lambda state: gate.invoke(gate.invoke(state))})
    talk(form([], then=then, checkpointer=InMemorySaver()), WHOLE, run=run)
    assert len(set(keys)) == 3


def test_a_gate_in_a_retried_node_of_then_keeps_its_key(run):
    gate = exempt(failing(keys := [], times=1))
    graph = form([], then=retried(gate), checkpointer=InMemorySaver())
    assert (talk(graph, WHOLE, run=run), keys) == (["Booked."], keys[:1] * 2)


@pytest.mark.parametrize("is_saved", [True, False])
def test_then_keeps_its_key_in_a_retry(run, saver, waits, is_saved):
    keys = []
    graph = ap.with_recovery(
        form([], then=failing(keys, times=1)),
        retry_policy=RetryPolicy(),
        checkpointer=saver if is_saved else None,
    )
    assert talk(graph, WHOLE, WHOLE, run=run) == ["Booked.", "Booked."]
    assert [keys.index(key) for key in keys] == [0, 0, 2]


def test_a_retry_after_a_later_step_failed_does_not_find_the_form_empty(run, saver, waits):
    keys, faults = [], [ConnectionError()]

    def notify(state):
        if keys and faults:
            raise faults.pop()

    steps = ap.make_pipeline({"book": form([], then=failing(keys, times=0)), "notify": notify})
    graph = ap.with_recovery(steps, retry_policy=RetryPolicy(), checkpointer=saver)
    replies = talk(graph, {"guests": 2}, {"name": "Asha"}, "Thanks", run=run)
    assert (replies, keys) == ([NAME, "Booked.", GUESTS], keys[:1] * 2)


RETRIED = {
    "a pipeline": lambda **steps: retried(ap.make_pipeline(steps)),
    "a graph": lambda **steps: retried(chain(MessagesState, **steps)),
    "under recovery": lambda **steps: ap.with_recovery(retried(ap.make_pipeline(steps))),
    "around recovery": lambda **steps: retried(ap.with_recovery(ap.make_pipeline(steps))),
}


@pytest.mark.parametrize("build", RETRIED.values(), ids=RETRIED)
def test_nor_does_the_next_attempt_of_a_retried_node(run, saver, build):
    keys, faults = [], [ConnectionError()]

    def notify(state):
        if keys and faults:
            raise faults.pop()

    node = build(book=form([], then=failing(keys, times=0)), notify=notify)
    graph = chain(MessagesState, node=node, checkpointer=saver)
    replies = talk(graph, {"guests": 2}, {"name": "Asha"}, "Thanks", WHOLE, run=run)
    assert replies == [NAME, "Booked.", GUESTS, "Booked."]
    assert [keys.index(key) for key in keys] == [0, 0, 2]


def test_equal_orders_in_one_attempt_have_keys_of_their_own(run):
    book = form([], lambda state: WHOLE, then=failing(keys := [], times=0))
    node = chain(MessagesState, a=book, b=lambda state: book.invoke(book.invoke(state)))
    builder = StateGraph(MessagesState).add_node("desk", node, retry_policy=AT_ONCE)
    talk(builder.set_entry_point("desk").compile(InMemorySaver()), "Hi", run=run)
    assert len(set(keys)) == 3


@pytest.mark.parametrize("said", [[WHOLE], [{"guests": 2}, {"name": "Asha"}]])
def test_a_guard_that_rejects_the_reply_of_then_does_not_run_the_form_again(run, said):
    graph = ap.make_guardrails(
        form(orders := []),
        output_checks=lambda text, state: "Say more." if text == "Booked." else None,
        max_attempts=2,
        on_blocked="Blocked.",
        checkpointer=InMemorySaver(),
    )
    assert (talk(graph, *said, run=run)[-1], len(orders)) == ("Blocked.", 1)


def test_a_key_from_a_function_that_is_no_field_is_refused(run):
    with pytest.raises(ValueError, match="'gests', which is no field of Booking"):
        run(form([], lambda state: {"gests": 4}), user("Four."))


class Card(BaseModel):
    pin: SecretStr


class Login(BaseModel):
    password: SecretStr
    cards: list[Card]


def test_a_secret_from_a_function_keeps_its_value(saver):
    said = iter([{"password": SecretStr("rye")}, {"cards": [Card(pin="1234")]}])
    talk(form(orders := [], lambda state: next(said), Login, checkpointer=saver), "One", "Two")
    assert orders == [Login(password="rye", cards=[Card(pin="1234")])]
