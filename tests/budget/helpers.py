"""Steps that spend without end, and work that does not return."""

import asyncio
import os
import subprocess
import sys
import threading

from langchain.agents import create_agent
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool

from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.support import ROOT, parent

SOON = 1 / 16  # seconds on the `clock` fixture; a power of two, so that sums are exact


@tool
def look(shelf: str = "top") -> str:
    """Look at a shelf."""
    return f"nothing on {shelf}"


def restless(**options):
    """A model that always wants a tool."""
    return ScriptedChatModel(lambda messages: tool_call("look"), **options)


def chatty(**options):
    return ScriptedChatModel(lambda messages: "Well.", **options)


def asks(model, times=1000, **kwargs):
    """A step that calls `model` so many times, with sync or async calls as the run is."""

    def ask(state):
        for _ in range(times):
            model.invoke("hi", **kwargs)
        return {"messages": [("ai", "done")]}

    async def aask(state):
        for _ in range(times):
            await model.ainvoke("hi", **kwargs)
        return {"messages": [("ai", "done")]}

    return RunnableLambda(ask, aask)


def eight_agents(model, tool=look):
    return parent(**{f"agent_{n}": create_agent(model, [tool]) for n in range(8)})


def assert_valid_for_a_provider(messages):
    """The scripted model raises on a history that a provider would reject."""
    assert chatty().bind_tools([look]).invoke([*messages, ("user", "and now?")]).text == "Well."


class Blocker:
    """Work that ends only when it is released, so a run that returns has not waited for it.

    On a `clock`, it uses up `SOON` seconds at once.
    """

    def __init__(self, clock=None):
        self._clock = clock
        self.released = threading.Event()
        self.arrivals = []
        self.returned = False
        self.cancelled = asyncio.Event()
        self.step = RunnableLambda(self.block, self.ablock)

    def _reach(self):
        self.arrivals.append(threading.current_thread())
        if self._clock:
            self._clock.advance(SOON)

    def block(self, *_):
        self._reach()
        self.released.wait(20)
        self.returned = True
        return "late"

    async def ablock(self, *_):
        self._reach()
        try:
            await asyncio.sleep(20)
        except asyncio.CancelledError:
            self.cancelled.set()
            raise
        self.returned = True


def in_new_process(module, function, *args):
    """Start `function(*args)`, whose arguments arrive as strings."""
    code = f"import sys, {module} as m; m.{function}(*sys.argv[1:])"
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT)])}
    return subprocess.Popen([sys.executable, "-c", code, *map(str, args)], env=env)
