"""Showing a guarded reply a sentence at a time, each once the text up to its end has passed.

The checks run in the callbacks of the model call, so the first failure ends that call.
"""

import logging
import re
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from uuid import UUID

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.base import merge_content
from langchain_core.outputs import LLMResult
from langgraph.config import get_stream_writer
from langgraph.errors import GraphInterrupt

from agentpatterns._base.flow import Flow
from agentpatterns._base.scope import configured, current_config, using
from agentpatterns._base.stored import SENTENCES_MEMO
from agentpatterns._core.builder.task_memo import recall, remember
from agentpatterns._core.limits.stop import StopFlag
from agentpatterns._core.limits.visibility import GUARDED_SPEAKING, guarded
from agentpatterns._core.messages.reading import Block, Content, blocks_of, text_in, texts_of
from agentpatterns._core.messages.replies import spoken_text, unfinished
from agentpatterns._core.steps.result import Result
from agentpatterns._langgraph.callbacks import FlowCallback, TokenRequest, hide_refusals
from agentpatterns._streaming.listener import VisibilityTracker, reply_in

logger = logging.getLogger("agentpatterns")

_SENTENCE_END = re.compile(
    r"""[.!?\u2026\u061f\u0964]["'\u201d\u2019)\]*_]{0,4}(?=\s)"""
    r"|[\u3002\uff01\uff1f]|\S(?= {0,4}\n\n)"
)
_LONGEST_END = 8  # characters
# Each check reads the whole text, so a long one must grow by this share before the next.
_LEAST_GROWTH = 0.01


class Verdict(NamedTuple):
    """The text as it may be shown, unless it has problems."""

    text: str
    problems: list[str]


class Released(NamedTuple):
    """More of a message for the user or, if `text` is None, its end."""

    message: str
    text: str | None


@dataclass
class _Draft:
    """One message of the step. `checked` counts characters of its blocks, as they were written."""

    key: str = field(default_factory=lambda: str(uuid.uuid4()))
    content: Content = ""
    tail: str = ""
    checked: int = 0
    shown: str = ""


class SentenceGate(VisibilityTracker):
    """Stands between one run of a step and the user.

    Attributes:
        problems: Those of the first text that failed.
        shown: What the user has seen of each message, by its key.
        keys: The key of each message of the step's result that was shown in full, by its id.
    """

    raise_error = True

    def __init__(self, judge: Callable[[AIMessage], Flow[Verdict]]) -> None:
        super().__init__()
        self.problems: list[str] = []
        self.shown: dict[str, str] = {}
        self.keys: dict[str | None, str] = {}
        self._judge = judge
        self._config = current_config()
        self._stop = StopFlag()
        self._writing: dict[UUID, _Draft] = {}
        self._announced: deque[BaseMessage] = deque()
        self._unpublished: list[list[str]] = []  # the key and text of each call that was shown

    def watch(self, step: Flow[Result]) -> Flow[Result]:
        """Run `step`, and show what passes. What was shown before a pause is not shown again."""
        if earlier := (yield from recall(SENTENCES_MEMO)):
            self.shown, self.keys = dict(earlier["shown"]), dict(earlier["keys"])
            self._unpublished, self.problems = list(earlier["calls"]), list(earlier["problems"])
        try:
            listening = [self, TokenRequest()]
            with guarded(self._announce), configured(callbacks=listening), self._stop.guarding():
                result = yield from step
        except GraphInterrupt:
            yield from self._show_announced()
            memo = {"shown": self.shown, "keys": self.keys, "calls": self._unpublished}
            yield from remember(SENTENCES_MEMO, {**memo, "problems": [*map(str, self.problems)]})
            raise
        self._announced.extend(m for m in result.messages if isinstance(m, AIMessage))
        yield from self._show_announced()
        return result

    @FlowCallback
    def on_chat_model_start(self, *_: Any, run_id: UUID, **kwargs: Any) -> Flow[None]:
        yield from self._show_announced()
        self._raise_if_failed()
        if self.call_visibility(kwargs) == GUARDED_SPEAKING:
            self._writing[run_id] = _Draft()

    @FlowCallback
    def on_tool_start(self, *_: Any, **kwargs: Any) -> Flow[None]:
        super().on_tool_start(**kwargs)
        yield from self._show_announced()
        self._raise_if_failed()

    @FlowCallback
    def on_llm_new_token(
        self, *_: Any, run_id: UUID, chunk: Any = None, **kwargs: Any
    ) -> Flow[None]:
        if (draft := self._writing.get(run_id)) and chunk and (texts := texts_of(chunk.message)):
            draft.content = merge_content(draft.content, chunk.message.content)
            draft.tail = "".join([draft.tail[-_LONGEST_END:], *texts])
            if _SENTENCE_END.search(draft.tail):
                yield from self._show_sentences(draft)
                self._raise_if_failed()

    @FlowCallback
    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> Flow[None]:
        if draft := self._writing.pop(run_id, None):
            reply = reply_in(response)
            if reply and (yield from self._show_rest(draft, reply)):
                self._unpublished.append([draft.key, spoken_text(reply)])

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if draft := self._writing.pop(run_id, None):
            self._write(draft.key, None)

    def _announce(self, message: BaseMessage) -> None:
        node = getattr(current_config().get("callbacks"), "parent_run_id", None)
        if node not in self._in_tools:
            self._announced.append(message)

    def _show_announced(self) -> Flow[None]:
        while self._announced:
            message = self._announced.popleft()
            if message.id in self.keys or not (text := spoken_text(message)):
                continue
            if call := next((call for call in self._unpublished if call[1] == text), None):
                self._unpublished.remove(call)
                self.keys[message.id] = call[0]
            elif (yield from self._show_rest(draft := _Draft(), message)):
                self.keys[message.id] = draft.key

    def _show_rest(self, draft: _Draft, message: BaseMessage) -> Flow[bool]:
        """Show what is left of a message that has ended, and say whether all of it passed."""
        draft.content = message.content
        verdict = None if unfinished(message) else (yield from self._verdict(draft.content))
        if verdict and verdict.problems:
            yield from self._show_sentences(draft)  # those before the one that fails
        has_passed = self._act_on(verdict, draft)
        self._write(draft.key, None)
        return has_passed

    def _show_sentences(self, draft: _Draft) -> Flow[None]:
        message = AIMessage(draft.content)
        for end in _SENTENCE_END.finditer("".join(texts_of(message)), draft.checked):
            if end.end() >= draft.checked * (1 + _LEAST_GROWTH):
                draft.checked = end.end()
                self._act_on((yield from self._verdict([*_opening(message, end.end())])), draft)

    def _verdict(self, content: Content) -> Flow[Verdict | None]:
        if self.problems or not spoken_text(message := AIMessage(content)):
            return None
        try:
            with using(self._config):
                return (yield from self._judge(message))
        except Exception:  # not the model's, so it is left to the check of the whole reply to raise
            logger.debug("A sentence could not be checked, and is held back.", exc_info=True)
            return None

    def _act_on(self, verdict: Verdict | None, draft: _Draft) -> bool:
        if verdict is None or self.problems:
            return False
        if verdict.problems:
            self.problems = verdict.problems
            self._stop.trip("output_checks")
            return False
        # A redaction may reach back into text that has been shown.
        self._write(draft.key, _after_common_start(draft.shown, verdict.text))
        self.shown[draft.key] = draft.shown = verdict.text
        return True

    def _raise_if_failed(self) -> None:
        if self.problems:
            raise self._stop.trip("output_checks")

    def _write(self, key: str, text: str | None) -> None:
        with using(self._config):  # or it would seem to come from inside the step
            get_stream_writer()(Released(key, text))


hide_refusals(SentenceGate)


def say_rest(key: str, shown: str, final: str) -> None:
    """Follow a message that was shown with what `finalize` made of it."""
    is_extended = final.startswith(shown)
    key = key if is_extended else str(uuid.uuid4())
    for text in (final[len(shown) :] if is_extended else final, None):
        get_stream_writer()(Released(key, text))


def _after_common_start(shown: str, text: str) -> str:
    if text.startswith(shown):
        return text[len(shown) :]
    differences = (n for n, (old, new) in enumerate(zip(shown, text, strict=False)) if old != new)
    return text[next(differences, len(text)) :]


def _opening(message: BaseMessage, length: int) -> Iterator[Block]:
    """The blocks that hold the first `length` characters of its text."""
    for block in blocks_of(message):
        if length > 0 and (text := text_in(block)):
            yield text[:length] if isinstance(block, str) else {**block, "text": text[:length]}
            length -= len(text)
