"""A budget over a map whose items run in other processes."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import pytest
from langgraph.store.memory import InMemoryStore

from agentpatterns import Budget, MisuseError, make_map_reduce, spending, with_budget
from tests.budget.programs import ask_in_a_worker, calls_made


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture
def mapped(pool, tmp_path):
    return make_map_reduce(partial(ask_in_a_worker, tmp_path), executor=pool, on_error="collect")


@pytest.mark.parametrize("per", ["turn", lambda state: "ann"])
@pytest.mark.parametrize(("limit", "status"), [(7, "exhausted"), (30, "ok"), (1000, "ok")])
def test_workers_count_and_never_pass_a_call_limit(run, mapped, tmp_path, per, limit, status):
    graph = with_budget(mapped, Budget(model_calls=limit, per=per), name="n", store=InMemoryStore())
    ended = run(graph, {"items": [3] * 10 if limit != 30 else [3] * 8})["outcome"]
    assert 0 < calls_made(tmp_path) == ended["usage"]["model_calls"] <= limit
    assert ended["status"] == status


def test_a_share_is_cut_to_what_other_runs_have_left(run, mapped, tmp_path):
    budget = Budget(model_calls=10, per=lambda state: "ann")
    graph = with_budget(mapped, budget, name="job", store=InMemoryStore())
    run(make_map_reduce(graph), {"items": [{"items": [2] * 5}] * 3})
    assert 0 < calls_made(tmp_path) == spending(graph, "job", "ann")["model_calls"] <= 10


def test_an_item_that_fails_is_charged_what_it_spent_in_every_budget(run, mapped):
    inner = with_budget(mapped, Budget(model_calls=99))
    state = run(with_budget(inner, Budget(prices={"scripted": (1, 1)})), {"items": [-2, 1]})
    assert [error["type"] for error in state["outcomes"]["step/step"]["errors"]] == [
        "JSONDecodeError"
    ]
    outer = state["outcome"]["usage"]
    assert outer["model_calls"] == state["outcomes"]["step"]["usage"]["model_calls"] == 3
    assert outer["cost"] == pytest.approx(outer["tokens"] / 1e6)


def test_a_token_limit_stops_workers(run, mapped):
    ended = run(with_budget(mapped, Budget(tokens=50)), {"items": [1] * 40})["outcome"]
    assert (ended["reason"], 30 < ended["usage"]["tokens"] < 70) == ("tokens", True)


def test_a_workers_unpriced_model_is_an_error(mapped, tmp_path):
    with pytest.raises(MisuseError, match="no price for the model 'scripted'"):
        with_budget(mapped, Budget(cost=1, prices={})).invoke({"items": [1]})
    assert not (tmp_path / "calls").exists()
