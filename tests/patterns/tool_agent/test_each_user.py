"""A model and tools for each user."""

import pytest
from langchain_core.runnables import ConfigurableField

import agentpatterns as ap
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.support import reply, texts, user


class Desk(ap.PatternState):
    tier: str


def stock() -> str:
    """How many are left."""
    return "4 left"


def refund() -> str:
    """Pay the customer back."""
    return "Paid."


class Offered(ScriptedChatModel):
    """Says which tools it was given."""

    def bind_tools(self, tools, **kwargs):
        return ScriptedChatModel([" ".join(tool.name for tool in tools)])


def by_tier(state):
    return {"gold": ["refund", "stock"], "basic": ["stock"], "none": []}[state["tier"]]


def desk(model, **options):
    return ap.make_tool_agent_subgraph(model, [stock, refund], state_schema=Desk, **options)


def test_a_function_chooses_the_model_and_it_gets_the_tools(run):
    models = {"gold": Offered([]), "basic": ScriptedChatModel([tool_call("stock"), "Four."])}
    agent = desk(lambda state: models[state["tier"]])
    assert reply(run(agent, user("Hi", tier="gold"))) == "stock refund"
    assert texts(run(agent, user("Hi", tier="basic")))[-2:] == ["4 left", "Four."]


@pytest.mark.parametrize(
    ("tier", "offered"), [("gold", "stock refund"), ("basic", "stock"), ("none", "-")]
)
def test_only_the_selected_tools_are_offered(run, tier, offered):
    agent = desk(Offered(["-"]), select_tools=by_tier)
    assert reply(run(agent, user("Hi", tier=tier))) == offered


@pytest.mark.parametrize("tier", ["basic", "none"])
def test_a_call_to_any_other_tool_is_not_run(run, tier):
    agent = desk(ScriptedChatModel([tool_call("refund"), "Sorry."]), select_tools=by_tier)
    *_, result, answer = run(agent, user("Hi", tier=tier))["messages"]
    assert (result.status, answer.text) == ("error", "Sorry.")
    assert "no tool named 'refund'" in result.text


@pytest.mark.parametrize("selected", [None, "stock", ["stok"], [stock]])
def test_a_selection_that_is_no_list_of_its_tools_is_refused_before_a_model_call(selected):
    agent = desk(ScriptedChatModel([]), select_tools=lambda state: selected)
    with pytest.raises(ap.MisuseError, match=r"list of names from \['refund', 'stock'\]"):
        agent.invoke(user("Hi"))


def test_a_function_that_gives_no_model_is_refused():
    with pytest.raises(ap.MisuseError, match="Return a chat model"):
        desk(lambda state: None).invoke(user("Hi"))


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: model.with_retry()])
def test_a_configurable_model_stays_configurable(run, wrap):
    default = ScriptedChatModel(["default"])
    agent = desk(wrap(default.configurable_alternatives(ConfigurableField("llm"), own=Offered([]))))
    assert reply(run(agent, user("Hi"), {"configurable": {"llm": "own"}})) == "stock refund"
    assert reply(run(agent, user("Hi"))) == "default"
