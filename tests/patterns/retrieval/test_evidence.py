"""Searching, and what counts as evidence."""

import asyncio
import datetime
import re
import threading
from dataclasses import dataclass
from decimal import Decimal
from pathlib import PurePosixPath

import numpy as np
import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from agentpatterns import AgentPatternsError, make_retrieval_branch
from agentpatterns.testing import ScriptedChatModel
from tests.patterns.retrieval.notes import (
    BROWNIE,
    NOT_FOUND,
    PLUM,
    TRUFFLE,
    DistanceStore,
    InvertedStore,
    UnscaledStore,
    by_name,
    cosine_store,
    ending,
    everything,
    grading,
    names_the_product,
    sources,
)
from tests.support import reply, texts, thread, user

BLONDIE = "Is the blondie safe for a nut allergy?"


def scored_by_name(query):
    return [
        Document(note, metadata={"score": 0.9 if note in by_name(query) else 0.1})
        for note in everything(query)
    ]


def pairs(query):
    return [
        (note.page_content, np.float32(note.metadata["score"])) for note in scored_by_name(query)
    ]


SCORING = [cosine_store(), cosine_store().as_retriever(), DistanceStore(), scored_by_name, pairs]
KINDS = ["cosines", "as_retriever", "distances", "metadata", "pairs"]


@pytest.mark.parametrize(
    "retriever",
    [
        by_name,
        lambda query: (Document(note) for note in by_name(query)),
        lambda query: by_name(query)[0],
        cosine_store(),
        cosine_store().as_retriever(),
    ],
    ids=["strings", "generator", "one string", "store", "retriever"],
)
def test_a_first_turn_is_one_search_and_one_call(run, retriever):
    model = ScriptedChatModel(["Almonds."])
    state = run(make_retrieval_branch(model, retriever, k=1), user("Nuts in the plum cake?"))
    assert texts(state) == ["Nuts in the plum cake?", "Almonds."]
    assert ending(state) == ("ok", None)
    assert state["outcome"]["queries"] == ["Nuts in the plum cake?"]
    assert sources(state) == [PLUM]
    assert len(model.requests) == 1


def test_an_async_retriever_and_grade_need_ainvoke():
    async def retriever(query):
        return everything(query)

    async def grade(question, document):
        return names_the_product(question, document)

    branch = make_retrieval_branch(None, retriever, grade=grade)
    assert reply(asyncio.run(branch.ainvoke(user("plum?")))) == PLUM
    with pytest.raises(TypeError, match="ainvoke"):
        branch.invoke(user("plum?"))


def test_blank_and_repeated_passages_take_up_none_of_k():
    branch = make_retrieval_branch(None, lambda query: [" ", PLUM, PLUM, BROWNIE, TRUFFLE], k=2)
    assert sources(branch.invoke(user("cake"))) == [PLUM, BROWNIE]


@pytest.mark.parametrize("retriever", SCORING, ids=KINDS)
def test_min_score_keeps_the_best_passages(run, retriever):
    state = run(make_retrieval_branch(None, retriever, min_score=0.5), user("the truffle?"))
    assert sources(state) == [TRUFFLE]


def test_the_highest_score_is_quoted_and_a_score_equal_to_min_score_passes():
    state = make_retrieval_branch(None, scored_by_name, min_score=0.1, k=2).invoke(user("truffle"))
    assert (reply(state), sources(state)) == (TRUFFLE, [TRUFFLE, BROWNIE])


@pytest.mark.parametrize("grade", [None, names_the_product])
@pytest.mark.parametrize("retriever", SCORING, ids=KINDS)
def test_the_model_is_not_called_when_min_score_drops_everything(run, retriever, grade):
    model = ScriptedChatModel([])
    state = run(make_retrieval_branch(model, retriever, min_score=0.5, grade=grade), user(BLONDIE))
    assert (reply(state), ending(state)) == (NOT_FOUND, ("abstained", "no_evidence"))
    assert (state["outcome"]["queries"], sources(state)) == ([BLONDIE], [])


@pytest.mark.parametrize(
    "retriever",
    [by_name, UnscaledStore(), InvertedStore(), cosine_store().as_retriever().with_retry()],
)
def test_min_score_without_scores_is_an_error(run, retriever):
    with pytest.raises(AgentPatternsError, match=r'min_score.*metadata\["score"\]'):
        run(make_retrieval_branch(None, retriever, min_score=0.5), user("plum"))


def test_a_result_that_is_no_document_is_an_error():
    with pytest.raises(AgentPatternsError, match=r"documents or strings.*dict"):
        make_retrieval_branch(None, lambda query: [{"text": PLUM}]).invoke(user("plum"))


def test_a_rewrite_finds_what_the_question_did_not(run):
    model = ScriptedChatModel(['Query: "plum cake"', "Almonds."])
    state = run(make_retrieval_branch(model, by_name), user("Nuts in the Christmas one?"))
    assert texts(state) == ["Nuts in the Christmas one?", "Almonds."]
    assert state["outcome"]["queries"] == ["Nuts in the Christmas one?", "plum cake"]


@pytest.mark.parametrize("max_searches", [1, 2, 30])
def test_rewrites_stop_at_max_searches(max_searches):
    model = ScriptedChatModel(f"try {n}" for n in range(100))
    state = make_retrieval_branch(model, by_name, max_searches=max_searches).invoke(user(BLONDIE))
    assert ending(state) == ("abstained", "no_evidence")
    assert len(state["outcome"]["queries"]) == max_searches == len(model.requests) + 1


@pytest.mark.parametrize(
    "rewrite", ["", "plum " * 500, AIMessage("plum", response_metadata={"finish_reason": "length"})]
)
def test_an_unusable_rewrite_is_not_searched(rewrite):
    state = make_retrieval_branch(ScriptedChatModel([rewrite]), by_name).invoke(user(BLONDIE))
    assert (ending(state), state["outcome"]["queries"]) == (("abstained", "no_evidence"), [BLONDIE])


def test_grade_judges_against_the_question_when_blondie_is_rewritten_to_brownie(run):
    branch = make_retrieval_branch(ScriptedChatModel(["brownie"]), by_name, grade=names_the_product)
    state = run(branch, user(BLONDIE))
    assert (reply(state), state["outcome"]["queries"]) == (NOT_FOUND, [BLONDIE, "brownie"])


@pytest.mark.parametrize("retriever", SCORING, ids=KINDS)
def test_min_score_judges_against_the_question_after_a_rewrite(run, retriever):
    branch = make_retrieval_branch(
        ScriptedChatModel(["brownie"]),
        retriever,
        min_score=0.5,
        grade=lambda question, document: document.page_content == BROWNIE,
    )
    state = run(branch, user("plum?"))
    assert (reply(state), state["outcome"]["queries"]) == (NOT_FOUND, ["plum?", "brownie"])


def test_a_rewrite_may_bring_up_a_passage_that_scored_well_but_below_the_top_k(run):
    question = "plum or brownie?"
    [second] = {PLUM, BROWNIE} - {cosine_store().similarity_search(question, 1)[0].page_content}
    branch = make_retrieval_branch(
        ScriptedChatModel([second, "Found."]),
        cosine_store(),
        k=1,
        min_score=0.5,
        grade=lambda question, document: document.page_content == second,
    )
    assert sources(run(branch, user(question))) == [second]


def test_a_model_grades_each_passage_and_only_a_clear_yes_keeps_it(run):
    cut_off = AIMessage("Yes", response_metadata={"finish_reason": "length"})
    verdicts = {BROWNIE: "Hard to say.", PLUM: "<think>no?</think>**Yes**", TRUFFLE: cut_off}
    grader = grading(lambda shown: next(v for note, v in verdicts.items() if note in shown))
    state = run(make_retrieval_branch(None, everything, grade=grader), user("plum {cake}?"))
    assert texts(state) == ["plum {cake}?", PLUM]
    assert sources(state) == [PLUM]
    assert ["plum {cake}?" in request[-1].text for request in grader.requests] == [True] * 3


def test_a_passage_that_a_rewrite_finds_again_is_not_graded_again():
    grader = ScriptedChatModel(lambda request: "no")
    branch = make_retrieval_branch(ScriptedChatModel(["other words"]), everything, grade=grader)
    assert ending(branch.invoke(user(BLONDIE))) == ("abstained", "no_evidence")
    assert len(grader.requests) == 3


def test_a_grade_function_that_says_no_in_words_drops_the_passage():
    branch = make_retrieval_branch(None, everything, grade=lambda question, document: "no")
    assert reply(branch.invoke(user(BLONDIE))) == NOT_FOUND


class Verdict(BaseModel):
    relevant: bool
    why: str = "Yes, I read it."


@dataclass
class Binary:
    binary_score: str


@pytest.mark.parametrize(
    "verdict",
    [
        lambda yes: Verdict(relevant=yes),
        lambda yes: Binary("Yes" if yes else "No"),
        lambda yes: {"relevant": yes},
        lambda yes: {"score": "yes" if yes else "no", "why": "It says so."},
        lambda yes: AIMessage("yes" if yes else "no"),
        lambda yes: re.search("True", str(yes)),
        np.bool_,
        int,
    ],
)
def test_a_verdict_that_is_an_object_is_read_by_what_it_says(verdict):
    branch = make_retrieval_branch(
        None, everything, grade=lambda *pair: verdict(names_the_product(*pair))
    )
    assert sources(branch.invoke(user("plum?"))) == [PLUM]


@pytest.mark.parametrize(
    "verdict", [0.02, np.float32(-8), (False, "no"), {"relevant": True, "safe": False}, object()]
)
def test_a_verdict_that_is_neither_yes_nor_no_is_an_error(verdict):
    branch = make_retrieval_branch(None, everything, grade=lambda question, document: verdict)
    with pytest.raises(AgentPatternsError, match="grade returned"):
        branch.invoke(user("plum?"))


def test_passages_are_graded_side_by_side(run):
    all_began = threading.Barrier(3, timeout=30)
    branch = make_retrieval_branch(None, everything, grade=lambda q, d: all_began.wait() >= 0)
    assert sources(run(branch, user("cake?"))) == [BROWNIE, PLUM, TRUFFLE]


def test_grade_sees_each_of_two_passages_that_differ_only_in_metadata():
    notes = [Document("Has nuts.", metadata={"item": item}) for item in ("tart", "strudel")]
    branch = make_retrieval_branch(
        None, lambda _: notes, grade=lambda q, d: d.metadata["item"] in q
    )
    assert branch.invoke(user("strudel?"))["outcome"]["sources"] == notes[1:]


@pytest.mark.parametrize("store", [cosine_store(), cosine_store().as_retriever()])
def test_a_store_with_nothing_to_judge_what_it_finds_is_refused(store):
    with pytest.raises(ValueError, match="Pass min_score, grade or a model"):
        make_retrieval_branch(None, store)


def test_an_abstention_says_what_dropped_the_best_passages(run):
    found = [(Document(f"note {n}", id=str(n)), 1 - n / 8) for n in range(8)]
    branch = make_retrieval_branch(
        None, lambda _: found, min_score=0.7, rerank=lambda q, d: d[1:], grade=lambda q, d: False
    )
    dropped = run(branch, user("plum?"))["outcome"]["dropped"]
    assert dropped[0] == {"id": "1", "score": 0.875, "dropped_by": "grade"}
    causes = [entry["dropped_by"] for entry in dropped]
    assert causes == ["grade", "grade", "rerank", "min_score", "min_score"]


def test_dropped_has_a_stores_scores_and_lasts_one_turn():
    branch = make_retrieval_branch(
        None, cosine_store(), k=1, grade=lambda q, d: "?" in q, checkpointer=InMemorySaver()
    )
    config = thread()
    [dropped] = branch.invoke(user("plum"), config)["outcome"]["dropped"]
    assert dropped["score"] == pytest.approx(1)
    assert "dropped" not in branch.invoke(user(" "), config)["outcome"]


def test_a_pause_in_on_abstain_keeps_the_status_and_does_not_search_again():
    searched = []
    branch = make_retrieval_branch(
        None,
        searched.append,
        on_abstain=lambda state: interrupt("Ask the baker"),
        checkpointer=InMemorySaver(),
    )
    config = thread()
    branch.invoke(user(BLONDIE), config)
    state = branch.invoke(Command(resume="The baker says no."), config)
    assert (reply(state), ending(state)) == ("The baker says no.", ("abstained", "no_evidence"))
    assert searched == [BLONDIE]


def test_sources_survive_a_checkpoint_whatever_their_metadata():
    class Row(Document):
        pass

    plain = {"day": datetime.date(2025, 1, 2), "price": Decimal("4.5"), "tags": ["a"]}
    odd = {"score": np.float32(0.5), "vector": np.ones(2), "path": PurePosixPath("a/b"), 1: (2,)}
    branch = make_retrieval_branch(
        None,
        lambda query: [Row(PLUM, id="7", metadata={**plain, **odd})],
        min_score=0.5,
        checkpointer=InMemorySaver(),
    )
    config = thread()
    branch.invoke(user("plum"), config)
    stored = {**plain, "score": 0.5, "vector": [1.0, 1.0], "path": "a/b", "1": [2]}
    kept = branch.get_state(config).values["outcome"]["sources"]
    assert kept == [Document(PLUM, id="7", metadata=stored)]


IMAGE = {"type": "image", "url": "https://example.com/cake.png"}


@pytest.mark.parametrize(
    "messages", [[], [AIMessage("Hello")], [HumanMessage(" ")], [HumanMessage([IMAGE])]]
)
def test_with_no_question_it_abstains_and_the_thread_goes_on(messages):
    branch = make_retrieval_branch(
        ScriptedChatModel(["Almonds."]), everything, checkpointer=InMemorySaver()
    )
    config = thread()
    assert ending(branch.invoke({"messages": messages}, config)) == ("abstained", "no_question")
    assert reply(branch.invoke(user("plum?"), config)) == "Almonds."


@pytest.mark.parametrize(
    ("argument", "value", "error"),
    [
        ("model", 3, TypeError),
        ("retriever", [PLUM], TypeError),
        ("retriever", ScriptedChatModel([]), TypeError),
        ("system_prompt", 3, TypeError),
        ("k", 0, ValueError),
        ("min_score", "0.5", TypeError),
        ("min_score", float("nan"), ValueError),
        ("grade", True, TypeError),
        ("grade", lambda question, document, tenant: True, TypeError),
        ("retriever", lambda query, tenant: [], TypeError),
        ("rerank", "yes", TypeError),
        ("format_document", "{title}", TypeError),
        ("max_passage_chars", 0, ValueError),
        ("max_searches", 0, ValueError),
        ("require_citations", "no", TypeError),
        ("on_abstain", None, TypeError),
        ("trim_history", 5, TypeError),
    ],
)
def test_a_wrong_argument_is_named_at_build(argument, value, error):
    with pytest.raises(error, match=rf"^{argument}\b"):
        make_retrieval_branch(**{"model": None, "retriever": by_name, argument: value})
