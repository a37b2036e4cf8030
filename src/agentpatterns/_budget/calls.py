"""One metered call, and the tokens that it used."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from langchain_core.messages import BaseMessage
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.outputs import LLMResult


class Tokens(NamedTuple):
    input: int = 0
    output: int = 0


@dataclass(eq=False)
class Call:
    """A call of a model or a tool.

    Attributes:
        name: The model that was asked for, or the tool.
        id: The id of a tool call, if a model made it.
        prompt: What a model was sent, as messages or text, and `tools` what it was offered.
        charged: The tokens that the meters have counted for it so far.
    """

    unit: Literal["model_calls", "tool_calls"]
    name: str
    id: str | None = None
    prompt: Sequence[BaseMessage | str] = ()
    tools: Any = None
    charged: Tokens = field(default_factory=Tokens)
    is_in_flight: bool = False

    @property
    def is_model(self) -> bool:
        return self.unit == "model_calls"

    @property
    def key(self) -> str:
        """The same for a tool call that runs again after a pause."""
        return f"{self.name}:{self.id or ''}"

    def tokens(self, usage: Mapping[str, Any] | None, reply: Sequence[BaseMessage | str]) -> Tokens:
        """The usage as reported, with an estimate for each side that is missing."""
        usage = usage or {}
        input = usage.get("input_tokens") or usage.get("prompt_tokens")
        input = input or _estimate([*self.prompt, *([str(self.tools)] if self.tools else [])])
        output = usage.get("output_tokens") or usage.get("completion_tokens") or 0
        rest = (usage.get("total_tokens") or 0) - input  # some count reasoning in the total alone
        is_reported = output > 0 or rest >= 0
        return Tokens(input, max(output, rest) if is_reported else _estimate(reply))


class Reply(NamedTuple):
    """What a model sent back, complete or not."""

    content: list[BaseMessage | str]
    usage: Mapping[str, Any] | None = None
    model: str | None = None


def read_reply(result: LLMResult) -> Reply:
    generations = [generation for batch in result.generations for generation in batch]
    content = [getattr(generation, "message", generation.text) for generation in generations]
    first, extra = next(iter(content), None), result.llm_output or {}
    details = {**extra, **getattr(first, "response_metadata", {})}
    usage = getattr(first, "usage_metadata", None) or extra.get("token_usage")
    return Reply(content, usage, details.get("model_name") or details.get("model"))


def has_begun(reply: Reply) -> bool:
    """Whether the model produced anything before it failed."""
    parts = (getattr(part, "content", part) for part in reply.content)
    calls = (getattr(part, "tool_call_chunks", None) for part in reply.content)
    return bool(reply.usage) or any(parts) or any(calls)


def _estimate(content: Sequence[BaseMessage | str]) -> int:
    return count_tokens_approximately(content)
