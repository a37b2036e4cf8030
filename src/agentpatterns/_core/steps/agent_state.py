"""Having `create_agent` and deep agents keep their state inside a pattern, as they do alone.

The keys that an agent takes and returns, such as a deep agent's `files`, become the pattern's. The
others, such as the counters of its middleware, are kept for the agent alone.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, get_type_hints

from langchain_core.messages import BaseMessage

from agentpatterns._base.flow import Flow
from agentpatterns._base.values import same
from agentpatterns._core.state.reducers import latest
from agentpatterns._langgraph.agents import SUMMARY_KEYS, Agent, has_response_format, saved_keys
from agentpatterns._langgraph.lasting import LastingValues
from agentpatterns._langgraph.levels import enclosing_levels

_OPENED_WITH = "__first_message"


class AgentState:
    """An agent's keys, sorted by who keeps them. Without `shares`, it keeps them all itself.

    Attributes:
        hints: Those that a pattern around it declares.
        shared: Those that the pattern keeps.
        own: Those that `recall` and `remember` keep.
    """

    def __init__(self, agent: Agent, *, shares: bool = True) -> None:
        builder, saved = agent.builder, saved_keys(agent)
        taken, given = builder.schemas[builder.input_schema], builder.schemas[builder.output_schema]
        hints = get_type_hints(builder.state_schema, include_extras=True)
        self.shared = [key for key in saved if shares and key in taken and key in given]
        self.own = [] if agent.checkpointer else [key for key in saved if key not in self.shared]
        # A key that it only reports, such as `todos`, shows that of the agent that ran last.
        self.hints: dict[str, Any] = {
            key: hints[key] if key in taken else Annotated[Any, latest]
            for key in saved
            if key in given
        }
        if has_response_format(agent):
            self.hints["structured_response"] = Any

    def recall(self, messages: Sequence[BaseMessage]) -> Flow[dict[str, Any]]:
        """Its own keys, as it last left them."""
        values = (yield from kept.read()) if (kept := self._kept()) else {}
        # A summary stands for the messages of one conversation, and a supervisor's task is another.
        goes_on = values.get(_OPENED_WITH) == _first_id(messages)
        return {
            key: values[key]
            for key in self.own
            if key in values and (goes_on or not key.startswith(SUMMARY_KEYS))
        }

    def remember(
        self, before: Mapping[str, Any], after: Mapping[str, Any], messages: Sequence[BaseMessage]
    ) -> Flow[None]:
        values = {key: after[key] for key in self.own if key in after}
        if not same(values, before) and (kept := self._kept()):
            yield from kept.write({**values, _OPENED_WITH: _first_id(messages)})

    def _kept(self) -> LastingValues | None:
        return LastingValues.of(enclosing_levels(), "create_agent") if self.own else None


def _first_id(messages: Sequence[BaseMessage]) -> str | None:
    return messages[0].id if messages else None
