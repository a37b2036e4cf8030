"""Making one turn out of what several routes did."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias

from langchain_core.messages import AIMessage, BaseMessage

from agentpatterns._core.errors import InvalidStepResultError
from agentpatterns._core.flow import Flow, call
from agentpatterns._core.outcome import Outcome, outcome
from agentpatterns._core.parallel import commit_together, refuse_conflicts
from agentpatterns._core.state.messages import with_id
from agentpatterns._core.steps.result import Result
from agentpatterns._core.stop import Stop
from agentpatterns._core.turn import Turn
from agentpatterns._core.voice import held
from agentpatterns._models.calls import (
    calls_of,
    close_open_calls,
    pair_results,
    with_distinct_call_ids,
)
from agentpatterns._models.history import NO_RESULT
from agentpatterns._models.portable import is_blank, join_contents, portable_reply

Combine: TypeAlias = Callable[[dict[str, str]], Any]

_GAP = "\n\n"


def commit_as_one(turn: Turn, results: Mapping[str, Result], combine: Combine | None) -> Flow[None]:
    """Commit each route's writes and tool records in order, then one reply for them all."""
    # The library writes `structured_response`, so there the last route's stands.
    updates = {
        name: [write for write in result.writes if write[0] != "structured_response"]
        for name, result in results.items()
    }
    refuse_conflicts(turn.keys, updates.items(), "give each route a key of its own")
    call_ids = {c["id"] or "" for message in turn.messages for c in calls_of(message)}
    message_ids: set[str | None] = set()
    unspoken: list[Result] = []
    replies: dict[str, AIMessage] = {}
    for name, result in results.items():
        records, reply = _split(result.messages)
        records = [with_id(m) if m.id in message_ids else m for m in _settled(records, call_ids)]
        message_ids.update(message.id for message in records)
        unspoken.append(replace(result, messages=records))
        if not is_blank(reply):
            replies[name] = reply
    commit_together(turn, unspoken)
    if replies:
        turn.publish([(yield from _combined(replies, combine))])


def shared_ending(endings: Sequence[Outcome]) -> Outcome:
    """The status that all share, else `partial`, with the first reason that any gives."""
    statuses = {ending["status"] for ending in endings}
    reason = next(filter(None, (ending.get("reason") for ending in endings)), None)
    return outcome(statuses.pop() if len(statuses) == 1 else "partial", reason)


def _split(messages: Sequence[BaseMessage]) -> tuple[list[BaseMessage], AIMessage]:
    """What led up to a route's closing words, and those words as one message."""
    records, closing = list(messages), []
    while records and isinstance(last := records[-1], AIMessage) and not calls_of(last):
        closing.append(portable_reply(last, keep_calls=False))
        records.pop()
    return records, _concatenated(reversed(closing))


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


def _combined(replies: Mapping[str, AIMessage], combine: Combine | None) -> Flow[AIMessage]:
    if combine is not None:
        with suppress(Stop), held():  # a limit that stops `combine` must not lose the replies
            text = yield from call(combine, {name: str(m.text) for name, m in replies.items()})
            if not isinstance(text, str):
                raise InvalidStepResultError(
                    f"combine returned a {type(text).__name__}. Return the reply as a str."
                )
            return AIMessage(text)
    return _concatenated(replies.values())


def _concatenated(replies: Iterable[AIMessage]) -> AIMessage:
    return AIMessage(join_contents([reply.content for reply in replies], _GAP))
