"""Making one reply, and one history, of what several routes did."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from agentpatterns._base.errors import InvalidStepResultError
from agentpatterns._base.flow import Flow
from agentpatterns._base.functions import UserFunction
from agentpatterns._base.values import fields_of
from agentpatterns._core.builder.node import NodeContext
from agentpatterns._core.builder.parallel import refuse_conflicts
from agentpatterns._core.limits.stop import Stop
from agentpatterns._core.limits.visibility import held
from agentpatterns._core.messages.calls import (
    calls_of,
    close_open_calls,
    pair_results,
    with_distinct_call_ids,
)
from agentpatterns._core.messages.citations import renumbered
from agentpatterns._core.messages.dialogue import NO_RESULT
from agentpatterns._core.messages.portable import portable_reply
from agentpatterns._core.messages.reading import is_blank, join_contents, text_of, with_each_text
from agentpatterns._core.state.message_changes import with_id
from agentpatterns._core.steps.result import Result

_GAP = "\n\n"


def commit_as_one(
    ctx: NodeContext, results: Mapping[str, Result], combine: UserFunction | None
) -> Flow[None]:
    """Commit each route's writes and tool records in order, then one reply for them all."""
    # The library writes `structured_response`, so there the last route's stands.
    updates = [(name, result.own_writes()) for name, result in results.items()]
    refuse_conflicts(ctx.keys, updates, "give each route a key of its own")
    call_ids = {c["id"] or "" for message in ctx.messages for c in calls_of(message)}
    message_ids: set[str | None] = set()
    unspoken: list[Result] = []
    replies: dict[str, AIMessage] = {}
    sources: list[Any] = []
    for name, result in results.items():
        records, closing = _split(result.messages)
        reply = _concatenated([_citing(sources, message) for message in closing])
        records = [with_id(m) if m.id in message_ids else m for m in _settled(records, call_ids)]
        message_ids.update(message.id for message in records)
        unspoken.append(replace(result, messages=records))
        if not is_blank(reply):
            replies[name] = reply
    ctx.keep(*unspoken)
    if replies:
        joint = yield from _combined(replies, combine)
        if sources:
            joint.response_metadata["sources"] = sources
        ctx.publish([joint])


def _split(messages: Sequence[BaseMessage]) -> tuple[list[BaseMessage], list[AIMessage]]:
    """What led up to a route's closing words, and the messages that have those words."""
    records, closing = list(messages), []
    while records and isinstance(last := records[-1], AIMessage) and not calls_of(last):
        closing.append(last)
        records.pop()
    return records, closing[::-1]


def _citing(sources: list[Any], reply: AIMessage) -> AIMessage:
    """Add the reply's own sources to `sources`, and have it cite them by their places there."""
    own = reply.response_metadata.get("sources")
    plain = AIMessage(portable_reply(reply, keep_calls=False).content)
    if not isinstance(own, list):
        return plain
    numbers = {number: len(sources) + number for number in range(1, len(own) + 1)}
    passages = [(fields_of(source) or {}).get("page_content", "") for source in own]
    sources += own
    return with_each_text(plain, lambda text: renumbered(text, numbers, passages))


def _settled(records: list[BaseMessage], call_ids: set[str]) -> Iterator[BaseMessage]:
    """Records in which each call has a result, and an id that is not yet among `call_ids`."""
    records = [*records, *close_open_calls(records, NO_RESULT)]
    answers, _ = pair_results(records)
    paired = {id(answer) for answer in answers.values()}
    for position, message in enumerate(records):
        if isinstance(message, AIMessage):
            yield (renamed := with_distinct_call_ids(message, call_ids))
            for number, tool_call in enumerate(calls_of(renamed)):
                call_ids.add(tool_call["id"] or "")
                yield answers[position, number].model_copy(update={"tool_call_id": tool_call["id"]})
        elif id(message) not in paired:
            yield message


def _combined(replies: Mapping[str, AIMessage], combine: UserFunction | None) -> Flow[AIMessage]:
    if combine is not None:
        with suppress(Stop), held():  # a limit that stops `combine` must not lose the replies
            text = yield from combine({name: text_of(m) for name, m in replies.items()})
            if not isinstance(text, str):
                raise InvalidStepResultError(
                    f"combine returned a {type(text).__name__}. Return the reply as a str."
                )
            return AIMessage(text)
    return _concatenated(replies.values())


def _concatenated(replies: Iterable[AIMessage]) -> AIMessage:
    return AIMessage(join_contents([reply.content for reply in replies], _GAP))
