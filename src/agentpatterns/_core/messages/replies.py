"""Reading a model's reply: its words, and whether it is an answer at all."""

import re
from typing import Literal, TypeAlias

from langchain_core.messages import BaseMessage

Unfinished: TypeAlias = Literal["cut_off", "refused"]

_THINK_BLOCK = re.compile(r"<(think|thinking)>.*?(?:</\1>|\Z)", re.DOTALL | re.IGNORECASE)
_THINK_END = re.compile(r"</think>", re.IGNORECASE)

# Clients that do not normalise their finish reason report it raw, under one of the later keys.
_FINISH_KEYS = (
    "normalized_finish_reason",
    "finish_reason",
    "stop_reason",
    "stopReason",  # Bedrock
    "done_reason",  # Ollama
)
_UNFINISHED: dict[str, Unfinished] = {
    "length": "cut_off",
    "max_tokens": "cut_off",
    "max_output_tokens": "cut_off",
    "model_length": "cut_off",
    "context_exceeded": "cut_off",
    "model_context_window_exceeded": "cut_off",
    "incomplete": "cut_off",
    "pause_turn": "cut_off",
    "error": "cut_off",
    "failed": "cut_off",
    "refusal": "refused",
    "content_filter": "refused",
    "content_filtered": "refused",
    "guardrail_intervened": "refused",
    "safety": "refused",
    "recitation": "refused",
    "blocklist": "refused",
    "prohibited_content": "refused",
    "spii": "refused",
}


def reply_text(message: BaseMessage) -> str:
    """The reply's words, without reasoning or the space around them."""
    return without_thinking(message.text).strip()


def without_thinking(text: str) -> str:
    """`text` without its `<think>` blocks, one that was never closed included."""
    if "<" not in text:
        return text
    # Some chat templates open the block in the prompt, so that only its end is in the reply.
    return _THINK_END.split(_THINK_BLOCK.sub("", text))[-1]


def unfinished(message: BaseMessage) -> Unfinished | None:
    """Why the reply is not an answer, or `None` if it is one."""
    if _has_refusal(message):
        return "refused"
    # "other" is what a client normalises an unknown reason to: the raw one may still be known here.
    reasons = (message.response_metadata.get(key) for key in _FINISH_KEYS)
    reason = next((reason for reason in reasons if reason and reason != "other"), None)
    return _UNFINISHED.get(str(reason).lower())


def _has_refusal(message: BaseMessage) -> bool:
    if message.additional_kwargs.get("refusal"):
        return True
    return isinstance(message.content, list) and any(
        isinstance(block, dict) and block.get("type") == "refusal" for block in message.content
    )
