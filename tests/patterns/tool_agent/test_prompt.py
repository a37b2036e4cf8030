from itertools import count

from langchain_core.messages import AIMessage, HumanMessage, trim_messages
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from agentpatterns.testing import tool_call
from tests.patterns.tool_agent.kit import Shop, add, price, scripted
from tests.support import reply, thread, user

RYE, ADD = tool_call("price", item="rye"), tool_call("add", amount=1)


def thought(signature):
    return {"type": "thinking", "thinking": "Hmm.", "signature": signature}


def bill(state):
    return f"The bill is {state['total']} after {len(state['messages'])} messages."


def confirm() -> str:
    """Ask the customer."""
    return interrupt("Sure?")


def test_a_system_prompt_function_follows_the_state(run):
    agent, model = scripted([ADD, "Done."], [add], system_prompt=bill, state_schema=Shop)
    run(agent, user("Go", total=0))
    assert [request[0].text for request in model.requests] == [
        "The bill is 0 after 1 messages.",
        "The bill is 1 after 3 messages.",
    ]


def test_once_the_model_has_reasoned_requests_only_grow_even_across_a_pause(run):
    summaries = count()
    agent, model = scripted(
        [[thought("a"), ADD], [thought("b"), tool_call("confirm")], "Done.", "Welcome."],
        [add, confirm],
        system_prompt=bill,
        trim_history=lambda messages: [HumanMessage(f"Summary {next(summaries)}")],
        state_schema=Shop,
        checkpointer=InMemorySaver(),
    )
    config = thread()
    run(agent, user("Go", total=0), config)
    run(agent, Command(resume="yes"), config)
    first, second, third = model.requests
    assert (second[: len(first)], third[: len(second)]) == (first, second)
    assert [m.content[0] for m in third if m.type == "ai"] == [thought("a"), thought("b")]

    assert reply(run(agent, user("Thanks"), config)) == "Welcome."
    assert model.requests[-1][0].text == "The bill is 1 after 7 messages."


def test_reasoning_from_an_earlier_turn_is_left_out():
    earlier = scripted([[thought("a"), RYE], [thought("b"), "3."]], [price])[0].invoke(user("Rye?"))
    agent, model = scripted(["Welcome."], [price])
    agent.invoke({"messages": [*earlier["messages"], HumanMessage("Thanks")]})
    assert [m.content for m in model.requests[0] if m.type == "ai"] == ["", "3."]


def test_trimming_never_touches_the_current_turn_or_the_state():
    history = [HumanMessage("Old"), AIMessage("Older"), HumanMessage("Rye?")]
    last_one = trim_messages(max_tokens=1, token_counter=len)
    agent, model = scripted([RYE, "3."], [price], trim_history=last_one)
    assert len(agent.invoke({"messages": history})["messages"]) == 6
    assert [message.text for message in model.requests[1]] == ["Rye?", "", "rye costs 3"]
