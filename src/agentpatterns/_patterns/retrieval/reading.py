"""Reading a model's queries, verdicts and answers. Each reader takes any text, in linear time."""

import re
from collections.abc import Sequence

from agentpatterns._models.structured import read_json

_MAX_QUERY_GROWTH = 500

_QUERY_WRAPPING = re.compile(
    r"</?(?:query|question|message)>|\A\W{0,4}(?:\w{1,12} ){0,2}(?:query|question)\W{0,2}:\**",
    re.IGNORECASE,
)

_YES = re.compile(
    r"""[\W_]*+ (?:(?:answer|verdict|grade|relevant|relevance) [*_\s]*+ [:?] [\W_]*+)?
    (?: (?:yes|true) (?![^\W_]) (?!\s*+ (?:/|or|and) \s*+ (?:no|false)\b)
      | relevant [*_"`]*+ (?:\.|\Z) )""",
    re.IGNORECASE | re.VERBOSE,
)

_MARKER = re.compile(r"NOT IN NOTES|(?i:not\\?[_-]in\\?[_-](?:the\\?[_-])?notes)")
# Small models put the marker into words of their own. A reply that goes on may hold a warning.
_DECLINE = re.compile(
    r"""\b(?: i \s (?:do|can|could) \s? (?:not|n?['\u2019]t) \s (?:know|find|answer|tell)
      | (?:notes?|passages?|documents?|context) \s (?:\w++\s)? (?:do|does) \s? (?:not|n['\u2019]t)
        \s (?:settle|say|answer|cover|specify)
      | not \s in \s (?:the\s)? notes )\b""",
    re.IGNORECASE | re.VERBOSE,
)
_GOES_ON = re.compile(r"[.!?;]\s+\w|\b(?:but|however|though|although)\b", re.IGNORECASE)

# [1], [1, 2], [1-3], [^1], [Source: 1], [1, p. 4], (note 1), and the same in CJK brackets.
_LABEL = r"(?:note|passage|source|doc|document|ref)s?+[\s:#]*+"
_NUMBERS = rf"\d++(?:(?:[\s,;&\u2013-]|and)++(?:{_LABEL})?\d++)*+"
_CITATION = re.compile(
    rf"""[\[\u3010\uff3b] [\s^#]*+ (?:{_LABEL})? ({_NUMBERS})
         (?:[,:\u2020][^\[\]\u3010\u3011]{{0,40}}+)? \s*+ [\]\u3011\uff3d]
      | \( (?:see\s)? {_LABEL} ({_NUMBERS}) \)""",
    re.IGNORECASE | re.VERBOSE,
)
_NUMBER = re.compile(r"\d+")
_CODE = re.compile(r"```.*?```|`[^`\n]++`", re.DOTALL)
_SUBSCRIPT = re.compile(r"(?<!\w)\w++\[\d++\]")


def read_query(text: str, question: str) -> str | None:
    """A restatement of `question` without its label or quotes. `None` if it is empty or rambles."""
    query = _QUERY_WRAPPING.sub("", text).strip().strip("`").strip()
    if query.startswith('"') and query.find('"', 1) == len(query) - 1:
        query = query[1:-1].strip()
    return query if 0 < len(query) <= len(question) + _MAX_QUERY_GROWTH else None


def says_yes(text: str) -> bool:
    """Whether a verdict opens with a clear yes, or is JSON with that one value. Doubt is no."""
    parsed = read_json(text) if text.lstrip().startswith(("{", "```")) else None
    if isinstance(parsed, dict):
        text = str(*parsed.values()) if len(parsed) == 1 else ""
    return bool(_YES.match(text.removeprefix("```text")))


def reason_to_withhold(
    text: str, passages: Sequence[str], *, require_citations: bool
) -> str | None:
    """Why an answer drawn from `passages` may not be published, or `None` if it may."""
    cited = _cited(text, passages)
    only_declines = not cited and _DECLINE.search(text) and not _GOES_ON.search(text)
    if not text.strip() or _MARKER.search(text) or only_declines:
        return "not_in_notes"
    if not cited <= {str(number) for number in range(1, len(passages) + 1)}:
        return "unknown_citation"
    return "no_citation" if require_citations and not cited else None


def _cited(text: str, passages: Sequence[str]) -> set[str]:
    """The numbers that `text` cites. Code, and an `argv[0]` copied from a passage, cite nothing."""
    copied = {subscript for passage in passages for subscript in _SUBSCRIPT.findall(passage)}
    prose = _SUBSCRIPT.sub(lambda found: "" if found[0] in copied else found[0], text)
    groups = _CITATION.findall(_CODE.sub(_unless_citation, prose))
    return {number.lstrip("0") for group in groups for number in _NUMBER.findall("".join(group))}


def _unless_citation(code: re.Match[str]) -> str:
    return code[0] if _CITATION.fullmatch(code[0].strip("`")) else " "
