"""A graph on a server, whose pauses are asked here and answered there.

Given a node's config, a `RemoteGraph` raises at the first pause that it hears of, while the server
is still at work and other pauses are to come. So it is called as if from outside any graph.

As a plain node, a `RemoteGraph` is sent its input again on a resume, and so pauses for ever. Here
the node records the server's interrupts and goes round again to raise them, under the server's
ids. No answer is saved locally, so one that the server refuses can be corrected.
"""

import uuid
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.messages import messages_from_dict
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.pregel.remote import RemoteException, RemoteGraph
from langgraph.runtime import get_runtime
from langgraph.types import Command, Interrupt

from agentpatterns._approval.decisions import InvalidDecisionError
from agentpatterns._base.flow import Flow, method, perform, run_async, run_sync
from agentpatterns._base.scope import current_config
from agentpatterns._base.values import fields_of
from agentpatterns._core.builder.node import Next, NodeContext
from agentpatterns._core.limits.stop import raise_if_stopped
from agentpatterns._core.steps.partial_output import own_recursion_limit
from agentpatterns._core.steps.result import own_outcomes_in
from agentpatterns._core.steps.spec import Var
from agentpatterns._langgraph.pauses import NO_ANSWER, FirstPause
from agentpatterns._langgraph.remote import (
    answers_by_id,
    modes_streamed_from_subgraphs,
    saved_value,
    stream_from_subgraph,
)
from agentpatterns._langgraph.tasks import may_be_resumed
from agentpatterns._patterns.wrapper.translation import Translation

_INTERRUPT = "__interrupt__"
_MESSAGE_FIELDS = {"type", "content", "additional_kwargs", "response_metadata"}
_LOCAL_SETTINGS = ("__", "checkpoint_", "thread_id")  # prefixes

PAUSE = Var[Any]("_remote_pause", None)

_REFUSALS = (InvalidDecisionError.__name__, "ValidationError")  # a gate's, a `response_schema`'s


@dataclass
class RemoteRun:
    """What the server reported.

    Attributes:
        interrupts: By id, each as the arguments of `Interrupt`.
        is_paused: True with no interrupts at a breakpoint.
    """

    output: Any = None
    interrupts: dict[str, dict[str, Any]] = field(default_factory=dict)
    is_paused: bool = False

    def observe(self, mode: str, data: Any) -> None:
        if mode == "values":
            self.output = data
        elif mode == "updates" and _INTERRUPT in data:
            self.is_paused = True
            self.interrupts.update({asked["id"]: asked for asked in data[_INTERRUPT]})


def run_remotely(graph: Any, input: Any, thread_id: str) -> Flow[RemoteRun]:
    run = RemoteRun()
    # Not `messages`: they come as JSON, which no reader of that stream expects.
    forwarded = modes_streamed_from_subgraphs() - {"messages"}
    with own_recursion_limit():
        config, context = _settings(thread_id)
    options = {
        "context": context,
        "stream_mode": sorted({"values", "updates", *forwarded}),
        "subgraphs": bool(forwarded),
        "version": "v2",
    }

    def read(part: Any) -> None:
        if not part["ns"]:
            run.observe(part["type"], part["data"])
        if part["type"] in forwarded:
            stream_from_subgraph(part["ns"], part["type"], part["data"])

    def consume() -> None:
        for part in graph.stream(input, config, **options):
            read(part)

    async def aconsume() -> None:
        async for part in graph.astream(input, config, **options):
            read(part)

    yield from perform(consume, aconsume)
    run.output = _with_messages(run.output)
    return run


def _settings(thread_id: str) -> tuple[RunnableConfig, Any]:
    """The config and the context to send."""
    config, context = current_config(), get_runtime().context
    own = {k: v for k, v in config["configurable"].items() if not k.startswith(_LOCAL_SETTINGS)}
    if own and context is not None:  # the server refuses both, and reads settings as context too
        own, context = {**own, **(fields_of(context) or {})}, None
    return {**config, "configurable": {**own, "thread_id": thread_id}}, context


def _with_messages(value: Any) -> Any:
    """JSON from the server, with its messages as messages again."""
    if isinstance(value, list):
        return [_with_messages(part) for part in value]
    if not isinstance(value, dict):
        return value
    if value.keys() >= _MESSAGE_FIELDS:
        return messages_from_dict([{"type": value["type"], "data": value}])[0]
    return {key: _with_messages(part) for key, part in value.items()}


def call_remote(graph: Any, translation: Translation, ctx: NodeContext) -> Flow[Next]:
    """One run on the server. If it pauses, the node goes round again to ask."""
    raise_if_stopped()
    if pause := ctx[PAUSE]:
        thread_id = pause["thread_id"]
        run = yield from _resume(graph, thread_id, pause["interrupts"])
    else:
        chosen = (getattr(graph, "config", None) or {}).get("configurable", {}).get("thread_id")
        thread_id = str(chosen or uuid.uuid4())
        input = yield from translation.input(graph, ctx.keys, ctx.state)
        run = yield from run_remotely(graph, input, thread_id)
    if run.is_paused:
        ctx[PAUSE] = {"thread_id": thread_id, "interrupts": run.interrupts}
        return ctx.node
    writes, ended = own_outcomes_in(run.output, ctx.node)
    result = yield from translation.result(run.output, ctx.keys, ctx.state, ctx.node)
    result = replace(result, writes=[*result.writes, *writes], outcome={**result.outcome, **ended})
    ctx.keep(result)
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
        if not (pause := (yield from saved_value(config, PAUSE.key))):
            return None
        remote = {"configurable": {"thread_id": pause["thread_id"]}}
        return (yield from method(super(), "get_state", remote, **options))
