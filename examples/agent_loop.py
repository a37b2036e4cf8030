"""Agent loop: perceive, reason, act and update, as four functions that can each be tested alone.

    perceive -> reason -> act -> update -> again, until the agent stops, for at most 20 rounds

The agent is a thermostat in a simulated room. Each function takes the state and returns what
changed, and does nothing else: `reason` is handed the model, and the room is part of the state.

    python -m examples.agent_loop
    python -m examples.agent_loop --room 26 --target 20 --model openai:NAME
"""

import operator
from functools import partial
from typing import Annotated, Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langgraph.graph.state import CompiledStateGraph

from agentpatterns import make_pipeline
from examples._command import Parser, run
from examples._model import model_or_stand_in
from examples.stand_ins import agent_loop as stand_in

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


def main() -> None:
    parser = Parser("agent_loop", __doc__)
    parser.add_argument("--room", type=int, default=17, help="in whole degrees; default: 17")
    parser.add_argument("--target", type=int, default=21, help="in whole degrees; default: 21")
    args = parser.parse_args()
    agent = build(model_or_stand_in(args, stand_in))
    state = agent.invoke({"room": args.room, "target": args.target})
    print(*state["log"], sep="\n")
    outcome = state["outcome"]
    print(f"[{outcome['status']} | rounds: {outcome['rounds']} | room: {state['room']}]")


if __name__ == "__main__":
    run(main)
