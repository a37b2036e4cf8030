"""The reasoning compares the two temperatures."""

import re

from langchain_core.messages import BaseMessage


def reply(messages: list[BaseMessage]) -> str:
    room, target = map(int, re.findall(r"-?\d+", messages[-1].text))
    return "stop" if room == target else "heat" if room < target else "cool"
