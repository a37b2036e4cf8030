"""A keyword gives the type, and fields are copied from "Name: value" lines, as in the samples.
It cannot read any other layout, nor dates and amounts unlike 2026-03-02 and 135.50."""

import json
import re

from langchain_core.messages import BaseMessage


def reply(messages: list[BaseMessage]) -> str:
    task, document = messages[0].text, messages[1].text
    if not task.startswith("Extract"):
        kind = re.search(r"invoice|contract", document.lower())
        return kind[0] if kind else "other"
    lines = (line.partition(":") for line in document.splitlines())
    pairs = [(name.strip().lower(), value.strip()) for name, _, value in lines]
    amounts = [v for name, v in pairs if name != "total" and re.fullmatch(r"-?\d+\.\d\d", v)]
    return json.dumps({**dict(pairs), "amounts": amounts})
