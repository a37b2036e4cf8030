"""The readers of queries, verdicts and citations, on what models write and on anything at all."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.documents import Document

from agentpatterns._core.messages.citations import renumbered
from agentpatterns._patterns.retrieval.follow_up import FollowUp
from agentpatterns._patterns.retrieval.prompts import (
    read_query,
    reason_to_withhold,
    says_yes,
    standalone_request,
)

PASSAGES = ["Almonds.", "Read sys.argv[0] first, and Pike v Marsh [2011]."]
FRAGMENTS = [
    *'[](){}`"<>,-:*_ \n1',
    *["[1", "[1,", "[1:", "(note 1 ", "```", "yes ", "no ", "it ", "note ", "i do ", "a[1]", "< "],
]
ANY_TEXT = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=8)).map("".join)
PROSE = st.text("abc XYZ.,\n")
STYLES = ["[{}]", "[ {} ]", "[^{}]", "[1, {}]", "[1][{}]", "[1-{}]", "[1 and {}]", "[Note {}]"]
STYLES += ["[source: {}]", "(note {})", "【{}†source】", "[{}, p. 4]", "`[{}]`", "nuts[{}]"]


def withheld(text, require_citations=False):
    return reason_to_withhold(text, PASSAGES, require_citations=require_citations)


@pytest.mark.parametrize(
    "verdict",
    [
        *["yes", " YES.\n", "**Yes**", '"yes"', "Yes, it names the cake.", "Yes, no doubt."],
        *["Answer: yes", "Relevant: yes", "relevant", "true", '{"relevant": true}'],
        *['```json\n{"binary_score": "yes"}\n```', "```\nyes\n```", "```text\nyes\n```"],
    ],
)
def test_a_clear_yes(verdict):
    assert says_yes(verdict)


@pytest.mark.parametrize(
    "verdict",
    [
        *["", "no", "No. Yes would be wrong.", "not relevant", "irrelevant", "yesterday", "maybe"],
        *["yes/no", "Yes or no", "Yes and no.", "Relevant: no", "**Relevant:** No, it is not"],
        *["Relevant? Not at all", '{"relevant": false}', '{"relevant": false, "yes": 1}'],
        *["Yes or no depends on the cake", '{"relevant": ', "Relevant: 0"],
    ],
)
def test_anything_else_is_no(verdict):
    assert not says_yes(verdict)


@given(ANY_TEXT)
def test_no_verdict_is_yes_without_a_word_for_it(text):
    assert not says_yes(text) or any(w in text.casefold() for w in ("yes", "true", "relevant"))


@given(PROSE, st.sampled_from(STYLES), st.integers(0, 10**6).filter(lambda n: n != 2011), PROSE)
def test_a_citation_passes_only_if_its_passage_was_given(before, style, number, after):
    text = f"{before} {style.format(number)} {after}"
    assert withheld(text, True) == (None if number in (1, 2) else "unknown_citation")


@pytest.mark.parametrize(
    "style", ["[{}]", "[Fuente {}]", "[Quelle: {}]", "【来源{}】", "[स्रोत {}]"]
)
@pytest.mark.parametrize("zero", ["0", "\uff10", "\u0966", "\u0660"])
def test_a_citation_is_read_in_any_language(style, zero):
    two, seven = (style.format(chr(ord(zero) + number)) for number in (2, 7))
    assert (withheld(two, True), withheld(seven, True)) == (None, "unknown_citation")


def test_renumbering_changes_citations_and_nothing_else():
    text = "A [1], b [Source: 2, p. 1], c [1-3], d [9], `x[1]`, argv[1] and 1 more."
    assert renumbered(text, {1: 4, 2: 1, 3: 5}, ["argv[1]", "", ""]) == (
        "A [4], b [Source: 1, p. 1], c [4, 1, 5], d [9], `x[1]`, argv[1] and 1 more."
    )


@given(ANY_TEXT, st.booleans())
def test_any_answer_is_passed_or_withheld_for_a_known_reason(text, required):
    reasons = {None, "not_in_notes", "unknown_citation", *["no_citation"] * required}
    assert withheld(text, required) in reasons


@given(ANY_TEXT)
def test_any_restatement_gives_a_query_or_none(text):
    query = read_query(text, "plum?")
    assert query is None or (query and query == query.strip())


@pytest.mark.parametrize(
    "answer",
    [
        "Use `items[9]`.",
        "```python\nx = [7, 8]\n```",
        "Read sys.argv[0].",
        "The rule is from Pike v Marsh [2011].",
        "It plays [mp3] files since [May 2024], on [Windows 11](https://example.com).",
        "It costs (3) coins [sic].",
        "The notes do not say so, but the equipment is shared with peanuts.",
        "The notes do not specify traces. It does contain almonds.",
        "The notes do not say that it has peanuts [1].",
    ],
)
def test_what_only_looks_like_a_citation_or_a_decline_is_published(answer):
    assert withheld(answer) is None


@pytest.mark.parametrize(
    "answer",
    [
        *["**NOT_IN_NOTES**", r"NOT\_IN\_NOTES", "Sorry. NOT IN NOTES. [1]", "Not in the notes."],
        *["I don't know.", "I don\u2019t know", "Sorry, the notes do not settle that.", " "],
    ],
)
def test_a_decline_in_the_models_own_spelling(answer):
    assert withheld(answer) == "not_in_notes"


@pytest.mark.parametrize(
    "text",
    [
        *["plum cake", ' "plum cake"\n', "`plum cake`", "<query>plum cake</query>"],
        *["Search query: plum cake", "**Standalone question:** plum cake"],
    ],
)
def test_a_query_loses_its_wrapping(text):
    assert read_query(text, "cake?") == "plum cake"


@pytest.mark.parametrize("fragment", FRAGMENTS)
def test_a_megabyte_is_read(fragment):
    """A reader that backtracks would need hours for this, and meet the suite's timeout."""
    text = "[1" + fragment * (1_000_000 // len(fragment)) + " [3]"
    assert withheld(f"[3] {text}") == "unknown_citation"
    assert not says_yes(text)
    assert read_query(text, "plum?") is None


@pytest.mark.parametrize("fragment", ["it ", "it,,,,", " ", "< ", "a"])
def test_a_message_of_a_megabyte_is_read(fragment):
    message = "blondie cake <it" + fragment * (1_000_000 // len(fragment))
    assert not FollowUp(message, "Brownie?", "Brownie.").goes_on_about(Document("Brownie."))
    assert message in standalone_request("User: Hello", message)[-1].text
