"""The compare-and-swap, which every saver must support."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver

from agentpatterns._base.flow import run_sync
from agentpatterns._langgraph.records import Claims


@pytest.fixture(params=["memory", "sqlite"])
def claims(request):
    with SqliteSaver.from_conn_string(":memory:") as sqlite:
        yield Claims(InMemorySaver() if request.param == "memory" else sqlite, "thread", "title")


def test_a_slot_keeps_its_first_value_until_its_holder_releases_it(claims):
    assert [run_sync(claims.claim("slot", value)) for value in "ab"] == ["a", "a"]
    run_sync(claims.release("slot", "b"))
    assert run_sync(claims.read()) == {"slot": "a"}
    run_sync(claims.release("slot", "a"))
    assert (run_sync(claims.read()), run_sync(claims.claim("slot", "c"))) == ({}, "c")


def test_claims_made_at_once_all_learn_of_one_winner(claims):
    together = threading.Barrier(8)

    def claim(value):
        together.wait(20)
        return run_sync(claims.claim("slot", value))

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(claim, range(8)))) == 1
