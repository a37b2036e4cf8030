"""A chat model that answers from a recording."""

import copy
import difflib
import json
import os
import re
import threading
import uuid
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable

from agentpatterns._base.errors import MisuseError
from agentpatterns.testing._calls import Json, describe_request, fingerprint
from agentpatterns.testing._recording_file import Call, read_calls

_UNUSED_CALLS_SHOWN = 10


class ReplayMismatchError(MisuseError, AssertionError):
    """A run did not make the requests that were recorded. No error option handles it."""


class ReplayChatModel(BaseChatModel):
    """Answer offline with the replies that a `RecordingChatModel` saved.

    A request is matched by its content: the messages, the bound tools, `tool_choice`,
    `response_format` and `stop`. Order and ids do not matter, so parallel branches replay. Each
    reply is given once, and equal requests get theirs in the order recorded. Text that changes
    between runs, such as today's date in a prompt, must be fixed by the test.

    A request with no reply left raises `ReplayMismatchError`, which shows how it differs from the
    nearest recorded one. In a graph's `messages` stream a reply comes word by word; the model's
    own `stream` yields it whole.

    Args:
        path: The recording.
        model_name: Replay only the calls to this model, from a file that several models share.
            By default one `ReplayChatModel` stands in for them all. Name them where they were
            sent equal requests in parallel, or where a budget prices them.

    Raises:
        FileNotFoundError: Nothing has been recorded at `path`.
        ValueError: The file is damaged, has an unknown version, or has no call to `model_name`.

    Example:
        >>> import pathlib, tempfile
        >>> from agentpatterns.testing import RecordingChatModel, ReplayChatModel, ScriptedChatModel
        >>> folder = tempfile.TemporaryDirectory()
        >>> path = pathlib.Path(folder.name, "hours.json")
        >>> live = RecordingChatModel(ScriptedChatModel(["At seven."]), path)
        >>> _ = live.invoke("When do you open?")
        >>> model = ReplayChatModel(path)
        >>> model.invoke("When do you open?").text
        'At seven.'
        >>> model.assert_all_used()
        >>> folder.cleanup()
    """

    model_name: str | None = None
    """The recorded model's name, or `None` if there are several."""

    _replies: "_Replies"

    def __init__(self, path: str | os.PathLike[str], *, model_name: str | None = None) -> None:
        super().__init__(cache=False)  # a cached answer would leave its recorded reply unused
        calls = dict(enumerate(read_calls(Path(path)), start=1))
        names = {call["model"] for call in calls.values()}
        if model_name is not None:
            if model_name not in names:
                recorded = sorted(filter(None, names))
                raise ValueError(f"model_name={model_name!r} is not in {path}: use {recorded}.")
            calls = {number: call for number, call in calls.items() if call["model"] == model_name}
        self.model_name = names.pop() if len(names) == 1 else model_name
        self._replies = _Replies(Path(path), calls)

    @property
    def _llm_type(self) -> str:
        return "replay"

    def assert_all_used(self) -> None:
        """Raise `ReplayMismatchError` if the run left any recorded reply unused."""
        self._replies.assert_all_used()

    def bind_tools(
        self, tools: Sequence[Any], **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """Make `tools` part of each request."""
        return self.bind(tools=list(tools), **kwargs)

    # There is no `_stream`: LangChain would rebuild the reply from its chunks, and on the way
    # repair the arguments of an invalid tool call.

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        reply = self._replies.take(describe_request(messages, {"stop": stop, **kwargs}))
        if run_manager:
            for chunk in _chunks(reply):
                run_manager.on_llm_new_token(chunk.text, chunk=chunk)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        result = self._generate(messages, stop, **kwargs)
        if run_manager:
            for chunk in _chunks(result.generations[0].message):
                await run_manager.on_llm_new_token(chunk.text, chunk=chunk)
        return result


class _Replies:
    """The calls of one recording, by their number in the file, and which are still unused."""

    def __init__(self, path: Path, calls: dict[int, Call]) -> None:
        self._path = path
        self._calls = calls
        self._lock = threading.Lock()
        self._unused: defaultdict[str, deque[int]] = defaultdict(deque)
        for number, call in calls.items():
            self._unused[fingerprint(call["request"])].append(number)

    def take(self, request: Json) -> AIMessage:
        with self._lock:
            numbers = self._unused.get(fingerprint(request))
            if numbers is None:
                raise ReplayMismatchError(self._explain_change(request))
            if not numbers:
                raise ReplayMismatchError(
                    f"This request was made more often than {self._path} records. Each run "
                    f"needs a new ReplayChatModel.\n{_render(request)}"
                )
            reply = self._calls[numbers.popleft()]["reply"]
        return AIMessage(**{**copy.deepcopy(reply), "id": f"replay-{uuid.uuid4()}"})

    def assert_all_used(self) -> None:
        with self._lock:
            unused = self._unused_numbers()
        if not unused:
            return
        lines = [f"{len(unused)} of {len(self._calls)} replies in {self._path} were not used:"]
        for number in unused[:_UNUSED_CALLS_SHOWN]:
            last_message = self._calls[number]["request"].get("messages", [None])[-1]
            lines.append(f"  call {number}, which answers {last_message!s:.200}")
        raise ReplayMismatchError("\n".join(lines))

    def _unused_numbers(self) -> list[int]:
        return sorted(number for numbers in self._unused.values() for number in numbers)

    def _explain_change(self, request: Json) -> str:
        actual = _render(request)
        candidates = self._unused_numbers() or self._calls
        recorded = {number: _render(self._calls[number]["request"]) for number in candidates}
        if not recorded:
            return f"{self._path} records no calls, but this request was made:\n{actual}"
        words = _words(actual)
        nearest = min(recorded, key=lambda number: _distance(words, _words(recorded[number])))
        diff = difflib.unified_diff(
            recorded[nearest].split("\n"),
            actual.split("\n"),
            fromfile=f"recorded call {nearest}",
            tofile="this request",
            lineterm="",
        )
        headline = f"This request is not in {self._path}. If the change is meant, record again."
        return "\n".join([headline, *diff])


def _render(request: Json) -> str:
    return json.dumps(request, indent=2, sort_keys=True, ensure_ascii=False)


def _words(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w+", text))


def _distance(first: Counter[str], second: Counter[str]) -> int:
    return (first - second).total() + (second - first).total()


def _chunks(reply: BaseMessage) -> Iterator[ChatGenerationChunk]:
    """The reply's text, word by word, and then everything else in it."""
    for word in re.findall(r"\S+\s*|\s+", reply.text):
        yield ChatGenerationChunk(message=AIMessageChunk(content=word, id=reply.id))
    rest = reply.model_dump(exclude={"content", "type"})
    yield ChatGenerationChunk(message=AIMessageChunk(content="", chunk_position="last", **rest))
