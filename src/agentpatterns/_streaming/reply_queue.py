"""Putting tokens and whole messages in line, so that each message is said once and unbroken."""

import re
from collections import deque
from collections.abc import Hashable, Iterator

from langchain_core.messages import BaseMessage

from agentpatterns._core.messages.replies import spoken_text, unfinished

SEPARATOR = "\n\n"

_THINK_TAGS = ("<think>", "<thinking>")
_CLOSED_THOUGHTS = re.compile(
    r"\A\s*(?:<think(?:ing)?>.*?</think(?:ing)?>\s*)*", re.DOTALL | re.IGNORECASE
)
_LONGEST_TAG = len("</thinking>")


class _Reply:
    """One message, of which `unsaid` has arrived and not yet been passed on."""

    def __init__(self, call: Hashable = None) -> None:
        self.call = call
        self.unsaid: list[str] = []
        self.has_words = False
        self.has_begun = False
        self.is_complete = False
        self._opening = ""  # text that may yet turn out to be a `<think>` block

    def add(self, text: str) -> None:
        if words := text if self.has_words else self._first_words(text):
            self.unsaid.append(words)
            self.has_words = True

    def _first_words(self, text: str) -> str:
        opening = _CLOSED_THOUGHTS.sub("", self._opening + text, count=1)
        start = opening[:_LONGEST_TAG].lower()
        if start.startswith(_THINK_TAGS):  # only the end of it can be the start of a closing tag
            self._opening = _THINK_TAGS[0] + opening.partition(">")[2][-_LONGEST_TAG:]
        elif any(tag.startswith(start) for tag in _THINK_TAGS):
            self._opening = opening
        else:
            return opening
        return ""


class ReplyQueue:
    """Messages that are produced side by side wait for the one that began first."""

    def __init__(self) -> None:
        self.shown: list[list[str]] = [[]]  # the pieces of each message that were passed on
        self._line: deque[_Reply] = deque()
        self._open: dict[Hashable, _Reply] = {}
        self._known: set[Hashable] = set()
        self._unpublished: list[tuple[str | None, str]] = []  # the id and text of streamed replies
        self._last: _Reply | None = None  # the latest that had anything to say

    def token(self, call: Hashable, text: str) -> None:
        self._reply_of(call).add(text)

    def release(self, key: Hashable, text: str | None) -> None:
        """Take checked text as it is. None ends its message, though the same key may add to it."""
        if text is None:
            self.end_call(key, None)
        elif text:
            self._reply_of(key).unsaid.append(text)

    def _reply_of(self, call: Hashable) -> _Reply:
        if call not in self._open:
            self._open[call] = _Reply(call)
            self._line.append(self._open[call])
        return self._open[call]

    def end_call(self, call: Hashable, reply: BaseMessage | None) -> None:
        queued = self._open.pop(call, None)
        if queued:
            queued.is_complete = True
        if reply is None:
            return
        if not (queued and queued.has_words):  # a model that does not stream
            if unfinished(reply):
                return
            self._say(spoken_text(reply))
        self._unpublished.append((reply.id, spoken_text(reply)))

    def publish(self, message: BaseMessage, place: Hashable = None) -> None:
        """Say a message of the conversation, if it is new.

        Under `operator.add` it may have no id, or get one later: then it is known by its `place`.
        """
        is_new = self._known.isdisjoint((message.id, place))
        self.skip(message.id or place)
        if is_new and not self._was_streamed(message):
            self._say(spoken_text(message))

    def skip(self, *keys: Hashable) -> None:
        """Never say the messages that have these ids or places."""
        self._known.update(keys)

    def _was_streamed(self, message: BaseMessage) -> bool:
        """By id, or else by text, as a node may put a model's words in a message of its own."""
        text = spoken_text(message)
        same_id = (entry for entry in self._unpublished if entry[0] == message.id)
        same_text = (entry for entry in self._unpublished if entry[1] == text)
        if match := next(same_id, None) or next(same_text, None):
            self._unpublished.remove(match)
        return match is not None

    def _say(self, text: str) -> None:
        queued = _Reply()
        queued.unsaid, queued.is_complete = [text] if text else [], True
        self._line.append(queued)

    def speak(self, *, to_the_end: bool = False) -> Iterator[str]:
        """Whatever can be passed on now."""
        while self._line:
            first = self._line[0]
            unsaid, first.unsaid = first.unsaid, []
            if unsaid and not first.has_begun:
                if self._last and (first.call is None or first.call != self._last.call):
                    self.shown.append([])
                    yield SEPARATOR
                first.has_begun, self._last = True, first
            for text in unsaid:
                self.shown[-1].append(text)
                yield text
            if not (first.is_complete or to_the_end):
                return
            self._line.popleft()
