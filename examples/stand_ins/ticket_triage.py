"""English keywords classify each ticket. One that has none of them is left to a person."""

import json
import re

from langchain_core.messages import BaseMessage

_INTENTS = {
    "billing": r"invoice|charg|refund|bill|pa(y|id)|subscription|receipt",
    "technical": r"error|crash|bug|down\b|outage|log ?in|password|broken|slow|not work",
    "general": r"hours|open\b|address|feedback|thank|hello",
}
_URGENT = r"urgent|asap|down\b|outage|nobody can|immediately|emergency"
_HUMAN = r"lawyer|legal|sue\b|human|person\b|manager|unsafe|injur|hacked|fraud"


def reply(messages: list[BaseMessage]) -> str:
    def mentions(words: str) -> bool:
        return re.search(rf"\b({words})", messages[-1].text, re.IGNORECASE) is not None

    intents = [intent for intent, words in _INTENTS.items() if mentions(words)]
    if not (intents or mentions(_HUMAN)):
        return "I cannot tell."
    return json.dumps(
        {
            "intent": intents[0] if intents else "general",
            "priority": "urgent" if mentions(_URGENT) else "normal",
            "requires_human": mentions(_HUMAN),
        }
    )
