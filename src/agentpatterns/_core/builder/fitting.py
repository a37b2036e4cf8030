"""Sending a request that is made from the history, cut until `Compact` and the provider take it."""

import math
import threading
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from agentpatterns._base.flow import Flow, running_out
from agentpatterns._base.scope import current_config
from agentpatterns._base.stored import CUTS_NAMESPACE
from agentpatterns._core.builder.invocation import Invocation
from agentpatterns._core.messages.cuts import Cut, Material
from agentpatterns._core.messages.reading import text_of
from agentpatterns._core.messages.replies import too_long
from agentpatterns._core.messages.size import count_tokens
from agentpatterns._core.models.transient import is_overflow
from agentpatterns._core.models.trimming import Compact, TrimHistory, summarized
from agentpatterns._core.turns.attempts import digest
from agentpatterns._core.turns.finished_work import is_recovered
from agentpatterns._langgraph.records import Pages, Thread
from agentpatterns._langgraph.tasks import node_path

# A long conversation always looks for its cut. Sent whole, it could be refused by a budget or a
# rate limit, on every turn, before the provider said that it was too long.
_LONG_MESSAGES, _LONG_CHARS = 100, 8_000

# A short one is spared the read, unless this process has met a cut in it. These are those threads,
# and how long each was then. One that is missing finds its cut once the request proves too long.
_cut_threads: dict[str, int] = {}
_MOST_THREADS = 10_000
_lock = threading.Lock()


def send_fitted(
    send: Callable[[list[BaseMessage]], Flow[AIMessage]],
    material: Material,
    trim: TrimHistory | None = None,
) -> Flow[AIMessage]:
    """The model's reply or, if no cut is enough, one that `unfinished` calls `too_long`."""
    compact = trim if isinstance(trim, Compact) else None
    limit = compact.max_tokens if compact else None
    memory = _Memory(material, compact)
    cut = base = (yield from memory.read()) if memory.expects_a_cut() else Cut()
    refused: list[int] = []  # the size of each request that the provider refused
    may_summarize = compact is not None and compact.summarize_with is not None
    while True:
        request = material.request(cut)
        if limit is not None and count_tokens(request) > limit:
            if not memory.was_read:
                cut = base = yield from memory.read()
                refused = [] if cut.made_at else refused  # that was not the thread's request
            elif deeper := material.cut_to_fit(base, limit, _share_after(refused)):
                cut = deeper
            else:
                yield from memory.keep(base)  # the next turn is not to pay for this message
                return too_long()
            continue
        untold = material.history[cut.summarized : min(cut.dropped, material.turn_start)]
        if compact and may_summarize and untold and (cut != base or not material.loop):
            may_summarize = False
            if (told := (yield from summarized(compact, cut, untold))) != cut:
                movable = _movable_in_summary(material, told)
                cut = base = replace(told, made_at=len(material.messages), also_summarized=movable)
            continue
        yield from memory.keep(cut)
        try:
            return (yield from send(request))
        except Exception as error:
            if not is_overflow(error):
                raise
        refused.append(count_tokens(request))
        limit = refused[-1] - 1


def _settled(material: Material) -> int:
    """How many messages come before the current turn and the calls that were recovered for it.

    A hand-written root can only add those calls after the user's message, so they will move.
    """
    end = material.turn_start
    while end and is_recovered(material.history[end - 1]):
        end -= 1
    return end


def _movable_in_summary(material: Material, cut: Cut) -> list[str | None]:
    """The ids of the summarised messages that a later cut may come to again."""
    passed = material.history[_settled(material) : cut.summarized]
    ahead = (m for m in material.history[cut.summarized :] if m.id in cut.also_summarized)
    return [message.id for message in (*passed, *ahead)]


def _share_after(refused: list[int]) -> float:
    """How much to keep of what could be cut. If a cut has hardly helped, the fault is elsewhere."""
    if len(refused) < 2:
        return 0.5
    return 0 if refused[-1] > 0.85 * refused[-2] else 0.25


def was_compacted(invocation: Invocation) -> bool:
    return invocation.shared(_Records).were_used


class _Records(dict[str, Any]):
    """The stored cuts that this run of a pattern has read or made, by name."""

    were_used = False


class _Memory:
    """The cut of one conversation, which lasts for the run and, with a checkpointer, the thread.

    A record has fingerprints of what was cut, so it holds only as far as the conversation is still
    the same. That covers a rewind, an edit and a loop that was never published.
    """

    def __init__(self, material: Material, compact: Compact | None) -> None:
        self._material = material
        self._compact = compact
        invocation = Invocation.around(current_config())
        self._records = invocation.shared(_Records) if invocation else _Records()
        self._kept = Cut()
        self.was_read = False

    @cached_property
    def _name(self) -> str:
        """Patterns with equal `Compact`s share a cut. Without one, each has its own model's."""
        compact, thread = self._compact, Thread.current()
        whose = [compact.max_tokens, compact.summarize_with is None] if compact else node_path()
        return digest(thread and thread.id, whose, self._material.fingerprint(1))

    def _pages(self) -> Pages | None:
        thread = Thread.current()
        return Pages(thread, CUTS_NAMESPACE + self._name) if thread else None

    def expects_a_cut(self) -> bool:
        if not (self._records or Thread.current()):  # nowhere to find one
            return False
        history = self._material.history
        if len(history) > _LONG_MESSAGES or sum(len(text_of(m)) for m in history) > _LONG_CHARS:
            return True
        if not (self._records or _cut_threads):
            return False
        length = _cut_threads.get(self._name, math.inf)
        return self._name in self._records or len(self._material.messages) >= length

    def read(self) -> Flow[Cut]:
        self.was_read = True
        if self._name not in self._records and (pages := self._pages()):
            page = yield from pages.latest()
            self._note(page and page.head)
        if record := self._records.get(self._name):
            for end, fingerprint in record["fingerprints"]:
                if end and fingerprint == self._material.fingerprint(end):
                    self._kept = Cut(**record["cut"]).up_to(end)
                    break
        return self._kept

    def keep(self, cut: Cut) -> Flow[None]:
        if cut.made_at:
            self._records.were_used = True
        if cut == self._kept:
            return
        self._kept, start = cut, self._material.turn_start
        ends = {cut.made_at, min(cut.made_at, start), min(cut.dropped, start)}
        ends.add(min(cut.dropped, _settled(self._material)))
        fingerprints = [[end, self._material.fingerprint(end)] for end in sorted(ends)[::-1]]
        self._note(record := {"cut": asdict(cut), "fingerprints": fingerprints})
        if pages := self._pages():
            yield from running_out(pages.open(record))

    def _note(self, record: Any) -> None:
        self._records[self._name] = record
        with _lock:
            _cut_threads.pop(self._name, None)
            if record and record["cut"]["made_at"] and Thread.current():
                _cut_threads[self._name] = self._material.turn_start
            if len(_cut_threads) > _MOST_THREADS:
                del _cut_threads[next(iter(_cut_threads))]
