"""What the loopback provider can be told to do, in terms that suit every wire format."""

import json
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass


@dataclass(frozen=True)
class Call:
    """A tool call. `args` given as a string is sent as it is, so it can be malformed or cut off.

    Anthropic can send such a string only in a stream. Otherwise the call's input is `{}`.
    """

    name: str
    args: dict | str | None = None
    id: str | None = None

    @property
    def arguments(self):
        return self.args if isinstance(self.args, str) else json.dumps(self.args or {})


@dataclass(frozen=True)
class Reply:
    """A model's reply.

    Attributes:
        thinking: Sent with a signature, where there is one. Chat completions do not show it.
        cut_off: The reply stopped at the token limit.
        refused: The model declined, and `text` is what it said.
        usage: Input and output tokens. With `None`, OpenAI leaves usage out and Anthropic, whose
            format requires it, reports zeros.
        breaks: A stream ends after the content, with an `"overload"` event or a `"disconnect"`.
            A request that is not streamed gets an overload status, or no answer.
        commentary: Sent by the Responses API, as a message before the final answer.
        compaction: Sent by the Responses API, as its summary of the conversation.
    """

    text: str = ""
    _: KW_ONLY
    calls: Sequence[Call] = ()
    thinking: str | None = None
    cut_off: bool = False
    refused: bool = False
    usage: tuple[int, int] | None = (10, 5)
    breaks: str | None = None
    commentary: str | None = None
    compaction: str | None = None


@dataclass(frozen=True)
class Failure:
    """An HTTP error. Status 529, Anthropic's overload, is sent by OpenAI as 503."""

    status: int
    message: str = "The scripted failure."
    _: KW_ONLY
    retry_after: float | str | None = None
    code: str | None = None


@dataclass(frozen=True)
class Hang:
    """No answer until the test ends."""


OVERLOADED = Failure(529, "Overloaded")
NO_QUOTA = Failure(429, "The account has no credit left.", code="insufficient_quota")


def pieces(text):
    """`text` as a stream sends it."""
    return re.findall(r"\S+\s*|\s+", text)
