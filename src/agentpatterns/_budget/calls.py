"""One metered call, and the tokens that it used."""

import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import LLMResult

from agentpatterns._core.messages.reading import blocks_of, text_in, text_of, type_of
from agentpatterns._core.messages.results import value_text
from agentpatterns._core.messages.size import count_tokens, is_encoded


class Tokens(NamedTuple):
    """`input` includes the cache's reads and writes, and `cache_write` those kept for an hour."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0


class Reply(NamedTuple):
    """What a model sent back, complete or not.

    Attributes:
        iterations: Anthropic's usage for each pass that it made to answer one request.
    """

    content: list[BaseMessage | str]
    usage: Mapping[str, Any] | None = None
    model: str | None = None
    iterations: Sequence[Mapping[str, Any]] = ()

    @property
    def is_from_cache(self) -> bool:
        """Whether LangChain's own cache gave it, so that no provider was asked."""
        return (self.usage or {}).get("total_cost") == 0

    @property
    def has_begun(self) -> bool:
        """Whether the model produced anything before it failed."""
        parts = (getattr(part, "content", part) for part in self.content)
        calls = (getattr(part, "tool_call_chunks", None) for part in self.content)
        return bool(self.usage) or any(parts) or any(calls)


def read_reply(result: LLMResult) -> Reply:
    generations = [generation for batch in result.generations for generation in batch]
    content = [getattr(generation, "message", generation.text) for generation in generations]
    first, extra = next(iter(content), None), result.llm_output or {}
    details = {**extra, **getattr(first, "response_metadata", {})}
    usage = getattr(first, "usage_metadata", None) or extra.get("token_usage")
    raw = details.get("usage")
    iterations = raw.get("iterations") if isinstance(raw, Mapping) else None
    return Reply(
        content, usage, details.get("model_name") or details.get("model"), iterations or ()
    )


@dataclass(eq=False)
class Call:
    """A call of a model or a tool, or the share of a worker that may make several of each.

    Attributes:
        name: The model that was asked for, or the tool.
        id: The id of a tool call, if a model made it.
        prompt: What a model was sent, as messages or text, and `tools` what it was offered.
        streamed: Its tokens so far, which LangChain leaves out of the error of an `invoke`.
    """

    unit: Literal["model_calls", "tool_calls", "share"]
    name: str = ""
    id: str | None = None
    provider: str | None = None
    prompt: Sequence[BaseMessage | str] = ()
    tools: Any = None
    is_in_flight: bool = False
    streamed: list[str] = field(default_factory=list)

    @property
    def is_model(self) -> bool:
        return self.unit == "model_calls"

    @property
    def key(self) -> str:
        """The same for a tool call that runs again after a pause."""
        return f"{self.name}:{self.id or ''}"

    @cached_property
    def claim(self) -> str:
        """Its key in a shared allowance. Keys sort by age."""
        return f"{time.time_ns():020}-{uuid.uuid4().hex[:16]}"

    @cached_property
    def estimated_input(self) -> int:
        tools = [str(self.tools)] if self.tools else []
        return count_tokens([*map(_only_text, self.prompt), *tools])

    def tokens(self, reply: Reply) -> Tokens:
        """The usage as reported, with an estimate for each part that is missing."""
        if reply.is_from_cache:
            return Tokens()
        usage = reply.usage or {}
        input = usage.get("input_tokens") or usage.get("prompt_tokens") or self.estimated_input
        output = usage.get("output_tokens") or usage.get("completion_tokens") or 0
        rest = (usage.get("total_tokens") or 0) - input  # some count reasoning in the total alone
        is_reported = output > 0 or rest >= 0
        output = max(output, rest) if is_reported else count_tokens(reply.content)
        parts = [Tokens(input, output, *_cached(usage)), *self._compactions(reply)]
        return Tokens(*map(sum, zip(*parts, strict=True)))

    def _compactions(self, reply: Reply) -> list[Tokens]:
        """Anthropic bills for summarising a long request, but leaves that out of its totals."""
        if reply.iterations:
            return [_iteration(i) for i in reply.iterations if i.get("type") == "compaction"]
        return [  # LangChain drops the iterations of a stream
            Tokens(self.estimated_input, count_tokens([block.get("content") or ""]))
            for message in reply.content
            for block in (() if isinstance(message, str) else blocks_of(message))
            if isinstance(block, dict) and type_of(block) == "compaction"
        ]


def _only_text(message: BaseMessage | str) -> BaseMessage | str:
    """The length of an encoded file or signature says nothing of its tokens."""
    if isinstance(message, str) or isinstance(message.content, str):
        return message
    if isinstance(message, AIMessage):
        return AIMessage(text_of(message), tool_calls=message.tool_calls)
    legible = (block for block in message.content if not is_encoded(block))
    return "\n".join(text_in(block) or value_text(block) for block in legible)


def _cached(usage: Mapping[str, Any]) -> tuple[int, int, int]:
    details = usage.get("input_token_details") or {}

    def count(kind: str) -> int:  # OpenAI's keys may begin with a service tier
        return sum(tokens or 0 for key, tokens in details.items() if key.endswith(kind))

    for_an_hour = count("ephemeral_1h_input_tokens")
    written = max(count("cache_creation"), count("ephemeral_5m_input_tokens") + for_an_hour)
    return count("cache_read"), written, for_an_hour


def _iteration(usage: Mapping[str, Any]) -> Tokens:
    fresh, output, read, written = (
        usage.get(f"{kind}_tokens") or 0
        for kind in ("input", "output", "cache_read_input", "cache_creation_input")
    )
    return Tokens(fresh + read + written, output, read, written)
