"""One database, shared by several processes and outliving its own."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from langgraph.types import Command, interrupt

import agentpatterns as ap
from tests.approval.kit import APPROVE, MODES, Till
from tests.budget.helpers import asks, chatty
from tests.contract.factories import WORK, Shop, answer, order
from tests.integration.backends import Connection
from tests.support import parent, reply, texts, user

REQUESTS = 20
RUNS = 50  # enough for both processes to summarise the ledger while the other writes to it


@pytest.fixture(scope="module")
def at_once():
    """`at_once(connection, function, *args)` calls it in two other processes, with a barrier."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(2, context) as pool:

        def call_twice(connection, function, *args):
            job = (connection.name, connection.url, manager.Barrier(2, timeout=60), function, args)
            calls = [pool.submit(connected, *job) for _ in range(2)]
            return [call.result() for call in calls]

        yield call_twice


def connected(backend, url, barrier, function, args):
    with Connection(backend, url) as connection:
        return function(connection, barrier, *args)


def storage(connection):
    return {"checkpointer": connection.saver, "store": connection.store}


def on(thread_id):
    return {"configurable": {"thread_id": str(thread_id)}}


def approve_all(connection, barrier, mode):
    till, stale = Till(), 0
    gate = till.gate(mode, **storage(connection))
    for number in range(REQUESTS):
        [request] = connection.call(ap, "pending_approvals", gate, on(number))
        barrier.wait()
        try:
            connection.call(ap, "resolve_approval", gate, on(number), request.id, APPROVE)
        except ap.StaleApprovalError:
            stale += 1
    return till.paid, stale


@pytest.mark.parametrize("mode", MODES)
def test_of_two_processes_that_approve_at_once_exactly_one_pays(connection, at_once, mode):
    gate = Till().gate(mode, **storage(connection))
    for number in range(REQUESTS):
        connection.call(gate, "invoke", user("Refund me", amount=number), on(number))

    (paid, stale), (also_paid, also_stale) = at_once(connection, approve_all, mode)

    assert (sorted(paid + also_paid), stale + also_stale) == (list(range(REQUESTS)), REQUESTS)
    for number in range(REQUESTS):
        state = connection.call(gate, "get_state", on(number)).values
        assert (reply(state), state["log"]) == (f"Paid {number}.", ["paid"])
        assert not connection.call(ap, "pending_approvals", gate, on(number))


def spend(connection, calls, limit):
    """How many of these calls one customer's allowance lets through."""
    budget = ap.Budget(model_calls=limit, per=lambda state: "ann")
    graph = ap.with_budget(asks(chatty(), calls), budget, name="support", store=connection.store)
    return connection.call(graph, "invoke", user("hi"))["outcome"]["usage"]["model_calls"]


def spend_often(connection, barrier):
    barrier.wait()
    return sum(spend(connection, calls=2, limit=1000) for _ in range(RUNS))


def test_two_processes_lose_none_of_one_customers_spending(connection, at_once):
    assert at_once(connection, spend_often) == [2 * RUNS] * 2
    assert spend(connection, calls=9, limit=4 * RUNS + 3) == 3


def race_for_the_allowance(connection, barrier):
    barrier.wait()
    with ThreadPoolExecutor(8) as pool:
        return sum(pool.map(lambda _: spend(connection, calls=9, limit=25), range(16)))


def test_two_processes_make_exactly_the_calls_that_a_customer_has_left(connection, at_once):
    assert sum(at_once(connection, race_for_the_allowance)) == 25


@pytest.fixture
def restarted(backend, database):
    """`with restarted() as connection`: afterwards the server is killed and started again."""

    @contextmanager
    def until_the_next_crash():
        with Connection(backend, database.url) as connection:
            connection.set_up()
            yield connection
        database.restart()

    return until_the_next_crash


def test_every_paused_factory_outlives_a_restart(restarted):
    def play(connection, input):
        for name, case in WORK.items():
            nodes = {
                "node": case.build(lambda: interrupt("sure?"), state_schema=Shop),
                "sibling": lambda state: {"log": ["sibling"]},
            }
            graph = parent(Shop, **storage(connection), **nodes)
            yield connection.call(graph, "invoke", input, on(name))

    with restarted() as connection:
        assert all("__interrupt__" in state for state in play(connection, order()))
    with restarted() as connection:
        ended = [(answer(state), state["log"]) for state in play(connection, Command(resume="yes"))]
    assert ended == [("yes", ["old", "sibling"])] * len(WORK)


@pytest.mark.parametrize("mode", MODES)
def test_a_request_its_decision_and_the_spending_outlive_restarts(restarted, mode):
    till, model = Till(ConnectionError()), chatty()

    def shop(connection):
        steps = ap.make_pipeline({"think": asks(model, 2), "refund": till.gate(mode)})
        budget = ap.Budget(model_calls=3, per="thread")
        return ap.with_budget(steps, budget, on_exhausted="Out.", name="s", **storage(connection))

    def resolve(connection, **options):
        graph = shop(connection)
        [request] = connection.call(ap, "pending_approvals", graph, on(1))
        return connection.call(ap, "resolve_approval", graph, on(1), request.id, APPROVE, **options)

    with restarted() as connection:
        connection.call(shop(connection), "invoke", user("Refund me", amount=1200), on(1))
    with restarted() as connection, pytest.raises(ConnectionError):
        resolve(connection)
    with restarted() as connection:
        with pytest.raises(ap.StaleApprovalError):
            resolve(connection)
        resolve(connection, retry=True)
        state = connection.call(shop(connection), "invoke", user("Again"), on(1))
    assert texts(state)[-3:] == ["Paid 1200.", "Again", "Out."]
    assert (len(model.requests), len(till.keys), len(set(till.keys))) == (3, 2, 1)
