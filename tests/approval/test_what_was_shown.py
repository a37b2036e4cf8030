"""A decision runs only the gate or tool that asked for it, with the arguments that were shown."""

from decimal import Decimal
from enum import Enum
from functools import partial
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import StructuredTool
from langgraph.channels import UntrackedValue
from pydantic import BaseModel, ConfigDict

import agentpatterns as ap
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.approval.kit import APPROVE, MODES, REJECT, Chat, Shop, Till, chain, edit, saved
from tests.support import reply, texts

both_modes = pytest.mark.parametrize("mode", MODES)


def say(word):
    return lambda state: word


def named(word):
    def act(state):
        return word

    return act


def first_of(words):
    return lambda state: str(next(iter(words)))


class Word(Enum):
    REFUNDED, CLOSED = "Refunded.", "Closed."


def value_of(word):
    return lambda state: word.value


class Refund:
    value = "Refunded."

    def run(self, state):
        return self.value


class Close(Refund):
    value = "Closed."


ACTIONS = {
    "lambdas": (lambda: lambda state: "Refunded.", lambda: lambda state: "Closed."),
    "closures": (lambda: say("Refunded."), lambda: say("Closed.")),
    "functions of one name": (lambda: named("Refunded."), lambda: named("Closed.")),
    "tuples": (lambda: first_of(("Refunded.",)), lambda: first_of(("Closed.",))),
    "sets": (lambda: first_of(frozenset(["Refunded."])), lambda: first_of(frozenset(["Closed."]))),
    "enums": (lambda: value_of(Word.REFUNDED), lambda: value_of(Word.CLOSED)),
    "classes": (lambda: value_of(Refund), lambda: value_of(Close)),
    "inherited methods": (lambda: Refund().run, lambda: Close().run),
    "texts": (lambda: "Refunded.", lambda: "Closed."),
    "partials": (
        lambda: partial(lambda word, state: word, "Refunded."),
        lambda: partial(lambda word, state: word, "Closed."),
    ),
    "patterns": (
        lambda: ap.make_pipeline({"a": say("Refunded.")}),
        lambda: ap.make_pipeline({"a": say("Closed.")}),
    ),
    "graphs": (lambda: chain(a=lambda s: {"messages": "Refunded."}), lambda: chain(a=lambda s: {})),
}


@both_modes
@pytest.mark.parametrize("kind", ACTIONS)
def test_unnamed_gates_are_told_apart_by_their_code(mode, kind):
    (own, other), storage = ACTIONS[kind], saved()
    chat = Chat(ap.make_approval_gate(own(), mode=mode, **storage))
    chat.ask()
    chat.graph = ap.make_approval_gate(other(), mode=mode, **storage)
    with pytest.raises(ap.MisuseError, match="nothing ran"):
        chat.resolve()
    assert chat.request.decision is None
    chat.graph = ap.make_approval_gate(own(), mode=mode, **storage)
    assert reply(chat.resolve()) == "Refunded."


@both_modes
def test_a_function_with_a_name_can_be_corrected_while_its_requests_wait(mode):
    def refund(state):
        return "Refnuded."

    chat = Chat(ap.make_approval_gate(refund, mode=mode, **(storage := saved())))
    chat.ask()

    def refund(state):
        return "Refunded."

    chat.graph = ap.make_approval_gate(refund, mode=mode, **storage)
    assert reply(chat.resolve()) == "Refunded."


def nested(step, node="refund", **storage):
    return ap.make_pipeline({"desk": ap.make_pipeline({node: step})}, **storage)


DEPLOYS = {
    "renamed": lambda gate, **o: nested(gate, "pay", **o),
    "wrapped": lambda gate, **o: nested(ap.with_recovery(gate), **o),
    "wrapped at the root": lambda gate, **o: ap.with_recovery(nested(gate), **o),
    "under a hand-written root": lambda gate, **o: chain(shop=nested(gate), **o),
    "replaced": lambda gate, **o: nested(ap.make_approval_gate("Closed.", name="close"), **o),
    "removed": lambda gate, **o: nested(lambda state: "Closed.", **o),
}


@both_modes
@pytest.mark.parametrize("deploy", DEPLOYS)
def test_after_a_deploy_a_request_is_listed_runs_nothing_and_can_be_rejected(run, mode, deploy):
    till, storage = Till(), saved()
    chat = Chat(nested(till.gate(mode), **storage), run)
    chat.ask()
    request, chat.graph = chat.request, DEPLOYS[deploy](till.gate(mode), **storage)
    with pytest.raises(ap.MisuseError, match="reject it"):
        chat.resolve()
    assert chat.requests == ap.list_approvals(chat.graph) == [request]
    assert "Closed." not in texts(chat.resolve(REJECT))
    assert (till.paid, chat.requests, ap.list_approvals(chat.graph)) == ([], [], [])


@both_modes
def test_by_default_the_reviewer_sees_the_states_own_keys_and_the_message(mode):
    till = Till()
    chat = Chat(till.gate(mode, describe=None, **saved()))
    chat.ask(9000, "Refund my Rs 20", order="CR-1")
    assert chat.request.args == {"amount": 9000, "order": "CR-1", "log": []}
    assert "Refund my Rs 20" in chat.request.description
    chat.resolve(edit(amount=20))
    assert till.paid == [20]


class WithClient(Shop):
    client: Annotated[object, UntrackedValue]


@both_modes
def test_a_key_that_is_never_checkpointed_is_neither_shown_nor_kept(mode):
    chat = Chat(Till().gate(mode, describe=None, state_schema=WithClient, **saved()))
    chat.ask(client="a secret")
    assert "client" not in chat.request.args
    assert reply(chat.resolve()) == "Paid 1200."


def test_filed_requests_are_one_exactly_when_the_message_and_the_args_are_equal():
    chat = Chat(Till().gate("pending", describe=None, **saved()))
    for amount, text in [(5, "Refund"), (5.0, "Refund"), (Decimal("5.00"), "Refund")]:
        chat.ask(amount, text)
    assert len(chat.requests) == 1
    chat.ask(5, "Refund the other"), chat.ask(6, "Refund")
    assert len(chat.requests) == 3


def test_a_filed_action_reads_an_enclosing_graphs_keys_as_filed():
    gate = ap.make_approval_gate(lambda state: state.get("order"), mode="pending")
    chat = Chat(ap.make_pipeline({"pay": gate}, state_schema=Shop, **saved()))
    chat.ask(order="CR-1"), chat.ask(order="CR-2", text="And this")
    assert reply(chat.resolve(id=chat.requests[0].id)) == "CR-1"


class Options(BaseModel):
    dry_run: bool = False
    inner: "Options | None" = None


class Strict(BaseModel):
    folder: str
    options: list[Options] | None = None
    labels: dict[str, str] = {}
    pair: tuple[int, Options] | None = None


class Loose(Strict):
    model_config = ConfigDict(extra="allow")


JSON = {"type": "object", "properties": {"folder": {"type": "string"}}}


def deleting(schema, args, **options):
    ran = []
    tool = StructuredTool(
        name="delete", description="Deletes.", args_schema=schema, func=lambda **kw: ran.append(kw)
    )
    model = ScriptedChatModel([tool_call("delete", folder="menus", **args), "Done."])
    return Chat(ap.make_tool_agent_subgraph(model, [tool], **options, **saved())), ran


@pytest.mark.parametrize("reviewed", [False, True])
@pytest.mark.parametrize(
    ("schema", "args"),
    [
        (Strict, {"dryRun": True}),
        (Strict, {"options": [{"dryRun": True}]}),
        (Strict, {"options": [{"inner": {"inner": {"dryRun": True}}}]}),
        (Strict, {"pair": [1, {"dryRun": True}]}),
        (JSON, {"dryRun": 1}),
    ],
)
def test_an_undeclared_argument_is_explained_to_the_model(schema, args, reviewed):
    chat, ran = deleting(schema, args, interrupt_on={"delete": reviewed})
    assert "dryRun: There is no such argument" in texts(chat.ask())[-2]
    assert (ran, chat.requests) == ([], [])


@pytest.mark.parametrize(
    ("schema", "args"),
    [
        (Loose, {"force": True}),
        ({**JSON, "additionalProperties": True}, {"force": True}),
        (Strict, {"labels": {"any": "name"}}),
    ],
)
def test_a_schema_that_allows_more_arguments_keeps_them(schema, args):
    chat, ran = deleting(schema, args)
    chat.ask()
    assert ran[0].items() >= args.items()


@pytest.mark.parametrize("schema", [Strict, JSON])
def test_an_edit_with_an_undeclared_argument_is_refused(schema):
    chat, ran = deleting(schema, {}, interrupt_on={"delete": True})
    chat.ask()
    with pytest.raises(ap.InvalidDecisionError, match="dryRun"):
        chat.resolve({"type": "edit", "edited_action": {"args": {"folder": "a", "dryRun": True}}})
    assert (ran, chat.request.decision) == ([], None)


@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_so_is_one_for_langchains_middleware(mode):
    ran = []
    tool = StructuredTool.from_function(
        lambda folder: ran.append(folder), name="rm", description="."
    )
    model = ScriptedChatModel([tool_call("rm", folder="menus"), "Done."])
    review = HumanInTheLoopMiddleware({"rm": True}, interrupt_mode=mode)
    chat = Chat(ap.with_recovery(create_agent(model, [tool], middleware=[review]), **saved()))
    chat.ask()
    with pytest.raises(ap.InvalidDecisionError, match="dryRun"):
        chat.resolve({"type": "edit", "edited_action": {"args": {"folder": "a", "dryRun": True}}})
    chat.resolve({"type": "edit", "edited_action": {"args": {"folder": "a"}}})
    assert ran == ["a"]


class WithOptions(Shop):
    options: Options


@both_modes
def test_so_is_a_gates_edit_with_a_field_that_its_key_would_drop(mode):
    chat = Chat(Till().gate(mode, describe=None, state_schema=WithOptions, **saved()))
    chat.ask(options={"dry_run": False})
    with pytest.raises(ap.InvalidDecisionError, match="dryRun"):
        chat.resolve(edit(options={"dryRun": True}))
    assert reply(chat.resolve(edit(options={"dry_run": True}))) == "Paid 1200."


@pytest.mark.parametrize("decision", [APPROVE, REJECT])
def test_a_call_to_a_tool_that_a_deploy_removed_can_be_decided(decision):
    chat, ran = deleting(Strict, {}, interrupt_on={"delete": True})
    chat.ask()
    storage = {"checkpointer": chat.graph.checkpointer, "store": chat.graph.store}
    other = StructuredTool.from_function(lambda: "", name="other", description="Other.")
    chat.graph = ap.make_tool_agent_subgraph(ScriptedChatModel(["I cannot."]), [other], **storage)
    assert (reply(chat.resolve(decision)), ran, chat.requests) == ("I cannot.", [], [])
