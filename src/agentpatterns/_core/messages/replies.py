"""Reading a model's reply: its words, and whether it is an answer at all."""

import re
from typing import Literal, TypeAlias

from langchain_core.messages import AIMessage, BaseMessage

from agentpatterns._core.messages.reading import blocks_of, phases_of, text_of

Unfinished: TypeAlias = Literal["cut_off", "refused", "too_long"]

_TOO_LONG = "agentpatterns_too_long"
_OPENING_THOUGHTS = re.compile(r"(?:\s*<(think|thinking)>.*?(?:</\1>|\Z))+", re.S | re.I)
_THINK_TAG = re.compile(r"</?think>", re.I)
# The tag as a word of a sentence, or in quotes.
_NAMED_TAG = re.compile(r"""[ (]</think>(?!\n)|(["'])</think>\\?\1""", re.I)

# Clients that do not normalise their finish reason report it raw, under one of the later keys.
_FINISH_KEYS = (
    "normalized_finish_reason",
    "finish_reason",
    "stop_reason",
    "stopReason",  # Bedrock
    "done_reason",  # Ollama
)
# When a stream gives a reason in several chunks, LangChain runs them together: "stopstop".
_FINISHED = re.compile(
    r"(?:stop(?:ped|_?sequence|_word|_token)?|end(?:_(?:of_)?(?:turn|text|sequence))?"
    r"|eo[st](?:_token)?|completed?|finish(?:ed)?|done|success|normal"
    r"|tool_(?:calls?|use)|function_calls?"
    r"|null|none|finish_reason_unspecified)+"  # these say that there is no reason yet
)
_REFUSED = re.compile(
    r"refus|filter|guardrail|safety|recitation|block|prohibited|spii|sensitive|toxic|model_armor"
)


def spoken_text(reply: BaseMessage) -> str:
    """All that the user may read of a reply: its text, without reasoning or space around it."""
    return without_thinking(text_of(reply)).strip()


def reply_text(reply: BaseMessage) -> str:
    """The answer in a reply, for code to read. It leaves out a model's commentary on its work."""
    if isinstance(reply.content, list):
        phases = phases_of(reply)
        answers = [text for phase, text in phases if phase != "commentary"]
        if 0 < len(answers) < len(phases):
            return without_thinking("\n\n".join(answers)).strip()
    return spoken_text(reply)


def without_thinking(text: str) -> str:
    """`text` without the `<think>` blocks that open it, one that was never closed included.

    A tag anywhere else is part of what the text says, as in an answer about chat templates.
    """
    if "<" not in text:
        return text
    if thoughts := _OPENING_THOUGHTS.match(text):
        return text[thoughts.end() :]
    # Some chat templates open the block in the prompt, so that only its end is in the reply.
    tag = _THINK_TAG.search(text)
    if not tag or "/" not in tag[0]:
        return text
    is_in_code = text.count("`", 0, tag.start()) % 2 == 1 and "`" in text[tag.end() :]
    is_named = tag.start() > 0 and _NAMED_TAG.match(text, tag.start() - 1)
    return text if is_in_code or is_named else text[tag.end() :]


def unfinished(reply: BaseMessage) -> Unfinished | None:
    """Why the reply is not an answer, or `None` if it is one.

    Providers keep adding ways to stop early, so only a reason that plainly means "finished" counts
    as that. A model that gives no reason at all is taken at its word.
    """
    if _has_refusal(reply):
        return "refused"
    reason = finish_reason(reply)
    if reason is None or _FINISHED.fullmatch(reason):
        return None
    if reason == _TOO_LONG:
        return "too_long"
    return "refused" if _REFUSED.search(reason) else "cut_off"


def too_long() -> AIMessage:
    """What stands for the reply to a request that cannot be made to fit the model."""
    return AIMessage("", response_metadata={"finish_reason": _TOO_LONG})


def is_paused(reply: BaseMessage) -> bool:
    """Whether Anthropic broke off the work of its own tools, to go on when sent the reply back."""
    return "pause_turn" in str(reply.response_metadata.get("stop_reason"))


def finish_reason(reply: BaseMessage) -> str | None:
    """Why the model stopped, in lower case: LangChain's word for it, or else the provider's."""
    given = (reply.response_metadata.get(key) for key in _FINISH_KEYS)
    reasons = [str(getattr(reason, "name", reason)).lower() for reason in given if reason]
    known = (reason for reason in reasons if "other" not in reason)
    return next(known, reasons[0] if reasons else None)


def _has_refusal(reply: BaseMessage) -> bool:
    feedback = reply.response_metadata.get("prompt_feedback") or {}  # Gemini's, on the request
    blocked = isinstance(feedback, dict) and feedback.get("block_reason")
    if reply.additional_kwargs.get("refusal") or (blocked and "UNSPECIFIED" not in str(blocked)):
        return True
    return any(isinstance(b, dict) and b.get("type") == "refusal" for b in blocks_of(reply))
