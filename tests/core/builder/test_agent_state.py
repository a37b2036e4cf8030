"""`create_agent` keeps its state inside a pattern, as it does alone."""

import operator
from typing import Annotated

import pytest
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware, TodoListMiddleware, before_model
from langchain.agents.structured_output import ToolStrategy
from langgraph.graph import MessagesState
from pydantic import BaseModel

from agentpatterns import (
    Budget,
    Route,
    make_router,
    make_supervisor,
    with_budget,
    with_recovery,
    wrap_foreign_subgraph,
)
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.support import parent, reply, thread, user

PLACES = {
    "wrapped": lambda agent, saver: with_budget(agent, Budget(), checkpointer=saver),
    "bound": lambda agent, saver: with_budget(agent.with_retry(), Budget(), checkpointer=saver),
    "two deep": lambda agent, saver: make_router(
        None, {"a": Route(with_recovery(agent), when=".")}, fallback="?", checkpointer=saver
    ),
    "translated": lambda agent, saver: wrap_foreign_subgraph(
        agent,
        to_child={"messages": "messages"},
        from_child={"messages": "messages"},
        checkpointer=saver,
    ),
    "in a hand-written graph": lambda agent, saver: parent(
        MessagesState, checkpointer=saver, a=with_recovery(with_recovery(agent))
    ),
}
anywhere = pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)


@anywhere
def test_a_middlewares_private_counter_lasts_for_the_thread(run, saver, place):
    model = ScriptedChatModel(lambda messages: "Hi.")
    agent = create_agent(model, [], middleware=[ModelCallLimitMiddleware(thread_limit=2)])
    graph, config = place(agent, saver), thread()
    results = [run(graph, user("Hello"), config) for _ in range(4)]
    assert len(model.requests) == 2
    assert "thread_model_call_count" not in results[-1]
    assert reply(run(graph, user("Hello"), thread())) == "Hi."


@anywhere
def test_a_key_of_its_own_schema_lasts_and_is_not_doubled(run, saver, place):
    class Visits(AgentState):
        visits: Annotated[list, operator.add]

    seen = []

    @before_model(state_schema=Visits)
    def note(state, runtime):
        seen.append(state["visits"])
        return {"visits": [len(seen)]}

    agent = create_agent(ScriptedChatModel(lambda messages: "Hi."), [], middleware=[note])
    graph, config = place(agent, saver), thread()
    for _ in range(3):
        run(graph, user("Hello"), config)
    assert seen == [[], [1], [1, 2]]


def test_its_structured_response_is_in_the_result_for_that_turn_only(saver):
    class Quote(BaseModel):
        total: int

    model = ScriptedChatModel([tool_call("Quote", total=9)], strict=False)
    agent = create_agent(model, [], response_format=ToolStrategy(Quote))
    graph = make_router(None, {"a": Route(agent, when="quote")}, fallback="?", checkpointer=saver)
    config = thread()
    assert graph.invoke(user("quote"), config)["structured_response"] == Quote(total=9)
    assert graph.invoke(user("bye"), config)["structured_response"] is None
    assert "structured_response" not in with_recovery(create_agent(model, [])).channels


def test_agents_that_run_together_each_keep_their_own_todos(saver):
    def planning(todo):
        todos = [{"content": todo, "status": "pending"}]
        model = ScriptedChatModel([tool_call("write_todos", todos=todos), "Noted."])
        return Route(create_agent(model, [], middleware=[TodoListMiddleware()]))

    boss = ScriptedChatModel([[tool_call("a", task="Go."), tool_call("b", task="Go.")], "Done."])
    graph = make_supervisor(boss, {"a": planning("A"), "b": planning("B")}, checkpointer=saver)
    assert graph.invoke(user("Plan."), thread())["todos"][0]["content"] == "B"
