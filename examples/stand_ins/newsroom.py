"""Each sentence of a tip is a claim, which is confirmed only if the record has the same sentence.
The article joins the confirmed claims."""

import re

from langchain_core.messages import BaseMessage


def reply(messages: list[BaseMessage]) -> str:
    task, material = (message.text for message in messages)
    if task.startswith("List"):
        return "\n".join(_sentences(material))
    if task.startswith("Write"):
        return " ".join(material.splitlines())
    record = task.partition("\n\n")[2]
    return "yes" if _plain(material) in map(_plain, _sentences(record)) else "no"


def _sentences(text: str) -> list[str]:
    return re.split(r"(?<=[.!?])\s+", " ".join(text.split()))


def _plain(sentence: str) -> str:
    return sentence.casefold().rstrip(".!")
