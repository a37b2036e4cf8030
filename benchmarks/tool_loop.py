"""The tool agent against `create_agent`: one long loop, and a usual turn of a long thread."""

from functools import partial
from itertools import count, cycle
from typing import Annotated

from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    ToolRetryMiddleware,
)
from langchain_core.messages import AIMessage, SystemMessage
from langchain_core.tools import tool
from langgraph.channels import DeltaChannel
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import _messages_delta_reducer
from langgraph.types import Command, RetryPolicy

from agentpatterns import Route, make_router, make_tool_agent_subgraph
from agentpatterns.testing import ScriptedChatModel, tool_call
from benchmarks.harness import side_by_side
from benchmarks.report import Plot, Report, Row

ROUNDS = (25, 50, 100, 200)
EARLIER_TURNS = 50
MEASURED_TURNS = 5
GATED = {"refund": True}
PROMPT = "You answer questions about orders."
FALLBACK = "A teammate will answer you."

METHOD = f"""
Every agent has a call limit, retries and one gated tool, which is never called: for `create_agent`,
`ModelCallLimitMiddleware`, `ToolRetryMiddleware` and `HumanInTheLoopMiddleware`. Its best tuning
keeps `messages` in a `DeltaChannel`. All run on a SQLite file, with a scripted model that answers
at once. A round is one call with a result of about 100 characters.

Before each call, the tool agent waits until the call is on disk, so that a crash cannot lose it or
change its key. `create_agent` never waits. Code that runs after a wait costs more CPU, and the row
with `PRAGMA synchronous = OFF` on both sides shows the loop without that cost.

A usual turn is a model that picks a route, and then an agent that makes two rounds and answers. The
peer is a `StateGraph` whose first node asks the model and returns `Command(goto=...)`. Figures are
for one turn, averaged over the {MEASURED_TURNS} that follow {EARLIER_TURNS} others on the thread.
"""


@tool
def look_up(order: int) -> str:
    """Find an order by its number."""
    return (
        f"Order {order}: two rye loaves and a plum cake, paid by card, to collect on Friday at ten."
    )


@tool
def refund(order: int) -> str:
    """Refund an order."""
    return f"Order {order} is refunded."


class DeltaState(AgentState):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]


def scripted(replies):
    return ScriptedChatModel(replies, strict=False, usage=(100, 10))


def looking_up(rounds):
    """A model that makes `rounds` calls and answers, turn after turn."""
    orders = count()
    return scripted(
        tool_call("look_up", order=next(orders)) if round < rounds else "They are all paid."
        for round in cycle(range(rounds + 1))
    )


def our_agent(rounds, **options):
    return make_tool_agent_subgraph(
        looking_up(rounds),
        [look_up, refund],
        system_prompt=PROMPT,
        max_model_calls=rounds + 5,
        retry_policy=RetryPolicy(),
        interrupt_on=GATED,
        **options,
    )


def their_agent(rounds, **options):
    middleware = [
        ModelCallLimitMiddleware(run_limit=rounds + 5),
        ToolRetryMiddleware(),
        HumanInTheLoopMiddleware(GATED),
    ]
    return create_agent(
        looking_up(rounds),
        [look_up, refund],
        system_prompt=PROMPT,
        middleware=middleware,
        **options,
    )


def our_bot(checkpointer):
    routes = {
        "orders": Route(our_agent(2), "Questions about an order"),
        "hours": Route("We open at seven.", "Opening hours"),
    }
    classifier = scripted(cycle(["orders"]))
    return make_router(classifier, routes, fallback=FALLBACK, checkpointer=checkpointer)


def their_bot(checkpointer):
    classifier = scripted(cycle(["orders"]))
    prompt = SystemMessage("Reply with one word: orders, hours or other.")

    def classify(state):
        label = classifier.invoke([prompt, state["messages"][-1]]).text.strip()
        return Command(goto=label if label in ("orders", "hours") else "other")

    builder = StateGraph(MessagesState).add_node(classify).add_edge(START, "classify")
    builder.add_node("orders", their_agent(2))
    builder.add_node("hours", lambda state: {"messages": [AIMessage("We open at seven.")]})
    builder.add_node("other", lambda state: {"messages": [AIMessage(FALLBACK)]})
    return builder.compile(checkpointer)


def one_turn(graph, trial):
    state = graph.invoke({"messages": [("user", "Are my orders paid?")]}, trial.config)
    return state["messages"]


def long_loop(make_agent, rounds, trial, *, is_synced=True):
    saver = trial.saver()
    if not is_synced:
        saver.conn.execute("PRAGMA synchronous = OFF")
    agent = make_agent(rounds, checkpointer=saver)
    with trial.measured():
        messages = one_turn(agent, trial)
    return [message.text for message in messages]


def usual_turns(make_bot, trial):
    bot = make_bot(trial.saver())
    for _ in range(EARLIER_TURNS):
        one_turn(bot, trial)
    with trial.measured():
        for _ in range(MEASURED_TURNS):
            messages = one_turn(bot, trial)
    return [message.text for message in messages]


def run():
    agents = {
        "tool agent": our_agent,
        "create_agent": their_agent,
        "create_agent with a DeltaChannel": partial(their_agent, state_schema=DeltaState),
    }
    lines = {label: {} for label in agents}
    for rounds in ROUNDS:
        contenders = (partial(long_loop, make, rounds) for make in agents.values())
        figures = side_by_side(*contenders, repeats=7 if rounds == ROUNDS[-1] else 3)
        for label, figure in zip(agents, figures, strict=True):
            lines[label][rounds] = figure.stored / 1e6
    ours, theirs, tuned = figures
    unsynced = side_by_side(
        *(partial(long_loop, make, rounds, is_synced=False) for make in (our_agent, their_agent))
    )
    our_turns, their_turns = side_by_side(
        partial(usual_turns, our_bot), partial(usual_turns, their_bot)
    )

    loop = partial(Row, f"A loop of {ROUNDS[-1]} rounds")
    turn = partial(Row, "A usual turn", "`StateGraph` and `create_agent`", at_most=1)
    rows = [
        loop("`create_agent`", "CPU", ours.cpu, theirs.cpu, at_most=1 / 3),
        loop("`create_agent`", "bytes stored", ours.stored, theirs.stored, at_most=1 / 40),
        loop("the same with a `DeltaChannel`", "CPU", ours.cpu, tuned.cpu),
        loop("the same with a `DeltaChannel`", "bytes stored", ours.stored, tuned.stored),
        Row("The loop, not synced to disk", "`create_agent`", "CPU", *(f.cpu for f in unsynced)),
        turn("CPU", our_turns.cpu / MEASURED_TURNS, their_turns.cpu / MEASURED_TURNS),
        turn(
            "bytes stored", our_turns.stored / MEASURED_TURNS, their_turns.stored / MEASURED_TURNS
        ),
    ]
    plot = Plot("tool-loop", "Rounds", "Stored (MB)", lines, logarithmic=True)
    return Report("Tool loop", METHOD, rows, [plot])
