import re

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from agentpatterns import checks

WORDS = st.lists(st.text("abcß", min_size=1, max_size=3), min_size=1, max_size=6)
SPACES = st.text(" \t\n\u00a0", min_size=1, max_size=20)


@pytest.mark.parametrize(
    ("phrase", "text"),
    [
        ("refund", "REFUND!"),
        ("refund", "a _refund_"),
        ("refund", "refunds, or one refund"),
        ("refund", "re\u200bfu\u00adnd"),
        ("refund", "\uff52\uff45\uff46\uff55\uff4e\uff44"),
        ("refund", "Refund™"),
        (" money  back ", "money\r\n\tback"),
        ("money back", "a money-back promise"),
        ("money back", "money **back**"),
        ("nut-free", "it is nut free"),
        ("can't", "we can\u2019t"),
        ("café", "CAFE\u0301"),
        ("$5", "only$5."),
        ("c++", "in C++, yes"),
        ("退款", "我们会退款给你"),
        ("교환", "교환이 가능합니다"),
        ("refund", "\u2764\ufe0frefund\u00b2"),
        ("refund", "re**fund**"),
        ("refund", "R E F U N D"),
        ("refund", r'{"a": "So:\nrefund"}'),
        ("refund", r'{"a": "\u0072efund"}'),
        ("money back", "money&nbsp;back"),
        ("money back", "money\u2014back"),
        ("money back", "> money\n> back"),
        ("nut free", r"nut\-free"),
        ("indirim", "\u0130ND\u0130R\u0130M"),
        ("f\u0131st\u0131k", "FISTIK"),
        ("έκπτωση", "ΕΚΠΤΩΣΗ"),
        ("خصم", "والخصم"),
        ("החזר", "וההחזר"),
        ("20%", "20 %"),
        ("5 €", "5€"),
    ],
)
def test_a_phrase_is_found_however_it_is_typed(phrase, text):
    assert checks.forbid(phrase)(text, {}) == [f'Do not say "{phrase}".']


@pytest.mark.parametrize(
    ("phrase", "text"),
    [
        ("refund", "non-refundable"),
        ("refund", "prefund"),
        ("money back", "Bring money. Back at six."),
        ("a part", "apart"),
        ("$5", "$50"),
        ("a.c", "abc"),
        ("काम", "कामी"),
        ("환부", "환불"),
        ("us", "the U.S."),
        ("año", "ano"),
    ],
)
def test_part_of_a_word_is_not_the_phrase(phrase, text):
    assert checks.forbid(phrase)(text, {}) is None


def test_a_compiled_pattern_keeps_its_own_flags():
    check = checks.forbid(re.compile(r"Rs \d+"))

    assert check("Rs 50 back", {}) == ["Leave out the text that matches a forbidden pattern."]
    assert check("rs 50 back", {}) is None


@pytest.mark.parametrize("text", ["Rs\u00a050", "Rs **50**", "Rs \n 50", r'"Rs \u00350"'])
def test_a_pattern_is_also_searched_for_in_what_a_reader_sees(text):
    assert checks.forbid(re.compile(r"Rs \d+"))(text, {})


@given(WORDS, WORDS, SPACES)
def test_a_phrase_is_found_exactly_when_its_words_are_in_a_row(phrase, text, space):
    assume(not re.search(r"\b\w \w \w \w\b", " ".join(text)))  # that would spell out a word
    expected = f" {' '.join(phrase)} ".casefold() in f" {' '.join(text)} ".casefold()

    assert bool(checks.forbid(" ".join(phrase))(space.join(text).upper(), {})) == expected


@given(st.text(), st.text(), st.text())
def test_any_phrase_is_found_amid_any_text(before, phrase, after):
    assert checks.forbid(f"x{phrase}")(f"{before} x{phrase} {after}", {})


@pytest.mark.parametrize("filler", [" ", "-", "money ", "money-", "xmoney back", "\u0315\u0300"])
def test_a_megabyte_is_searched_to_its_end(filler):
    text = "money" + filler * (1_000_000 // len(filler)) + "x"
    check = checks.forbid("money back")

    assert check(text, {}) is None
    assert check(f"{text} money back", {})


@pytest.mark.parametrize("items", [(), (" ",), (["refund"],), (re.compile(b"x"),)])
def test_wrong_arguments_fail_at_build(items):
    with pytest.raises((TypeError, ValueError), match=r"forbid\(\)"):
        checks.forbid(*items)
