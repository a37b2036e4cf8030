"""The server refuses what the providers refuse, and the real clients read what it sends."""

import pytest
from langchain.chat_models import init_chat_model
from langchain_core.exceptions import ModelInvalidRequestError
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import tool

from tests.wire.script import Call, Failure, Reply

anthropic_only = pytest.mark.parametrize("provider", ["anthropic"], indirect=True)
openai_only = pytest.mark.parametrize("provider", ["openai"], indirect=True)
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@tool
def pay(amount: int):
    """Pay an amount."""


@tool
def refund(amount: int):
    """Refund an amount."""


def calling(*ids):
    return AIMessage("", tool_calls=[{"name": "pay", "args": {}, "id": id_} for id_ in ids])


def result(call_id):
    return ToolMessage("Paid.", tool_call_id=call_id)


def assert_refused(provider, model, messages, reason):
    provider.script("Accepted.")
    with pytest.raises(ModelInvalidRequestError, match=reason):
        model.invoke(messages)
    assert len(provider.faults) == 1
    provider.faults.clear()


@streamed_or_not
def test_text_calls_and_usage_reach_the_client(provider, stream):
    calls = [Call("pay", {"amount": 12}), Call("refund", {"amount": 3})]
    provider.script(Reply("One  café, then.", calls=calls, usage=(7, 2)))
    model = provider.model(stream_usage=True).bind_tools([pay, refund])

    reply = model.invoke([SystemMessage("Be brief."), HumanMessage("Pay.")], stream=stream)

    assert reply.text == "One  café, then."
    assert [Call(call["name"], call["args"]) for call in reply.tool_calls] == calls
    assert reply.usage_metadata["total_tokens"] == 9
    (request,) = provider.requests
    assert (request.system, request.last_text) == ("Be brief.", "Pay.")
    assert request.tools == ["pay", "refund"]


async def test_a_reply_can_depend_on_the_request(provider):
    provider.script(then=lambda request: request.last_text.upper())
    replies = await provider.model().abatch(list("abcdefgh"))
    assert [reply.text for reply in replies] == list("ABCDEFGH")


def test_a_model_given_by_name_reaches_the_server(provider, monkeypatch):
    for name, value in provider.environment.items():
        monkeypatch.setenv(name, value)
    provider.script("Hello.")
    model = init_chat_model(f"{provider.name}:{provider.model_name}")
    client = model.root_client if provider.name == "openai" else model._client
    assert str(client.base_url).rstrip("/") == provider.base_url
    assert model.invoke("Hi").text == "Hello."


def test_a_script_that_has_run_out_is_a_fault(provider):
    with pytest.raises(ModelInvalidRequestError):
        provider.model().invoke("Hi")
    assert "no reply left" in provider.faults.pop()


def test_the_clients_own_retries_are_counted(provider):
    provider.script(Failure(429, retry_after=0.001), Failure(500, retry_after=0.001), "Hello.")
    assert provider.model(max_retries=2).invoke("Hi").text == "Hello."
    assert len(provider.requests) == 3


@openai_only
def test_usage_can_be_missing(provider):
    provider.script(Reply("Hello.", usage=None), "Hello.")
    assert provider.model().invoke("Hi").usage_metadata is None
    assert provider.model().invoke("Hi", stream=True).usage_metadata is None


def test_a_well_formed_tool_loop_is_accepted(provider):
    provider.script("Done.")
    history = ["Pay.", calling("a", "b"), result("b"), result("a"), "Again.", calling("c")]
    assert provider.model().bind_tools([pay]).invoke([*history, result("c")]).text == "Done."


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("messages", "reason"),
    [
        (["Pay.", calling("a"), "Well?"], "no result straight after"),
        (["Pay.", calling("a", "b"), result("a")], "no result straight after"),
        (["Pay.", calling("a"), "Well?", result("a")], "no result straight after"),
        (["Pay.", result("a")], "answers no open call"),
        (["Pay.", calling("a"), result("a"), result("a")], "answers no open call"),
        (["Pay.", calling("a"), result("a"), calling("a"), result("a")], "used twice"),
        (["Hi", AIMessage("Hello.")], "end on an assistant"),
        ([" "], "empty"),
    ],
)
def test_a_broken_history_is_refused(provider, messages, reason):
    assert_refused(provider, provider.model().bind_tools([pay]), messages, reason)


def test_an_invalid_call_needs_a_result_too(provider):
    invalid = AIMessage("Hm.", invalid_tool_calls=[{"name": "pay", "args": "{", "id": "a"}])
    model = provider.model().bind_tools([pay])
    assert_refused(provider, model, ["Pay.", invalid, "Well?"], "no result straight after")


def test_tool_messages_need_bound_tools(provider):
    assert_refused(provider, provider.model(), ["Pay.", calling("a"), result("a")], "need tools")


def test_temperature_and_a_forced_tool_are_refused(provider):
    assert_refused(provider, provider.model(temperature=0), "Hi", "temperature")
    for choice in ("any", "pay"):
        model = provider.model().bind_tools([pay], tool_choice=choice)
        assert_refused(provider, model, "Hi", "forced tool_choice")


@openai_only  # ChatAnthropic sends no names, and joins or rejects system messages by itself
@pytest.mark.parametrize(
    ("messages", "reason"),
    [
        ([HumanMessage("Hi", name="Ann Lee")], "message name"),
        ([SystemMessage("One."), SystemMessage("Two."), "Hi"], "one system message"),
        (["Hi", SystemMessage("Late.")], "one system message"),
    ],
)
def test_names_and_system_messages_are_checked(provider, messages, reason):
    assert_refused(provider, provider.model(), messages, reason)


@anthropic_only
@streamed_or_not
class TestThinking:
    @pytest.fixture
    def loop(self, provider, stream):
        provider.script(Reply(thinking="Pay it first.", calls=[Call("pay", {"amount": 1})]))
        history = [SystemMessage("Be brief."), HumanMessage("Pay.")]
        reply = provider.model().bind_tools([pay]).invoke(history, stream=stream)
        return [*history, reply, result(reply.tool_calls[0]["id"])]

    def test_a_loop_that_only_appends_is_accepted(self, provider, loop):
        provider.script(Reply("Done.", thinking="It worked."), "You are welcome.")
        model = provider.model().bind_tools([pay])
        assert model.invoke([*loop, model.invoke(loop), "Thanks."]).text == "You are welcome."

    def test_it_is_bound_to_prompt_tools_and_history(self, provider, loop):
        model = provider.model().bind_tools([pay])
        assert_refused(provider, model, [SystemMessage("Be kind."), *loop[1:]], "signature")
        assert_refused(provider, model, [loop[0], "Pay now.", *loop[2:]], "signature")
        assert_refused(provider, provider.model().bind_tools([pay, refund]), loop, "signature")

    def test_it_cannot_be_edited(self, provider, loop):
        loop[2].content[0]["thinking"] = "Something else."
        assert_refused(provider, provider.model().bind_tools([pay]), loop, "signature")

    def test_only_another_step_may_strip_it(self, provider, loop):
        del loop[2].content[0]
        model = provider.model().bind_tools([pay])
        assert_refused(provider, model, loop, "must be sent back")
        assert model.invoke([SystemMessage("Be kind."), *loop[1:]]).text == "Accepted."
