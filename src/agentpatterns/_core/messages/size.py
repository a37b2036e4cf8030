"""Estimating the tokens in messages. The length of an encoded file says nothing of them."""

from collections.abc import Iterable

from langchain_core.messages import BaseMessage
from langchain_core.messages.utils import count_tokens_approximately

from agentpatterns._core.messages.reading import Block, is_media, with_content


def count_tokens(messages: Iterable[BaseMessage | str]) -> int:
    """`count_tokens_approximately`, but a file, a sound or a video counts as a picture does."""
    return count_tokens_approximately(map(_with_pictures_for_files, messages))


def _with_pictures_for_files(message: BaseMessage | str) -> BaseMessage | str:
    if isinstance(message, str) or isinstance(message.content, str):
        return message
    return with_content(
        message, [{"type": "image"} if is_encoded(block) else block for block in message.content]
    )


def is_encoded(block: Block) -> bool:
    """Whether it is media, other than a document whose text is in the block."""
    if isinstance(block, str) or not is_media(block) or "text" in block:
        return False
    source = block.get("source")
    return not (isinstance(source, dict) and source.get("type") in ("text", "content"))
