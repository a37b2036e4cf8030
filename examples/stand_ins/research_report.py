"""The summary keeps each note's first sentence. The draft lists the notes, and at first forgets
its conclusion, so that you see it sent back."""

import re

from langchain_core.messages import BaseMessage


def reply(messages: list[BaseMessage]) -> str:
    task, request, *retries = (message.text for message in messages)
    if task.startswith("Shorten"):
        return "\n".join(note.partition(". ")[0] + "." for note in request.splitlines())
    notes = re.findall(r"^(\[.+?\]) (.+)", task, re.MULTILINE)
    findings = "## Findings\n" + "\n".join(f"- {fact} {source}" for source, fact in notes)
    return (
        f"{findings}\n\n## Conclusion\nThat is all that the sources say." if retries else findings
    )
