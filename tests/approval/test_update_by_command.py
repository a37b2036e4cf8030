"""`Command(update=...)` changes the state under a paused request, which keeps its id."""

import json
import operator
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, dataclass
from itertools import count, cycle
from typing import Annotated

import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command
from pydantic import BaseModel

import agentpatterns as ap
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.approval.kit import APPROVE, AT_ONCE, REJECT, Chat, Shop, Till, chain, saved
from tests.support import reply

MORE, UNRELATED = {"amount": 99_999}, {"order": "A1"}


def in_words(state):
    return f"Refund {state.get('amount')}"


def never_twice():
    numbers = count()
    return lambda state: f"{in_words(state)}, in wording {next(numbers)}"


def gate(till, describe):
    return till.gate(describe=describe, **saved())


def agent(till, describe, **options):
    @tool
    def refund(runtime: ToolRuntime) -> str:
        """Refund."""
        return till.pay(runtime.state["amount"])

    policy = {
        "allowed_decisions": ["approve", "reject"],
        "description": lambda call, state, runtime: describe(state),
    }
    options = {"interrupt_on": {"refund": policy}, "state_schema": Shop, **(options or saved())}
    model = ScriptedChatModel(
        lambda seen: "Done." if seen[-1].type == "tool" else tool_call("refund")
    )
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
@pytest.mark.parametrize("is_steady", [True, False])
def test_nor_does_a_yes_that_brings_the_update_or_one_after_it(run, build, is_steady):
    till = Till()
    chat = paused(build(till, in_words if is_steady else never_twice()), run)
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
def test_an_earlier_update_that_changes_nothing_described_does_not_stop_a_yes(run, build):
    till = Till()
    chat = paused(build(till, never_twice()), run)
    chat.send(Command(update={**UNRELATED, "amount": 1200}))
    chat.resolve()
    assert till.paid == [1200]


class Sum(BaseModel):
    amount: int = 0
    order: str = ""
    with_tax: int = 0

    def model_post_init(self, context):
        self.with_tax = self.amount * 2


@dataclass
class Bill:
    amount: int = 0
    order: str = ""


def approves(schema, read, update):
    """Whether a yes with `update` runs a gate whose words, never the same twice, have `read`."""
    numbers = count()
    options = {"describe": lambda state: f"{read(state)} {next(numbers)}", "state_schema": schema}
    chat = Chat(ap.make_approval_gate(lambda state: None, **options, **saved()))
    chat.send({"amount": 1200})
    with suppress(ap.InvalidDecisionError):
        approve_with(chat, update)
    return not chat.requests


@pytest.mark.parametrize(
    ("schema", "read"),
    [
        (Shop, lambda state: state["amount"]),
        (Shop, lambda state: "amount" in state and state.get("amount", default=0)),
        (Shop, lambda state: isinstance(state, dict) and state["amount"]),
        (Sum, lambda state: state.amount),
        (Sum, lambda state: state.with_tax),
        (Bill, lambda state: state.amount),
    ],
)
def test_only_an_update_of_what_the_description_reads_counts(schema, read):
    assert (approves(schema, read, MORE), approves(schema, read, UNRELATED)) == (False, True)


@pytest.mark.parametrize(
    ("schema", "read"),
    [
        *((Shop, read) for read in (str, dict, deepcopy, Sum.model_validate)),
        (Shop, lambda state: "{amount}".format(**state)),
        (Shop, lambda state: json.dumps(state, default=str)),
        (Sum, lambda state: state.model_dump()),
        *((Bill, read) for read in (str, vars, asdict)),
    ],
)
def test_a_description_that_takes_the_whole_state_has_read_the_update(schema, read):
    assert not approves(schema, read, MORE)


@exposed
def test_a_wording_that_comes_back_by_chance_is_not_put_down_to_the_update(build):
    till, wordings = Till(), cycle(["Refund", "Pay back"])
    chat = paused(build(till, lambda state: f"{next(wordings)} {state.get('amount')}"), None)
    approve_with(chat, UNRELATED)
    assert till.paid == [1200]


def test_a_key_that_was_looked_for_and_missing_was_read():
    def order(state):
        with suppress(Exception):
            return state["order"]

    assert not approves(Shop, order, UNRELATED)
    assert not approves(Shop, lambda state: "order" in state, UNRELATED)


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


def retried(node):
    builder = StateGraph(Shop).add_node("step", node, retry_policy=AT_ONCE)
    return builder.add_edge(START, "step").compile(**saved())


nested = pytest.mark.parametrize(
    "build",
    [
        lambda till: till.gate(describe=in_words),
        lambda till: agent(till, in_words, on_tool_error="raise"),
    ],
)


@nested
def test_a_retry_that_starts_with_the_update_asks_again(run, build):
    till = Till(ConnectionError())
    chat = paused(retried(build(till)), run)
    [pause] = approve_with(chat, MORE)["__interrupt__"]
    assert (till.paid, pause.value["description"]) == ([1200], "Refund 99999")


@nested
def test_so_does_one_that_loses_an_update_of_the_nested_pattern(run, build):
    till = Till(ConnectionError())
    chat = paused(retried(build(till)), run)
    chat.graph.update_state(chat.graph.get_state(chat.config).tasks[0].state, {"amount": 5})
    chat.send(None)
    [pause] = chat.resolve()["__interrupt__"]
    assert (till.paid, pause.value["description"]) == ([5], "Refund 1200")


def test_an_update_that_takes_back_one_which_the_request_showed_is_a_change(run):
    class Tab(ap.PatternState):
        amount: Annotated[int, operator.add]

    till = Till()
    second = ap.make_approval_gate(lambda state: till.pay(state.get("amount")), describe=in_words)
    line = ap.make_pipeline({"first": ap.make_approval_gate("Checked."), "second": second})
    chat = paused(chain(Tab, line=line, **saved()), run)
    approve_with(chat, {"amount": -1195})
    assert chat.request.description == "Refund 5"
    with pytest.raises(ap.InvalidDecisionError):
        approve_with(chat, {"amount": 1195})
    assert till.paid == []


@pytest.mark.parametrize("build", [gate, agent])
def test_a_request_that_was_made_after_update_state_keeps_its_words_too(run, build):
    chat = paused(build(Till(), never_twice()), run)
    chat.graph.update_state(chat.config, UNRELATED)
    [asked] = chat.send(None)["__interrupt__"]
    [again] = chat.send(Command(update=MORE))["__interrupt__"]
    assert again.value["description"] == asked.value["description"] == chat.request.description


def test_a_yes_may_not_bring_other_words_for_the_message_that_was_shown(run):
    till = Till()
    chat = paused(gate(till, None), run)
    other = HumanMessage("Refund all my orders", id=chat.state["messages"][0].id)
    with pytest.raises(ap.InvalidDecisionError, match="messages"):
        approve_with(chat, {"messages": [other]})
    assert till.paid == []
