import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from agentpatterns import (
    AgentPatternsError,
    Budget,
    PatternState,
    Route,
    handoff_tool,
    make_handoff_team,
    make_pipeline,
    with_budget,
    wrap_foreign_subgraph,
)
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.support import parent, reply, texts, thread, user


class Ticket(TypedDict):
    message: str
    reply: str
    log: Annotated[list, operator.add]
    count: Annotated[int, operator.add]


class Shop(PatternState):
    question: str
    log: Annotated[list, operator.add]
    count: Annotated[int, operator.add]


def desk(node=None):
    def file(ticket):
        return {"reply": f"Filed {ticket.get('message')}", "log": ["filed"], "count": 5}

    return parent(Ticket, file=node or file)


def last_text(state):
    return {"message": state["messages"][-1].text}


def test_functions_translate_and_the_childs_keys_stay_its_own(run):
    step = wrap_foreign_subgraph(desk(), to_child=last_text, from_child=lambda out: out["reply"])
    result = run(step, user("{late}"))
    assert texts(result) == ["{late}", "Filed {late}"]
    assert result.keys() == {"messages", "outcome", "outcomes"}
    assert result["outcome"]["status"] == "ok"


def test_mappings_need_no_schema_and_text_mapped_to_messages_is_the_reply(run):
    step = wrap_foreign_subgraph(
        desk(), to_child={"message": "question"}, from_child={"messages": "reply", "trail": "log"}
    )
    result = run(step, {"question": "cake"})
    assert result["trail"] == ["filed"]
    assert [(type(m), m.text) for m in result["messages"]] == [(AIMessage, "Filed cake")]


@pytest.mark.parametrize("options", [{}, {"state_schema": Shop}], ids=["untyped", "typed"])
@pytest.mark.parametrize("both_ways", [True, False])
@pytest.mark.parametrize("under", ["graph", "pattern"])
def test_mapped_keys_do_not_double_or_vanish(run, options, both_ways, under):
    keys = {"log": "log", "count": "count"}
    to_child = {"message": "question", **(keys if both_ways else {})}
    step = wrap_foreign_subgraph(desk(), to_child=to_child, from_child=keys, **options)
    graph = (
        parent(Shop, a=step) if under == "graph" else make_pipeline({"a": step}, state_schema=Shop)
    )
    result = run(graph, {"question": "cake", "log": ["filed"], "count": 100})
    assert (result["log"], result["count"]) == (["filed", "filed"], 105)


def test_a_key_that_comes_back_unchanged_does_not_collide_with_a_sibling(run):
    step = wrap_foreign_subgraph(
        desk(), to_child={"message": "question"}, from_child={"question": "message"}
    )
    graph = parent(Shop, step=step, sibling=lambda state: {"question": "new"})
    assert run(graph, {"question": "old"})["question"] == "new"


def test_an_echoed_history_is_not_added_again(run):
    child = parent(MessagesState, say=lambda state: {"messages": [AIMessage("hello")]})
    both = {"messages": "messages"}
    assert texts(run(wrap_foreign_subgraph(child, to_child=both, from_child=both), user("hi"))) == [
        "hi",
        "hello",
    ]


def test_a_wrapped_agent_that_follows_a_reply_gets_a_closing_message_that_is_not_kept(run):
    both = {"messages": "messages"}
    agent = create_agent(ScriptedChatModel("second"))
    steps = {"a": "first", "b": wrap_foreign_subgraph(agent, to_child=both, from_child=both)}
    assert texts(run(make_pipeline(steps), user("hi"))) == ["hi", "first", "second"]


def test_a_wrapped_agents_handoff_passes_up(run):
    agent = create_agent(ScriptedChatModel([tool_call("transfer_to_b")]), [handoff_tool("b")])
    step = wrap_foreign_subgraph(agent, to_child={"messages": "messages"}, from_child={})
    team = make_handoff_team({"a": Route(step), "b": Route("B here.")}, start="a")
    assert texts(run(team, user("hi"))) == ["hi", "B here."]


def test_a_wrapped_pattern_gives_its_whole_state_and_its_status(run):
    child = make_pipeline({"say": "Again."}, until=lambda state: False)
    step = wrap_foreign_subgraph(
        child,
        to_child=lambda state: user("inner"),
        from_child=lambda out: f"{texts(out)} {out['outcome']['status']}",
    )
    result = run(step, user("outer"))
    assert reply(result) == "['inner', 'Again.'] exhausted"
    assert result["outcome"]["status"] == result["outcomes"]["step"]["status"] == "exhausted"


def test_a_pydantic_child_can_be_mapped(run):
    class Sum(BaseModel):
        terms: list[int]
        total: int = 0

    child = parent(Sum, add=lambda state: {"total": sum(state.terms)})
    step = wrap_foreign_subgraph(child, to_child={"terms": "prices"}, from_child={"due": "total"})
    assert run(step, {"prices": [1, 2]})["due"] == 3


def test_config_context_store_and_callbacks_pass_through(run):
    @dataclass
    class Context:
        shop: str

    class Names(BaseCallbackHandler):
        def on_chain_start(self, *_, name=None, **__):
            started.append(name)

    def file(ticket, config, runtime):
        hours = runtime.store.get(("shop",), "hours").value["until"]
        return {"reply": f"{config['configurable']['tone']} {runtime.context.shop} {hours}"}

    started, store = [], InMemoryStore()
    store.put(("shop",), "hours", {"until": 9})
    step = wrap_foreign_subgraph(
        desk(file), to_child=last_text, from_child={"messages": "reply"}, store=store
    )
    config = {"configurable": {"tone": "warm"}, "callbacks": [Names()]}
    assert reply(run(step, user("hi"), config, context=Context("Baner"))) == "warm Baner 9"
    assert "file" in started


def test_a_pause_passes_through(run):
    step = wrap_foreign_subgraph(
        desk(lambda ticket: {"reply": interrupt(ticket["message"])}),
        to_child=last_text,
        from_child={"messages": "reply"},
        checkpointer=InMemorySaver(),
    )
    config = thread()
    assert run(step, user("sure?"), config)["__interrupt__"][0].value == "sure?"
    assert texts(run(step, Command(resume="yes"), config)) == ["sure?", "yes"]


@pytest.mark.parametrize(
    ("from_child", "log"),
    [({"messages": "reply", "log": "log"}, ["first"]), (lambda out: out["reply"], None)],
)
def test_a_stopped_child_keeps_its_mapped_writes_and_gives_no_reply(run, from_child, log):
    child = StateGraph(Ticket).add_sequence(
        [
            ("first", lambda ticket: {"log": ["first"]}),
            ("second", lambda ticket: {"reply": ScriptedChatModel("no").invoke("hi").text}),
        ]
    )
    step = wrap_foreign_subgraph(
        child.add_edge(START, "first").compile(), to_child=last_text, from_child=from_child
    )
    result = run(with_budget(step, Budget(model_calls=0), on_exhausted="Spent."), user("hi"))
    assert (texts(result), result.get("log")) == (["hi", "Spent."], log)
    assert result["outcomes"]["step"]["status"] == "exhausted"


def test_a_state_with_none_of_the_mapped_keys_is_explained(run):
    step = wrap_foreign_subgraph(desk(), to_child={"message": "qestion"}, from_child={})
    with pytest.raises(AgentPatternsError, match="qestion"):
        run(step, {"question": "cake"})


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"to_child": {"question": "message"}}, ValueError, "to_child names 'question'"),
        ({"from_child": {"reply": "answer"}}, ValueError, "from_child names 'answer'"),
        ({"from_child": {"outcome": "reply"}}, ValueError, "writes 'outcome'"),
        ({"to_child": "message"}, TypeError, "to_child must be"),
        ({"from_child": {"messages": len}}, TypeError, "from_child"),
        ({"graph": StateGraph(Ticket)}, TypeError, r"\.compile\(\)"),
        ({"graph": last_text}, TypeError, "graph must be"),
    ],
)
def test_wrong_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        wrap_foreign_subgraph(**{"graph": desk(), "to_child": {}, "from_child": {}, **arguments})


def test_a_childs_command_to_its_parent_is_refused(run):
    leaves = desk(lambda ticket: Command(graph=Command.PARENT, goto="elsewhere"))
    step = wrap_foreign_subgraph(leaves, to_child=lambda state: {"message": ""}, from_child={})
    with pytest.raises(AgentPatternsError, match=r"Command\.PARENT"):
        run(parent(step=step), user("Hi"))


def test_a_mapping_reads_a_default_of_the_state_class(run):
    @dataclass
    class Form:
        question: str = "nothing"

    step = wrap_foreign_subgraph(
        desk(),
        to_child={"message": "question"},
        from_child={"messages": "reply"},
        state_schema=Form,
    )
    assert reply(run(step, {})) == "Filed nothing"
