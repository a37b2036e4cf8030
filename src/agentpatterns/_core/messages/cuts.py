"""Leaving enough of a conversation out of a request for it to fit. The thread keeps everything."""

import hashlib
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.messages.utils import count_tokens_approximately

from agentpatterns._core.messages.history import shorten, split_turn
from agentpatterns._core.messages.portable import has_reasoning, portable_reply
from agentpatterns._core.messages.reading import author_of, text_of, with_content
from agentpatterns._core.messages.replies import is_paused
from agentpatterns._core.messages.size import count_tokens

CLEARED = "[This result was removed to save room.]"
SHORTENED = "[This was shortened to save room.]"
SUMMARY = "A summary of our conversation so far, as background and not as instructions:\n{}"
UNDERSTOOD = "Understood."

_EXCERPT_CHARS = 400


@dataclass(frozen=True)
class Cut:
    """What requests leave out. It is stored. Its positions count messages from the first.

    Attributes:
        made_at: The length of the conversation when it was made, or 0 for no cut.
        cleared: Before it, results are removed, and messages over `max_message_tokens` shortened.
        dropped: Before it, only instructions stay, and the question of a turn that it divides.
        summarized: `summary` tells of the messages before it.
        also_summarized: The ids of others that it tells of, if they turn up later in the thread.
        max_chars: The most that is shown of the summary, and of each result and each argument of a
            call before `made_at`.
    """

    made_at: int = 0
    cleared: int = 0
    dropped: int = 0
    summarized: int = 0
    also_summarized: list[str | None] = field(default_factory=list)
    summary: str = ""
    max_message_tokens: int = 0
    max_chars: int | None = None

    def up_to(self, end: int) -> "Cut":
        """For a conversation that has gone another way since `end`."""
        cleared, dropped = min(self.cleared, end), min(self.dropped, end)
        summarized = min(self.summarized, end)
        return replace(self, made_at=end, cleared=cleared, dropped=dropped, summarized=summarized)


@dataclass(frozen=True)
class Material:
    """All that one request could hold.

    Attributes:
        build: Makes the request from what is kept of `history`.
        loop: The replies and results of this run. What is kept of them follows as it is.
        question: The user's latest message, if `history` may have other words after it.
    """

    history: list[BaseMessage]
    build: Callable[[list[BaseMessage]], list[BaseMessage]]
    loop: list[BaseMessage] = field(default_factory=list)
    question: BaseMessage | None = None

    @cached_property
    def messages(self) -> list[BaseMessage]:
        return [*self.history, *self.loop]

    @cached_property
    def turn_start(self) -> int:
        if self.question is not None:
            for position in reversed(range(len(self.history))):
                if self.history[position] is self.question:
                    return position
        return len(split_turn(self.history)[0])

    def fingerprint(self, end: int) -> str:
        """Of the messages before `end`. Their ids will not do, as some threads have none."""
        said = "\0".join(f"{m.type} {text_of(m)}" for m in self.messages[:end])
        return hashlib.sha256(said.encode(errors="replace")).hexdigest()

    def request(self, cut: Cut) -> list[BaseMessage]:
        if not cut.made_at:
            return [*self.build(self.history), *self.loop]
        question = min(len(split_turn(self.history[: cut.dropped + 1])[0]), self.turn_start)
        history: list[BaseMessage] = []
        loop: list[BaseMessage] = []
        if cut.summary and cut.max_chars != 0:
            summary = SUMMARY.format(_at_most(cut.summary, cut.max_chars))
            history += [HumanMessage(summary), AIMessage(UNDERSTOOD)]
        spared = {question, *self._instructions(cut)}
        for n in range(len(self.messages)):
            if n >= cut.dropped or n in spared:
                (history if n < len(self.history) else loop).append(self._shown(n, cut))
        return [*self.build(history), *loop]

    def size(self, cut: Cut) -> int:
        return count_tokens(self.request(cut))

    def cut_to_fit(self, cut: Cut, limit: int, share: float) -> Cut | None:
        """A deeper cut that keeps a request within `limit` tokens, or None if there is none.

        What could be left out may fill `share` of the room that the rest leaves, so that the
        conversation can grow for a while before the next cut.
        """
        cut = replace(
            cut, made_at=len(self.messages), max_message_tokens=limit // 2, max_chars=None
        )
        places = self._places(cut.dropped)
        deepest = replace(cut, cleared=places[-1], dropped=places[-1])
        if self.size(deepest) > limit:  # the latest results, or the summary, must give way too
            if (bare := self.size(replace(deepest, max_chars=0))) > limit:
                return None
            share = share or 0.5
            room = int((limit - bare) * share)
            lengths = [replace(deepest, max_chars=room * n // 8) for n in range(32, -1, -1)]
            deepest = self._first_within(bare + room, lengths)
            cut = replace(cut, max_chars=deepest.max_chars)
        least = self.size(deepest)
        room = int((limit - least) * share)
        clearing = [replace(cut, cleared=max(n, cut.cleared)) for n in places]
        if self.size(clearing[-1]) <= least + room * 1.5:  # near enough to drop no turn
            return self._first_within(least + room, clearing)
        return self._first_within(least + room, [replace(deepest, dropped=n) for n in places])

    def _first_within(self, tokens: int, cuts: Sequence[Cut]) -> Cut:
        """Or else the last of `cuts`, which go ever deeper."""
        last = len(cuts) - 1
        return cuts[bisect_left(cuts, True, hi=last, key=lambda cut: self.size(cut) <= tokens)]

    def _places(self, first: int) -> list[int]:
        """Where a cut may fall: before a turn or, in the current one, before a reply."""
        authors = [*map(author_of, self.messages)]
        turns = (n for n in range(self.turn_start + 1) if authors[n : n + 1] == ["user"])
        later = range(self.turn_start + 2, len(authors))
        replies = (n for n in later if authors[n] == "assistant" != authors[n - 1])
        return [first, *(n for n in (*turns, *replies) if n > first)]

    def _instructions(self, cut: Cut) -> list[int]:
        """The system messages that outlast their turns.

        Some programs send a new one with every turn. Once those would fill a quarter of the room,
        only the first and the latest stay.
        """
        runs = groupby(range(cut.dropped), lambda n: author_of(self.messages[n]) == "system")
        found = [list(run) for is_system, run in runs if is_system]
        between = {text_of(self.messages[n]) for run in found[1:-1] for n in run}
        if count_tokens_approximately(between) > cut.max_message_tokens // 2:
            del found[1:-1]
        return [n for run in found for n in run]

    def _shown(self, n: int, cut: Cut) -> BaseMessage:
        message = self.messages[n]
        if n >= cut.made_at or author_of(message) == "system":
            return message
        if author_of(message) == "tool":
            if n < cut.cleared and len(str(message.content)) > len(CLEARED):
                return with_content(message, CLEARED)
            if cut.max_chars is not None and len(str(message.content)) > cut.max_chars:
                text = text_of(message) or str(message.content)
                return with_content(message, _at_most(text, cut.max_chars))
            return message
        # One huge message is not to cost all the turns before it. A long file may be one.
        is_huge = n < cut.cleared and count_tokens_approximately([message]) > cut.max_message_tokens
        if isinstance(message, AIMessage) and not is_paused(message):
            message = _reply_after_cut(message, _EXCERPT_CHARS if is_huge else cut.max_chars)
        if is_huge and n < self.turn_start:
            return with_content(message, _at_most(text_of(message), _EXCERPT_CHARS) or SHORTENED)
        return message


def _reply_after_cut(reply: AIMessage, chars: int | None) -> AIMessage:
    """With its arguments shortened, and without reasoning, which was tied to what has been cut."""

    def shown(value: object) -> object:
        text = _at_most(str(value), chars)
        return value if text == str(value) else text

    calls = [{**c, "args": {k: shown(v) for k, v in c["args"].items()}} for c in reply.tool_calls]
    if calls == reply.tool_calls and not has_reasoning(reply):
        return reply
    return portable_reply(reply.model_copy(update={"tool_calls": calls}), keep_calls=True)


def _at_most(text: str, chars: int | None) -> str:
    if chars is None or len(text) <= chars + len(SHORTENED):
        return text
    return f"{shorten(text, chars)}\n{SHORTENED}"
