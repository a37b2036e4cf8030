"""With `LANGGRAPH_STRICT_MSGPACK`, a saver rebuilds only the classes that a graph declares."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph._internal import _serde
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import MessagesState
from langgraph.store.memory import InMemoryStore
from langgraph.types import interrupt
from pydantic import BaseModel

import agentpatterns as ap
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.approval.kit import Chat, chain
from tests.support import reply, user


class Order(BaseModel):
    id: int


class Shop(ap.PatternState):
    order: Order


@pytest.fixture
def storage(monkeypatch):
    monkeypatch.setattr(_serde, "STRICT_MSGPACK_ENABLED", True)
    strict = JsonPlusSerializer(allowed_msgpack_modules=None)
    return {"checkpointer": InMemorySaver(serde=strict), "store": InMemoryStore()}


def test_a_resumed_reducer_gets_the_class_that_the_mapper_returns(storage):
    def find(id: int) -> Order:
        return Order(id=id if id == 1 else interrupt("Which?"))

    chat = Chat(ap.make_map_reduce(find, batch_size=1, **storage))
    chat.send({"items": [1, 2]})
    assert chat.resume(3)["result"] == [Order(id=1), Order(id=3)]


def test_a_filed_action_gets_a_class_that_only_a_nested_graph_declares(storage):
    gate = ap.make_approval_gate(lambda s: repr(s["order"]), mode="pending", state_schema=Shop)
    steps = ap.make_pipeline({"find": lambda _: {"order": Order(id=1)}, "pay": gate})
    chat = Chat(chain(MessagesState, shop=steps, **storage))
    chat.send(user("Hi"))
    assert reply(chat.resolve()) == "Order(id=1)"


class WebMessage(HumanMessage):
    page: str = "home"


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_turn_resumes_with_a_message_of_an_undeclared_class(storage, is_nested):
    def confirm() -> str:
        """Ask the user."""
        return interrupt("Sure?")

    model = ScriptedChatModel([tool_call("confirm"), "Done."])
    agent = ap.make_tool_agent_subgraph(model, [confirm], **({} if is_nested else storage))
    chat = Chat(chain(MessagesState, desk=agent, **storage) if is_nested else agent)
    chat.send({"messages": [WebMessage("Hi")]})
    assert reply(chat.resume("Yes")) == "Done."
    assert [message.text for message in model.requests[1]] == ["Hi", "", "Yes"]


class HouseReply(AIMessage):
    pass


@pytest.mark.parametrize("is_resumed", [True, False])
def test_a_paused_loop_keeps_a_reply_of_an_undeclared_class(storage, is_resumed):
    class Model(ScriptedChatModel):
        def invoke(self, *args, **kwargs):
            return HouseReply(**dict(super().invoke(*args, **kwargs)))

    def confirm() -> str:
        """Ask the user."""
        return interrupt("Sure?")

    model = Model([tool_call("confirm"), "Done."])
    chat = Chat(ap.make_tool_agent_subgraph(model, [confirm], **storage))
    chat.send(user("Hi"))
    assert reply(chat.resume("Yes") if is_resumed else chat.send(user("Stop"))) == "Done."
    assert [message.type for message in model.requests[1][:3]] == ["human", "ai", "tool"]
