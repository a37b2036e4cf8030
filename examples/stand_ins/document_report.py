"""A file's summary is its first sentence, and merging only joins the summaries."""

import re
from textwrap import shorten

from langchain_core.messages import BaseMessage


def reply(messages: list[BaseMessage]) -> str:
    task, material = (message.text for message in messages)
    if task.startswith("Merge"):
        return material.replace("\n\n", "\n")
    first_sentence = re.split(r"(?<=[.!?])\s", material.strip(), maxsplit=1)[0]
    return shorten(first_sentence[:1000], 200)
