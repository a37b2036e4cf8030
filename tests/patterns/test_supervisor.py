import itertools
import operator
import threading
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, Overwrite, interrupt
from pydantic import BaseModel

from agentpatterns import (
    Budget,
    MisuseError,
    PatternState,
    Route,
    checks,
    handoff_tool,
    make_guardrails,
    make_supervisor,
    make_tool_agent_subgraph,
    stream_reply,
    with_budget,
)
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.support import ends, reply, texts, thread, user


class Shop(PatternState):
    log: Annotated[list, operator.add]
    title: str


def supervisor(replies, options=None, /, **agents):
    model = ScriptedChatModel(replies)
    routes = {name: Route(step, f"The {name} desk.") for name, step in agents.items()}
    return make_supervisor(model, routes, state_schema=Shop, **(options or {})), model


def ask(agent, task="Do it."):
    return tool_call(agent, task=task)


def reports(model):
    return [message.text for message in model.requests[-1] if message.type == "tool"]


def broken(state):
    raise ConnectionError("password=hunter2")


@tool
def look_up() -> str:
    """Look up the order."""
    return "ORD-1 is in the van"


@pytest.mark.parametrize("build", [make_tool_agent_subgraph, create_agent])
def test_the_agent_gets_only_the_task_and_only_its_reply_comes_back(run, build):
    specialist = ScriptedChatModel([tool_call("look_up"), "On its way."])
    graph, model = supervisor(
        [["Asking.", ask("orders", "Find {it}.")], "Soon."], orders=build(specialist, [look_up])
    )
    result = run(graph, user("Where?"))
    assert [message.text for message in specialist.requests[0]] == ["Find {it}."]
    assert [message.text for message in model.requests[1]] == ["Where?", "Asking.", "On its way."]
    assert texts(result) == ["Where?", "Soon."]
    assert result["outcome"] == {"status": "ok", "reason": None, "hops": 1}


def test_agents_of_one_reply_run_in_parallel_and_write_in_the_order_of_the_calls(run):
    both = threading.Barrier(2, timeout=20)

    def agent(name):
        def work(state):
            both.wait()
            return {"log": [name], "messages": [AIMessage(name)]}

        return work

    graph, model = supervisor([[ask("z"), ask("a")], "done"], a=agent("a"), z=agent("z"))
    result = run(graph, user("hi"))
    assert result["log"] == reports(model) == ["z", "a"]


@pytest.mark.parametrize(
    ("first", "second"),
    [({"title": "A"}, {"title": "B"}), ({"log": ["a"]}, {"log": Overwrite(["b"])})],
)
def test_two_agents_of_one_hop_cannot_undo_each_others_write(run, first, second):
    graph, _ = supervisor([[ask("a"), ask("b")], "done"], a=lambda _: first, b=lambda _: second)
    with pytest.raises(MisuseError, match="'a' and 'b' ran in parallel and both set"):
        run(graph, user("hi"))


def test_a_reply_with_too_many_calls_asks_no_agent():
    graph, model = supervisor(
        [[ask("a"), ask("b")], "done"], {"max_calls_per_reply": 1}, a="A", b="B"
    )
    graph.invoke(user("hi"))
    assert ["at most 1 calls" in report for report in reports(model)] == [True, True]


def test_an_agent_that_finished_does_not_run_again_after_a_siblings_pause(run):
    runs = []
    graph, model = supervisor(
        [[ask("asks"), ask("works")], "done"],
        {"checkpointer": InMemorySaver()},
        asks=lambda state: interrupt("?"),
        works=lambda state: runs.append(1) or "worked",
    )
    run(graph, user("hi"), config := thread())
    assert texts(run(graph, Command(resume="yes"), config)) == ["hi", "done"]
    assert (runs, reports(model)) == ([1], ["yes", "worked"])


def test_a_new_message_during_a_pause_sees_the_finished_delegation(run):
    graph, model = supervisor(
        [[ask("asks"), ask("works")], ask("works"), "done"],
        {"checkpointer": InMemorySaver()},
        asks=lambda state: interrupt("?"),
        works="worked",
    )
    run(graph, user("one"), config := thread())
    first, *records, second, answer = texts(run(graph, user("two"), config))
    assert (first, second, answer, records.count("worked")) == ("one", "two", "done", 1)
    assert sum("may have run" in text for text in records) == 1
    assert reports(model).count("worked") == 2


def test_an_agent_with_a_memory_of_its_own_gets_each_task_as_a_new_message(run):
    specialist = ScriptedChatModel(["first", "second"])
    graph, model = supervisor(
        [ask("a", "one"), ask("a", "two"), "done"],
        {"checkpointer": InMemorySaver()},
        a=create_agent(specialist, [], checkpointer=True),
    )
    run(graph, user("hi"), thread())
    assert [message.text for message in specialist.requests[1]] == ["one", "first", "two"]
    assert reports(model) == ["first", "second"]


def test_nothing_of_an_agent_is_streamed():
    def streamed():
        foreign = create_agent(ScriptedChatModel([tool_call("look_up"), "private"]), [look_up])
        replies = [[ask("a", "private"), ask("b", "private")], "Soon, we hope."]
        return supervisor(replies, a=foreign, b="private")[0]

    chunks = streamed().stream(user("hi"), stream_mode="messages", subgraphs=True)
    assert "".join(message.text for _, (message, _) in chunks) == "Soon, we hope."
    assert list(stream_reply(streamed(), user("hi"))) == ["Soon, ", "we ", "hope."]


@pytest.mark.parametrize(
    ("bad", "explanation"),
    [
        (ask("nobody"), "no tool named 'nobody'. Use one of: a."),
        (tool_call("a"), '"task"'),
        (ask("a", " "), '"task"'),
        (ask("a", 7), '"task"'),
        (AIMessage("", invalid_tool_calls=[{"name": "a", "args": "{", "id": "1"}]), "JSON"),
        (ask("a").model_copy(update={"response_metadata": {"finish_reason": "length"}}), "cut off"),
    ],
)
def test_a_bad_call_is_explained_and_counts_as_a_hop(run, bad, explanation):
    graph, model = supervisor([bad, "done"], a=lambda state: pytest.fail("it ran"))
    assert run(graph, user("hi"))["outcome"] == {"status": "ok", "reason": None, "hops": 1}
    assert explanation in reports(model)[0]


def test_an_agent_runs_once_a_hop_and_calls_get_distinct_ids(run):
    calls = [{"name": "a", "args": {"task": task}, "id": "same"} for task in ("", "one", "two")]
    graph, model = supervisor(
        [AIMessage("", tool_calls=calls), "done"], a=lambda state: f"did {texts(state)}"
    )
    run(graph, user("hi"))
    _, first, second = reports(model)
    assert first == "did ['one']"
    assert "one task at a time" in second


def test_endless_delegation_ends_exhausted_and_the_next_turn_starts_afresh(run):
    graph, model = supervisor(
        (ask("a", f"task {n}") for n in itertools.count()),
        {"max_hops": 2, "on_exhausted": "sorry", "checkpointer": InMemorySaver()},
        a=lambda state: {"log": ["ran"]},
    )
    config = {**thread(), "recursion_limit": 2}
    for turn in (1, 2):
        result = run(graph, user("hi"), config)
        assert result["outcome"] == {"status": "exhausted", "reason": "max_hops", "hops": 2}
        assert (len(model.requests), len(result["log"])) == (3 * turn, 2 * turn)
        assert texts(result) == ["hi", "sorry"] * turn


@pytest.mark.parametrize("agent", ["a", "nobody"])
@pytest.mark.parametrize(
    ("limit", "reason", "calls"), [(3, "max_repeats", 3), (None, "max_hops", 7)]
)
def test_repeats_end_the_loop_early(run, agent, limit, reason, calls):
    graph, model = supervisor(lambda request: ask(agent), {"max_repeats": limit}, a="same")
    assert (run(graph, user("hi"))["outcome"]["reason"], len(model.requests)) == (reason, calls)


@pytest.mark.parametrize(
    ("text", "finish", "reason"),
    [("No nuts, but", "length", "cut_off"), ("", "refusal", "refused"), (" ", "stop", "empty")],
)
def test_what_is_no_answer_is_replaced(run, text, finish, reason):
    answer = AIMessage(text, response_metadata={"finish_reason": finish})
    result = run(supervisor([answer], {"on_exhausted": "sorry"}, a="a")[0], user("hi"))
    assert texts(result) == ["hi", "sorry"]
    assert result["outcome"] == {"status": "failed", "reason": reason, "hops": 0}


def test_an_agent_that_raises_is_logged_and_the_model_learns_only_that(run, caplog):
    graph, model = supervisor([[ask("a"), ask("b")], "done"], a=broken, b="fine")
    result = run(graph, user("hi"))
    assert reports(model) == ["The agent failed.", "fine"]
    assert (reply(result), result["outcomes"]["a"]["status"]) == ("done", "failed")
    assert "hunter2" in caplog.text


def test_on_agent_error_chooses_the_words_or_raises(run):
    options = {"on_agent_error": lambda error: type(error).__name__}
    graph, model = supervisor([ask("a"), "done"], options, a=broken)
    run(graph, user("hi"))
    assert reports(model) == ["ConnectionError"]
    with pytest.raises(ConnectionError):
        run(supervisor([ask("a")], {"on_agent_error": "raise"}, a=broken)[0], user("hi"))


def test_an_async_only_agent_is_not_reported_as_failed():
    async def agent(state):
        return "done"

    with pytest.raises(TypeError, match="ainvoke"):
        supervisor([ask("a")], a=agent)[0].invoke(user("hi"))


@pytest.mark.parametrize(
    ("agent", "report"),
    [
        (ends("pending", "why"), "[The agent ended with the status pending (why).]\npending"),
        (lambda state: None, "The agent finished without a reply."),
        (
            lambda state: AIMessage("No nuts, but", response_metadata={"finish_reason": "length"}),
            "[The agent ended with the status failed (cut_off).]",
        ),
        ("x" * 90, "x" * 80 + "\n[Cut off: these are the first 80 of 90 characters.]"),
    ],
)
def test_the_model_is_told_how_an_agent_ended(run, agent, report):
    graph, model = supervisor([ask("a"), "done"], {"max_result_chars": 80}, a=agent)
    assert run(graph, user("hi"))["outcome"]["status"] == "ok"
    assert reports(model) == [report]


class Stock(BaseModel):
    loaves: int


@tool(return_direct=True)
def count():
    """Count the loaves."""
    return "loaves=7"


@pytest.mark.parametrize(
    ("last_call", "options"),
    [
        (tool_call("Stock", loaves=7), {"response_format": ToolStrategy(Stock)}),
        (tool_call("count"), {}),
    ],
    ids=["response_format", "return_direct"],
)
def test_an_answer_that_create_agent_gives_as_a_tool_result_comes_back(run, last_call, options):
    specialist = ScriptedChatModel([tool_call("look_up"), last_call], strict=False)
    agent = create_agent(specialist, [look_up, count], **options)
    graph, model = supervisor([ask("a"), "done"], a=agent)
    run(graph, user("hi"))
    [report] = reports(model)
    assert report.endswith("loaves=7")
    assert "ORD-1" not in report


def test_usage_passes_up_and_a_handoff_does_not(run):
    agent = make_tool_agent_subgraph(
        ScriptedChatModel([tool_call("transfer_to_x")]), [handoff_tool("x")]
    )
    graph, model = supervisor([ask("a"), "done"], a=with_budget(agent, Budget(model_calls=5)))
    ended = run(graph, user("hi"))["outcome"]
    assert (ended["usage"]["model_calls"], "handoff" in ended) == (1, False)
    assert reports(model) == ["The agent finished without a reply."]


def test_each_request_extends_the_last_with_reasoning_verbatim(run):
    thinking = {"type": "thinking", "thinking": "Ask a.", "signature": "signed"}
    graph, model = supervisor(
        [[thinking, ask("a")], "done"],
        {
            "system_prompt": lambda state: f"{len(state['log'])} so far",
            "trim_history": lambda messages: messages[-1:],
        },
        a=lambda state: {"log": ["ran"]},
    )
    run(graph, {"messages": [HumanMessage("old"), AIMessage("older"), HumanMessage("hi")]})
    first, second = model.requests
    assert [message.text for message in first] == ["0 so far", "hi"]
    assert second[:2] == first
    assert thinking in second[2].content


@pytest.mark.parametrize(("said", "status"), [("ORD-1", "ok"), ("ORD-2", "rejected")])
def test_an_agents_tool_results_ground_a_reply_and_its_words_do_not(run, said, status):
    agent = make_tool_agent_subgraph(ScriptedChatModel([tool_call("look_up"), said]), [look_up])
    graph, _ = supervisor([ask("a"), said], a=agent)
    guarded = make_guardrails(graph, output_checks=[checks.grounded_in_tools(r"ORD-\d")])
    assert run(guarded, user("hi"))["outcome"]["status"] == status


@pytest.mark.parametrize(
    ("arguments", "error", "names"),
    [
        ({"model": 3}, TypeError, "model"),
        ({"agents": {"a/b": Route("a")}}, ValueError, "rename 'a/b'"),
        ({"agents": {"a": "a"}}, TypeError, "Route"),
        ({"system_prompt": 3}, TypeError, "system_prompt"),
        ({"max_hops": 0}, ValueError, "max_hops"),
        ({"on_agent_error": "ignore"}, TypeError, "on_agent_error"),
        ({"trim_history": 3}, TypeError, "trim_history"),
    ],
)
def test_wrong_arguments_are_named(arguments, error, names):
    with pytest.raises(error, match=names):
        make_supervisor(
            **{"model": ScriptedChatModel([]), "agents": {"a": Route("a")}, **arguments}
        )


def test_agents_may_have_names_in_any_script(run):
    names = ["会計", "経理", "two words", "two_words"]
    calls = [tool_call(name, task="Go.") for name in names]
    graph, model = supervisor([calls, "Done."], **{name: f"From {name}." for name in names})
    run(graph, user("hi"))
    assert [m.text for m in model.requests[-1][-4:]] == [f"From {name}." for name in names]
