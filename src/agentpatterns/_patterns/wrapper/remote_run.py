"""One run of a graph on a server, read to its end.

Given a node's config, a `RemoteGraph` raises at the first pause that it hears of, while the server
is still at work and other pauses are to come. So it is called as if from outside any graph.
"""

from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import messages_from_dict
from langchain_core.runnables import RunnableConfig
from langgraph.runtime import get_runtime

from agentpatterns._core.config import current_config
from agentpatterns._core.engine.remote import modes_streamed_from_subgraphs, stream_from_subgraph
from agentpatterns._core.flow import Flow, perform
from agentpatterns._core.state.keys import fields_of
from agentpatterns._core.steps.foreign import own_recursion_limit

_INTERRUPT = "__interrupt__"
_MESSAGE_FIELDS = {"type", "content", "additional_kwargs", "response_metadata"}
_LOCAL_SETTINGS = ("__", "checkpoint_", "thread_id")  # prefixes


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
