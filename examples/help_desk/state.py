"""What the three subgraphs share."""

from typing import Any

from agentpatterns import PatternState


class Ticket(PatternState):
    plan: dict[str, Any] | None  # the tool to run, and on what
    draft: str | None  # an answer that is not sent yet. Only `send` moves it into `messages`.
    concerns: list[str]  # why a person should read the draft first
