"""What every loop over tool calls must notice: calls that cannot run, and going in circles."""

from collections.abc import Collection, Sequence
from typing import TypeAlias

from langchain_core.messages import AIMessage, ToolMessage

from agentpatterns._models.calls import Call, calls_of, error_result
from agentpatterns._models.replies import unfinished

Exchange: TypeAlias = tuple[Call, ToolMessage]

CUT_OFF = "This call was not run, because your reply was cut off. Make it again, more briefly."
MALFORMED = "This call was not run, because its arguments are not a valid JSON object. Try again."


def refusals(reply: AIMessage, tools: Collection[str]) -> list[ToolMessage]:
    """An error result that tells the model why, for each of its calls that must not run.

    No call of a cut-off reply runs: streaming repairs half-written arguments into ones that parse.
    """
    if unfinished(reply):
        return [error_result(call, CUT_OFF) for call in calls_of(reply)]
    unknown = [call for call in reply.tool_calls if call["name"] not in tools]
    return [
        *(error_result(call, _no_such_tool(call["name"], tools)) for call in unknown),
        *(error_result(call, MALFORMED) for call in reply.invalid_tool_calls),
    ]


def _no_such_tool(name: str, tools: Collection[str]) -> str:
    advice = f"Use one of: {', '.join(tools)}." if tools else "You have no tools: answer in words."
    return f"There is no tool named {name!r}. {advice}"


def is_repeating(exchanges: Sequence[Exchange], *, latest: int, times: int) -> bool:
    """Whether one of the `latest` exchanges is there `times` times: the same call and result."""
    return any(
        sum(_same(exchange, other) for other in exchanges) >= times
        for exchange in exchanges[len(exchanges) - latest :]
    )


def _same(left: Exchange, right: Exchange) -> bool:
    (call, result), (other_call, other_result) = left, right
    return (
        call["args"] == other_call["args"]
        and call["name"] == other_call["name"]
        and result.content == other_result.content
    )
