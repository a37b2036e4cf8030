"""The six basic examples, on input other than their scripts. The docs' tests check their output."""

import runpy

import pytest
from langchain.chat_models import init_chat_model

from agentpatterns.testing import ScriptedChatModel, tool_call
from examples.patterns import map_reduce, retrieval, retry_loop, router, tool_agent, wrapper
from tests.support import ROOT
from tests.wire.conftest import loopback_server, provider  # noqa: F401
from tests.wire.script import Call

EXAMPLES = [map_reduce, retrieval, retry_loop, router, tool_agent, wrapper]
each_example = pytest.mark.parametrize("example", EXAMPLES, ids=lambda module: module.__name__)
one_provider = pytest.mark.parametrize("provider", ["openai"], indirect=True)


def ask(graph, message):
    state = graph.invoke({"messages": message})
    return state["messages"][-1].text, state["outcome"]["status"]


def test_the_router_needs_no_model_for_its_rule():
    graph = router.build(ScriptedChatModel([]))
    assert ask(graph, "Is the MANAGER in?") == ("One moment.", "ok")


def test_the_router_passes_on_the_half_that_it_cannot_answer():
    graph = router.build(ScriptedChatModel(["hours, other"]))
    reply = "We open at 7.\n\nA teammate will reply."
    assert ask(graph, "When do you open, and are you hiring?") == (reply, "partial")


def test_the_agent_gives_up_after_four_guesses():
    model = ScriptedChatModel(tool_call("order_status", order_id=f"CR-{n}") for n in range(9))
    reply, status = ask(tool_agent.build(model), "Where is my order?")
    assert (status, len(model.requests)) == ("exhausted", 4)
    assert "teammate" in reply


def test_the_map_counts_labels_however_they_are_written():
    graph = map_reduce.build(ScriptedChatModel(["Positive.", "positive\n", " NEGATIVE"]))
    state = graph.invoke({"items": ["", "Good", "Fine", "Bad"]})
    assert state["result"] == {"positive": 2, "negative": 1}
    assert [error["index"] for error in state["outcome"]["errors"]] == [0]


def test_the_retry_loop_says_what_is_wrong_and_publishes_no_bad_slogan():
    model = ScriptedChatModel(lambda messages: "The cheapest bread that money can buy")
    assert ask(retry_loop.build(model), "A slogan?") == ("No slogan passed.", "exhausted")
    assert "Use 30 at most" in model.requests[1][-1].text
    assert "cheapest" in model.requests[1][-1].text


@pytest.mark.parametrize("answer", ["No nuts at all.", "No nuts at all [2]."])
def test_retrieval_withholds_an_answer_that_cites_no_note(answer):
    reply, status = ask(retrieval.build(ScriptedChatModel([answer])), "Nuts in a scone?")
    assert (reply, status) == ("I cannot confirm that. Please call the shop.", "abstained")


def test_the_wrapper_gives_the_complaint_to_the_desk():
    model = ScriptedChatModel(["Late delivery again"])
    assert ask(wrapper.build(model), "It was late.") == ("Filed as: Late delivery again", "ok")
    assert "It was late." in model.requests[0][-1].text


@pytest.fixture
def hosted(provider, monkeypatch):  # noqa: F811
    for name, value in provider.environment.items():
        monkeypatch.setenv(name, value)
    return provider


@each_example
@one_provider
def test_it_takes_a_real_model(example, hosted, capsys):
    hosted.script(then="Fresh every day [1]")
    example.show(example.build(init_chat_model(f"{hosted.name}:{hosted.model_name}")))
    assert hosted.requests
    assert capsys.readouterr().out


@one_provider
def test_the_agents_transcript_prints_with_a_malformed_call(hosted, capsys):
    hosted.script(Call("order_status", '{"order_id'), "Sorry.")
    tool_agent.show(tool_agent.build(init_chat_model(f"{hosted.name}:{hosted.model_name}")))
    assert "ai: Sorry." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "ending"),
    [("form", "Asha. [ok]"), ("planner", "are yours. ok"), ("best_of", "Baked before you wake")],
)
def test_it_runs_by_itself_with_no_key(name, ending, capsys):
    path = ROOT / "examples" / "patterns" / f"{name}.py"
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out.strip().endswith(ending)
