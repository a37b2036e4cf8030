"""Random nests of every factory, around models that behave as badly as they can."""

import itertools
import json
import random

from hypothesis import strategies as st
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.types import RetryPolicy
from pydantic import create_model

import agentpatterns as ap
from agentpatterns.testing import ScriptedChatModel, tool_call

_numbers = itertools.count()


class Models:
    """Makes the models of one nest, and counts their calls.

    Each gives the reply that keeps its pattern going longest, except that a share `chaos` of the
    replies are any of the other things that go wrong.
    """

    def __init__(self, chaos=0.0, seed=0):
        self._chaos = chaos
        self._random = random.Random(seed)
        self._made = []
        self._answered = []

    @property
    def calls(self):
        return sum(len(model.requests) for model in self._made)

    @property
    def refused(self):
        """Requests that broke a provider's rules. An error option may have hidden the refusal."""
        return self.calls - len(self._answered)

    def saying(self, worst):
        """`worst` is a reply, or a function from a number that is never the same twice to one."""
        dice = random.Random(self._random.random())

        def reply(request):
            self._answered.append(request)
            if dice.random() < self._chaos:
                return dice.choice(MISHAPS)
            return worst(next(_numbers)) if callable(worst) else worst

        self._made.append(model := ScriptedChatModel(reply, usage=(1, 1)))
        return model

    def one_call(self, reply="A reply."):
        return ap.make_retry_loop(self.saying(reply), lambda text, state: None, max_attempts=1)

    def endless_agent(self, **options):
        model = self.saying(lambda number: tool_call("echo", number=number))
        return ap.make_tool_agent_subgraph(model, [echo], **options)

    def handing_to(self, name):
        model = self.saying(tool_call(f"transfer_to_{name}"))
        return ap.make_tool_agent_subgraph(model, [ap.handoff_tool(name)], max_model_calls=1)

    def in_turn(self, *replies):
        cycle = itertools.cycle(replies)
        return self.saying(lambda number: next(cycle))

    def planning(self, names, count):
        def plan(number):
            agents = itertools.islice(itertools.cycle(names), count)
            steps = {f"{number}.{n}": agent for n, agent in enumerate(agents)}
            return json.dumps([{"id": id, "agent": a, "task": id} for id, a in steps.items()])

        return self.saying(plan)

    def delegating_to(self, names):
        return self.saying(lambda number: [tool_call(name, task=str(number)) for name in names])


MISHAPS = [
    "",
    "Plain words.",
    AIMessage("Half an", response_metadata={"finish_reason": "length"}),
    AIMessage("", response_metadata={"finish_reason": "refusal"}),
    AIMessage("", invalid_tool_calls=[{"name": "echo", "args": "{", "id": None}]),
    tool_call("no_such_tool"),
    ConnectionError("The connection was reset."),
]


@tool
def echo(number: int) -> int:
    """Say the number back."""
    return number


def retries(attempts):
    return RetryPolicy(max_attempts=attempts, initial_interval=0, jitter=False)


def never_good(text, state):
    return "Not good enough."


def new_passages(query):
    return [f"Passage {next(_numbers)}." for _ in range(5)]


def mapping(mapper, count, **options):
    """A map over `count` conversations, as a step."""
    return ap.wrap_foreign_subgraph(
        ap.make_map_reduce(mapper, max_items=count, **options),
        to_child=lambda state: {"items": [{"messages": "An item."}] * count},
        from_child=lambda output: "Mapped.",
    )


class Nest:
    """Draws a nest. Each public method is one factory, with `self._step()` wherever one goes."""

    def __init__(self, draw, models, depth):
        self._draw = draw
        self._models = models
        self._depth = depth

    def any(self):
        if self._depth == 0:
            return self._models.one_call()
        return getattr(self, self._either(*KINDS))()

    def _either(self, *choices):
        return self._draw(st.sampled_from(choices))

    def _few(self):
        return self._either(2, 1, 3)

    def _step(self):
        return Nest(self._draw, self._models, self._depth - 1).any()

    def _closing(self):
        return self._step() if self._draw(st.integers(0, 3)) == 3 else "Sorry."

    def _routes(self):
        return {name: ap.Route(self._step(), name) for name in self._either("ab", "a")}

    def _checks(self):
        return self._either(
            [never_good], [ap.checks.judge(self._models.saying("No."), "Be brief.")]
        )

    def router(self):
        routes = self._routes()
        return ap.make_router(
            [self._models.saying("Who knows?"), self._models.saying(", ".join([*routes, "none"]))],
            routes,
            fallback=self._closing(),
            max_routes=self._either(2, 1),
            on_error=self._either("fallback", "raise"),
        )

    def tool_agent(self):
        return self._models.endless_agent(
            max_model_calls=self._few(),
            retry_policy=self._either(None, retries(2)),
            parallel_tools=self._either(True, False),
            on_exhausted=self._closing(),
        )

    def map_reduce(self):
        policy = self._either(None, retries(2))
        return mapping(self._step(), self._few(), retry_policy=policy, on_error="collect")

    def retry_loop(self):
        return ap.make_retry_loop(
            self._step(), self._checks(), max_attempts=self._few(), on_exhausted=self._closing()
        )

    def retrieval_branch(self):
        return ap.make_retrieval_branch(
            self._models.saying(str),
            new_passages,
            k=self._few(),
            grade=self._either(self._models.saying("no"), None),
            max_searches=self._few(),
            on_abstain=self._closing(),
        )

    def wrapper(self):
        return ap.wrap_foreign_subgraph(
            self._step(), to_child={"messages": "messages"}, from_child={"messages": "messages"}
        )

    def budget(self):
        budget = ap.Budget(model_calls=self._either(3, 0, 1, 10))
        return ap.with_budget(self._step(), budget, on_exhausted=self._closing())

    def recovery(self):
        policy = retries(self._few())
        return ap.with_recovery(self._step(), retry_policy=policy, on_error=self._closing())

    def approval_gate(self):
        return ap.make_approval_gate(self._step(), on_rejected=self._closing())

    def guardrails(self):
        return ap.make_guardrails(
            self._step(),
            output_checks=self._checks(),
            max_attempts=self._few(),
            on_blocked=self._closing(),
        )

    def pipeline(self):
        return ap.make_pipeline(
            self._routes(),
            until=self._either(lambda state: False, None),
            max_rounds=self._few(),
            on_exhausted=self._closing(),
        )

    def blackboard(self):
        return ap.make_blackboard(
            self._routes(), max_rounds=self._few(), on_exhausted=self._closing()
        )

    def supervisor(self):
        routes = self._routes()
        model = self._models.delegating_to([*routes, "a", "nobody"])
        return ap.make_supervisor(model, routes, max_hops=self._few(), on_exhausted=self._closing())

    def form(self):
        model = self._models.saying(self._either('{"number": 1}', "No JSON."))
        schema = create_model("Ticket", number=int)
        return ap.make_form(model, schema, then=self._step(), on_exhausted=self._closing())

    def planner(self):
        routes, count = self._routes(), self._few()
        return ap.make_planner(
            self._models.planning(routes, count),
            routes,
            max_steps=count,
            max_replans=self._either(1, 0),
            on_exhausted=self._closing(),
        )

    def handoff_team(self):
        a = ap.make_pipeline({"work": self._step(), "pass": self._models.handing_to("b")})
        return ap.make_handoff_team(
            {"a": ap.Route(a), "b": ap.Route(self._models.handing_to("a"))},
            start=self._either("a", "b"),
            max_handoffs=self._few(),
            on_exhausted=self._closing(),
        )


KINDS = [name for name in vars(Nest) if not name.startswith("_") and name != "any"]
