"""Agent loop: perceive, reason, act and update, as four functions that can each be tested alone.

    perceive -> reason -> act -> update -> again, until the agent stops, for at most 20 rounds

The agent is a thermostat in a simulated room. Each function takes the state and returns what
changed, and does nothing else: `reason` is handed the model, and the room is part of the state.

    python agent_loop.py
    python agent_loop.py --room 26 --target 20 --model openai:NAME
"""

import argparse
import operator
import re
from functools import partial
from typing import Annotated, Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langgraph.graph.state import CompiledStateGraph

from agentpatterns import make_pipeline
from agentpatterns.testing import ScriptedChatModel

MAX_ROUNDS = 20
EFFECTS = {"heat": +1, "cool": -1, "wait": 0, "stop": 0}
DECIDE = "You are a thermostat. Reply with only heat, cool or, if the room is on target, stop."


class State(TypedDict, total=False):
    room: int
    target: int
    observation: str
    action: str
    log: Annotated[list[str], operator.add]
    done: bool


def perceive(state: State) -> State:
    return {"observation": f"The room is at {state['room']}. The target is {state['target']}."}


def reason(state: State, model: BaseChatModel) -> State:
    reply = model.invoke([("system", DECIDE), ("user", state["observation"])])
    action = reply.text.strip(" \n.!*`'\"").lower()
    return {"action": action if action in EFFECTS else "wait"}


def act(state: State) -> State:
    return {"room": state["room"] + EFFECTS[state["action"]]}


def update(state: State) -> State:
    """The loop ends on the room's word as well as the model's."""
    return {
        "log": [f"{state['observation']} -> {state['action']}"],
        "done": state["action"] == "stop" and state["room"] == state["target"],
    }


def build(model: BaseChatModel) -> CompiledStateGraph[Any]:
    return make_pipeline(
        {
            "perceive": perceive,
            "reason": partial(reason, model=model),
            "act": act,
            "update": update,
        },
        until=lambda state: state["done"],
        max_rounds=MAX_ROUNDS,
        state_schema=State,
    )


def stand_in(messages: list[BaseMessage]) -> str:
    """Plays the model when there is no real one.

    The reasoning compares the two temperatures.
    """
    room, target = map(int, re.findall(r"-?\d+", messages[-1].text))
    return "stop" if room == target else "heat" if room < target else "cool"


def chosen_model(args: argparse.Namespace) -> BaseChatModel:
    if not args.model:
        print("Scripted: a rule compares the temperatures. For a real model, pass --model.\n")
        return ScriptedChatModel(stand_in)
    from langchain.chat_models import init_chat_model  # the stand-in needs no `langchain`

    server = {"base_url": args.base_url} if args.base_url else {}
    return init_chat_model(args.model, **server)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", metavar="PROVIDER:NAME", help="a real chat model to use")
    parser.add_argument("--base-url", metavar="URL", help="the model's server, if it is your own")
    parser.add_argument("--room", type=int, default=17, help="in whole degrees; default: 17")
    parser.add_argument("--target", type=int, default=21, help="in whole degrees; default: 21")
    args = parser.parse_args()
    agent = build(chosen_model(args))
    state = agent.invoke({"room": args.room, "target": args.target})
    print(*state["log"], sep="\n")
    outcome = state["outcome"]
    print(f"[{outcome['status']} | rounds: {outcome['rounds']} | room: {state['room']}]")


if __name__ == "__main__":
    try:
        main()
    except Exception as error:  # the providers' packages share no base class
        raise SystemExit(f"error: {error}") from None
