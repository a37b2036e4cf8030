"""What the three subgraphs share."""

from typing import Annotated, Any

from agentpatterns import PatternState


def latest(old: Any, new: Any) -> Any:
    """With no reducer, a late approval's write to a key that later turns used is a conflict."""
    return new


class Ticket(PatternState):
    plan: dict[str, Any] | None  # the tool to run, and on what
    # An answer that is not sent yet. Only `send` moves it into `messages`.
    draft: Annotated[str | None, latest]
    concerns: Annotated[list[str], latest]  # why a person should read the draft first
