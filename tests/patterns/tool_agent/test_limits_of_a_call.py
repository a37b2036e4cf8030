"""`tool_timeout`, `wrap_up`, and the tools that a provider runs itself."""

import asyncio
import threading

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from agentpatterns import Budget, idempotency_key, with_budget, worst_case
from agentpatterns.testing import tool_call
from tests.budget.helpers import SOON
from tests.patterns.tool_agent.kit import APOLOGY, ending, price, result_texts, results, scripted
from tests.support import reply, thread, user

SEARCH = {"type": "web_search_20250305", "name": "web_search"}
SEARCHING = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
PAUSED = AIMessage([SEARCHING], response_metadata={"stop_reason": "pause_turn"})
RYE, BUN = tool_call("price", item="rye"), tool_call("price", item="bun")


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


def test_a_call_that_times_out_may_have_run_and_its_repeat_has_the_same_key(run, clock, release):
    keys = []

    def pay() -> str:
        """Pay."""
        keys.append(idempotency_key())
        clock.advance(SOON)
        release.wait()
        return "Paid."

    replies = [tool_call("pay"), tool_call("pay"), "I cannot tell."]
    agent, _ = scripted(replies, [pay], tool_timeout=SOON, checkpointer=InMemorySaver())
    state = run(agent, user("Pay"), thread())
    assert [(r.status, "may have run" in r.text) for r in results(state)] == [("error", True)] * 2
    assert state["outcome"] == {"status": "ok", "reason": None, "abandoned": True}
    assert keys[0] == keys[1]


def test_an_async_call_that_times_out_is_cancelled_and_the_others_are_kept(clock):
    class NotingThePrice(InMemorySaver):
        def put_writes(self, config, writes, *args):
            super().put_writes(config, writes, *args)
            if "rye costs 3" in repr(writes):
                is_priced.set()

    async def hang() -> str:
        """Hang."""
        await asyncio.to_thread(is_priced.wait, 20)
        clock.advance(1)
        await asyncio.Event().wait()

    is_priced, options = threading.Event(), {"tool_timeout": 1, "checkpointer": NotingThePrice()}
    agent, _ = scripted([[tool_call("hang"), RYE], "3."], [hang, price], **options)
    state = asyncio.run(agent.ainvoke(user("Cost?"), thread()))
    assert "timed out after 1 seconds" in result_texts(state)[0]
    assert result_texts(state)[1] == "rye costs 3"
    assert state["outcome"] == {"status": "ok", "reason": None}


def test_an_enclosing_deadline_still_ends_the_turn(run, release):
    def hang() -> str:
        """Hang."""
        release.wait()

    agent, _ = scripted([tool_call("hang"), "Late."], [hang], tool_timeout=60)
    state = run(with_budget(agent, Budget(seconds=0.3)), user("Go"))
    assert ending(state) == ("exhausted", "seconds")


def test_wrap_up_has_the_last_call_answer_from_what_it_has(run):
    agent, model = scripted([RYE, BUN, "Both are 3."], [price], max_model_calls=3, wrap_up=True)
    state = run(agent, user("Cost?"))
    assert (reply(state), ending(state)) == ("Both are 3.", ("exhausted", "max_model_calls"))
    assert model.bound_tools == [["price"], ["price"], []]
    assert "bun costs 3" in str(model.requests[-1])
    assert worst_case(agent).model_calls == 3


def test_wrap_up_leaves_an_earlier_answer_alone():
    agent, _ = scripted([RYE, "3."], [price], max_model_calls=3, wrap_up=True)
    assert ending(agent.invoke(user("Cost?"))) == ("ok", None)


class Cost(BaseModel):
    amount: int


@pytest.mark.parametrize(("last", "schema"), [(BUN, None), ("", None), ("Three.", Cost)])
def test_on_exhausted_replies_if_the_wrap_up_is_no_answer(last, schema):
    agent, _ = scripted(
        [RYE, last], [price], max_model_calls=2, wrap_up=True, response_format=schema
    )
    state = agent.invoke(user("Cost?"))
    assert (reply(state), result_texts(state)) == (APOLOGY, ["rye costs 3"])


@pytest.mark.parametrize("tools", [[SEARCH], [SEARCH, price]])
def test_a_paused_reply_is_sent_back_as_it_was(run, tools):
    agent, model = scripted([PAUSED, "Found."], tools)
    state = run(agent, user("Search"))
    assert (reply(state), ending(state)) == ("Found.", ("ok", None))
    assert model.requests[1][-1].content == [SEARCHING]
    assert "web_search" in model.bound_tools[1]


def test_a_model_that_keeps_pausing_runs_out_of_calls():
    agent, _ = scripted([PAUSED] * 2, [SEARCH], max_model_calls=2)
    assert ending(agent.invoke(user("Search"))) == ("exhausted", "max_model_calls")


@pytest.mark.parametrize("names", [["price"], ["web_search"]])
def test_select_tools_chooses_among_the_providers_tools_too(names):
    agent, model = scripted(["Hi."], [SEARCH, price], select_tools=lambda state: names)
    agent.invoke(user("Hi"))
    assert model.bound_tools == [names]


@pytest.mark.parametrize(
    ("tools", "options", "message"),
    [
        ([{"name": "f", "parameters": {}}], {}, "no code to run"),
        ([SEARCH, SEARCH], {}, "two go by the name"),
        ([], {"tool_timeout": 0}, "tool_timeout"),
        ([], {"wrap_up": "yes"}, "wrap_up"),
    ],
)
def test_a_bad_argument_is_refused(tools, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        scripted([], tools, **options)
