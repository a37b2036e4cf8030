"""A thread has one turn at a time."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from types import SimpleNamespace

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

import agentpatterns as ap
from agentpatterns._base.flow import run_sync
from agentpatterns._base.stored import LEASE_NAMESPACE
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.core.turns.kit import Shop, saved
from tests.support import reply, texts, thread, user
from tests.waiting import StallingModel

IMPATIENT = {"configurable": {"thread_id": "1", "max_thread_wait": 0}}


def echo(state):
    time.sleep(0.01)
    return f"Re {state['messages'][-1].text}"


def assert_each_answered(state, count):
    asked, answers = texts(state)[::2], texts(state)[1::2]
    assert (sorted(asked), answers) == ([str(n) for n in range(count)], [f"Re {t}" for t in asked])


@pytest.fixture
def clock(monkeypatch, renewals):
    """The lease's clock. It moves only by jumps, as it does for a process that stood still."""
    clock, began = SimpleNamespace(ahead=0, asleep=0), round(time.time())
    clock.time = lambda: began + clock.ahead + clock.asleep
    clock.monotonic = lambda: 1024 + clock.ahead
    for module in ("turns.lease", "builder.graph"):
        monkeypatch.setattr(f"agentpatterns._core.{module}.time", clock)
    return clock


def test_messages_sent_at_once_are_all_answered_in_turn(run, saver):
    graph, config = ap.make_pipeline({"a": echo}, checkpointer=saver), thread()
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: run(graph, user(str(n)), config), range(6)))
    assert_each_answered(graph.get_state(config).values, 6)


async def test_conversations_at_once_share_no_lock_and_need_no_thread_each():
    async def wait_for_all(state):
        await everyone.wait()
        return str(threading.active_count())

    everyone, before = asyncio.Barrier(50), threading.active_count()
    graph = ap.make_pipeline({"a": wait_for_all}, **saved())
    states = await asyncio.gather(*(graph.ainvoke(user("Hi"), thread()) for _ in range(50)))
    assert max(int(reply(state)) for state in states) < before + 10


@pytest.mark.usefixtures("lasting_leases")
def test_a_busy_thread_is_refused_and_nothing_is_written(run):
    saver = InMemorySaver()
    graph = ap.make_pipeline({"a": "A", "b": "B"}, checkpointer=saver)
    stream = graph.stream(user("First"), IMPATIENT, durability="sync", stream_mode="values")
    next(stream)
    before = list(saver.list(None))
    with pytest.raises(ap.ThreadBusyError):
        run(graph, user("Second"), IMPATIENT)
    assert list(saver.list(None)) == before
    list(stream)
    assert texts(run(graph, user("Third"), IMPATIENT)) == ["First", "A", "B", "Third", "A", "B"]


@pytest.mark.parametrize("passing", ["ahead", "asleep"])  # a machine's sleep is not monotonic time
def test_a_stream_that_nobody_reads_loses_the_thread_and_then_does_nothing(clock, passing):
    shop = Shop()
    routes = {"buy": ap.Route(shop.agent(), when="Buy")}
    graph = ap.make_router(None, routes, fallback="Hello.", **saved())
    stream = graph.stream(user("Buy"), IMPATIENT, durability="sync", stream_mode="values")
    next(stream)
    setattr(clock, passing, 15)
    graph.invoke(user("Hi"), IMPATIENT)
    with pytest.raises(ap.ThreadBusyError, match="taken over"):
        list(stream)
    assert (shop.model.requests, reply(graph.get_state(IMPATIENT).values)) == ([], "Hello.")


def test_a_run_that_lost_the_thread_in_a_tool_does_not_record_its_result(clock):
    def stall() -> str:
        """Stand still until another run has had its turn."""
        clock.ahead = 15
        Context().run(graph.invoke, user("Hi"), IMPATIENT)
        before.extend(saver.list(None))
        return "Late."

    before, saver = [], InMemorySaver()
    agent = ap.make_tool_agent_subgraph(ScriptedChatModel([tool_call("stall")]), [stall])
    routes = {"buy": ap.Route(agent, when="Buy")}
    graph = ap.make_router(None, routes, fallback="Hello.", checkpointer=saver)
    with pytest.raises(ap.ThreadBusyError, match="taken over"):
        graph.invoke(user("Buy"), IMPATIENT)
    assert list(saver.list(None)) == before


def test_closing_a_stream_that_has_lost_the_thread_hides_no_later_turns_calls(clock):
    talker = ap.make_tool_agent_subgraph(StallingModel(["One is rye. WAIT and more."]), [])
    routes = {
        "talk": ap.Route(talker, when="Talk"),
        "buy": ap.Route(Shop(OSError()).agent(), when="Buy"),
    }
    graph = ap.make_router(None, routes, fallback="Hello.", **saved())
    stream = ap.stream_reply(graph, user("Talk"), IMPATIENT, durability="sync")
    next(stream)
    clock.ahead = 15
    with pytest.raises(OSError):  # noqa: PT011
        graph.invoke(user("Buy"), IMPATIENT)
    stream.close()
    assert "charged" in texts(graph.invoke(user("Well?"), IMPATIENT))


def test_a_renewal_does_not_put_off_the_end_of_an_unread_streams_lease(clock, renewals):
    graph = ap.make_pipeline({"a": "A", "b": "B"}, **saved())
    stream = graph.stream(user("First"), IMPATIENT, durability="sync", stream_mode="values")
    next(stream)
    clock.ahead = 1.5
    [renewal] = renewals
    run_sync(renewal())
    clock.ahead = 15
    assert reply(graph.invoke(user("Second"), IMPATIENT)) == "B"
    stream.close()


def test_a_slow_reader_keeps_the_thread_if_nobody_else_wanted_it(clock):
    stream = Shop().agent(**saved()).stream(user("Buy"), IMPATIENT, stream_mode="values")
    next(stream)
    clock.ahead = 100
    assert reply(list(stream)[-1]) == "Done."


class Crawling(InMemorySaver):
    """Takes ten seconds over each of the next `slow_renewals` writes to the lease."""

    def __init__(self, clock):
        super().__init__()
        self.clock, self.slow_renewals = clock, 0

    def put_writes(self, config, *args):
        super().put_writes(config, *args)
        if self.slow_renewals and config["configurable"]["checkpoint_ns"] == LEASE_NAMESPACE:
            self.slow_renewals -= 1
            self.clock.ahead += 10


@pytest.mark.parametrize("slow_renewals", [1, 100])
def test_a_run_stops_if_every_renewal_lapses_before_it_is_saved(run, clock, slow_renewals):
    def stall(state):
        if state["messages"][-1].text == "First":
            saver.slow_renewals, clock.ahead = slow_renewals, 10

    saver = Crawling(clock)
    graph = ap.make_pipeline({"a": stall, "b": "B"}, checkpointer=saver)
    if slow_renewals == 1:
        assert reply(run(graph, user("First"), IMPATIENT)) == "B"
    else:
        with pytest.raises(ap.ThreadBusyError, match="checkpointer took over 9 s"):
            run(graph, user("First"), IMPATIENT)
    saver.slow_renewals = 0
    assert reply(run(graph, user("Second"), IMPATIENT)) == "B"


def test_a_run_whose_clock_is_behind_waits_for_it_to_catch_up(clock):
    graph = ap.make_pipeline({"a": echo}, **saved())
    clock.ahead = 3
    graph.invoke(user("0"), IMPATIENT)
    clock.ahead = -3
    with pytest.raises(ap.ThreadBusyError):
        graph.invoke(user("1"), IMPATIENT)


@pytest.mark.parametrize(
    "options", [{}, {"stream_mode": ["values"], "subgraphs": True}, {"version": "v2"}]
)
def test_a_pause_can_be_answered_inside_the_loop_that_reads_it(options):
    graph, answers = ap.make_pipeline({"a": lambda state: interrupt("Who?")}, **saved()), []
    for chunk in graph.stream(user("Hi"), IMPATIENT, **options):
        if "__interrupt__" in str(chunk) and not answers:
            answers.append(reply(graph.invoke(Command(resume="Asha"), IMPATIENT)))
    assert answers == ["Asha"]


def test_a_run_from_inside_the_run_that_has_the_thread_raises_at_once(run):
    config = thread()
    graph = ap.make_pipeline({"a": lambda state: graph.invoke(user("Again"), config)}, **saved())
    with pytest.raises(ap.ThreadBusyError, match="inside"):
        run(graph, user("Hi"), config)


def test_the_same_id_on_another_saver_is_another_thread(run):
    inner = ap.make_pipeline({"a": "Inner."}, **saved())
    graph = ap.make_pipeline({"a": lambda _: reply(inner.invoke(user("Hi"), IMPATIENT))}, **saved())
    assert reply(run(graph, user("Hi"), IMPATIENT)) == "Inner."


def test_a_saver_that_keeps_the_last_write_is_named_and_works_without_the_lock():
    class Overwriting(InMemorySaver):
        def put_writes(self, config, writes, task_id, task_path=""):
            where = config["configurable"]
            place = (where["thread_id"], where["checkpoint_ns"], where["checkpoint_id"])
            self.writes[place].pop((task_id, 0), None)
            super().put_writes(config, writes, task_id, task_path)

    graph = ap.make_pipeline({"a": "A"}, checkpointer=Overwriting())
    with pytest.raises(ap.MisuseError, match=r"Overwriting.*lock_thread"):
        graph.invoke(user("Hi"), thread())
    config = {"configurable": {"thread_id": "1", "lock_thread": False}}
    assert reply(graph.invoke(user("Hi"), config)) == "A"


@pytest.mark.slow
def test_a_run_does_not_end_while_its_renewal_is_still_using_the_saver(monkeypatch):
    class Slow(InMemorySaver):
        def get_tuple(self, config):
            if threading.current_thread().name == "agentpatterns" and not is_renewing.is_set():
                is_renewing.set()
                time.sleep(0.3)
                order.append("renewed")
            return super().get_tuple(config)

    monkeypatch.setattr("agentpatterns._core.turns.lease._BEAT", 0.05)
    is_renewing, order = threading.Event(), []
    graph = ap.make_pipeline({"a": lambda _: is_renewing.wait(20) and None}, checkpointer=Slow())
    graph.invoke(user("Hi"), thread())
    assert order == ["renewed"]
