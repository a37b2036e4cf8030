"""Whether what a mapper or a reducer returned is a value, and whether it is a good one."""

from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.outputs import LLMResult

from agentpatterns._base.errors import AgentPatternsError
from agentpatterns._base.outcome import Outcome, Status, is_outcome
from agentpatterns._core.limits.stop import raise_if_stopped
from agentpatterns._core.messages.replies import unfinished


class UnfinishedReplyError(AgentPatternsError):
    """A model's reply was cut off or refused, so it is no value."""


def outcome_in(value: object) -> Outcome | None:
    """How a graph ended, if the value is its state."""
    ended = value.get("outcome") if isinstance(value, dict) else None
    return ended if is_outcome(ended) else None


def status_of(value: object) -> Status:
    return ended["status"] if (ended := outcome_in(value)) else "ok"


def is_failure(value: object) -> bool:
    """Whether a graph tried and gave up. One that abstained, say, did not."""
    return status_of(value) in ("failed", "exhausted")


def checked(value: Any, *, is_state: bool = False) -> Any:
    """The value, unless it is no result at all."""
    reply = value
    if isinstance(value, dict):
        if status_of(value) == "exhausted":
            raise_if_stopped()  # a pattern that an enclosing limit stopped still returns its state
        reply = value.get("raw")  # from `with_structured_output(include_raw=True)`
        if is_state and isinstance(value.get("messages"), list):
            reply = next(reversed(value["messages"]), None)
    require_finished(reply)
    return value


def require_finished(reply: object) -> None:
    if isinstance(reply, AIMessage) and (why := unfinished(reply)):
        raise UnfinishedReplyError(
            "The model refused to answer." if why == "refused" else "The model's reply was cut off."
        )


class LastReply(BaseCallbackHandler):
    """Remembers a chain's last reply, as an output parser drops the sign that it was cut off."""

    run_inline = True
    message: object = None

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        for generations in response.generations:
            self.message = getattr(next(iter(generations), None), "message", None)
