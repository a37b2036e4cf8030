"""What the model is sent in each round.

Providers tie a reply's reasoning to everything that came before it. So a request is the one before
it, extended: earlier turns are trimmed once, and the loop's own replies go back untouched until a
request has to be cut.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage

from agentpatterns._base.flow import Flow
from agentpatterns._base.functions import UserFunction
from agentpatterns._core.builder.node import NodeContext
from agentpatterns._core.limits.visibility import muted
from agentpatterns._core.messages.cuts import Material
from agentpatterns._core.messages.history import OPENING_PROMPT, last_user_message, prepare_history
from agentpatterns._core.messages.portable import (
    has_reasoning,
    with_valid_name,
    with_well_formed_calls,
)
from agentpatterns._core.messages.replies import is_paused
from agentpatterns._core.models.tool_use import as_system_message, fault_of
from agentpatterns._core.models.trimming import Compact, TrimHistory, trimmed
from agentpatterns._patterns.tool_agent.offer import Offer
from agentpatterns._patterns.tool_agent.transcript import Round, Transcript

WRAP_UP = (
    "You can call no more tools. Answer now from what you have, and say what is still missing."
)


@dataclass
class _Sent:
    """This run's last request, in parts. After a pause the same one is made again."""

    history: list[BaseMessage] | None = None
    opening: list[BaseMessage] = field(default_factory=list)
    opened_with: object = None  # the system prompt, and whether tools were bound
    loop: list[BaseMessage] = field(default_factory=list)
    rounds: int = 0


@dataclass(frozen=True)
class Prompt:
    system: str | SystemMessage | UserFunction | None
    answer_format: str
    trim: TrimHistory | None

    def material(
        self, ctx: NodeContext, transcript: Transcript, offer: Offer, *, is_last: bool
    ) -> Flow[Material]:
        sent, tools_bound = ctx.invocation.shared(_Sent), bool(offer.tools)
        system = yield from self._system(ctx, transcript)
        if sent.history is None:
            sent.history = yield from self._history(ctx, transcript)
        for round in transcript.rounds[sent.rounds :]:
            sent.loop.extend(_as_sent(round))
            sent.rounds += 1

        def prepared(kept: list[BaseMessage]) -> list[BaseMessage]:
            messages = [system, SystemMessage(self.answer_format), *kept]
            return prepare_history(
                messages, system=None, tools_bound=tools_bound, model=offer.model
            )

        def opening(kept: list[BaseMessage]) -> list[BaseMessage]:
            if kept is not sent.history:
                return prepared(kept)
            if sent.opened_with != (system.content, tools_bound):
                sent.opening, sent.opened_with = prepared(kept), (system.content, tools_bound)
            return sent.opening

        if not is_last and (tools_bound or all(map(is_paused, sent.loop))):
            return Material(sent.history, opening, sent.loop)
        # With no tools, providers take calls only as text.
        closing = [HumanMessage(WRAP_UP)] if is_last else []
        return Material(
            [*sent.history, *sent.loop],
            lambda kept: prepared([*kept, *closing]),
            question=last_user_message(sent.history),
        )

    def _system(self, ctx: NodeContext, transcript: Transcript) -> Flow[BaseMessage]:
        if not callable(self.system):
            return as_system_message(self.system)
        used: BaseMessage | None = transcript.notes.get("system")
        if used is not None and any(has_reasoning(round.reply) for round in transcript.rounds):
            return used
        state = transcript.laid_over(ctx.state)
        with muted():
            system = as_system_message((yield from self.system(ctx.keys.view(state))))
        if used is None or system.content != used.content:
            transcript.record(ctx, {"system": system})
        return system

    def _history(self, ctx: NodeContext, transcript: Transcript) -> Flow[list[BaseMessage]]:
        if isinstance(self.trim, Compact | None):
            return ctx.messages
        history: list[BaseMessage] | None = transcript.notes.get("history")
        if history is None:
            with muted():
                history = yield from trimmed(self.trim, ctx.messages)
            transcript.record(ctx, {"history": history})
        return history


def _as_sent(round: Round) -> Iterator[BaseMessage]:
    if round.feedback is None or not fault_of(round.reply):  # providers refuse an empty message
        yield with_well_formed_calls(round.reply)
    yield from map(with_valid_name, round.results_in_order())
    if round.added:
        yield from _repaired(round.additions())
    if round.feedback is not None:
        yield HumanMessage(round.feedback)


def _repaired(added: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Messages that a tool added beside its result, fit for the middle of a request."""
    spoken = [HumanMessage(m.content) if isinstance(m, SystemMessage) else m for m in added]
    request = prepare_history(spoken, system=None, tools_bound=True)
    return [message for message in request if message.content != OPENING_PROMPT]
