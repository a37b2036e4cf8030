import asyncio
import threading
from dataclasses import dataclass, field
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import InjectedToolCallId, StructuredTool, ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import add_messages
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, RetryPolicy
from pydantic import BaseModel

from agentpatterns import AgentPatternsError, stream_reply
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.patterns.tool_agent.kit import (
    Shop,
    add,
    assert_each_call_answered,
    price,
    raising,
    recording,
    result_texts,
    results,
    scripted,
)
from tests.support import parent, reply, texts, thread, user

RYE, FLAKY = tool_call("price", item="rye"), tool_call("flaky")
ADD_TWICE = [tool_call("add", amount=1), tool_call("add", amount=2)]


def returning(value, **options):
    return tool("act", description="Act.", **options)(lambda: value)


def test_tools_get_state_store_context_and_config_whatever_the_model_sends(run):
    def look(
        total: Annotated[int, InjectedState("total")],
        store: Annotated[object, InjectedStore()],
        call_id: Annotated[str, InjectedToolCallId],
        runtime: ToolRuntime[str],
        config: RunnableConfig,
    ) -> list:
        """Look around."""
        assert store is runtime.store is not None
        assert call_id == runtime.tool_call_id
        return [total, runtime.context, config["configurable"]["shop"], texts(runtime.state)]

    replies = [RYE, ["Looking.", tool_call("look", total=99)], "Done."]
    agent, _ = scripted(replies, [price, look], state_schema=Shop, store=InMemoryStore())
    state = run(agent, user("Go", total=5), {"configurable": {"shop": "north"}}, context="c1")
    assert result_texts(state)[1] == '[5, "c1", "north", ["Go", "", "rye costs 3", "Looking."]]'


def test_tools_get_the_state_in_the_users_own_class():
    @dataclass
    class Order:
        messages: Annotated[list, add_messages] = field(default_factory=list)
        table: int = 7

    def table(state: Annotated[Order, InjectedState]) -> str:
        """Which table."""
        return f"{state.table} after {len(state.messages)}"

    agent, _ = scripted([tool_call("table"), "Done."], [table], state_schema=Order)
    assert result_texts(agent.invoke(user("Go"))) == ["7 after 2"]


def test_what_cannot_be_injected_is_the_programs_fault_not_the_tools():
    def needs_key(total: Annotated[int, InjectedState("total")]) -> str:
        """Needs a key."""

    def needs_store(store: Annotated[object, InjectedStore()]) -> str:
        """Needs a store."""

    for name, fix in [("needs_key", "state_schema="), ("needs_store", "store=")]:
        with pytest.raises(AgentPatternsError, match=fix):
            scripted([tool_call(name)], [needs_key, needs_store])[0].invoke(user("Go"))


def test_an_async_only_tool_needs_ainvoke():
    async def fetch() -> str:
        """Fetch."""
        return "fetched"

    agent, _ = scripted(
        [tool_call("fetch"), tool_call("fetch"), "Done."], [fetch], on_tool_error=str
    )
    with pytest.raises(TypeError, match="ainvoke"):
        agent.invoke(user("Go"))
    assert result_texts(asyncio.run(agent.ainvoke(user("Go")))) == ["fetched"]


def test_calls_of_one_reply_run_at_the_same_time(run):
    together = threading.Barrier(3, timeout=20)

    def meet(n: int) -> int:
        """Wait for the others."""
        together.wait()
        return n

    agent, _ = scripted([[tool_call("meet", n=n) for n in range(3)], "Done."], [meet])
    assert result_texts(run(agent, user("Go"))) == ["0", "1", "2"]


def test_calls_in_order_each_see_the_updates_before_them(run):
    agent, _ = scripted([ADD_TWICE, "Done."], [add], state_schema=Shop, parallel_tools=False)
    state = run(parent(Shop, agent=agent), user("Go", total=10, log=["old"]))
    assert (state["total"], state["log"]) == (13, ["old", "+1", "+2"])
    assert result_texts(state) == ["total 11", "total 13"]


def test_parallel_calls_that_set_one_key_fail_clearly_and_leave_the_thread_usable(run):
    agent, _ = scripted([ADD_TWICE, "Hi."], [add], state_schema=Shop, checkpointer=InMemorySaver())
    config = thread()
    with pytest.raises(AgentPatternsError, match=r"'total'.*parallel_tools=False"):
        run(agent, user("Go", total=10), config)
    assert agent.get_state(config).values["total"] == 10
    assert texts(run(agent, user("Hello"), config))[2:] == ["total 11", "total 12", "Hello", "Hi."]


def test_a_command_without_a_result_gets_one_and_parallel_writes_are_reduced(run):
    act = returning(Command(update={"log": ["acted"]}))
    agent, _ = scripted([[tool_call("act")] * 2, "Done."], [act], state_schema=Shop)
    state = run(agent, user("Go", log=["old"]))
    assert state["log"] == ["old", "acted", "acted"]
    assert_each_call_answered(state)


@pytest.mark.parametrize(
    "output",
    [
        ToolMessage("mine", tool_call_id="wrong"),
        Command(update={"messages": [ToolMessage("mine", tool_call_id="wrong", id="fixed")]}),
        [
            Command(update={}),
            ToolMessage("mine", tool_call_id="a"),
            ToolMessage("x", tool_call_id="b"),
        ],
    ],
)
def test_a_tools_own_result_answers_its_call_exactly_once(output):
    replies = [[tool_call("act")] * 2, "Done."]
    state = scripted(replies, [returning(output)])[0].invoke(user("Go"))
    assert result_texts(state) == ["mine", "mine"]
    assert_each_call_answered(state)


@pytest.mark.parametrize("added", [HumanMessage("A photo."), AIMessage("A photo.")])
def test_messages_that_a_tool_adds_follow_all_results(added):
    act = returning(Command(update={"messages": [added]}))
    agent, model = scripted([[tool_call("act"), RYE], "Nice."], [act, price])
    assert texts(agent.invoke(user("Go")))[2:] == ["Done.", "rye costs 3", "A photo.", "Nice."]
    assert model.requests[1][4].text == "A photo."


@pytest.mark.parametrize(("id", "kept"), [("old", ["Go"]), (REMOVE_ALL_MESSAGES, [])])
def test_a_tool_may_remove_earlier_messages_but_not_its_own_call(id, kept):
    act = returning(Command(update={"messages": [RemoveMessage(id=id)]}))
    graph = parent(agent=scripted([tool_call("act"), "Gone."], [act])[0])
    state = graph.invoke({"messages": [HumanMessage("Secret", id="old"), HumanMessage("Go")]})
    assert texts(state) == [*kept, "", "Done.", "Gone."]


def test_a_command_with_an_undeclared_key_points_to_state_schema():
    agent, _ = scripted([tool_call("act")], [returning(Command(update={"cart": 1}))])
    with pytest.raises(AgentPatternsError, match="state_schema="):
        agent.invoke(user("Go"))


def test_a_pattern_inside_a_tool_returns_its_whole_state(run):
    inner, _ = scripted([tool_call("add", amount=1), "Added."], [add], state_schema=Shop)

    def delegate(runtime: ToolRuntime) -> Command:
        """Ask a colleague."""
        after = inner.invoke({**runtime.state, **user("Add one")})
        assert (after["total"], after["log"]) == (2, ["old", "+1"])
        return Command(update={"total": 2, "log": ["+1"], "messages": after["messages"][1:]})

    agent, _ = scripted([tool_call("delegate"), "Done."], [delegate], state_schema=Shop)
    state = run(agent, user("Go", total=1, log=["old"]))
    assert (state["total"], state["log"]) == (2, ["old", "+1"])
    assert texts(state) == ["Go", "", "Done.", "", "total 2", "Added.", "Done."]
    assert_each_call_answered(state)


def test_a_direct_result_is_the_reply_unless_the_model_has_more_to_read(run):
    tools = [returning("Your receipt.", return_direct=True), price]
    assert reply(run(scripted([tool_call("act")], tools)[0], user("Go"))) == "Your receipt."
    mixed, _ = scripted([[tool_call("act"), RYE], "Both."], tools)
    assert reply(run(mixed, user("Go"))) == "Both."


def test_bad_arguments_and_tool_exceptions_are_explained_even_under_raise(run):
    replies = [[tool_call("price", item=[1]), FLAKY], "Sorry."]
    tools = [price, raising(ToolException("We are closed."))]
    bad, closed = results(run(scripted(replies, tools, on_tool_error="raise")[0], user("Go")))
    assert "item: Input should be a valid string" in bad.text
    assert (bad.status, closed.status, closed.text) == ("error", "error", "We are closed.")


def test_any_other_exception_is_logged_and_kept_from_the_model(run, caplog):
    class Settings(BaseModel):
        password: int

    def connect() -> str:
        """Connect."""
        return Settings(password="hunter2")

    tools = [raising(RuntimeError("password=hunter2")), connect]
    state = run(scripted([[FLAKY, tool_call("connect")], "Sorry."], tools)[0], user("Go"))
    assert result_texts(state) == ["The tool failed."] * 2
    assert ["hunter2" in str(record.exc_info[1]) for record in caplog.records] == [True, True]


def test_on_tool_error_words_the_result_or_raises(run):
    worded, _ = scripted([FLAKY, "Sorry."], [raising(OSError("disk"))], on_tool_error=repr)
    assert result_texts(run(worded, user("Go"))) == ["OSError('disk')"]
    with pytest.raises(OSError, match="disk"):
        run(scripted([FLAKY], [raising(OSError("disk"))], on_tool_error="raise")[0], user("Go"))


@pytest.mark.parametrize(
    ("errors", "result"),
    [
        ([TimeoutError()] * 2, "worked"),
        ([TimeoutError()] * 3, "The tool failed."),
        ([ValueError()], "The tool failed."),
    ],
)
def test_retry_policy_repeats_only_the_call_that_failed(run, errors, result):
    paid = []
    agent, _ = scripted(
        [[tool_call("pay"), FLAKY], "Done."],
        [recording("pay", paid), raising(*errors)],
        retry_policy=RetryPolicy(initial_interval=0, jitter=False),
    )
    assert (result_texts(run(agent, user("Go"))), paid) == (["pay 0", result], [0])


def test_a_long_result_is_cut_with_a_note_and_keeps_its_artifact():
    act = returning(("x" * 200_000, "whole"), response_format="content_and_artifact")
    agent, model = scripted([tool_call("act"), "Done."], [act])
    [result] = results(agent.invoke(user("Go")))
    assert (
        result.text
        == "x" * 50_000 + "\n[Cut off: these are the first 50,000 of 200,000 characters.]"
    )
    assert (result.artifact, model.requests[1][-1].text) == ("whole", result.text)


def test_text_blocks_share_the_limit_and_images_are_kept():
    image = {"type": "image", "base64": "A" * 100, "mime_type": "image/png"}
    blocks = [{"type": "text", "text": "abcdef"}, image, {"type": "text", "text": "ghijkl"}]
    agent, _ = scripted([tool_call("act"), "Done."], [returning(blocks)], max_result_chars=8)
    [result] = results(agent.invoke(user("Go")))
    assert result.text.startswith("abcdefgh\n[Cut off")
    assert image in result.content


def test_a_name_that_providers_refuse_is_offered_in_a_form_they_accept():
    ran = []
    replies = [[tool_call("math_sqrt", amount=4), tool_call("math.sqrt", amount=9)], "Done."]
    agent, model = scripted(replies, [recording("math.sqrt", ran)], parallel_tools=False)
    agent.invoke(user("Go"))
    assert (ran, model.bound_tools[0]) == ([4, 9], ["math_sqrt"])


@pytest.mark.parametrize(
    "name",
    ["config", "run_manager", "callbacks", "runtime", "self", "args", "kwargs", "type", "id"],
)
def test_an_argument_named_like_one_of_langchains_arrives_intact(run, name):
    schema = {"type": "object", "properties": {name: {"type": "string"}}}
    echo = StructuredTool(name="echo", args_schema=schema, func=lambda **given: given)
    agent, _ = scripted([tool_call("echo", **{name: "tool_call"}), "Done."], [echo])
    assert result_texts(run(agent, user("Go"))) == [f'{{"{name}": "tool_call"}}']


def test_a_functions_own_config_and_runtime_parameters_are_the_models_to_fill(run):
    def film(config: str, runtime: int, settings: RunnableConfig) -> str:
        """Find a film."""
        return f"{config} {runtime} {settings['configurable']['shop']}"

    async def later(config: dict) -> dict:
        """Find it later."""
        return config

    replies = [tool_call("film", config="imax", runtime=90), "Done."]
    state = run(scripted(replies, [film])[0], user("Go"), {"configurable": {"shop": "north"}})
    assert result_texts(state) == ["imax 90 north"]
    agent, _ = scripted([tool_call("later", config={"a": 1}), "Done."], [later])
    assert result_texts(asyncio.run(agent.ainvoke(user("Go")))) == ['{"a": 1}']


@pytest.mark.parametrize(
    ("function", "result"),
    [
        (lambda item: item, "item: Field required"),
        (lambda **given: given["item"], "item: Field required"),
        (lambda item="rye": item, "rye"),
    ],
)
def test_a_missing_argument_is_explained_if_a_tool_with_a_json_schema_needs_it(function, result):
    schema = {"type": "object", "properties": {"item": {"type": "string"}}, "required": ["item"]}
    echo = StructuredTool(name="echo", args_schema=schema, func=function)
    state = scripted([tool_call("echo"), "Done."], [echo])[0].invoke(user("Go"))
    assert result_texts(state)[0].endswith(result)


def test_a_functions_parameter_may_be_named_args():
    def shell(args: list[str], kwargs: str = "none") -> str:
        """Run a command."""
        return f"{args} {kwargs}"

    replies = [tool_call("shell", args=["ls"]), tool_call("shell"), "Done."]
    ran, refused = result_texts(scripted(replies, [shell])[0].invoke(user("Go")))
    assert ran == "['ls'] none"
    assert "args: Field required" in refused


def test_a_command_that_leaves_the_loop_points_to_handoff_tool():
    act = returning(Command(goto="billing", graph=Command.PARENT))
    with pytest.raises(AgentPatternsError, match="handoff_tool"):
        parent(agent=scripted([tool_call("act")], [act])[0]).invoke(user("Go"))


def test_a_model_inside_a_tool_does_not_speak_to_the_customer():
    def think() -> str:
        """Think it over."""
        return ScriptedChatModel(["A private note."]).invoke("Well?").text

    agent, _ = scripted([["One moment.", tool_call("think")], "Yes."], [think])
    assert "".join(stream_reply(agent, user("Go"))) == "One moment.\n\nYes."
