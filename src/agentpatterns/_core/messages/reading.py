"""Who wrote a message and what it says, whichever form its content has.

Content is a string, a provider's own blocks or LangChain's standard blocks. `message.text` runs
blocks together and misses some providers' text, and `message.content_blocks` converts every block
to find it, so the rest of the library reads messages with these functions.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    FunctionMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)

from agentpatterns._langgraph.messages import MessageT, copied

Author: TypeAlias = Literal["user", "assistant", "system", "tool"]
Block: TypeAlias = str | dict[str, Any]
Content: TypeAlias = str | list[Block]

_AUTHOR_OF_ROLE: dict[str, Author] = {
    "assistant": "assistant",
    "ai": "assistant",
    "model": "assistant",
    "system": "system",
    "developer": "system",
}
_TEXT_BLOCKS = ("text", "input_text", "output_text")
_MEDIA_BLOCKS = frozenset(
    {"image", "audio", "video", "file", "text-plain"}  # LangChain's
    | {"image_url", "input_audio", "input_image", "input_file", "document", "media"}
)
# Where a media block points to its data, and what else it may say of that.
_MEDIA_LINKS = frozenset({"url", "file_id", "file_url", "file_uri", "image_url", "data", "text"})
_MEDIA_KEYS = (
    _MEDIA_LINKS
    | {"type", "id", "index", "extras", "mime_type", "filename", "detail"}
    | {"metadata", "video_metadata", "media_resolution", "cache_control"}
)


def author_of(message: BaseMessage) -> Author | None:
    """Whose message a model takes it for. One that only edits a thread has no author."""
    if isinstance(message, HumanMessage):
        return "user"
    if isinstance(message, AIMessage):
        return "assistant"
    if isinstance(message, ToolMessage | FunctionMessage):
        return "tool"
    if isinstance(message, SystemMessage):
        return "system"
    if isinstance(message, ChatMessage):
        return _AUTHOR_OF_ROLE.get(message.role.lower(), "user")
    return None


def blocks_of(message: BaseMessage) -> Sequence[Block]:
    """The content as a list, in which a string is a block of text."""
    return [message.content] if isinstance(message.content, str) else message.content


def text_in(block: Block) -> str | None:
    """The text of a block, or `None` if it is a block of another kind."""
    if isinstance(block, str):
        return block
    text = block.get("text")
    return text if isinstance(text, str) and type_of(block) in _TEXT_BLOCKS else None


def texts_of(message: BaseMessage) -> list[str]:
    """The text of each block that has some."""
    return [text for block in blocks_of(message) if (text := text_in(block))]


def text_of(message: BaseMessage) -> str:
    """All of a message's text.

    A user's or a tool's blocks are separate things, so each gets a line. A model's are pieces of
    one text, which providers split in mid-sentence to attach a citation.
    """
    if isinstance(message.content, str):
        return message.content
    if author_of(message) != "assistant":
        return "\n".join(texts_of(message))
    return "\n\n".join(text for _, text in phases_of(message))


def phases_of(reply: BaseMessage) -> list[tuple[str | None, str]]:
    """A reply's text in parts, which OpenAI labels `commentary` or `final_answer`."""
    phases: list[tuple[str | None, list[str]]] = []
    for block in blocks_of(reply):
        if text := text_in(block):
            phase = phase_of(block)
            if not phases or phase not in (None, phases[-1][0]):
                phases.append((phase, []))
            phases[-1][1].append(text)
    return [(phase, "".join(texts)) for phase, texts in phases]


def phase_of(block: Block) -> str | None:
    if isinstance(block, str):
        return None
    return block.get("phase") or (block.get("extras") or {}).get("phase")


def type_of(block: Block) -> str:
    """A block's type. One of Bedrock's has a single key in its place."""
    if isinstance(block, str):
        return "text"
    if "type" in block:
        return str(block["type"])
    return str(next(iter(block))) if len(block) == 1 else ""


def is_media(block: Block) -> bool:
    """Whether it is a picture, a sound or a file. A record whose `type` is "file" is not."""
    if isinstance(block, str) or (kind := type_of(block)) not in _MEDIA_BLOCKS:
        return False
    if any(key in block for key in ("base64", "file_data", "source_type")):
        return True
    if isinstance(block.get("source") or block.get(kind), dict):  # a provider's own form
        return True
    return block.keys() <= _MEDIA_KEYS and not _MEDIA_LINKS.isdisjoint(block)


def media_of(message: BaseMessage) -> list[dict[str, Any]]:
    return [block for block in blocks_of(message) if isinstance(block, dict) and is_media(block)]


def is_blank(message: BaseMessage) -> bool:
    if isinstance(content := message.content, str):
        return not content.strip()
    texts = map(text_in, content)
    return all(text is not None and not text.strip() for text in texts)


def with_text(message: MessageT, text: str) -> MessageT:
    """A copy that says `text`. Its other blocks stay."""
    others = [block for block in blocks_of(message) if text_in(block) is None]
    return with_content(message, join_contents([others, text], ""))


def with_each_text(message: MessageT, change: Callable[[str], str]) -> MessageT:
    """A copy with the text of each block changed."""

    def changed(block: Block) -> Block:
        if isinstance(block, str):
            return change(block)
        return {**block, "text": change(text)} if (text := text_in(block)) else block

    content = message.content
    return with_content(
        message, change(content) if isinstance(content, str) else [*map(changed, content)]
    )


def with_content(message: MessageT, content: Content) -> MessageT:
    """A copy with this content, which clients will read as what it is."""
    metadata = message.response_metadata
    if isinstance(content, str) and "output_version" in metadata:  # which promises blocks
        metadata = {key: value for key, value in metadata.items() if key != "output_version"}
    return copied(message, content=content, response_metadata=metadata)


def join_contents(contents: Sequence[Content], separator: str) -> Content:
    """Plain text if that is all there is, else blocks."""
    try:
        return separator.join(filter(None, contents))  # type: ignore[arg-type]
    except TypeError:  # some are blocks
        pass
    blocks: list[Block] = []
    for content in filter(None, contents):
        blocks += [{"type": "text", "text": content}] if isinstance(content, str) else content
    return blocks
