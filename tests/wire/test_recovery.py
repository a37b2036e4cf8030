"""Recovery from what the providers' real clients raise."""

import asyncio

import pytest
from langgraph.types import RetryPolicy

from agentpatterns import astream_reply, make_tool_agent_subgraph, stream_reply, with_recovery
from tests.budget.helpers import SOON
from tests.support import reply, user
from tests.wire.script import NO_QUOTA, OVERLOADED, Failure, Hang, Reply

AT_ONCE = RetryPolicy(max_attempts=3, initial_interval=0, jitter=False)


def recovering(provider, **options):
    agent = make_tool_agent_subgraph(provider.model(), [])
    return with_recovery(agent, retry_policy=AT_ONCE, on_error="Sorry.", **options)


def test_retry_after_is_waited_for(run, provider, waits):
    provider.script(Failure(429, retry_after=7), "Hello.")
    state = run(recovering(provider, timeout=60), user("hi"))
    assert (reply(state), len(provider.requests), waits) == ("Hello.", 2, [7])


def test_a_retry_after_beyond_the_deadline_fails_at_once(run, provider, waits):
    provider.script(Failure(429, retry_after=600))
    state = run(recovering(provider, timeout=60), user("hi"))
    assert (reply(state), len(provider.requests), waits) == ("Sorry.", 1, [])


@pytest.mark.parametrize(
    ("failure", "requests"),
    [(Failure(401), 1), (Failure(400), 1), (NO_QUOTA, 1), (OVERLOADED, 3), (Failure(500), 3)],
)
def test_only_what_is_transient_is_sent_again(run, provider, failure, requests):
    provider.script(then=failure)
    ended = run(recovering(provider), user("hi"))["outcome"]
    assert (ended["status"], len(provider.requests)) == ("failed", requests)


@pytest.mark.parametrize("breaks", ["overload", "disconnect"])
def test_a_stream_that_breaks_starts_again_after_a_blank_line(run, provider, breaks):
    provider.script(Reply("We open", breaks=breaks), "We open at 7.")
    graph = recovering(provider)

    async def gather():
        return [text async for text in astream_reply(graph, user("hi"))]

    pieces = asyncio.run(gather()) if run.is_async else stream_reply(graph, user("hi"))
    assert "".join(pieces) == "We open\n\nWe open at 7."
    assert len(provider.requests) == 2


def test_a_request_that_hangs_times_out(run, provider, clock):
    provider.script(lambda request: clock.advance(SOON) or Hang())
    state = run(recovering(provider, timeout=SOON), user("hi"))
    assert (state["outcome"]["reason"], len(provider.requests)) == ("TimeoutError", 1)
