"""Every factory beside its peer, through every interface, with and without a saver.

`python -m benchmarks.breadth router ainvoke` prints each case whose name has all of those words.
"""

import asyncio
import gc
import resource
import sqlite3
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, aclosing, closing, contextmanager
from dataclasses import dataclass
from functools import partial, update_wrapper
from itertools import product
from statistics import geometric_mean
from unittest.mock import patch

import aiosqlite
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from agentpatterns import astream_reply
from benchmarks.breadth_jobs import CALLS, JOBS, ORDERS, QUESTION, WIDE_JOBS, WRITER, Work
from benchmarks.deep_nest import earlier_turns
from benchmarks.harness import Figures, Trial, side_by_side
from benchmarks.report import Report, Row

SAVERS = ("no saver", "SQLite")
PEER = "its peer"
ONE, MANY, LARGE = "one message", "1,000 messages", "a large key"
BLOCKS = "1,000 messages with content blocks"


def in_blocks(message):
    """As Anthropic's models reply, with some words before each call."""
    if message.type != "ai":
        return message
    text = {"type": "text", "text": message.content or "Let me look."}
    calls = [
        {"type": "tool_use", "id": call["id"], "name": call["name"], "input": call["args"]}
        for call in message.tool_calls
    ]
    return message.model_copy(update={"content": [text, *calls]})


INPUTS = {
    ONE: {"messages": []},
    MANY: {"messages": earlier_turns(250)},
    BLOCKS: {"messages": [*map(in_blocks, earlier_turns(250))]},
    LARGE: {"messages": [], "records": [{"id": n, "text": f"{n:0100}"} for n in range(2000)]},
}

METHOD = """
`benchmarks/breadth_jobs.py` has a job for each factory, and the plain graph or the `create_agent`
with a call limit that does the same. A case is one turn of a job on a new thread, through one
interface, with no saver or on a SQLite file, on one of three inputs: one message; 1,000 earlier
messages, half of them tool calls and results; or a key with 2,000 records. The jobs with 200 tools
or 100 routes take one message. `batch` gets two inputs, `stream` gives values, and `astream` gives
tokens too. Models are scripted and answer at once, so these figures are all overhead.
A case's figure is the median of 21 turns, or of 7 for 1,000 messages on SQLite. They are measured
after a graph's first turn and one in which calls are counted, once the threads are idle.

CPU figures are geometric means over the cases of a row. A stall is the most CPU that the event loop
spent without giving way, in any job's `ainvoke` on 1,000 messages with no saver. The tool agent
binds its tools once, when it is built, and `create_agent` binds them again for each model call.
After earlier messages, retrieval makes one more model call than its peer, to reword the question.

"Content blocks" is each job's `invoke` with no saver, on the 1,000 messages with replies in blocks,
as Anthropic's models write them. A pattern takes out of each reply what another provider would
refuse, and the peer sends it unchanged. These cases are in no other row.
"""


def invoke(graph, request):
    return graph.invoke(*request())


def batch(graph, request):
    return graph.batch(*map(list, zip(request(), request(), strict=True)))[-1]


def stream(graph, request):
    return list(graph.stream(*request(), stream_mode="values"))[-1]


async def ainvoke(graph, request):
    return await graph.ainvoke(*request())


async def astream(graph, request):
    chunks = graph.astream(*request(), stream_mode=["messages", "values"])
    return [chunk async for mode, chunk in chunks if mode == "values"][-1]


async def astream_events(graph, request):
    return [event async for event in graph.astream_events(*request())][-1]["data"]["output"]


INTERFACES = {f.__name__: f for f in (invoke, batch, stream, ainvoke, astream, astream_events)}


@dataclass(frozen=True)
class Case:
    job: str
    saver: str
    interface: str
    input: str

    def __str__(self):
        return f"{self.job}, {self.interface}, {self.saver}, {self.input}"

    def request(self):
        given = INPUTS[self.input]
        input = {**given, "messages": [*given["messages"], HumanMessage(QUESTION)]}
        items = {"items": ORDERS} if self.job == "map" else {}
        return {**input, **items}, {"configurable": {"thread_id": str(uuid.uuid4())}}


CASES = [
    *(Case(*case) for case in product(JOBS, SAVERS, INTERFACES, [ONE, MANY, LARGE])),
    *(Case(*case) for case in product(WIDE_JOBS, SAVERS, INTERFACES, [ONE])),
]
BLOCK_CASES = [Case(job, "no saver", "invoke", BLOCKS) for job in JOBS]


def builders(job):
    ours, theirs = (JOBS | WIDE_JOBS)[job]
    return partial(ours, state_schema=Work), theirs


@contextmanager
def counting(saver):
    """Not around a timed turn, as a saver whose methods are wrapped is not one that users have."""

    def count(call, *args, **kwargs):
        CALLS["saver"] += 1
        return call(*args, **kwargs)

    prefix = "a" if isinstance(saver, AsyncSqliteSaver) else ""
    with ExitStack() as patches:
        for name in (prefix + name for name in ("get_tuple", "put", "put_writes") if saver):
            call = getattr(saver, name)
            counted = update_wrapper(partial(count, call), call)
            patches.enter_context(patch.object(saver, name, counted))
        yield


@contextmanager
def saver_for(case, loop):
    if case.saver == "no saver":
        yield None
        return

    async def connect(path):
        return AsyncSqliteSaver(await aiosqlite.connect(path))

    with Trial() as files:
        path = files.folder / "threads.db"
        if case.interface.startswith("a"):
            saver = loop.run_until_complete(connect(path))
            files.callback(lambda: loop.run_until_complete(saver.conn.close()))
            yield saver
        else:
            with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
                yield SqliteSaver(connection)


def wait_until_idle():
    """NumPy's threads spin for a moment after their work, which the next turns would pay for."""
    for _ in range(100):
        began = time.process_time()
        time.sleep(0.01)
        if time.process_time() - began < 0.002:
            return


def measure(case, loop) -> list[Figures]:
    interface = INTERFACES[case.interface]

    def turn(graph):
        state = interface(graph, case.request)
        state = loop.run_until_complete(state) if asyncio.iscoroutine(state) else state
        return state.get("result") or state["messages"][-1].text

    def calls_in_a_turn(graph):
        turn(graph)  # the first fills caches, and fits a router's examples
        CALLS.clear()
        with counting(saver):
            turn(graph)
        return {name: CALLS[name] for name in ("model", "saver")}

    def contender(graph, calls, trial):
        WRITER.requests.clear()  # or it would keep every request of the whole benchmark
        trial.counts.update(calls)
        with trial.measured():
            return turn(graph)

    with saver_for(case, loop) as saver:
        graphs = [build(checkpointer=saver) for build in builders(case.job)]
        contenders = [partial(contender, graph, calls_in_a_turn(graph)) for graph in graphs]
        wait_until_idle()
        repeats = 7 if (case.input, case.saver) == (MANY, "SQLite") else 21
        return side_by_side(*contenders, repeats=repeats)


def measure_all(cases):
    with asyncio.Runner() as runner:  # its own `run` takes the `repr` of each result
        for case in cases:
            gc.freeze()  # or each trial's collection would walk every module
            yield case, measure(case, runner.get_loop())


def importing(statement, trial):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with trial.measured():
        subprocess.run([sys.executable, "-c", statement], check=True)
    trial.cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return True


def building(jobs, side, trial):
    with trial.measured():
        return len([builders(job)[side]() for job in jobs])


def first_token(side, trial):
    graph = builders("tool agent")[side]()

    async def tokens(input):
        async for message, _ in graph.astream(input, stream_mode="messages"):
            if message.type != "tool" and message.text:
                yield message.text

    async def wait():
        input = {"messages": [HumanMessage(QUESTION)]}
        async with aclosing(tokens(input) if side else astream_reply(graph, input)) as words:
            with trial.measured():
                first = await anext(words)
            return first + "".join([word async for word in words])

    return asyncio.run(wait())


def stalling(side, trial):
    async def longest_stall(job):
        graph, longest = builders(job)[side](), 0.0
        request = Case(job, "no saver", "ainvoke", MANY).request
        await ainvoke(graph, request)
        turn = asyncio.create_task(ainvoke(graph, request))
        while not turn.done():
            began = time.thread_time()
            await asyncio.sleep(0)
            longest = max(longest, time.thread_time() - began)
        await turn
        return longest

    with trial.measured():
        stalls = [asyncio.run(longest_stall(job)) for job in JOBS]
    trial.cpu = max(stalls)
    return len(stalls)


def run():
    results = dict(measure_all(CASES + BLOCK_CASES))

    def mean(work, cases, **target):
        sides = (geometric_mean(results[case][side].cpu for case in cases) for side in (0, 1))
        return Row(work, PEER, "CPU", *sides, **target)

    def total(name):
        sides = (sum(results[case][side].counts[name] for case in CASES) for side in (0, 1))
        return Row("All cases", PEER, f"{name} calls", *sides)

    def beside(work, contenders, against=PEER):
        return Row(work, against, "CPU", *(side.cpu for side in side_by_side(*contenders)))

    ratios = {case: ours.cpu / theirs.cpu for case, (ours, theirs) in results.items()}
    worst, above = max(CASES, key=ratios.get), sum(ratios[case] > 2 for case in CASES)
    rows = [
        mean(f"All {len(CASES)} cases", CASES, at_most=1.15),
        mean(f"The worst case ({above} are above 2): {worst}", [worst], at_most=2),
        total("model"),
        total("saver"),
    ]
    for field in ("saver", "input", "interface", "job"):
        for value in dict.fromkeys(getattr(case, field) for case in CASES):
            label = f"`{value}`" if field == "interface" else value[0].upper() + value[1:]
            rows.append(mean(label, [case for case in CASES if getattr(case, field) == value]))
    imports = ("import agentpatterns", "from langchain.agents import create_agent")
    worst = max(BLOCK_CASES, key=ratios.get)
    rows += [
        mean("Content blocks", BLOCK_CASES),
        mean(f"Content blocks, the worst job: {worst.job}", [worst]),
        beside("The import", [partial(importing, line) for line in imports], "`create_agent`"),
        beside("Building every job", [partial(building, JOBS, side) for side in (0, 1)]),
        *(
            beside(f"Building the {job}", [partial(building, [job], side) for side in (0, 1)])
            for job in WIDE_JOBS
        ),
        beside("The tool agent's first token", [partial(first_token, side) for side in (0, 1)]),
        beside("The longest stall", [partial(stalling, side) for side in (0, 1)]),
    ]
    return Report("Every factory", METHOD, rows)


if __name__ == "__main__":
    chosen = [
        case for case in CASES + BLOCK_CASES if all(word in f" {case}" for word in sys.argv[1:])
    ]
    for case, (ours, theirs) in measure_all(chosen):
        times = f"{ours.cpu * 1e3:6.1f} ms against {theirs.cpu * 1e3:6.1f}"
        calls = f"saver calls {ours.counts['saver']:2.0f} against {theirs.counts['saver']:2.0f}"
        print(f"{ours.cpu / theirs.cpu:.2f}  {times}  {calls}  {case}")
