"""What a route is asked when a message goes to several: the message without the others' parts."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby, pairwise

from langchain_core.messages import BaseMessage, HumanMessage

from agentpatterns._base.stored import WHOLE_MESSAGE
from agentpatterns._core.messages.history import last_user_message
from agentpatterns._core.messages.reading import (
    blocks_of,
    join_contents,
    text_in,
    text_of,
    with_content,
)
from agentpatterns._patterns.router.decision import FALLBACK, Span
from agentpatterns._patterns.router.wording import PAUSES, STOPS, only_joins, points_back


def history_for(
    names: Collection[str], parts: Mapping[str, Sequence[Span]], messages: list[BaseMessage]
) -> list[BaseMessage] | None:
    """The history that the routes `names` are to answer, or `None` if nothing is left out."""
    own = [span for name in names for span in parts[name]]
    # Where a route's words are not known, they may be among those that fitted no route.
    rivals = [name for name in parts if name not in names and (own or name != FALLBACK)]
    others = [span for name in rivals for span in parts[name]]
    asked = last_user_message(messages)
    if asked is None or not others:
        return None
    whole = text_of(asked)
    if not (part := " ".join(filter(None, _remains(whole.strip(), own, others)))):
        return None

    attached = [block for block in blocks_of(asked) if text_in(block) is None]
    shorter = with_content(asked, join_contents([part, attached], ""))
    shorter.response_metadata = {WHOLE_MESSAGE: whole, **shorter.response_metadata}
    shown: list[BaseMessage] = [shorter]
    if own and min(others) < min(own) and points_back(part):
        # Or its "it" would be taken for the last turn's subject.
        shown.insert(0, HumanMessage(whole.strip()[: min(own).start].strip()))
    return [new for old in messages for new in (shown if old is asked else [old])]


def _remains(message: str, own: Sequence[Span], others: Sequence[Span]) -> Iterator[str]:
    """The stretches that are left when the others' parts are cut out. Shared words stay."""
    cuts = list(others)
    for left, right in pairwise(sorted([*own, *others])):
        gap = message[left.end : right.start].lstrip(STOPS)
        if (left not in own or right not in own) and gap and only_joins(gap):
            cuts.append(Span(right.start - len(gap), right.start))

    def is_kept(piece: tuple[int, int]) -> bool:
        return any(s.holds(piece[0]) for s in own) or not any(s.holds(piece[0]) for s in cuts)

    edges = sorted({0, len(message), *(edge for span in (*own, *cuts) for edge in span)})
    for kept, group in groupby(pairwise(edges), is_kept):
        if kept:
            pieces = list(group)
            yield message[pieces[0][0] : pieces[-1][1]].lstrip(STOPS + PAUSES).rstrip(PAUSES)
