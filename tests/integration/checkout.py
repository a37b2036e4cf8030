"""A nested agent that charges a card, for workers to run and to be cut short in."""

from pathlib import Path

from langchain_core.tools import tool

import agentpatterns as ap
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.integration import workers

THREAD = {"configurable": {"thread_id": "1"}}


class Checkout:
    """Its service is a file, which has a line with the key of each charge that was asked for.

    `in_tool` is called after the charge, and `in_model` when the model is shown its result.
    """

    def __init__(self, folder, *, in_tool=None, in_model=None):
        self._file = Path(folder) / "keys"
        self._in_tool, self._in_model = in_tool, in_model

    @property
    def keys(self):
        return self._file.read_text().split()

    def send(self, connection, text, **settings):
        """Send a message, or carry on if there is none. Give the texts of the thread."""
        config = {"configurable": {**THREAD["configurable"], **settings}}
        input = text and {"messages": text}
        return said(connection.call(self.graph(connection), "invoke", input, config))

    def texts(self, connection):
        return said(connection.call(self.graph(connection), "get_state", THREAD).values)

    def graph(self, connection):
        @tool
        def charge() -> str:
            """Charge the card."""
            with self._file.open("a") as file:
                print(ap.idempotency_key(), file=file)
            if self._in_tool:
                self._in_tool(connection)
            return "Charged."

        def reply(messages):
            if not any(message.type == "tool" for message in messages):
                return tool_call("charge")
            if self._in_model:
                self._in_model(connection)
            return "Done."

        agent = ap.make_tool_agent_subgraph(ScriptedChatModel(reply), [charge])
        return ap.with_recovery(agent, on_error="Sorry.", checkpointer=connection.saver)


def said(state):
    return [message.text for message in state["messages"] if message.text]


def send(connection, checkout, text):
    return checkout.send(connection, text)


def send_many(connection, checkout, texts):
    for text in texts:
        checkout.send(connection, text)


def die(connection):
    workers.die()


def freeze(connection):
    """Not in the middle of a write to an SQL database, whose lock would keep out every process."""

    async def between_writes():
        async with connection.saver.lock:
            workers.freeze()

    if "valkey" in connection.name:
        workers.freeze()
    elif connection.is_async:
        connection.wait(between_writes())
    else:
        with connection.saver.lock:
            workers.freeze()


def send_and_freeze_in_a_write(connection, checkout, text):
    """Freeze after the lease has let the turn's last checkpoint through, and before it is sent."""
    put = connection.saver.put

    def late_put(config, checkpoint, *args):
        is_root = not config["configurable"]["checkpoint_ns"]
        if is_root and checkpoint["channel_values"].get("outcome"):
            connection.saver.put = put
            freeze(connection)
        return put(config, checkpoint, *args)

    connection.saver.put = late_put
    return checkout.send(connection, text)
