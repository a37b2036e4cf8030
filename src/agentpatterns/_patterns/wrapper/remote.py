"""A graph on a server, whose pauses are asked here and answered there.

Given a node's config, a `RemoteGraph` raises at the first pause that it hears of, while the server
is still at work and other pauses are to come. So it is called as if from outside any graph.

As a plain node, a `RemoteGraph` is sent its input again on a resume, and so pauses for ever. Here
the node records the server's interrupts and goes round again to raise them, under the server's
ids. No answer is saved locally, so one that the server refuses can be corrected.
"""

import uuid
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.pregel.remote import RemoteException, RemoteGraph
from langgraph.types import Command, Interrupt
from langgraph_sdk.errors import ConflictError, NotFoundError

from agentpatterns._approval.decisions import InvalidDecisionError
from agentpatterns._base.errors import MisuseError
from agentpatterns._base.flow import Flow, method, run_async, run_sync
from agentpatterns._base.scope import current_config
from agentpatterns._core.builder.invocation import Invocation
from agentpatterns._core.builder.node import Next, NodeContext
from agentpatterns._core.limits.stop import raise_if_stopped
from agentpatterns._core.steps.result import own_outcomes_in
from agentpatterns._core.steps.spec import Var
from agentpatterns._langgraph.levels import enclosing_levels
from agentpatterns._langgraph.pauses import NO_ANSWER, FirstPause
from agentpatterns._langgraph.remote import answers_by_id, saved_value
from agentpatterns._langgraph.tasks import may_be_resumed
from agentpatterns._patterns.wrapper.remote_run import RemoteRun, ask_about_runs, run_remotely
from agentpatterns._patterns.wrapper.translation import Translation

_OWNER = "agentpatterns_conversation"  # in the metadata of runs on a named thread

PAUSE = Var[Any]("_remote_pause", None)

_REFUSALS = (InvalidDecisionError.__name__, "ValidationError")  # a gate's, a `response_schema`'s


def call_remote(graph: Any, translation: Translation, ctx: NodeContext) -> Flow[Next]:
    """One run on the server. If it pauses, the node goes round again to ask."""
    raise_if_stopped()
    if pause := ctx[PAUSE]:
        thread_id = pause["thread_id"]
        run = yield from _resume(graph, thread_id, pause["interrupts"])
    else:
        named = named_thread(graph)
        thread_id = named or str(uuid.uuid4())
        input = yield from translation.input(graph, ctx.keys, ctx.state)
        run = yield from (_run_on_named if named else run_remotely)(graph, input, thread_id)
    if run.is_paused:
        ctx[PAUSE] = {"thread_id": thread_id, "interrupts": run.interrupts}
        return ctx.node
    writes, ended = own_outcomes_in(run.output, ctx.node)
    result = yield from translation.result(run.output, ctx.keys, ctx.state, ctx.node)
    result = replace(result, writes=[*result.writes, *writes], outcome={**result.outcome, **ended})
    ctx.keep(result)
    return result.failed_if_unfinished().ending(remote_thread_id=thread_id)


def named_thread(graph: RemoteGraph) -> str | None:
    """The thread that the graph's own config names, which every run then uses."""
    named = (graph.config or {}).get("configurable", {}).get("thread_id")
    return str(named) if named else None


def _run_on_named(graph: RemoteGraph, input: Any, thread_id: str) -> Flow[RemoteRun]:
    """Mark the run as this conversation's, and refuse to share the thread with another."""
    own = str(current_config()["configurable"].get("thread_id", ""))
    options: dict[str, Any] = {"metadata": {_OWNER: own}}
    if (yield from _is_claimed(graph, thread_id, own)) or not own:
        return (yield from run_remotely(graph, input, thread_id, **options))
    # Another conversation's first run may be under way, or may have ended just now.
    try:
        run = yield from run_remotely(
            graph, input, thread_id, **options, multitask_strategy="reject"
        )
    except ConflictError as error:
        raise _shared(graph) from error
    yield from _is_claimed(graph, thread_id, own)
    return run


def _is_claimed(graph: RemoteGraph, thread_id: str, own: str) -> Flow[bool]:
    """Whether this conversation has run on the thread. It raises if another has, or a map would."""
    around = (Invocation.of(level.config) for level in enclosing_levels())
    is_in_map = any(pattern and pattern.spec.kind == "map_reduce" for pattern in around)
    owners = set()
    with suppress(NotFoundError):
        runs = yield from ask_about_runs(graph, "list", thread_id)
        owners = {(run.get("metadata") or {}).get(_OWNER) for run in runs}
    if is_in_map or owners - {own, None}:
        raise _shared(graph)
    return own in owners


def _shared(graph: RemoteGraph) -> MisuseError:
    return MisuseError(
        f"{graph.name!r} names its thread on the server, so this conversation or item would "
        "see another's state. Take thread_id out of the RemoteGraph's config."
    )


def _resume(graph: Any, thread_id: str, interrupts: dict[str, Any]) -> Flow[RemoteRun]:
    """Send the answers that this run was started with, or pause if it has none."""
    is_resumed = may_be_resumed(current_config())
    answers = (yield from _answers(list(interrupts))) if is_resumed else {}
    if not is_resumed or (interrupts and not answers):
        raise GraphInterrupt([Interrupt(**asked) for asked in interrupts.values()])
    try:
        input: Any = Command(resume=answers) if answers else None
        return (yield from run_remotely(graph, input, thread_id))
    except RemoteException as error:
        [report] = error.args
        if isinstance(report, dict) and report.get("error") in _REFUSALS:
            raise InvalidDecisionError(report["message"]) from error
        raise


def _answers(ids: list[str]) -> Flow[dict[str, Any]]:
    if len(ids) == 1:
        pause = FirstPause()
        [pause.id] = ids
        if (bare := pause.take_bare_answer()) is not NO_ANSWER:
            yield from pause.erase_bare_answer()
            return {pause.id: bare}
    return {id: answer for id, answer in answers_by_id().items() if id in ids}


class RemoteView(RemoteGraph):
    """What x-ray and `get_state` see. They name the local thread, which the server has not got."""

    @classmethod
    def of(cls, graph: RemoteGraph) -> "RemoteView":
        clients: dict[str, Any] = {"client": graph.client, "sync_client": graph.sync_client}
        return cls(graph.assistant_id, name=graph.name, **clients)

    def get_state(self, config: RunnableConfig, **options: Any) -> Any:
        return run_sync(self._state(config, options))

    async def aget_state(self, config: RunnableConfig, **options: Any) -> Any:
        return await run_async(self._state(config, options))

    def _state(self, config: RunnableConfig, options: dict[str, Any]) -> Flow[Any]:
        """The state of the server's thread while it is paused, and otherwise None."""
        if not (pause := (yield from saved_value(config, PAUSE.key))):
            return None
        remote = {"configurable": {"thread_id": pause["thread_id"]}}
        return (yield from method(super(), "get_state", remote, **options))
