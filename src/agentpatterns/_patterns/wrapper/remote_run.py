"""One run on a graph server: starting it, hearing how it ended, and cancelling it."""

import threading
from collections.abc import Iterator
from contextlib import aclosing, closing, contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import messages_from_dict
from langchain_core.runnables import RunnableConfig
from langgraph.pregel.remote import RemoteException, RemoteGraph
from langgraph.runtime import get_runtime

from agentpatterns._base.errors import MisuseError
from agentpatterns._base.flow import Flow, perform, sleep
from agentpatterns._base.scope import current_config
from agentpatterns._base.values import fields_of
from agentpatterns._core.limits.deadline import raise_if_abandoned
from agentpatterns._core.limits.stop import Stop, raise_if_stopped
from agentpatterns._core.steps.partial_output import own_recursion_limit
from agentpatterns._langgraph.remote import (
    for_one_run,
    modes_streamed_from_subgraphs,
    stream_from_subgraph,
)
from agentpatterns._langgraph.runs import is_abandoned
from agentpatterns._langgraph.tasks import INTERRUPT

_MESSAGE_FIELDS = {"type", "content", "additional_kwargs", "response_metadata"}
_LOCAL_SETTINGS = ("__", "checkpoint_", "thread_id")  # prefixes
# `messages` come as JSON, which no reader of that stream expects, and the server refuses the rest.
_LOCAL_MODES = {"messages", "tools", "lifecycle"}
_POLL_SECONDS = 0.05
_MOST_STATUS_POLLS = 100


@dataclass
class RemoteRun:
    """What the server reported.

    Attributes:
        interrupts: By id, each as the arguments of `Interrupt`.
        is_paused: True with no interrupts at a breakpoint.
    """

    thread_id: str
    id: str | None = None
    output: Any = None
    interrupts: dict[str, dict[str, Any]] = field(default_factory=dict)
    is_paused: bool = False

    def observe(self, mode: str, data: Any) -> None:
        if mode == "metadata":
            self.id = data["run_id"]
        elif mode == "values":
            self.output = data
        elif mode == "updates" and INTERRUPT in data:
            self.is_paused = True
            self.interrupts.update({asked["id"]: asked for asked in data[INTERRUPT]})


def run_remotely(graph: RemoteGraph, input: Any, thread_id: str, **more: Any) -> Flow[RemoteRun]:
    """Run until the graph ends or pauses. A run that does neither raises."""
    run = RemoteRun(thread_id)
    forwarded = modes_streamed_from_subgraphs() - _LOCAL_MODES
    with own_recursion_limit():
        view, config, context = _request(graph, thread_id)
    options: dict[str, Any] = {
        "context": context,
        "stream_mode": sorted({"values", "updates", *forwarded}),
        "subgraphs": bool(forwarded),
        "version": "v2",
        "on_disconnect": "cancel",
        "on_run_created": lambda created: run.observe("metadata", created),
        **more,
    }

    def read(part: Any) -> None:
        if not part["ns"]:
            run.observe(part["type"], part["data"])
        if part["type"] in forwarded:
            stream_from_subgraph(part["ns"], part["type"], part["data"])

    def consume() -> None:
        stream: Any = view.stream(input, config, **options)
        with _cancelled_when_unwanted(graph, run), closing(stream):
            for part in stream:
                read(part)

    async def aconsume() -> None:
        stream: Any = view.astream(input, config, **options)
        async with aclosing(stream):
            async for part in stream:
                read(part)

    yield from perform(consume, aconsume)
    if run.id and not run.is_paused:
        yield from _require_success(graph, run)
    run.output = _with_messages(run.output)
    return run


def ask_about_runs(graph: Any, question: str, *args: Any, **kwargs: Any) -> Flow[Any]:
    """Call a method of the client's `runs`, which has one name in both clients."""
    return perform(
        lambda: getattr(graph.sync_client.runs, question)(*args, **kwargs),
        lambda: getattr(graph.client.runs, question)(*args, **kwargs),
    )


def _require_success(graph: RemoteGraph, run: RemoteRun) -> Flow[None]:
    """The stream of a cancelled run ends just as that of a finished one does."""
    for _ in range(_MOST_STATUS_POLLS):
        status = (yield from ask_about_runs(graph, "get", run.thread_id, run.id))["status"]
        if status not in ("pending", "running"):
            break
        yield from sleep(_POLL_SECONDS)
    if status != "success":
        raise_if_stopped()
        message = f"The run {run.id} of {graph.name!r} did not finish: its status is {status!r}."
        raise RemoteException({"error": "RunNotFinished", "message": message})


@contextmanager
def _cancelled_when_unwanted(graph: Any, run: RemoteRun) -> Iterator[None]:
    """Cancel the run once nobody waits for it. A thread that is reading cannot hang up."""
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(_POLL_SECONDS):
            if run.id and _is_unwanted():
                with suppress(Exception):  # it has just ended, or the next try may get through
                    graph.sync_client.runs.cancel(run.thread_id, run.id)
                    return

    _is_unwanted()  # a caller's leaving is noticed only from the first question on
    threading.Thread(target=copy_context().run, args=[watch], daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _is_unwanted() -> bool:
    try:
        raise_if_abandoned()
        raise_if_stopped()
    except Stop:
        return True
    return is_abandoned()


def _request(graph: RemoteGraph, thread_id: str) -> tuple[RemoteGraph, RunnableConfig, Any]:
    """The graph to call, with the config and the context to send."""
    config, context = current_config(), get_runtime().context
    own = {k: v for k, v in config["configurable"].items() if not k.startswith(_LOCAL_SETTINGS)}
    has_settings = own or (graph.config or {}).get("configurable", {}).keys() - {"thread_id"}
    exact: dict[str, Any] | None = {}
    if has_settings and context is not None:  # the server refuses both, and reads either as both
        exact, context = fields_of(context), None
    if exact is None:
        raise MisuseError(
            "A RemoteGraph's context must be a dict, a dataclass or a Pydantic model."
        )
    settings = {**own, "thread_id": thread_id}
    return for_one_run(graph, exact), {**config, "configurable": settings}, context


def _with_messages(value: Any) -> Any:
    """JSON from the server, with its messages as messages again."""
    if isinstance(value, list):
        return [_with_messages(part) for part in value]
    if not isinstance(value, dict):
        return value
    if value.keys() >= _MESSAGE_FIELDS:
        return messages_from_dict([{"type": value["type"], "data": value}])[0]
    return {key: _with_messages(part) for key, part in value.items()}
