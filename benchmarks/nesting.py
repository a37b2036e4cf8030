"""What each level of nesting costs, in patterns and in plain subgraphs."""

from functools import partial

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph

from agentpatterns import make_pipeline
from benchmarks.harness import side_by_side
from benchmarks.report import Plot, Report, Row

DEPTHS = (1, 2, 4, 8)
TURNS = 10

METHOD = f"""
A function that replies, inside graphs of one node each: `make_pipeline` for us, and `StateGraph`
for them. Figures are for one turn, averaged over {TURNS} new threads. "Each further level" is the
slope from {DEPTHS[0]} to {DEPTHS[-1]} levels. A pattern also records its writes and its outcome,
which a plain subgraph does not.
"""


def answer(state):
    return {"messages": [AIMessage("We open at seven.")]}


def pattern(step, checkpointer=None):
    return make_pipeline({"step": step}, checkpointer=checkpointer)


def subgraph(step, checkpointer=None):
    builder = StateGraph(MessagesState).add_node("step", step).add_edge(START, "step")
    return builder.compile(checkpointer)


def turns(wrap, depth, saves, trial):
    step = answer
    for _ in range(depth - 1):
        step = wrap(step)
    graph = wrap(step, trial.saver() if saves else None)
    with trial.measured():
        for turn in range(TURNS):
            config = {"configurable": {"thread_id": str(turn)}}
            state = graph.invoke({"messages": "When do you open?"}, config)
    return [message.text for message in state["messages"]]


def run():
    rows, lines = [], {}
    for saves, saver in ((False, "no saver"), (True, "SQLite")):
        ours, theirs = {}, {}
        for depth in DEPTHS:
            contenders = (partial(turns, wrap, depth, saves) for wrap in (pattern, subgraph))
            ours[depth], theirs[depth] = side_by_side(*contenders, repeats=5)
        measures = {"CPU": "cpu", "bytes stored": "stored"} if saves else {"CPU": "cpu"}
        for measure, field in measures.items():
            sides = [{d: getattr(s[d], field) / TURNS for d in DEPTHS} for s in (ours, theirs)]
            first = (side[DEPTHS[0]] for side in sides)
            rows.append(Row(f"One level, {saver}", "a plain graph", measure, *first))
            further = map(_slope, sides)
            rows.append(Row(f"Each further level, {saver}", "a plain subgraph", measure, *further))
        for label, side in (("patterns", ours), ("plain subgraphs", theirs)):
            lines[f"{label}, {saver}"] = {d: side[d].cpu / TURNS * 1e3 for d in DEPTHS}
    return Report("Nesting", METHOD, rows, [Plot("nesting", "Levels", "CPU a turn (ms)", lines)])


def _slope(by_depth):
    return (by_depth[DEPTHS[-1]] - by_depth[DEPTHS[0]]) / (DEPTHS[-1] - DEPTHS[0])
