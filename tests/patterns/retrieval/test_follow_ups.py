"""Later turns: a follow-up gets its context, and a new question does not."""

import re

import pytest
from langchain_core.messages import AIMessage, trim_messages
from langgraph.checkpoint.memory import InMemorySaver

from agentpatterns import make_retrieval_branch, worst_case
from agentpatterns.testing import ScriptedChatModel
from tests.patterns.retrieval.notes import (
    BROWNIE,
    NOT_FOUND,
    PLUM,
    TRUFFLE,
    by_name,
    cosine_store,
    everything,
    grading,
    names_the_product,
    sources,
)
from tests.support import reply, texts, thread, user

FIRST = "Are there peanuts in the brownies?"


def last_of(run, model, retriever, *messages, **options):
    branch = make_retrieval_branch(model, retriever, checkpointer=InMemorySaver(), **options)
    config = thread()
    return [run(branch, user(message), config) for message in messages][-1]


@pytest.mark.parametrize(
    ("message", "quoted"),
    [
        ("and the plum cake?", PLUM),
        ("Does the plum cake have nuts in it?", PLUM),
        ("Do truffle pastries have eggs in them?", TRUFFLE),
        ("does it have eggs?", BROWNIE),
        ("IS IT SAFE FOR MY SON", BROWNIE),
        ("Is it safe to eat?", BROWNIE),
        ("any egg in those?", BROWNIE),
        ("what about walnuts?", BROWNIE),
        ("Is the blondie safe for a nut allergy?", NOT_FOUND),
        ("and the blondie?", NOT_FOUND),
        ("what about blondies", NOT_FOUND),
        ("Does this blondie have eggs?", NOT_FOUND),
        ("Do blondies have peanuts in them?", NOT_FOUND),
        ("Blondies: are they safe?", NOT_FOUND),
        ("Is it safe to eat blondies?", NOT_FOUND),
        ("How long does it take?", NOT_FOUND),
        ("Note that I want blondies", NOT_FOUND),
        ("Is it usual for lemon tarts in summer heat?", NOT_FOUND),
        ("¿Y el bizcocho?", NOT_FOUND),
    ],
)
def test_without_a_model_the_previous_question_helps_only_a_follow_up(run, message, quoted):
    assert reply(last_of(run, None, cosine_store(), FIRST, message, min_score=0.5)) == quoted


def test_without_a_model_a_message_is_searched_alone_first(run):
    found_alone = last_of(run, None, by_name, FIRST, "and the plum cake?")
    assert found_alone["outcome"]["queries"] == ["and the plum cake?"]
    in_context = last_of(run, None, by_name, FIRST, "any eggs?")
    assert in_context["outcome"]["queries"] == ["any eggs?", f"{FIRST} any eggs?"]
    once = last_of(run, None, by_name, FIRST, "any eggs?", max_searches=1)
    assert (reply(once), once["outcome"]["queries"]) == (NOT_FOUND, ["any eggs?"])


def test_a_pronoun_is_not_answered_by_what_matches_its_other_words(run):
    def retriever(query):
        return by_name(query) or [TRUFFLE]

    assert reply(last_of(run, None, retriever, FIRST, "does it have eggs?")) == BROWNIE


def test_a_pronoun_stands_for_the_latest_subject(run):
    messages = FIRST, "and the plum cake?", "does it have eggs?", "is it vegan?"
    assert sources(last_of(run, None, by_name, *messages)) == [PLUM]


def by_words(*notes):
    def shared(query, note):
        return len(
            set(re.findall(r"\w{4,}", query.lower())) & set(re.findall(r"\w+", note.lower()))
        )

    return lambda query: sorted(
        (note for note in notes if shared(query, note)), key=lambda note: -shared(query, note)
    )


@pytest.mark.parametrize("form", ["{}: {}.", "The {} contains {}."])
@pytest.mark.parametrize(
    ("later", "item"),
    [
        (["Any milk?"], "tart"),
        (["Thank you!", "Does it have milk?"], "tart"),
        (["Any milk?", "Any milk?", "And lemon?"], "tart"),
        (["Does it have milk, since my young daughter reacts badly to dairy?"], None),
        (["Does the muffin have milk?"], "muffin"),
        (["And the muffin?", "Any milk?"], "muffin"),
        (["Muffin: does it have milk?"], "muffin"),
        (["¿Y el muffin?"], "muffin"),
        (["Any raisins?"], None),
        (["Are there raisins?"], None),
        (["Hat er milk?"], None),
        (["And the bagel?", "Does it have milk?"], None),
        (["Does the bagel have lemon in it?"], None),
        (["Is it the same for the bagel?"], None),
    ],
)
def test_a_follow_up_gets_the_note_on_its_own_item_or_none(run, form, later, item):
    notes = {"muffin": "milk, raisins", "tart": "milk, lemon"}
    notes = {name: form.format(name, contents) for name, contents in notes.items()}
    state = last_of(run, None, by_words(*notes.values()), "What is in the tart?", *later)
    assert reply(state) == notes.get(item, NOT_FOUND)


def test_an_item_is_named_in_a_script_without_spaces(run):
    notes = ["松饼\uff1a含有坚果", "蛋挞\uff1a不含坚果"]

    def retriever(query):
        return [note for note in notes if note[:2] in query] or notes

    assert reply(last_of(run, None, retriever, "蛋挞有什么", "松饼呢")) == notes[0]
    assert reply(last_of(run, None, retriever, "蛋挞有什么", "有坚果吗")) != notes[0]


def test_a_passage_rejected_for_the_message_alone_is_graded_again_in_context(run):
    state = last_of(run, None, everything, FIRST, "any eggs?", grade=names_the_product)
    assert sources(state) == [BROWNIE]


def test_the_model_makes_a_follow_up_standalone_and_that_is_what_is_judged(run):
    standalone = "Are there eggs in the brownies?"
    model = ScriptedChatModel(["Traces.", standalone, "Yes."])
    state = last_of(run, model, everything, FIRST, "and eggs?", grade=names_the_product)
    assert texts(state) == [FIRST, "Traces.", "and eggs?", "Yes."]
    assert (state["outcome"]["queries"], sources(state)) == ([standalone], [BROWNIE])
    assert all(said in model.requests[1][-1].text for said in (FIRST, "Traces.", "and eggs?"))


def test_with_a_model_a_new_question_is_not_answered_from_the_last_passage(run):
    model = ScriptedChatModel(["Traces.", "Is the blondie safe?"])
    state = last_of(run, model, cosine_store(), FIRST, "Is the blondie safe?", min_score=0.5)
    assert (reply(state), sources(state)) == (NOT_FOUND, [])


@pytest.mark.parametrize(
    ("message", "query"), [("is it safe?", f"{FIRST} is it safe?"), ("and plum?", "and plum?")]
)
def test_an_unusable_restatement_leaves_the_users_words(run, message, query):
    cut_off = AIMessage("Is the tru", response_metadata={"finish_reason": "length"})
    model = ScriptedChatModel(["Traces.", cut_off, "No."])
    assert last_of(run, model, by_name, FIRST, message)["outcome"]["queries"] == [query]


@pytest.mark.parametrize(
    "trim", [lambda messages: messages[-3:], trim_messages(max_tokens=3, token_counter=len)]
)
def test_trim_history_chooses_what_every_request_shows(run, trim):
    model = ScriptedChatModel(["plum cake eggs", "Yes."])
    history = [("user", "old secret"), ("ai", "Noted."), ("user", "plum?"), ("ai", "Almonds.")]
    run(
        make_retrieval_branch(model, by_name, trim_history=trim),
        {"messages": [*history, ("user", "eggs?")]},
    )
    shown = [" ".join(message.text for message in request) for request in model.requests]
    assert [("Almonds." in text, "old secret" in text) for text in shown] == [(True, False)] * 2


def test_the_dearest_turn_makes_as_many_calls_as_worst_case_says():
    model = ScriptedChatModel(["standalone", "rewritten", "Answer."])
    grader = grading(lambda shown: "yes" if "rewritten 1" in shown else "no")
    branch = make_retrieval_branch(
        model, lambda query: [f"{query} {n}" for n in range(5)], k=2, grade=grader
    )
    state = branch.invoke({"messages": [FIRST, ("ai", "Traces."), "and eggs?"]})
    assert (reply(state), sources(state)) == ("Answer.", ["rewritten 1"])
    assert len(model.requests + grader.requests) == worst_case(branch).model_calls == 7
