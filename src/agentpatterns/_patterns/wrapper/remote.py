"""A graph on a server, whose pauses are asked here and answered there.

As a plain node, a `RemoteGraph` is sent its input again on a resume, and so pauses for ever. Here
the node records the server's interrupts and goes round again to raise them, under the server's
ids. No answer is saved locally, so one that the server refuses can be corrected.
"""

import uuid
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.pregel.remote import RemoteException, RemoteGraph
from langgraph.types import Command, Interrupt

from agentpatterns._approval.errors import InvalidDecisionError
from agentpatterns._core.config import current_config
from agentpatterns._core.engine.graphs import checkpointer_of, may_be_resumed
from agentpatterns._core.engine.pauses import NO_ANSWER, FirstPause
from agentpatterns._core.engine.remote import answers_by_id, graph_around
from agentpatterns._core.flow import Flow, method, run_async, run_sync
from agentpatterns._core.steps.updates import own_outcomes_in
from agentpatterns._core.stop import raise_if_stopped
from agentpatterns._core.turn import Next, Turn
from agentpatterns._patterns.wrapper.remote_run import RemoteRun, run_remotely
from agentpatterns._patterns.wrapper.translation import Translation

PAUSE = "_remote_pause"

_REFUSALS = (InvalidDecisionError.__name__, "ValidationError")  # a gate's, a `response_schema`'s


def call_remote(graph: Any, translation: Translation, turn: Turn) -> Flow[Next]:
    """One run on the server. If it pauses, the node goes round again to ask."""
    raise_if_stopped()
    if pause := turn[PAUSE]:
        thread_id = pause["thread_id"]
        run = yield from _resume(graph, thread_id, pause["interrupts"])
    else:
        chosen = (getattr(graph, "config", None) or {}).get("configurable", {}).get("thread_id")
        thread_id = str(chosen or uuid.uuid4())
        input = yield from translation.input(graph, turn.keys, turn.state)
        run = yield from run_remotely(graph, input, thread_id)
    if run.is_paused:
        turn.write(PAUSE, {"thread_id": thread_id, "interrupts": run.interrupts})
        return turn.node
    writes, ended = own_outcomes_in(run.output, turn.node)
    result = yield from translation.result(run.output, turn.keys, turn.state, turn.node)
    result = replace(result, writes=[*result.writes, *writes], outcome={**result.outcome, **ended})
    turn.commit(result)
    return result.ending(remote_thread_id=thread_id)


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
        saved = yield from method(checkpointer_of(config), "get_tuple", graph_around(config))
        if not (pause := saved and saved.checkpoint["channel_values"].get(PAUSE)):
            return None
        remote = {"configurable": {"thread_id": pause["thread_id"]}}
        return (yield from method(super(), "get_state", remote, **options))
