"""The errors that a program would tell apart can be caught by their public names."""

import asyncio

import pytest

import agentpatterns as ap
from tests.support import user


def test_bad_input_is_an_invalid_input_error(run):
    with pytest.raises(ap.InvalidInputError):
        run(ap.make_map_reduce(len), {"items": "one"})


def test_a_wiring_mistake_is_a_misuse_error_that_no_fallback_hides(run):
    graph = ap.with_recovery(lambda state: state["undeclared"], on_error="Sorry.")
    with pytest.raises(ap.MisuseError, match="state_schema"):
        run(graph, user("hi"))


async def test_a_timeout_with_no_fallback_is_a_step_timeout_error():
    async def hang(state):
        await asyncio.Event().wait()

    with pytest.raises(ap.StepTimeoutError):
        await ap.with_recovery(hang, timeout=0.01).ainvoke(user("hi"))
