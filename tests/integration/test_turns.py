"""Turns that real processes share, and that a kill, a freeze, a restart or a TTL cuts short."""

from contextlib import ExitStack, suppress
from contextvars import Context

import psycopg
import pytest
from langchain_core.tools import tool
from valkey import ValkeyError, from_url

import agentpatterns as ap
from agentpatterns._core.turns import lease
from agentpatterns._core.turns.finished_work import MAY_HAVE_RUN
from agentpatterns.testing import tool_call
from tests.approval.kit import APPROVE
from tests.core.turns.kit import Shop
from tests.integration import checkout
from tests.integration.backends import BACKENDS, Connection
from tests.integration.checkout import THREAD, Checkout, die, freeze, said, send
from tests.integration.workers import Died, Failed, Worker, lease_times

HOUR = 3600


@pytest.fixture
def short_leases(monkeypatch):
    for name, seconds in lease_times(0.1).items():
        monkeypatch.setattr(lease, name, seconds)


@pytest.fixture
def worker(connection, short_leases):
    with Worker(connection.name, connection.url) as worker:
        yield worker


def test_a_call_that_was_killed_is_carried_on_with_the_same_key(connection, worker, tmp_path):
    with pytest.raises(Died):
        worker.call(send, Checkout(tmp_path, in_tool=die), "Buy")
    shop = Checkout(tmp_path)
    assert shop.send(connection, None) == ["Buy", "Charged.", "Done."]
    assert (len(shop.keys), len(set(shop.keys))) == (2, 1)


@pytest.mark.parametrize(("where", "result"), [("in_model", "Charged."), ("in_tool", MAY_HAVE_RUN)])
def test_the_next_turn_sees_what_a_killed_one_did(connection, worker, tmp_path, where, result):
    with pytest.raises(Died):
        worker.call(send, Checkout(tmp_path, **{where: die}), "Buy")
    shop = Checkout(tmp_path)
    assert shop.send(connection, "Well?") == ["Buy", result, "Well?", "Done."]
    assert len(shop.keys) == 1


def test_a_dead_process_frees_its_thread_within_15_seconds(postgres, tmp_path):
    postgres.empty()
    with Connection("postgres", postgres.url) as connection:
        connection.set_up()
        with Worker("postgres", postgres.url, lease_scale=1) as worker, pytest.raises(Died):
            worker.call(send, Checkout(tmp_path, in_model=die), "Buy")
        with pytest.raises(ap.ThreadBusyError):
            Checkout(tmp_path).send(connection, "Too soon", max_thread_wait=0)
        texts = Checkout(tmp_path).send(connection, "Well?", max_thread_wait=15)
    assert texts == ["Buy", "Charged.", "Well?", "Done."]


def test_messages_that_two_processes_send_at_once_are_all_answered(connection, tmp_path):
    shop, batches = Checkout(tmp_path), [[f"{name}{n}" for n in range(4)] for name in "ab"]
    with ExitStack() as stack:
        workers = [Worker(connection.name, connection.url, lease_scale=1) for _ in batches]
        for worker, batch in zip(workers, batches, strict=True):
            stack.enter_context(worker).start(checkout.send_many, shop, batch)
        for worker in workers:
            worker.result()
    texts = [text for text in shop.texts(connection) if text != "Charged."]
    assert (sorted(texts[::2]), set(texts[1::2])) == ([*batches[0], *batches[1]], {"Done."})
    assert len(shop.keys) == 1


def overtake(worker, connection, shop):
    """Take the thread from a frozen worker for one turn, thaw it, and give that turn's texts."""
    worker.wait_until_frozen()
    texts = shop.send(connection, "Well?")
    worker.thaw()
    return texts


def test_a_process_that_was_frozen_until_it_lost_its_thread_stops(connection, worker, tmp_path):
    worker.start(send, Checkout(tmp_path, in_tool=freeze, in_model=die), "Buy")
    texts = overtake(worker, connection, shop := Checkout(tmp_path))
    with pytest.raises(Failed, match=r"ThreadBusyError.*taken over"):
        worker.result()
    assert texts == shop.texts(connection) == ["Buy", MAY_HAVE_RUN, "Well?", "Done."]


@pytest.mark.parametrize("name", ["postgres", "valkey", "sqlite"])
def test_a_write_that_lands_late_hides_no_later_turn(request, short_leases, tmp_path, name):
    database, shop = request.getfixturevalue(name), Checkout(tmp_path)
    database.empty()
    with Connection(name, database.url) as connection, Worker(name, database.url) as worker:
        connection.set_up()
        worker.start(checkout.send_and_freeze_in_a_write, shop, "Buy")
        assert "Well?" in overtake(worker, connection, shop)
        with suppress(Failed):
            worker.result()
        assert "Well?" in shop.texts(connection)


@pytest.mark.parametrize("name", [name for name in BACKENDS if "sqlite" not in name])
def test_a_restart_of_the_database_in_a_turn_repeats_nothing(request, short_leases, tmp_path, name):
    database = request.getfixturevalue(BACKENDS[name].database)
    database.empty()
    # A client may connect again by itself. If it raises, `on_error` must not answer for it.
    with Connection(name, database.url) as connection, suppress(psycopg.Error, ValkeyError):
        connection.set_up()
        restarting = Checkout(tmp_path, in_tool=lambda _: database.restart())
        assert restarting.send(connection, "Buy") == ["Buy", "Charged.", "Done."]
    with Connection(name, database.url) as connection:
        assert Checkout(tmp_path).send(connection, None) == ["Buy", "Charged.", "Done."]
    assert len(set(restarting.keys)) == 1


@pytest.fixture(params=["valkey", "async valkey"])
def expiring(request, valkey):
    """A connection whose saver keeps what it writes for an hour."""
    valkey.empty()
    with Connection(request.param, valkey.url, ttl_seconds=HOUR) as connection:
        yield connection


def let_pass(connection, minutes):
    """Bring every key that much nearer to its expiry."""
    with from_url(connection.url) as client:
        for key in client.keys("*"):
            client.expire(key, client.ttl(key) - 60 * minutes)


@pytest.mark.parametrize("then", ["approve", "write"])
def test_a_turn_that_pauses_for_longer_than_the_ttl_in_all_repeats_nothing(expiring, then):
    @tool
    def ship() -> str:
        """Ship it."""
        return "shipped"

    def approve():
        [request] = expiring.call(ap, "pending_approvals", graph, THREAD)
        return expiring.call(ap, "resolve_approval", graph, THREAD, request.id, APPROVE)

    shop = Shop(tool_call("ship"))
    steps = {
        "reserve": ap.make_approval_gate("Reserved.", when=lambda state: False),
        "confirm": ap.make_approval_gate("Confirmed."),
        "buy": shop.agent(ship, interrupt_on={"ship": True}),
    }
    graph = ap.make_pipeline(steps, checkpointer=expiring.saver)
    expiring.call(graph, "invoke", {"messages": "Buy"}, THREAD)
    let_pass(expiring, minutes=40)
    approve()
    let_pass(expiring, minutes=40)
    if then == "write":
        expiring.call(graph, "invoke", {"messages": "Well?"}, THREAD)
    texts = said(approve())
    assert (len(shop.keys), texts.count("charged"), texts[-1]) == (1, 1, "Done.")


@pytest.mark.parametrize("expiring", ["valkey"], indirect=True)
def test_a_run_keeps_its_thread_though_its_lease_began_on_a_page_that_expires(expiring, tmp_path):
    def overlap(connection):
        let_pass(connection, minutes=2)
        with pytest.raises(ap.ThreadBusyError):
            Context().run(shop.send, connection, "Also", max_thread_wait=0)

    shop = Checkout(tmp_path)
    checkout.send_many(expiring, shop, "abcde")  # more than the first page holds
    let_pass(expiring, minutes=59)
    assert Checkout(tmp_path, in_model=overlap).send(expiring, "Well?")[-2:] == ["Well?", "Done."]
