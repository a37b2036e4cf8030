"""A graph on a server, whose pauses are asked here and answered there.

As a plain node, a `RemoteGraph` is sent its input again on a resume, and so pauses for ever.
"""

import uuid
from typing import Any

from langchain_core.messages import convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.runtime import get_runtime
from langgraph.types import Command, interrupt

from agentpatterns._core.config import current_config, using
from agentpatterns._core.flow import Flow, invoke
from agentpatterns._core.foreign import own_recursion_limit
from agentpatterns._core.stop import raise_if_stopped
from agentpatterns._core.turn import Next, Turn
from agentpatterns._core.voice import muted
from agentpatterns._patterns.wrapper.translation import Translation

PAUSE = "_remote_pause"


def call_remote(graph: Any, translation: Translation, turn: Turn) -> Flow[Next]:
    """One run on the server. If it pauses, the node goes round again to ask."""
    raise_if_stopped()
    if pause := turn[PAUSE]:
        thread_id = pause["thread_id"]
        answers = {
            asked["id"]: interrupt(asked["value"], response_schema=asked["schema"])
            for asked in pause["interrupts"]
        }
        input: Any = Command(resume=answers)
    else:
        chosen = (getattr(graph, "config", None) or {}).get("configurable", {}).get("thread_id")
        thread_id = str(chosen or uuid.uuid4())
        input = yield from translation.input(graph, turn.keys, turn.state)
    try:
        with muted(), own_recursion_limit(), using(_remote_config(thread_id)):
            output = yield from invoke(graph, input, context=get_runtime().context)
    except GraphInterrupt as paused:
        waiting = [
            {"id": i.id, "value": i.value, "schema": i.response_schema} for i in paused.args[0]
        ]
        turn.write(PAUSE, {"thread_id": thread_id, "interrupts": waiting})
        return turn.node
    if isinstance(output, dict) and "messages" in output:
        output["messages"] = convert_to_messages(output["messages"])  # they arrive as JSON
    result = yield from translation.result(output, turn.keys, turn.state, turn.node)
    turn.commit(result)
    return result.ending()


def _remote_config(thread_id: str) -> RunnableConfig:
    config = current_config().copy()
    # The client sends every plain value, and this run's private ones would mislead the server's.
    config["configurable"] = {
        key: value
        for key, value in config["configurable"].items()
        if not (key.startswith("__") and isinstance(value, str | int | dict | list | tuple))
    } | {"thread_id": thread_id}
    return config
