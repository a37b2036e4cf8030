"""What the lease and the record of finished work add to a turn."""

import time
from contextlib import contextmanager
from functools import partial

from langchain.agents import create_agent
from langchain_core.messages import RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from agentpatterns import make_tool_agent_subgraph
from benchmarks.harness import side_by_side
from benchmarks.report import Report, Row
from benchmarks.tool_loop import look_up, looking_up

LATENCY = 0.01  # seconds
MEASURED_TURNS = 8
AT_TURNS = (10, 2000)

METHOD = f"""
A tool agent makes one call and answers. The saver is in memory, and counts its calls. Those that
the library adds are the ones in the namespaces of the lease and of the finished work. Each figure
is the most that any of {MEASURED_TURNS} turns in a row made, or for time their mean, with the saver
taking {LATENCY * 1e3:.0f} ms a call. Each message replaces the history, so that only the thread's
age differs. The peer is a bare `create_agent`, which locks nothing and saves in the
background.
"""


class DistantSaver(InMemorySaver):
    def __init__(self):
        super().__init__()
        self.latency, self.namespaces = 0.0, []

    @contextmanager
    def _call(self, config):
        self.namespaces.append(config["configurable"].get("checkpoint_ns", ""))
        time.sleep(self.latency)
        yield

    def get_tuple(self, config):
        with self._call(config):
            return super().get_tuple(config)

    def put(self, config, *args, **kwargs):
        with self._call(config):
            return super().put(config, *args, **kwargs)

    def put_writes(self, config, *args, **kwargs):
        with self._call(config):
            return super().put_writes(config, *args, **kwargs)


class Conversation:
    """A thread that has had `turns` turns."""

    def __init__(self, make_agent, turns):
        self._saver = DistantSaver()
        self._agent = make_agent(looking_up(1), [look_up], checkpointer=self._saver)
        for _ in range(turns):
            self._turn()
        self._saver.latency = LATENCY

    def __call__(self, trial):
        calls = []
        with trial.measured():
            for _ in range(MEASURED_TURNS):
                answer = self._turn()
                calls.append(list(self._saver.namespaces))
        trial.counts["all"] = max(map(len, calls))
        trial.counts["added"] = max(sum("agentpatterns" in ns for ns in turn) for turn in calls)
        return answer

    def _turn(self):
        self._saver.namespaces.clear()
        messages = [RemoveMessage(id=REMOVE_ALL_MESSAGES), ("user", "Is my order paid?")]
        state = self._agent.invoke({"messages": messages}, {"configurable": {"thread_id": "1"}})
        return state["messages"][-1].text


def run():
    rows = []
    for turns in AT_TURNS:
        contenders = (
            Conversation(make, turns) for make in (make_tool_agent_subgraph, create_agent)
        )
        ours, theirs = side_by_side(*contenders)
        row = partial(Row, f"Turn {turns:,}")
        rows += [
            row(
                "all of `create_agent`'s",
                "saver calls added",
                ours.counts["added"],
                theirs.counts["all"],
                limit=8,
            ),
            row("`create_agent`", "saver calls", ours.counts["all"], theirs.counts["all"]),
            row("`create_agent`", "time", ours.wall / MEASURED_TURNS, theirs.wall / MEASURED_TURNS),
        ]
    return Report("A turn that is safe to cut short", METHOD, rows)
