"""After a cancel or a closed stream, no model call or tool call starts."""

import asyncio
import threading

import anyio
import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool

import agentpatterns as ap
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.approval.kit import chain
from tests.budget.helpers import SOON
from tests.core.turns.kit import PLACES, saved
from tests.support import parent, reply, thread, user
from tests.waiting import wait_until_the_caller_leaves

AGENTS = {"own": ap.make_tool_agent_subgraph, "foreign": create_agent}


class Mailer:
    """An agent that sends mail for ever. The first mail waits until the caller has left."""

    def __init__(self, kind, is_told=True):
        self.sent, self.has_begun, self.has_left = 0, threading.Event(), threading.Event()
        self.model = ScriptedChatModel(lambda _: ["Sending.", tool_call("mail", number=self.sent)])

        @tool
        def mail(number: int) -> str:
            """Send a mail."""
            self.sent += 1
            self.has_begun.set()
            if is_told:
                self.has_left.wait(20)
            else:  # closing a sync stream waits for this call, so it cannot be told afterwards
                wait_until_the_caller_leaves()
            return "sent"

        self.agent = AGENTS[kind](self.model, [mail])

    def assert_stopped(self):
        assert (self.sent, len(self.model.requests)) == (1, 1)


@pytest.mark.parametrize("kind", AGENTS)
@pytest.mark.parametrize("place", PLACES)
def test_closing_a_sync_stream(place, kind):
    mailer = Mailer(kind, is_told=False)
    stream = ap.stream_reply(PLACES[place](mailer.agent, **saved()), user("Go"), thread())
    if place in ("guard in a recovery", "function"):  # which show nothing until they have ended
        graph = PLACES[place](mailer.agent, **saved())
        stream = graph.stream(user("Go"), thread(), stream_mode="tasks", subgraphs=True)
        next(chunk for _, chunk in stream if chunk["name"] == "tools")
    else:
        next(stream)
    assert mailer.has_begun.wait(20)
    stream.close()
    mailer.assert_stopped()


@pytest.mark.parametrize("kind", AGENTS)
@pytest.mark.parametrize("place", PLACES)
def test_cancelling_the_task(place, kind):
    async def main():
        graph = PLACES[place](mailer.agent, **saved())
        running = asyncio.create_task(graph.ainvoke(user("Go"), thread()))
        await asyncio.to_thread(mailer.has_begun.wait, 20)
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)
        mailer.has_left.set()

    mailer = Mailer(kind)
    asyncio.run(main())  # which waits for the threads
    mailer.assert_stopped()


@pytest.mark.parametrize("kind", AGENTS)
@pytest.mark.usefixtures("lasting_leases")
async def test_an_anyio_cancel_scope_stops_the_run_and_frees_the_thread(kind):
    async def leave(scope):
        await asyncio.to_thread(mailer.has_begun.wait, 20)
        scope.cancel()

    mailer, config = Mailer(kind), thread()
    routes = {"mail": ap.Route(mailer.agent, when="Go")}
    graph = ap.make_router(None, routes, fallback="Hello.", **saved())
    async with anyio.create_task_group() as group:
        group.start_soon(leave, group.cancel_scope)
        async for _ in graph.astream(user("Go"), config, stream_mode="messages"):
            pass
    mailer.has_left.set()
    assert reply(await graph.ainvoke(user("Hi"), config)) == "Hello."
    await asyncio.sleep(0.2)  # in which a run that had not stopped would go on
    mailer.assert_stopped()


def test_a_function_that_calls_a_model_in_a_loop_with_its_own_callbacks_is_stopped():
    def ponder(state, writer):
        for _ in range(200):
            model.invoke("Well?", {"callbacks": []})
            writer("pondered")
            wait_until_the_caller_leaves()

    model = ScriptedChatModel(lambda messages: "Hmm.")
    stream = ap.make_pipeline({"a": ponder}).stream(user("Go"), stream_mode="custom")
    next(stream)
    stream.close()
    assert len(model.requests) == 1


def test_a_cancel_of_the_steps_own_is_an_ordinary_failure(run):
    def step(state):
        raise asyncio.CancelledError

    assert reply(run(ap.with_recovery(step, on_error="Sorry."), user("Hi"))) == "Sorry."


@pytest.mark.parametrize(
    "limited",
    [
        lambda step: ap.with_recovery(step, timeout=SOON, on_error="Sorry."),
        lambda step: ap.with_budget(step, ap.Budget(seconds=SOON)),
    ],
)
def test_an_outcome_says_that_sync_work_is_still_running(run, clock, limited):
    def hang(state):
        clock.advance(SOON)
        may_end.wait(20)

    may_end = threading.Event()
    state = run(ap.make_pipeline({"a": limited(hang)}), user("Hi"))
    may_end.set()
    assert state["outcome"]["abandoned"] is True


SYNC_WORK = {
    "tool": lambda mail: create_agent(ScriptedChatModel([tool_call("mail"), "Sent."]), [mail]),
    "node": lambda mail: lambda state: mail() and None,
    "nested node": lambda mail: parent(mail=lambda state: mail() and None),
}


@pytest.mark.parametrize("place", SYNC_WORK.values(), ids=SYNC_WORK)
@pytest.mark.parametrize("hangs", [True, False])
def test_so_does_it_for_a_foreign_graphs_sync_work_unless_that_has_ended(clock, hangs, place):
    def mail() -> str:
        """Send a mail."""
        if hangs:
            clock.advance(SOON)
            may_end.wait(20)
        return "Sent."

    async def wait_for_ever(state):
        clock.advance(SOON)
        await asyncio.Future()

    async def main():
        state = await ap.with_recovery(graph, timeout=SOON, on_error="Sorry.").ainvoke(user("Go"))
        may_end.set()
        return state["outcome"].get("abandoned", False)

    may_end = threading.Event()
    graph = chain(mail=place(mail), wait=wait_for_ever)
    assert asyncio.run(main()) == hangs
