"""A chat model that follows a script, whole or in chunks."""

import asyncio
import json
import re
import threading
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any, Literal, NamedTuple, TypeAlias

from langchain_core.exceptions import ModelInvalidRequestError
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    InvalidToolCall,
    UsageMetadata,
)
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field, PrivateAttr

from agentpatterns._base.errors import MisuseError
from agentpatterns._core.messages.replies import unfinished
from agentpatterns._core.messages.size import count_tokens
from agentpatterns.testing._provider_rules import ThinkingLedger, request_problems

Reply: TypeAlias = str | AIMessage | list[Any] | BaseException | Callable[[list[BaseMessage]], Any]
Usage: TypeAlias = Literal["estimate"] | tuple[int, int] | Mapping[str, Any] | None

_GENERATED_ID = "call_scripted_"
_FINISH_KEYS = ("normalized_finish_reason", "finish_reason", "stop_reason")
_END: Any = object()

_WORD = re.compile(r"\s*\S+\s*|\s+")


class ScriptExhaustedError(MisuseError, AssertionError):
    """A `ScriptedChatModel` got more requests than it has replies. No error option hides it."""


def tool_call(name: str, /, **args: Any) -> AIMessage:
    """A scripted reply that calls one tool.

    The call gets a new id each time that the reply is used. Put several in a list, with text if
    you like, to make them one reply.

    Args:
        name: The tool's name.
        **args: Its arguments.

    Example:
        >>> both = ["Checking.", tool_call("price", item="rye"), tool_call("stock", item="rye")]
        >>> reply = ScriptedChatModel([both]).invoke("Can I have a rye loaf?")
        >>> reply.text, [call["name"] for call in reply.tool_calls]
        ('Checking.', ['price', 'stock'])
    """
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": _new_call_id()}])


class _Turn(NamedTuple):
    messages: list[BaseMessage]
    tools: list[str]
    reply: Reply


class _Script:
    """The replies and the record, which a model shares with its bindings and copies."""

    def __init__(self, replies: Iterator[Reply]) -> None:
        self.replies = replies
        self.requests: list[list[BaseMessage]] = []
        self.bound_tools: list[list[str]] = []
        self.call_ids: set[str | None] = set()
        self.thinking = ThinkingLedger()
        self.lock = threading.Lock()


class ScriptedChatModel(BaseChatModel):
    """A chat model for tests: it gives your replies in order and records what it was asked.

    It binds tools, streams word by word, reports usage and may be shared between threads and
    tasks. Requests made at the same moment take replies in order of arrival, so answer parallel
    branches with a function.

    A reply is one of:

    - a `str`, or an `AIMessage`, which is copied and given a new id;
    - an exception, which is raised;
    - a list of parts that make one message: text, content blocks and `tool_call(...)`s. An
      exception among them is raised after the others have streamed;
    - a function from the request's messages to a reply.

    When streamed, an invalid tool call stays invalid, unless its reply is marked as cut off: then
    LangChain repairs the arguments, as it does with a real provider.

    Args:
        replies: Any iterable of replies, read as needed, or one function that answers everything.
        strict: Raise `ModelInvalidRequestError` for a request that real providers reject: unpaired
            tool calls and results, or any with no tools bound; a late system message; an empty user
            message; a last message from the assistant; a bad name; a signed thinking block that
            comes back in another context; a forced `tool_choice`; a `temperature`.
        usage: `"estimate"` counts tokens roughly. `(input_tokens, output_tokens)` or a
            `usage_metadata` dict fixes them, and `None` reports none. A reply's own usage wins.
        latency: Seconds to wait before each reply.
        model_name: The name reported to callbacks and in `response_metadata`.

    Raises:
        ScriptExhaustedError: On a request for which no reply is left.

    Example:
        >>> model = ScriptedChatModel(["We open at 7.", lambda messages: messages[-1].text.upper()])
        >>> model.invoke("When do you open?").text
        'We open at 7.'
        >>> model.invoke("thanks").text
        'THANKS'
        >>> [request[-1].text for request in model.requests]
        ['When do you open?', 'thanks']
    """

    strict: bool = True
    usage: Usage = "estimate"
    latency: float = Field(default=0, ge=0)
    model_name: str = "scripted"
    _script: _Script = PrivateAttr()

    def __init__(
        self,
        replies: Iterable[Reply] | Callable[[list[BaseMessage]], Reply],
        *,
        strict: bool = True,
        usage: Usage = "estimate",
        latency: float = 0,
        model_name: str = "scripted",
        **kwargs: Any,
    ) -> None:
        if isinstance(replies, str | BaseMessage | BaseException):
            replies = [replies]
        kwargs.update(strict=strict, usage=usage, latency=latency, model_name=model_name)
        kwargs.setdefault("cache", False)  # a global cache would answer in place of the script
        super().__init__(**kwargs)
        self._script = _Script(repeat(replies) if callable(replies) else iter(replies))

    @property
    def requests(self) -> list[list[BaseMessage]]:
        """The messages of each request so far, rejected requests included."""
        return self._script.requests

    @property
    def bound_tools(self) -> list[list[str]]:
        """The names of the tools that came with each request."""
        return self._script.bound_tools

    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: str | None = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """Bind tools. The binding shares this model's script and record."""
        # The choice that with_structured_output() forces is not the caller's doing.
        if tool_choice and "ls_structured_output_format" not in kwargs:
            kwargs["tool_choice"] = tool_choice
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **kwargs)

    @property
    def _llm_type(self) -> str:
        return "scripted"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model_name": self.model_name}

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        turn = self._take_turn(messages, kwargs)
        if self.latency:
            time.sleep(self.latency)
        return self._result(turn)

    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        turn = self._take_turn(messages, kwargs)
        await asyncio.sleep(self.latency)
        return self._result(turn)

    def _stream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        turn = self._take_turn(messages, kwargs)
        if self.latency:
            time.sleep(self.latency)
        yield from self._chunks(turn)

    async def _astream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        turn = self._take_turn(messages, kwargs)
        await asyncio.sleep(self.latency)
        for chunk in self._chunks(turn):
            yield chunk

    def _take_turn(self, messages: list[BaseMessage], options: Mapping[str, Any]) -> _Turn:
        script = self._script
        tools = [_tool_name(tool) for tool in options.get("tools") or ()]
        with script.lock:
            script.requests.append(list(messages))
            script.bound_tools.append(tools)
            if self.strict:
                problems = request_problems(messages, tools, options)
                problems += script.thinking.problems(messages, tools)
                if problems:
                    raise ModelInvalidRequestError(
                        f"A provider would reject this request: {'; '.join(problems)}."
                    )
            reply = next(script.replies, _END)
            if reply is _END:
                last = messages[-1].text[:200] if messages else ""
                raise ScriptExhaustedError(
                    f"ScriptedChatModel {self.model_name!r} has no reply left for request "
                    f"{len(script.requests)}, which ends with {last!r}."
                )
        return _Turn(messages, tools, reply)

    def _result(self, turn: _Turn) -> ChatResult:
        message, error = self._answer(turn)
        if error is not None:
            raise error
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _chunks(self, turn: _Turn) -> Iterator[ChatGenerationChunk]:
        message, error = self._answer(turn)
        for chunk in reply_chunks(message):
            if error is not None and chunk.chunk_position == "last":
                raise error
            yield ChatGenerationChunk(message=chunk)

    def _answer(self, turn: _Turn) -> tuple[AIMessage, BaseException | None]:
        """The message to send, and the error that breaks it off."""
        reply = turn.reply
        while not isinstance(reply, str) and callable(reply):  # `message.text` is both
            reply = reply(turn.messages)
        parts = reply if isinstance(reply, list) else [reply]
        error = next((part for part in parts if isinstance(part, BaseException)), None)
        message = _join([part for part in parts if not isinstance(part, BaseException)])

        metadata = message.response_metadata
        metadata.setdefault("model_name", self.model_name)
        if not any(key in metadata for key in _FINISH_KEYS):
            calls_tools = message.tool_calls or message.invalid_tool_calls
            metadata["finish_reason"] = "tool_calls" if calls_tools else "stop"
        message.usage_metadata = message.usage_metadata or self._usage(turn.messages, message)
        with self._script.lock:
            _renew_call_ids(message, turn.messages, self._script.call_ids)
            self._script.thinking.record(message, turn.messages, turn.tools)
        return message, error

    def _usage(self, messages: list[BaseMessage], reply: AIMessage) -> UsageMetadata | None:
        if self.usage is None:
            return None
        if self.usage == "estimate":
            return _tokens(count_tokens(messages), count_tokens([reply]))
        if isinstance(self.usage, tuple):
            return _tokens(*self.usage)
        return _tokens(**self.usage)


def _tokens(input_tokens: int = 0, output_tokens: int = 0, **more: Any) -> UsageMetadata:
    usage = UsageMetadata(
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        total_tokens=input_tokens + output_tokens,
    )
    return {**usage, **more}  # type: ignore[typeddict-item]


def _join(parts: list[Any]) -> AIMessage:
    """One new message made of text, content blocks and messages."""
    if len(parts) == 1 and isinstance(parts[0], AIMessage):
        return parts[0].model_copy(update={"id": None}, deep=True)
    joined = AIMessage("")
    content: list[Any] = []
    for part in parts:
        if isinstance(part, str):
            content.append(part)
        elif isinstance(part, dict):
            content.append(dict(part))
        elif isinstance(part, AIMessage):
            copy = part.model_copy(deep=True)
            content += [copy.content] if isinstance(copy.content, str) else copy.content
            joined.tool_calls += copy.tool_calls
            joined.invalid_tool_calls += copy.invalid_tool_calls
            joined.response_metadata |= copy.response_metadata
        else:
            raise MisuseError(
                "A scripted reply must be a str, an AIMessage, an exception, a list of parts or a "
                f"sync function that returns one of these, not {part!r}."
            )
    only_text = all(isinstance(piece, str) for piece in content)
    joined.content = "".join(content) if only_text else [piece for piece in content if piece]
    return joined


def _renew_call_ids(reply: AIMessage, request: list[BaseMessage], used: set[str | None]) -> None:
    """Replace ids made by `tool_call` that were used before. Ids written by hand are kept."""
    generated = [call for call in reply.tool_calls if (call["id"] or "").startswith(_GENERATED_ID)]
    if generated:
        used.update([vars(m).get("tool_call_id") for m in request])  # `isinstance` is slow on them
    for call in generated:
        if call["id"] in used:
            call["id"] = _new_call_id()
        used.add(call["id"])


def _new_call_id() -> str:
    return _GENERATED_ID + uuid.uuid4().hex[:16]


def _tool_name(tool: Mapping[str, Any]) -> str:
    """A provider's built-in tool may have only a type."""
    return str(tool.get("function", tool).get("name") or tool.get("type"))


def reply_chunks(reply: AIMessage) -> Iterator[AIMessageChunk]:
    """Words, then tool calls, then one last chunk with the metadata and usage."""
    for content in _content_pieces(reply):
        yield AIMessageChunk(content=content)

    calls = [(call["name"], call["id"], json.dumps(call["args"])) for call in reply.tool_calls]
    invalid = [(c["name"], c["id"], _invalid_args(c, reply)) for c in reply.invalid_tool_calls]
    for index, (name, call_id, args) in enumerate([*calls, *invalid]):
        for piece in (
            tool_call_chunk(name=name, id=call_id, args="", index=index),
            tool_call_chunk(args=args, index=index),
        ):
            yield AIMessageChunk(content=reply.content[:0], tool_call_chunks=[piece])

    yield AIMessageChunk(
        content=reply.content[:0],
        additional_kwargs={k: v for k, v in reply.additional_kwargs.items() if k != "tool_calls"},
        response_metadata=reply.response_metadata,
        usage_metadata=reply.usage_metadata,
        chunk_position="last",
    )


def _content_pieces(reply: AIMessage) -> Iterator[str | list[str | dict[str, Any]]]:
    if isinstance(reply.content, str):
        yield from _WORD.findall(reply.content)
        return
    for index, part in enumerate(reply.content):
        block = {"type": "text", "text": part} if isinstance(part, str) else part
        words = _WORD.findall(block["text"]) if block.get("type") == "text" else []
        if len(words) < 2:
            yield [block]
            continue
        # Blocks with one index are joined again by whoever adds up the chunks.
        yield [{**block, "text": words[0], "index": index}]
        for word in words[1:]:
            yield [{"type": "text", "text": word, "index": index}]


def _invalid_args(call: InvalidToolCall, reply: AIMessage) -> str:
    """Arguments that keep the call invalid once the chunks are added up.

    LangChain repairs any streamed text that starts like a JSON object, so such text is quoted.
    A cut-off reply is left to be repaired, as tests must be able to meet that danger.
    """
    args = call["args"] or ""
    repairable = not args or args.lstrip().startswith("{")
    return json.dumps(args) if repairable and unfinished(reply) != "cut_off" else args
