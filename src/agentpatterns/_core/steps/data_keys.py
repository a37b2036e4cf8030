"""`input_key` and `output_key`: a pattern that is written for a conversation, run on plain data.

Its nodes and steps still read and write `messages`. That conversation is kept aside, in a private
key, and only the request and the result cross into the state.
"""

import json
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage
from langgraph.graph import add_messages
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from agentpatterns._base.errors import InvalidInputError
from agentpatterns._base.scope import ScopeKey
from agentpatterns._base.stored import ASIDE, REQUEST_ID
from agentpatterns._base.validation import require_state_key
from agentpatterns._core.messages.calls import calls_of
from agentpatterns._core.messages.reading import author_of
from agentpatterns._core.messages.replies import reply_text
from agentpatterns._core.models.structured import parse_into
from agentpatterns._core.state.keys import Keys
from agentpatterns._core.state.reducers import Write, clearing, reduce
from agentpatterns._langgraph.graphs import overwritten
from agentpatterns._langgraph.tasks import task_namespace

# The statuses that leave None in an output key.
STATUSES_WITHOUT_RESULT = ("exhausted", "abstained", "failed", "rejected")

# Rejected drafts and their problems, and the patterns that are being asked again. One that has an
# `input_key` would not find them in `messages`.
FEEDBACK = ScopeKey[tuple[Sequence[BaseMessage], Sequence["DataKeys"]]](((), ()))


@dataclass(frozen=True)
class DataKeys:
    """Where a pattern's request comes from and its result goes, if either is not `messages`.

    Attributes:
        parses_reply: Whether the pattern has a schema of its own for the reply.
    """

    input: str
    output: str
    parses_reply: bool = False

    def __post_init__(self) -> None:
        require_state_key("input_key", self.input)
        require_state_key("output_key", self.output)

    @property
    def publishes(self) -> bool:
        return self.output == "messages"

    def opened(self, values: Mapping[str, Any], keys: Keys) -> tuple[dict[str, Any], list[Write]]:
        """The state as a node sees it and, for a turn's first, the write that keeps the request."""
        aside, writes = values.get(ASIDE, []), []
        has_request = self.input != "messages"
        if has_request and not aside:
            feedback, asked_again = FEEDBACK.get()
            feedback = feedback if any(data is self for data in asked_again) else ()
            # Inside a dict, messages stay off the `messages` stream.
            aside = [{"write": [self._request(keys.typed(values)), *feedback]}]
            writes = [(ASIDE, aside)]
        history = [] if has_request else values.get("messages", [])
        conversation = reduce(add_messages, history, (entry["write"] for entry in aside))
        return {**values, "messages": conversation}, writes

    def _request(self, values: Mapping[str, Any]) -> HumanMessage:
        if (value := values.get(self.input)) is None:
            raise InvalidInputError(
                f"{self.input!r} has no value, so there is nothing to answer. Pass the request "
                "under that key, or name another with input_key=."
            )
        try:
            text = as_text(value)
        except ValueError as error:
            raise InvalidInputError(
                f"{self.input!r} must be text, or a value that JSON can hold: {error}"
            ) from error
        # The same again when the task is resumed, and another in each turn.
        id = uuid.uuid5(uuid.NAMESPACE_OID, task_namespace())
        return HumanMessage(text, id=f"{REQUEST_ID}{id}")

    def set_aside(self, writes: Sequence[Write], seen: Sequence[BaseMessage]) -> list[Write]:
        """A node's writes, with those to the conversation that it has `seen` kept private."""
        spoken = [write for key, write in writes if key == "messages"]
        others = [(key, write) for key, write in writes if key != "messages"]
        if not spoken:
            return others
        others.append((ASIDE, [{"write": write} for write in spoken]))
        if not self.publishes:
            return others
        added = _added(writes, seen)
        return [*others, ("messages", added)] if added else others

    def result_in(self, writes: Sequence[Write], seen: Sequence[BaseMessage]) -> Any:
        """The reply in the last node's writes, as its text or its parsed object; or else None."""
        added = _added(writes, seen)
        parsed = dict(writes).get("structured_response")
        reply = next((m for m in reversed(added) if author_of(m) == "assistant"), None)
        if reply is None or calls_of(reply):
            return parsed
        text = reply_text(reply)
        if self.parses_reply or not isinstance(parsed, BaseModel):
            return text if parsed is None else parsed
        # A step's object may be something else than its reply, as a router's classification is.
        return text if parse_into(type(parsed), text)[1] else parsed


def as_text(value: Any, fallback: Callable[[Any], str] | None = None) -> str:
    """Text as it is, and anything else as JSON."""
    if isinstance(value, str):
        return value
    try:
        return json.dumps(to_jsonable_python(value, fallback=fallback), ensure_ascii=False)
    except ValueError:  # Pydantic has no fallback for binary data
        if fallback is None:
            raise
        return fallback(value)


def results_among(writes: Iterable[Write], result_keys: Collection[str]) -> list[Any]:
    """What was put in those keys, in order."""
    values = (overwritten(write)[1] for key, write in writes if key in result_keys)
    return [value for value in values if value is not None]


def _added(writes: Sequence[Write], seen: Sequence[BaseMessage]) -> list[BaseMessage]:
    known = {message.id for message in seen}
    after = reduce(add_messages, seen, (write for key, write in writes if key == "messages"))
    return [message for message in after if message.id not in known]


def output_writes(
    writes: Sequence[Write], results: Mapping[str, Any], keys: Keys, values: Mapping[str, Any]
) -> list[Write]:
    """`results` for the output keys. None leaves alone one that a step has just written."""
    written = {key for key, _ in writes}
    found = {key: result for key, result in results.items() if result is not None}
    empty = (key for key in results if key not in found and key not in written)
    cleared = [(key, w) for key in empty for w in clearing(keys.reducers[key], values.get(key))]
    return [*found.items(), *cleared]
