"""Citations in a reply, where `[n]` stands for the nth passage: reading and renumbering them."""

import re
from collections.abc import Iterator, Mapping, Sequence

_OPEN, _CLOSE = r"\[\u3010\uff3b", r"\]\u3011\uff3d"
_LABEL = r"(?:note|passage|source|doc|document|ref)s?+[\s:#]*+"
# One word in any language. With ASCII letters alone it needs a gap, so that [mp3] cites nothing.
_ANY_LABEL = rf"(?![a-z]++\d)(?:[a-z]|[^\x00-\x7f\d\s{_OPEN}{_CLOSE}]){{2,20}}+[\s:#]*+"
_NUMBERS = rf"\d++(?:(?:[\s,;&\u2013\u3001\uff0c\u060c-]|and)++(?:{_LABEL})?\d++)*+"

# [1], [1, 2], [1-3], [^1], [Source: 1], [Fuente 1], [1, p. 4], (note 1), and in CJK brackets.
# Neither a date such as [May 2024] nor a link such as [Windows 11](url) has a label.
_CITATION = re.compile(
    rf"""[{_OPEN}] [\s^#]*+ (?:{_LABEL} | {_ANY_LABEL} (?!\d{{3}}|\d++\]\())?
        (?P<bracketed>{_NUMBERS}) (?:[,:\u2020][^{_OPEN}{_CLOSE}]{{0,40}}+)? \s*+ [{_CLOSE}]
    | \( (?:see\s)? {_LABEL} (?P<in_parentheses>{_NUMBERS}) \)""",
    re.IGNORECASE | re.VERBOSE,
)
_CODE = re.compile(r"```.*?```|`[^`\n]++`", re.DOTALL)
_SUBSCRIPT = re.compile(r"(?<!\w)\w++\[\d++\]")
_NUMBER_OR_RANGE = re.compile(r"(\d{1,9})(?:\s*+[\u2013-]\s*+(\d{1,9}))?")


def cited(text: str, passages: Sequence[str] = ()) -> set[int]:
    """The numbers that `text` cites, in any script's digits. Of a range it gives the two ends."""
    return {n for start, end in _lists(text, passages) for n in _numbers(text[start:end])}


def renumbered(text: str, numbers: Mapping[int, int], passages: Sequence[str] = ()) -> str:
    """`text` with each citation changed as `numbers` says. A number that it lacks stays."""

    def changed(found: re.Match[str]) -> str:
        old = range(int(found[1]), int(found[2] or found[1]) + 1)
        if not (old and all(number in numbers for number in old)):
            return found[0]
        new = [numbers[number] for number in old]
        return found[0] if new == list(old) else ", ".join(map(str, new))

    pieces, done = [], 0
    for start, end in _lists(text, passages):
        pieces += [text[done:start], _NUMBER_OR_RANGE.sub(changed, text[start:end])]
        done = end
    return "".join([*pieces, text[done:]])


def _lists(text: str, passages: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Where each citation's numbers are.

    Code cites nothing, and nor does what was copied from a passage: `argv[1]`, or a bracket whose
    number is no passage's, such as the year in "Pike v Marsh [2011]".
    """
    subscripts = {found for passage in passages for found in _SUBSCRIPT.findall(passage)}
    brackets = {c[0] for p in passages for c in _CITATION.finditer(_SUBSCRIPT.sub("", p))}
    given = set(range(1, len(passages) + 1))
    prose = _SUBSCRIPT.sub(lambda s: " " * len(s[0]) if s[0] in subscripts else s[0], text)
    for found in _CITATION.finditer(_CODE.sub(_blank_unless_citation, prose)):
        group = "bracketed" if found["bracketed"] else "in_parentheses"
        if found[0] not in brackets or _numbers(found[group]) <= given:
            yield found.span(group)


def _numbers(listed: str) -> set[int]:
    return {int(end) for ends in _NUMBER_OR_RANGE.findall(listed) for end in ends if end}


def _blank_unless_citation(code: re.Match[str]) -> str:
    return code[0] if _CITATION.fullmatch(code[0].strip("`")) else " " * len(code[0])
