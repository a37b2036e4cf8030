"""Model calls and prompt tokens for one job, here and in langgraph-supervisor."""

import threading
import warnings
from functools import partial

from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.tools import StructuredTool
from langgraph_supervisor import create_handoff_tool, create_supervisor

from agentpatterns import Route, make_supervisor, make_tool_agent_subgraph
from agentpatterns.testing import ScriptedChatModel, tool_call
from benchmarks.harness import side_by_side
from benchmarks.report import Report, Row

METHOD = """
A customer asks three things. The supervisor consults three specialists, each of which calls one
tool and replies, and then it answers. Models are scripted, and both sides have the same prompts,
descriptions, tools and replies. Prompt tokens are `count_tokens_approximately` over every request,
tool schemas included. Our supervisor writes a task for each specialist; theirs passes on the
conversation. "Defaults" is `create_supervisor` as it comes, with `output_mode="last_message"`.
"Leanest" also leaves out its records of handoffs (`add_handoff_messages=False`), after which
requests end on an assistant message, which some providers refuse. So it has no target, though it
sends fewer tokens than ours in turn. Theirs always consults in turn:
with `parallel_tool_calls=True`, its supervisor got only one of the three replies in this set-up.
"""

PROMPT = "You run a shop's support desk. Consult the specialists, then answer the customer."
QUESTION = "Where is order 1042, why was I charged twice for it, and why can I not log in?"
ANSWER = "It arrives on Friday, the second charge is refunded, and a reset link is on its way."
# By name: the description, the task, the tool's result and the specialist's reply.
SPECIALISTS = {
    "orders": (
        "Tracks orders and deliveries.",
        "Find out where order 1042 is.",
        '{"order": 1042, "status": "shipped", "carrier": "post", "due": "Friday"}',
        "Order 1042 has been shipped and is due on Friday.",
    ),
    "billing": (
        "Explains charges and makes refunds.",
        "Find out why order 1042 was charged twice.",
        '{"order": 1042, "charges": [39.5, 39.5], "duplicate": true, "refunded": true}',
        "The second charge of 39.50 was a duplicate and has been refunded.",
    ),
    "technical": (
        "Solves problems with accounts and the site.",
        "Find out why the customer of order 1042 cannot log in.",
        '{"order": 1042, "account": "locked", "failed_logins": 5, "reset_sent": true}',
        "The account was locked after five failed logins. A reset link has been sent.",
    ),
}


class Meter(BaseCallbackHandler):
    def __init__(self, counts):
        self.counts = counts
        self.lock = threading.Lock()
        counts.update({"model calls": 0, "prompt tokens": 0})

    def on_chat_model_start(self, serialized, messages, *, invocation_params, **kwargs):
        tokens = count_tokens_approximately(messages[0], tools=invocation_params["tools"])
        with self.lock:
            self.counts["model calls"] += 1
            self.counts["prompt tokens"] += tokens


def specialist(build, name, *, strict):
    description, _, result, reply = SPECIALISTS[name]

    def look_up(order: int) -> str:
        """Look up the records for an order."""
        return result

    model = ScriptedChatModel([tool_call("look_up", order=1042), reply], strict=strict)
    tools = [StructuredTool.from_function(look_up)]
    return build(model, tools, system_prompt=description, name=name)


def ours(at_once, trial):
    calls = [tool_call(name, task=job[1]) for name, job in SPECIALISTS.items()]
    model = ScriptedChatModel([*([calls] if at_once else calls), ANSWER])
    agents = {
        name: Route(specialist(make_tool_agent_subgraph, name, strict=True), job[0])
        for name, job in SPECIALISTS.items()
    }
    return answer(make_supervisor(model, agents, system_prompt=PROMPT), model, trial)


def theirs(records, trial):
    calls = [tool_call(f"transfer_to_{name}") for name in SPECIALISTS]
    model = ScriptedChatModel([*calls, ANSWER], strict=False)
    agents = [specialist(create_agent, name, strict=False) for name in SPECIALISTS]
    tools = [
        create_handoff_tool(agent_name=name, description=job[0], add_handoff_messages=records)
        for name, job in SPECIALISTS.items()
    ]
    with warnings.catch_warnings(action="ignore"):  # it is built on a deprecated agent
        builder = create_supervisor(
            agents,
            model=model,
            tools=tools,
            prompt=PROMPT,
            add_handoff_messages=records,
        )
    return answer(builder.compile(), model, trial)


def answer(graph, model, trial):
    """The final reply, and the specialists' replies that the supervisor had before it."""
    with trial.measured():
        state = graph.invoke({"messages": QUESTION}, {"callbacks": [Meter(trial.counts)]})
    read = {message.text for message in model.requests[-1]}
    return state["messages"][-1].text, [job[3] in read for job in SPECIALISTS.values()]


def run():
    in_turn, at_once, defaults, leanest = side_by_side(
        partial(ours, False), partial(ours, True), partial(theirs, True), partial(theirs, False)
    )
    rows = []
    for work, us in (("Three specialists in turn", in_turn), ("Three at once", at_once)):
        for what, target in (("model calls", {"at_most": 1}), ("prompt tokens", {"below": 1})):
            for setting, peer, aim in (("defaults", defaults, target), ("leanest", leanest, {})):
                against = f"langgraph-supervisor, {setting}"
                rows.append(Row(work, against, what, us.counts[what], peer.counts[what], **aim))
    return Report("Supervisor", METHOD, rows)
