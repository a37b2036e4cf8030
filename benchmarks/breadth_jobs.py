"""A job for each factory, and the plain graph or the `create_agent` that does the same.

Each function takes the options of a graph, and gives ours or theirs. Both call the same models,
tools and steps, and end with `ANSWER`.
"""

import json
import operator
from collections import Counter
from functools import cache, partial
from typing import Annotated, NotRequired, TypedDict

import numpy as np
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import StructuredTool, tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel

import agentpatterns as ap
from agentpatterns import Route, checks
from agentpatterns.testing import ScriptedChatModel, tool_call
from benchmarks.tool_loop import look_up

QUESTION, ANSWER, SORRY = "Is my order paid?", "They are all paid.", "Sorry, I cannot help."
PROMPT = "You answer questions about orders."
CALLS = Counter()


class State(MessagesState):
    records: NotRequired[list]


class TheirAgentState(AgentState):
    records: NotRequired[list]


class Work(State):
    note: NotRequired[str]


class Scratch(Work):
    """The keys in which a plain graph keeps what a pattern keeps to itself."""

    count: int
    draft: AIMessage
    found: list
    parts: Annotated[list, operator.add]


def model(reply):
    def respond(messages):
        CALLS["model"] += 1
        return reply(messages) if callable(reply) else reply

    return ScriptedChatModel(respond, strict=False, usage=(100, 10))


def calling(name, **args):
    return model(lambda seen: ANSWER if seen[-1].type == "tool" else tool_call(name, **args))


WRITER = model(ANSWER)


def reply(state):
    return {"messages": [WRITER.invoke([SystemMessage(PROMPT), *state["messages"]])]}


def take_note(state):
    return {"note": state["messages"][-1].text}


def saying(text):
    return lambda state: {"messages": [AIMessage(text)]}


def graph(nodes, edges=(), *, checkpointer=None):
    """A plain graph that starts at the first of `nodes`."""
    builder = StateGraph(Scratch).add_edge(START, next(iter(nodes)))
    for name, node in nodes.items():
        builder.add_node(name, node)
    for edge in edges:
        builder.add_edge(*edge)
    return builder.compile(checkpointer)


def limited_agent(chat_model, tools, **options):
    limit = ModelCallLimitMiddleware(run_limit=10)
    return create_agent(
        chat_model, tools, middleware=[limit], state_schema=TheirAgentState, **options
    )


@cache
def tools(count):
    others = (
        StructuredTool.from_function(look_up.func, name=f"look_up_{n}") for n in range(count - 1)
    )
    return [look_up, *others]


def our_agent(count=1, **options):
    asker = calling("look_up", order=7)
    return ap.make_tool_agent_subgraph(asker, tools(count), system_prompt=PROMPT, **options)


def their_agent(count=1, **options):
    return limited_agent(calling("look_up", order=7), tools(count), system_prompt=PROMPT, **options)


def topics(count):
    return {"orders": QUESTION, **{f"topic_{n}": f"About topic {n}" for n in range(count - 1)}}


def our_router(count=3, **options):
    routes = {name: Route(reply, text) for name, text in topics(count).items()}
    return ap.make_router(model("orders"), routes, fallback=SORRY, **options)


def their_router(count=3, **options):
    classifier, names = model("orders"), topics(count)
    prompt = SystemMessage("Name one:\n" + "\n".join(f"{k}: {v}" for k, v in names.items()))

    def classify(state):
        label = classifier.invoke([prompt, state["messages"][-1]]).text.strip()
        return Command(goto=label if label in names else "other")

    nodes = {"classify": classify, **dict.fromkeys(names, reply), "other": saying(SORRY)}
    return graph(nodes, **options)


EMBEDDINGS = DeterministicFakeEmbedding(size=384)


def examples(count):
    return {k: [text, *(f"{text} ({n})" for n in range(9))] for k, text in topics(count).items()}


def our_semantic_router(count=3, **options):
    routes = {name: Route(reply, examples=texts) for name, texts in examples(count).items()}
    return ap.make_router(EMBEDDINGS, routes, fallback=SORRY, min_confidence=0.3, **options)


def their_semantic_router(count=3, **options):
    labelled = [(name, text) for name, texts in examples(count).items() for text in texts]

    @cache
    def vectors():
        rows = np.array(EMBEDDINGS.embed_documents([text for _, text in labelled]))
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    def classify(state):
        query = np.array(EMBEDDINGS.embed_query(state["messages"][-1].text))
        scores = vectors() @ query / np.linalg.norm(query)
        return Command(goto=labelled[scores.argmax()][0] if scores.max() >= 0.3 else "other")

    nodes = {"classify": classify, **dict.fromkeys(topics(count), reply), "other": saying(SORRY)}
    return graph(nodes, **options)


def is_short(text, state):
    return "Be brief." if len(text) > 200 else None


def our_retry_loop(**options):
    return ap.make_retry_loop(WRITER, is_short, system_prompt=PROMPT, **options)


def their_retry_loop(**options):
    def generate(state):
        return {"draft": reply(state)["messages"][0], "count": state.get("count", 0) + 1}

    def validate(state):
        if not is_short(state["draft"].text, state):
            return {"messages": [state["draft"]], "count": 0}
        return Command(goto="generate") if state["count"] < 3 else saying(SORRY)(state)

    nodes = {"generate": generate, "validate": validate}
    return graph(nodes, [("generate", "validate")], **options)


def search(query):
    return [f"Order {n} was paid by card." for n in range(4)]


def our_retrieval(**options):
    return ap.make_retrieval_branch(WRITER, search, max_searches=1, **options)


def their_retrieval(**options):
    def retrieve(state):
        found = search(state["messages"][-1].text)
        return Command(update={"found": found}, goto="answer" if found else "abstain")

    def answer(state):
        prompt = SystemMessage("\n".join([PROMPT, *state["found"]]))
        return {"messages": [WRITER.invoke([prompt, *state["messages"]])]}

    return graph({"retrieve": retrieve, "answer": answer, "abstain": saying(SORRY)}, **options)


def our_guardrails(**options):
    rules = {"input_checks": [checks.forbid("hack")], "output_checks": [checks.forbid("refund")]}
    return ap.make_guardrails(reply, **rules, **options)


def their_guardrails(**options):
    def screen(state):
        return Command(goto="block" if "hack" in state["messages"][-1].text.lower() else "draft")

    def draft(state):
        return Command(update={"draft": reply(state)["messages"][0]}, goto="check")

    def check(state):
        is_bad = "refund" in state["draft"].text.lower()
        return Command(goto="block") if is_bad else {"messages": [state["draft"]]}

    nodes = {"screen": screen, "draft": draft, "check": check, "block": saying(SORRY)}
    return graph(nodes, **options)


def our_budget(**options):
    return ap.with_budget(our_agent(), ap.Budget(model_calls=10), **options)


def our_recovery(**options):
    return ap.with_recovery(reply, retry_policy=RetryPolicy(), on_error=SORRY, **options)


def their_recovery(checkpointer=None):
    builder = StateGraph(Scratch).add_edge(START, "reply")
    builder.add_node(reply, retry_policy=RetryPolicy(), error_handler=saying(SORRY))
    return builder.compile(checkpointer)


def is_risky(state):
    return "refund" in state["messages"][-1].text


def our_gate(**options):
    return ap.make_approval_gate(reply, when=is_risky, **options)


def their_gate(**options):
    def review(state):
        is_allowed = not is_risky(state) or interrupt("Allow?")
        return Command(goto="action" if is_allowed else "rejected")

    return graph({"review": review, "action": reply, "rejected": saying(SORRY)}, **options)


def our_pipeline(**options):
    return ap.make_pipeline({"take_note": take_note, "reply": reply}, **options)


def their_pipeline(**options):
    return graph({"take_note": take_note, "reply": reply}, [("take_note", "reply")], **options)


EXPERTS = {
    "take_note": (take_note, lambda state: "note" not in state),
    "reply": (reply, lambda state: "note" in state and state["messages"][-1].type == "human"),
}


def our_blackboard(**options):
    agents = {name: Route(step, when=when) for name, (step, when) in EXPERTS.items()}
    return ap.make_blackboard(agents, **options)


def their_blackboard(**options):
    def choose(state):
        ready = [name for name, (_, when) in EXPERTS.items() if when(state)]
        rounds = state.get("count", 0)
        return Command(update={"count": rounds + 1}, goto=ready if rounds < 10 else END)

    nodes = {"choose": choose, **{name: step for name, (step, _) in EXPERTS.items()}}
    return graph(nodes, [(name, "choose") for name in EXPERTS], **options)


def our_supervisor(**options):
    agents = {"orders": Route(reply, "Looks up orders.")}
    return ap.make_supervisor(calling("orders", task="Find order 7."), agents, **options)


def their_supervisor(**options):
    @tool
    def orders(task: str) -> str:
        """Looks up orders."""
        return reply({"messages": [HumanMessage(task)]})["messages"][-1].text

    return limited_agent(calling("orders", task="Find order 7."), [orders], **options)


def our_team(**options):
    handoff = ap.handoff_tool("billing", "For invoices.")
    desk = ap.make_tool_agent_subgraph(calling(handoff.name), [handoff])
    billing = ap.make_tool_agent_subgraph(WRITER, [look_up])
    agents = {"desk": Route(desk), "billing": Route(billing)}
    return ap.make_handoff_team(agents, start="desk", **options)


def their_team(**options):
    @tool
    def transfer_to_billing(runtime: ToolRuntime) -> Command:
        """For invoices."""
        done = ToolMessage("Transferred.", tool_call_id=runtime.tool_call_id)
        update = {"messages": [runtime.state["messages"][-1], done], "note": "billing"}
        return Command(update=update, goto="billing", graph=Command.PARENT)

    nodes = {
        "enter": lambda state: Command(goto=state.get("note", "desk")),
        "desk": create_agent(calling("transfer_to_billing"), [transfer_to_billing]),
        "billing": create_agent(WRITER, [look_up]),
    }
    return graph(nodes, **options)


ORDERS = [f"Order {n}" for n in range(10)]


def read_order(order):
    return WRITER.invoke(order).text


def our_map(**options):
    return ap.make_map_reduce(read_order, max, **options)


class Batch(State):
    items: list
    parts: Annotated[list, operator.add]
    result: str


def their_map(checkpointer=None):
    builder = StateGraph(Batch).add_node("read", lambda order: {"parts": [read_order(order)]})
    builder.add_conditional_edges(START, lambda s: [Send("read", item) for item in s["items"]])
    builder.add_node("reduce", lambda state: {"result": max(state["parts"])})
    return builder.add_edge("read", "reduce").compile(checkpointer)


class Ticket(TypedDict):
    question: str
    answer: str


def ticket_desk():
    builder = StateGraph(Ticket).add_edge(START, "file")
    return builder.add_node("file", lambda t: {"answer": read_order(t["question"])}).compile()


def as_ticket(state):
    return {"question": state["messages"][-1].text}


def our_wrapper(**options):
    ends = {"to_child": as_ticket, "from_child": {"messages": "answer"}}
    return ap.wrap_foreign_subgraph(ticket_desk(), **ends, **options)


def their_wrapper(**options):
    desk = ticket_desk()

    def call_desk(state):
        return {"messages": [AIMessage(desk.invoke(as_ticket(state))["answer"])]}

    return graph({"desk": call_desk}, **options)


class Query(BaseModel):
    order: int


def our_form(**options):
    return ap.make_form(model('{"order": 7}'), Query, then=reply, **options)


def their_form(**options):
    reader = model('{"order": 7}')

    def extract(state):
        found = reader.invoke([SystemMessage("Give the fields as JSON."), *state["messages"]])
        fields = {**json.loads(state.get("note", "{}")), **json.loads(found.text)}
        is_full = "order" in fields and Query(**fields)
        return Command(update={"note": json.dumps(fields)}, goto="then" if is_full else "ask")

    return graph({"extract": extract, "then": reply, "ask": saying("Which order?")}, **options)


def planning():
    steps = [{"id": id, "agent": "orders", "task": "Find it."} for id in "ab"]
    plan = json.dumps({"steps": steps})
    return model(lambda seen: plan if seen[-1].text == QUESTION else ANSWER)


def our_planner(**options):
    return ap.make_planner(planning(), {"orders": Route(reply, "Looks up orders.")}, **options)


def their_planner(**options):
    planner = planning()

    def plan(state):
        found = planner.invoke([SystemMessage("Give a plan as JSON."), *state["messages"]])
        return Command(goto=[Send(s["agent"], s) for s in json.loads(found.text)["steps"]])

    def work(step):
        return {"parts": [reply({"messages": [HumanMessage(step["task"])]})["messages"][0].text]}

    def answer(state):
        results = HumanMessage("\n".join(state["parts"]))
        return {"messages": [planner.invoke([*state["messages"], results])]}

    nodes = {"plan": plan, "orders": work, "answer": answer}
    return graph(nodes, [("orders", "answer")], **options)


JOBS = {
    "tool agent": (our_agent, their_agent),
    "router": (our_router, their_router),
    "router by embeddings": (our_semantic_router, their_semantic_router),
    "retry loop": (our_retry_loop, their_retry_loop),
    "retrieval": (our_retrieval, their_retrieval),
    "guardrails": (our_guardrails, their_guardrails),
    "budget": (our_budget, their_agent),
    "recovery": (our_recovery, their_recovery),
    "approval gate": (our_gate, their_gate),
    "pipeline": (our_pipeline, their_pipeline),
    "blackboard": (our_blackboard, their_blackboard),
    "supervisor": (our_supervisor, their_supervisor),
    "handoff team": (our_team, their_team),
    "map": (our_map, their_map),
    "wrapper": (our_wrapper, their_wrapper),
    "form": (our_form, their_form),
    "planner": (our_planner, their_planner),
}
WIDE_JOBS = {
    f"{name} with {count} {what}": tuple(partial(build, count) for build in JOBS[name])
    for name, count, what in [
        ("tool agent", 200, "tools"),
        ("router", 100, "routes"),
        ("router by embeddings", 100, "routes"),
    ]
}
