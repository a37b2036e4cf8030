"""An action that `when` let through may stop, and find another state when it goes on."""

from contextlib import suppress

import pytest
from langchain_core.tools import tool
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, interrupt

import agentpatterns as ap
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.approval.kit import Chat, Shop, Till, chain, saved


def is_large(state):
    return state.get("amount") > 500


def gate(pay, when=is_large):
    return ap.make_approval_gate(pay, when=when, state_schema=Shop, **saved())


def gate_without_the_key(pay, when=is_large):
    return chain(gate=ap.make_approval_gate(pay, when=when), **saved())


def agent(pay, when=is_large):
    @tool
    def refund(runtime: ToolRuntime) -> str:
        """Refund."""
        return pay(runtime.state)

    policy = {"allowed_decisions": ["approve"], "when": lambda request: when(request.state)}
    options = {"interrupt_on": {"refund": policy}, "on_tool_error": "raise", "state_schema": Shop}
    model = ScriptedChatModel([tool_call("refund"), "Done.", "Done again."])
    return ap.make_tool_agent_subgraph(model, [refund], **options, **saved())


def confirming(build, till, run, **options):
    chat = Chat(build(lambda s: interrupt("Sure?") and till.pay(s.get("amount")), **options), run)
    chat.ask(100)
    return chat


everywhere = pytest.mark.parametrize("build", [gate, gate_without_the_key, agent])


@everywhere
def test_an_answer_cannot_bring_an_amount_that_needs_approval(run, build):
    till = Till()
    chat = confirming(build, till, run)
    for update in ({"amount": 9000}, None):
        with pytest.raises(ap.MisuseError, match="needs approval"):
            chat.send(Command(resume="Yes.", update=update))
    assert till.paid == []


@pytest.mark.parametrize("build", [gate, agent])
def test_nor_can_update_state_and_the_action_goes_on_once_that_is_taken_back(run, build):
    till = Till()
    chat = confirming(build, till, run)
    chat.graph.update_state(chat.config, {"amount": 9000})
    with pytest.raises(ap.MisuseError, match="needs approval"):
        chat.resume("Yes.")
    chat.graph.update_state(chat.config, {"amount": 200})
    chat.resume("Yes.")
    assert till.paid == [200]


@everywhere
def test_an_action_that_raised_is_not_run_again_with_such_an_amount(run, build):
    till = Till(ConnectionError())
    chat = Chat(build(lambda state: till.pay(state.get("amount"))), run)
    with suppress(ConnectionError):
        chat.ask(100)
    with pytest.raises(ap.MisuseError, match="needs approval"):
        chat.send(Command(update={"amount": 9000}))
    assert till.paid == [100]


@everywhere
def test_an_update_that_leaves_it_exempt_goes_through(run, build):
    till = Till()
    confirming(build, till, run).send(Command(resume="Yes.", update={"amount": 200}))
    assert till.paid == [200]


@everywhere
def test_with_no_update_when_is_asked_once(run, build):
    till, answers = Till(), iter([False, True])
    confirming(build, till, run, when=lambda state: next(answers)).resume("Yes.")
    assert till.paid == [100]


def test_so_it_is_by_a_gate_that_starts_after_the_update(run):
    till, answers = Till(), iter([False, True])
    steps = {"ask": lambda _: interrupt("Sure?"), "pay": till.gate(when=lambda _: next(answers))}
    chat = Chat(chain(line=ap.make_pipeline(steps), **saved()), run)
    chat.ask(100)
    chat.send(Command(resume="Yes.", update={"order": "A1"}))
    assert till.paid == [100]


@pytest.mark.parametrize("build", [gate, agent])
def test_so_it_is_in_a_replay(run, build):
    till, answers = Till(), iter([False, True])
    chat = confirming(build, till, run, when=lambda state: next(answers))
    pause = chat.graph.get_state(chat.config).config
    chat.resume("Yes.")
    run(chat.graph, None, pause)
    chat.resume("Yes.")
    assert till.paid == [100, 100]


@everywhere
def test_a_replay_cannot_bring_an_amount_that_needs_approval(run, build):
    till = Till()
    chat = confirming(build, till, run)
    pause = chat.graph.get_state(chat.config).config
    chat.resume("Yes.")
    with suppress(ap.MisuseError):  # a nested gate starts again, and asks for a review
        run(chat.graph, Command(update={"amount": 9000}), pause)
    fork = chat.graph.get_state(chat.config).config
    for config in (chat.config, fork):
        with pytest.raises((ap.MisuseError, ap.InvalidDecisionError)):
            run(chat.graph, Command(resume="Yes."), config)
    assert till.paid == [100]
