"""Runs on SQLite, for tests to make in more than one process."""

import asyncio
import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.store.sqlite import SqliteStore
from langgraph.types import Command, interrupt

import tests.quick_sqlite  # noqa: F401
from agentpatterns import Budget, with_budget
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.budget.helpers import asks, chatty, eight_agents
from tests.support import user

CONFIG = {"configurable": {"thread_id": "1"}}


@tool("look")
def look_if_allowed() -> str:
    """Look at a shelf, if a person agrees."""
    return interrupt("may I?")


def counting_model(folder, reply):
    """Adds a character to the file `calls` for each call."""

    def answer(messages):
        with Path(folder, "calls").open("a") as calls:
            calls.write("x")
        return reply()

    return ScriptedChatModel(answer)


def calls_made(folder):
    return len(Path(folder, "calls").read_text())


def advance_agents(folder, mode):
    """Start the turn, or answer all its pauses."""
    agents = eight_agents(counting_model(folder, lambda: tool_call("look")), look_if_allowed)
    path = f"{folder}/threads"
    with SqliteSaver.from_conn_string(path) as saver:
        graph = with_budget(agents, Budget(model_calls=11), checkpointer=saver)
        answers = {pause.id: "yes" for pause in graph.get_state(CONFIG).interrupts}
        input = Command(resume=answers) if answers else user("hi")
        if mode == "sync":
            return graph.invoke(input, CONFIG)

    async def advance():
        async with AsyncSqliteSaver.from_conn_string(path) as saver:
            graph = with_budget(agents, Budget(model_calls=11), checkpointer=saver)
            return await graph.ainvoke(input, CONFIG)

    return asyncio.run(advance())


@contextmanager
def sqlite_store(folder):
    with SqliteStore.from_conn_string(f"{folder}/store") as store:
        store.setup()
        yield store


def spend_and_die_in_the_third_call(folder, per, resume=False):
    def reply():
        if calls_made(folder) == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        return "Well."

    with SqliteSaver.from_conn_string(f"{folder}/threads") as saver, sqlite_store(folder) as store:
        step, budget = asks(counting_model(folder, reply)), Budget(model_calls=5, per=per)
        graph = with_budget(step, budget, name="support", checkpointer=saver, store=store)
        return graph.invoke(None if resume else user("hi"), CONFIG, durability="sync")


def spend_on_one_key(store, runs, calls=1, limit=1000):
    budget = Budget(model_calls=limit, per=lambda state: "ann")
    graph = with_budget(asks(chatty(), calls), budget, name="support", store=store)
    return [graph.invoke(user("hi"))["outcome"] for _ in range(runs)]


def make_fifty_runs(folder):
    with sqlite_store(folder) as store:
        spend_on_one_key(store, 50)


def race_for_the_allowance(folder):
    """Ten runs at once, which start when the file `go` is there."""
    budget = Budget(model_calls=25, per=lambda state: "ann")
    with sqlite_store(folder) as store, ThreadPoolExecutor(10) as pool:
        step = asks(counting_model(folder, lambda: "Well."))
        graph = with_budget(step, budget, name="support", store=store)
        Path(folder, f"ready-{os.getpid()}").touch()
        while not Path(folder, "go").exists():
            time.sleep(0.01)
        list(pool.map(graph.invoke, [user("hi")] * 10))


def die_in_a_call(folder):
    model = ScriptedChatModel(lambda messages: os.kill(os.getpid(), signal.SIGKILL))
    with sqlite_store(folder) as store:
        budget = Budget(model_calls=3, tokens=1000, per=lambda state: "ann")
        with_budget(asks(model), budget, name="support", store=store).invoke(user("hi"))


def ask_in_a_worker(folder, times):
    """A mapper. A negative item makes its calls and then fails."""
    for _ in range(abs(times)):
        counting_model(folder, lambda: "Well.").invoke("hi")
    return json.loads("1" if times >= 0 else "{")
