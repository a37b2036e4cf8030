"""`Command(update=...)` changes the state under a paused request, which keeps its id."""

from itertools import count

import pytest
from langchain_core.tools import tool
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command
from pydantic import BaseModel

import agentpatterns as ap
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.approval.kit import APPROVE, REJECT, Chat, Shop, Till, chain, saved
from tests.support import reply

MORE, UNRELATED = {"amount": 99_999}, {"order": "A1"}


def in_words(state):
    return f"Refund {state.get('amount')}"


def never_twice():
    numbers = count()
    return lambda state: f"{in_words(state)}, in wording {next(numbers)}"


def gate(till, describe):
    return till.gate(describe=describe, **saved())


def agent(till, describe):
    @tool
    def refund(runtime: ToolRuntime) -> str:
        """Refund."""
        return till.pay(runtime.state["amount"])

    policy = {
        "allowed_decisions": ["approve", "reject"],
        "description": lambda call, state, runtime: describe(state),
    }
    options = {"interrupt_on": {"refund": policy}, "state_schema": Shop, **saved()}
    model = ScriptedChatModel([tool_call("refund"), "Done."])
    return ap.make_tool_agent_subgraph(model, [refund], **options)


def gate_without_the_key(till, describe):
    inner = ap.make_approval_gate(lambda state: till.pay(state.get("amount")), describe=describe)
    return chain(gate=inner, **saved())


exposed = pytest.mark.parametrize("build", [gate, agent, gate_without_the_key])


def paused(graph, run):
    chat = Chat(graph, run)
    chat.ask()
    return chat


def approve_with(chat, update):
    return chat.send(Command(resume={chat.request.id: APPROVE}, update=update))


@exposed
@pytest.mark.parametrize("is_steady", [True, False])
def test_a_later_yes_does_not_run_what_was_not_shown(run, build, is_steady):
    till = Till()
    chat = paused(build(till, in_words if is_steady else never_twice()), run)
    chat.send(Command(update=MORE))
    with pytest.raises(ap.InvalidDecisionError, match="amount"):
        chat.resolve()
    assert chat.request.decision is None
    chat.resolve(REJECT)
    assert (till.paid, chat.requests) == ([], [])


@exposed
def test_nor_does_a_yes_that_brings_the_update_or_one_after_it(run, build):
    till = Till()
    chat = paused(build(till, in_words), run)
    for update in (MORE, None):
        with pytest.raises(ap.InvalidDecisionError, match="amount"):
            approve_with(chat, update)
    assert (till.paid, chat.request.decision) == ([], None)


@exposed
@pytest.mark.parametrize("is_steady", [True, False])
def test_a_yes_may_bring_an_update_of_something_else(run, build, is_steady):
    till = Till()
    chat = paused(build(till, in_words if is_steady else never_twice()), run)
    assert (approve_with(chat, UNRELATED)["order"], till.paid) == ("A1", [1200])


@exposed
def test_the_passing_of_time_neither_hides_a_change_nor_counts_as_one(run, build):
    till, clock = Till(), ["nine"]
    graphs = [build(till, lambda state: f"{in_words(state)} at {clock}") for _ in range(2)]
    changed, unchanged = (paused(graph, run) for graph in graphs)
    clock[0] = "ten"
    with pytest.raises(ap.InvalidDecisionError):
        approve_with(changed, MORE)
    unchanged.send(Command(update=UNRELATED))
    unchanged.resolve()
    assert till.paid == [1200]


@exposed
def test_an_ordinary_resume_does_not_describe_again(run, build):
    till, described = Till(), []
    paused(build(till, lambda state: described.append(1) or "Refund"), run).resolve()
    assert (till.paid, described) == ([1200], [1])


@pytest.mark.parametrize(
    "build",
    [
        lambda till: till.gate(**saved()),
        lambda till: gate(till, None),
        lambda till: chain(gate=till.gate(describe=never_twice()), **saved()),
    ],
)
@pytest.mark.parametrize("is_with_decision", [True, False])
def test_arguments_and_a_nested_state_stay_as_shown(run, build, is_with_decision):
    till = Till()
    chat = paused(build(till), run)
    if is_with_decision:
        approve_with(chat, {**MORE, **UNRELATED, "messages": [("user", "Yes.")]})
    else:
        chat.send(Command(update=MORE))
        chat.resolve()
    assert till.paid == [1200]


def test_the_object_of_a_form_is_not_replaced_under_its_gate(run):
    class Refund(BaseModel):
        amount: int

    till = Till()
    then = ap.make_approval_gate(lambda state: till.pay(state["structured_response"].amount))
    form = ap.make_form(lambda state: {"amount": 1200}, Refund, then=then, **saved())
    with pytest.raises(ap.InvalidDecisionError):
        approve_with(paused(form, run), {"structured_response": Refund(**MORE)})
    assert till.paid == []


def test_a_request_that_is_made_after_the_update_is_not_held_to_it(run):
    till = Till()
    second = ap.make_approval_gate(
        lambda state: till.pay(state.get("amount")), describe=never_twice()
    )
    line = ap.make_pipeline({"first": ap.make_approval_gate("Checked."), "second": second})
    chat = paused(chain(line=line, **saved()), run)
    approve_with(chat, {"amount": 5})
    assert chat.request.description.startswith("Refund 5,")
    assert reply(chat.resolve()) == "Paid 5."


def test_an_action_that_raised_keeps_its_decision_and_does_not_run_with_other_values(run):
    till = Till(ConnectionError())
    chat = paused(gate(till, in_words), run)
    with pytest.raises(ConnectionError):
        chat.resolve()
    with pytest.raises(ap.InvalidDecisionError):
        chat.send(Command(update=MORE))
    with pytest.raises(ap.InvalidDecisionError):
        chat.resolve(retry=True)
    assert (till.paid, chat.request.decision) == ([1200], APPROVE)


def test_an_update_that_was_trusted_does_not_stop_a_retry(run):
    till = Till(ConnectionError())
    chat = paused(gate(till, never_twice()), run)
    with pytest.raises(ConnectionError):
        approve_with(chat, UNRELATED)
    assert reply(chat.resolve(retry=True)) == "Paid 1200."


@pytest.mark.parametrize("build", [gate, agent])
def test_an_update_of_a_named_checkpoint_asks_anew_with_the_new_values(run, build):
    chat = paused(build(Till(), in_words), run)
    run(chat.graph, Command(update=MORE), chat.graph.get_state(chat.config).config)
    assert chat.request.description == "Refund 99999"


def test_a_refused_update_that_is_sent_again_leaves_the_thread_usable(run):
    chat = paused(gate(Till(), in_words), run)
    for error in ("no longer describes", "only one value"):
        with pytest.raises(ap.MisuseError, match=error):
            approve_with(chat, MORE)
    chat.graph.update_state(chat.config, MORE)
    chat.send(None)
    assert (chat.request.description, reply(chat.resolve())) == ("Refund 99999", "Paid 99999.")
