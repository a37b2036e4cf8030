"""The tool agent has `ToolNode` fill in a tool's injected arguments without running the tool."""

from typing import Annotated

from langchain_core.messages import AIMessage
from langgraph.prebuilt import InjectedState, InjectedStore, ToolNode, ToolRuntime
from langgraph.store.memory import InMemoryStore

from agentpatterns import make_pipeline
from agentpatterns._langgraph.tools import sees_state, with_injected_arguments
from tests.support import parent


def order(
    item: str,
    customer: Annotated[str, InjectedState("customer")],
    store: Annotated[object, InjectedStore()],
    runtime: ToolRuntime,
) -> str:
    """Order an item."""


def test_tool_node_still_injects_arguments_over_the_models():
    store = InMemoryStore()
    runtime = ToolRuntime({"customer": "c1"}, None, {}, print, "1", store)
    call = {"name": "order", "id": "1", "args": {"item": "rye", "customer": "c2"}}

    injected = with_injected_arguments(ToolNode([order]), call, runtime)

    expected = {"item": "rye", "customer": "c1", "store": store, "runtime": runtime}
    assert injected["args"] == expected, "ToolNode._inject_tool_args has changed"


def test_tool_node_still_knows_which_tools_see_the_state():
    def price(item: str) -> str:
        """The price of an item."""

    node = ToolNode([order, price])
    seen = sees_state(node, "order"), sees_state(node, "price")
    assert seen == (True, False), "ToolNode._injected_args has changed"


def test_a_tasks_graphs_are_still_numbered_by_its_scratchpad():
    seen = []
    inner = make_pipeline({"look": lambda state, config: seen.append(config)})

    def look() -> str:
        """Look."""
        return str(inner.invoke({"messages": "Hi"}))

    calls = [{"name": "look", "args": {}, "id": id} for id in "ab"]
    parent(tools=ToolNode([look])).invoke({"messages": [AIMessage("", tool_calls=calls)]})
    numbers = {config["configurable"]["checkpoint_ns"].split("|")[1] for config in seen}
    assert numbers == {"1000000", "2000000"}, "PregelScratchpad.subgraph_counter has changed"
