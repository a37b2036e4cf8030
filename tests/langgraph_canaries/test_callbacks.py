"""Canaries for how LangChain calls a handler. If one fails, budgets no longer refuse or wait."""

import asyncio
import gc
import logging
import warnings

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import Runnable

from agentpatterns._base.flow import event_loop, sleep
from agentpatterns._langgraph.callbacks import FlowCallback, TokenRequest, hide_refusals
from agentpatterns.testing import ScriptedChatModel
from tests.support import parent, user


class RefusedError(Exception):
    pass


def refuse():
    raise RefusedError


def refuse_later():
    yield from sleep(0)
    refuse()


class Doorman(BaseCallbackHandler):
    raise_error = run_inline = True

    def __init__(self, decide):
        self.decide = decide

    @FlowCallback
    def on_chat_model_start(self, *args, **kwargs):
        return self.decide()


hide_refusals(Doorman)


def test_what_it_raises_stops_a_sync_and_an_async_call_and_is_not_logged(run, caplog):
    model = ScriptedChatModel("hello")
    with caplog.at_level(logging.WARNING), pytest.raises(RefusedError):
        run(model, "hi", {"callbacks": [Doorman(refuse)]})
    assert (model.requests, caplog.records) == ([], [])


async def test_its_flow_is_driven_as_the_call_is_even_on_an_event_loop():
    loops = []

    def note_the_loop():
        loops.append((yield from event_loop()))

    model, config = ScriptedChatModel(["a", "b"]), {"callbacks": [Doorman(note_the_loop)]}
    await model.ainvoke("hi", config)
    model.invoke("hi", config)
    assert loops == [asyncio.get_running_loop(), None]


@pytest.mark.parametrize("decide", [refuse, refuse_later])
def test_a_refusal_leaves_no_coroutine_unawaited(decide):
    config = {"callbacks": [Doorman(decide), Doorman(refuse), BaseCallbackHandler()]}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with pytest.raises(RefusedError):
            asyncio.run(ScriptedChatModel("hello").ainvoke("hi", config))
        gc.collect()
    assert not [warning for warning in caught if "ahandle_event" in str(warning.message)]


def test_a_token_request_makes_a_model_stream_but_not_the_node_around_it(run):
    tokens = []

    class Tokens(BaseCallbackHandler):
        def on_llm_new_token(self, token, **kwargs):
            tokens.append(token)

    class Node(Runnable):
        def invoke(self, input, config=None):
            ScriptedChatModel(["a b"]).invoke("hi", config)

        def astream(self, *args, **kwargs):
            raise AssertionError("LangGraph now streams the nodes of such a run.")

    run(parent(a=Node()), user("hi"), {"callbacks": [Tokens(), TokenRequest()]})
    assert tokens[:2] == ["a ", "b"]


def test_the_errors_of_other_handlers_are_still_logged(caplog):
    class Broken(BaseCallbackHandler):
        def on_chat_model_start(self, *args, **kwargs):
            refuse()

    ScriptedChatModel("hello").invoke("hi", {"callbacks": [Broken()]})
    assert "Error in Broken" in caplog.text
