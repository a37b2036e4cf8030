import threading
from dataclasses import replace

import pytest
from langgraph.types import RetryPolicy

from agentpatterns import pending_approvals, resolve_approval
from agentpatterns.testing import ScriptedChatModel
from examples.retail_support import policy, specialists, stand_in
from examples.retail_support.graph import build_support
from examples.retail_support.handover import HANDOVERS
from examples.retail_support.limits import Limits
from examples.retail_support.storage import all_items
from examples.retail_support.tools import REFUNDS
from tests.budget.helpers import SOON

NO_WAITS = Limits(retry=RetryPolicy(max_attempts=3, initial_interval=0, jitter=False))
PROMPTS = {
    "scope": policy.SCOPE,
    "judge": policy.POLICY,
    "supervisor": policy.SUPERVISOR,
    **{role: specialists.PROMPT.format(role) for role in ("orders", "billing", "technical")},
}


def role_of(messages):
    return next(role for role, prompt in PROMPTS.items() if prompt in messages[0].text)


class Shop:
    """The system. A role gives the replies in its script first, and then the stand-in's."""

    def __init__(self, saver, store, scripts, usage, limits):
        scripts = {role: iter(script) for role, script in scripts.items()}

        def reply(messages):
            scripted = next(scripts.get(role_of(messages), iter(())), stand_in.reply)
            return scripted(messages) if callable(scripted) else scripted

        self.model = ScriptedChatModel(reply, usage=usage)
        self.graph = build_support(self.model, limits, checkpointer=saver, store=store)
        self.store = store

    def say(self, message, thread="1", customer="ana"):
        self.config = {"configurable": {"thread_id": thread}}
        return self.graph.invoke({"messages": message, "customer": customer}, self.config)

    def waiting(self):
        return pending_approvals(self.graph, self.config)

    def decide(self, verdict):
        [request] = self.waiting()
        return resolve_approval(self.graph, self.config, request.id, {"type": verdict})

    def requests_of(self, role):
        return [request for request in self.model.requests if role_of(request) == role]

    def paid(self):
        return {item.key: item.value["dollars"] for item in all_items(self.store, REFUNDS)}

    def handovers(self):
        return [item.value["why"] for item in all_items(self.store, HANDOVERS)]


@pytest.fixture
def shop_with(saver, store):
    """`shop_with({role: replies}, drafts=2)` overrides those replies and those limits."""

    def build(scripts=(), usage="estimate", **limits):
        return Shop(saver, store, dict(scripts), usage, replace(NO_WAITS, **limits))

    return build


@pytest.fixture
def shop(shop_with):
    return shop_with()


@pytest.fixture
def hang(clock):
    """A reply that uses up `SOON` seconds, and does not come until the test has ended."""

    def reply(messages):
        clock.advance(SOON)
        return ended.wait() and "Too late."

    ended = threading.Event()
    yield reply
    ended.set()
