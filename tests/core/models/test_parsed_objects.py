"""What a reply's JSON becomes: the object that the model meant, and the same one after a pause."""

import json
from dataclasses import dataclass, field
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import AfterValidator, BaseModel, Field, RootModel

from agentpatterns import (
    MisuseError,
    make_map_reduce,
    make_pipeline,
    make_retry_loop,
    make_tool_agent_subgraph,
)
from agentpatterns.testing import ScriptedChatModel, assert_survives
from tests.support import parent, thread, user


class Label(BaseModel):
    allergens: list[str] = []
    nut_free: bool = Field(False, alias="nutFree")


class Box(BaseModel):
    name: str = ""
    labels: list[Label] = []


@dataclass
class Slice:
    allergens: list[str] = field(default_factory=list)
    grams: int = 0


class Plate(BaseModel):
    slices: list[Slice] = []


class Allergens(RootModel[list[str]]):
    pass


def parse(schema, *replies):
    """The parsed object, and what the model was last told."""
    model = ScriptedChatModel([r if isinstance(r, str) else json.dumps(r) for r in replies])
    state = make_retry_loop(model, schema, max_attempts=len(replies)).invoke(user("Read it."))
    return state["structured_response"], model.requests[-1][-1].text


@pytest.mark.parametrize(
    "written",
    [
        {"Label": {"allergens": ["egg"], "nutFree": True}},
        {"properties": {"allergens": ["egg"], "nutFree": True}},
        {"Allergens": ["egg"], "nut free": True},
        {"allergens": ["egg"], "nut_free": True},
        {"allergens": ["egg"], "nutFree": True, "reasoning": "It says so."},
    ],
)
def test_an_object_with_one_meaning_is_read_at_once(written):
    assert parse(Label, written)[0] == Label(allergens=["egg"], nutFree=True)


@pytest.mark.parametrize(
    ("schema", "written", "key"),
    [
        (Label, {"contains": ["egg"]}, "contains"),
        (Label, {"nutFree": True, "allergies": ["egg"]}, "allergies"),
        (Label, {"nutFree": True, "cake": {"allergens": ["egg"]}}, "cake"),
        (Box, {"name": "Tea", "labels": [{"contains": ["egg"]}]}, "labels.0.contains"),
        (Plate, {"slices": [{"contains": ["egg"]}]}, "slices.0.contains"),
        (Plate, {"slices": [{"grams": 0, "allergies": ["egg"]}]}, "slices.0.allergies"),
    ],
)
def test_a_default_never_stands_in_for_what_the_model_said(schema, written, key):
    parsed, told = parse(schema, written, {})
    assert f"{key}: There is no such field" in told
    assert parsed == schema()


def test_a_remark_beside_the_fields_is_no_problem():
    assert parse(Label, {"allergens": ["egg"], "why": "It says so."})[0].allergens == ["egg"]
    assert parse(Plate, {"slices": [{"grams": 0, "why": "None left."}]})[0].slices == [Slice()]


def test_an_empty_list_is_not_passed_over_for_an_example():
    assert parse(Allergens, '[]\nOtherwise I would give ["milk"].')[0] is None
    assert parse(Allergens, 'The label [1] gives ["milk"].')[0].root == ["milk"]


def local_class():
    class Price(BaseModel):
        pence: Annotated[int, AfterValidator(lambda pounds: pounds * 100)]
        size: tuple[int, int]

    return Price


@pytest.mark.parametrize(
    "reader",
    [
        make_retry_loop,
        lambda model, schema: make_tool_agent_subgraph(model, [], response_format=schema),
    ],
    ids=["retry loop", "tool agent"],
)
@pytest.mark.parametrize(
    ("schema", "written"),
    [
        (Label, '{"nutFree": true}'),
        (Box, '{"labels": [{"nutFree": true}]}'),
        (Allergens, '["egg"]'),
        (local_class(), '{"pence": 3, "size": [1, 2]}'),
    ],
)
def test_the_object_is_the_same_after_a_pause(run, reader, schema, written):
    steps = {
        "read": reader(ScriptedChatModel([written]), schema),
        "confirm": lambda state: interrupt("Order it?"),
    }
    graph, config = make_pipeline(steps, checkpointer=InMemorySaver()), thread()
    run(graph, user("One cake."), config)
    resumed = run(graph, Command(resume="Ordered."), config)
    assert resumed["structured_response"] == schema.model_validate_json(written)
    assert graph.get_state(config).values["structured_response"] == resumed["structured_response"]


def test_a_maps_objects_are_the_same_after_a_pause(run):
    reader = make_retry_loop(ScriptedChatModel(lambda messages: '{"nutFree": true}'), Label)

    def read(item):
        if item == "unsure":
            interrupt("Read it?")
        state = reader.invoke(user(item))
        return state if item == "whole" else state["structured_response"]

    def all_nut_free(values):
        return [values[0]["structured_response"].nut_free, *(v.nut_free for v in values[1:])]

    graph, config = make_map_reduce(read, all_nut_free, checkpointer=InMemorySaver()), thread()
    run(graph, {"items": ["whole", "object", "unsure"]}, config)
    assert run(graph, Command(resume="Yes."), config)["result"] == [True] * 3


@pytest.mark.parametrize("key", ["structured_response", "label"])
@pytest.mark.slow
def test_the_object_is_the_same_after_a_crash_at_any_write(key):
    def setup(checkpointer, store):
        model, seen = ScriptedChatModel(lambda messages: '{"nutFree": true}'), {}
        steps = {
            "read": make_retry_loop(model, Label, output_key="label"),
            "use": lambda state: seen.update(label=state[key]),
        }
        return make_pipeline(steps, checkpointer=checkpointer), seen

    assert_survives(setup, user("One cake."))


class Labelled(TypedDict):
    text: str
    label: object


class Named(Label, validate_by_name=True):
    pass


def own_graph(schema, written, checkpointer):
    model = ScriptedChatModel([written])
    reader = make_retry_loop(model, schema, input_key="text", output_key="label")
    return parent(Labelled, checkpointer=checkpointer, read=reader)


@pytest.mark.parametrize(
    ("schema", "written", "field"),
    [
        (Label, '{"nutFree": true}', "nut_free"),
        (Box, '{"labels": [{"nutFree": true}]}', "labels"),
        (local_class(), '{"pence": 3, "size": [1, 2]}', "pence"),
    ],
)
def test_an_object_that_a_hand_written_graph_would_save_wrongly_is_refused(
    run, saver, schema, written, field
):
    with pytest.raises(MisuseError, match=f"{field}.*validate_by_name"):
        run(own_graph(schema, written, saver), {"text": "Cake"}, thread())
    unsaved = run(own_graph(schema, written, None), {"text": "Cake"})
    assert unsaved["label"] == schema.model_validate_json(written)


def test_a_class_that_takes_its_fields_by_name_is_saved_by_a_hand_written_graph(run, saver):
    graph, config = own_graph(Named, '{"nutFree": true}', saver), thread()
    run(graph, {"text": "Cake"}, config)
    assert graph.get_state(config).values["label"].nut_free
