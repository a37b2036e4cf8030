"""Berkeley Function Calling Leaderboard cases, replayed through the tool agent."""

import asyncio
import json
from collections import Counter
from collections.abc import Callable
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool

from agentpatterns import make_tool_agent_subgraph
from agentpatterns.testing import ScriptedChatModel, tool_call
from docs.tooling.results import write_results
from evals.data import BfclCase, Data

_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array"}

REPORT = """\
Berkeley Function Calling Leaderboard v4 (Yan et al., 2024; Apache-2.0). This tests the loop, not a
model: a scripted model makes a case's expected calls in one reply, under the names that it was
offered, and refuses requests that providers would refuse. Each argument has the first value that
the case accepts; the last column leaves out those that it may. The tools have the case's JSON
schemas, and record what they get.

A case passes if each call reaches its tool exactly once, with the same values and types, has one
successful result, and the turn ends `ok`.

{table}

{renamed} cases have a tool whose name providers refuse, such as `math.factorial`, which is offered
as `math_factorial`.
"""

Call = tuple[str, dict[str, Any]]
Way = Callable[[Any, dict[str, Any]], dict[str, Any]]


def invoked(agent: Any, input: dict[str, Any]) -> Any:
    return agent.invoke(input)


def awaited(agent: Any, input: dict[str, Any]) -> Any:
    return asyncio.run(agent.ainvoke(input))


def streamed(agent: Any, input: dict[str, Any]) -> Any:
    *_, (_, state) = agent.stream(input, stream_mode=["messages", "values"])
    return state


# How the agent is run, and whether optional arguments are left out.
COLUMNS: dict[str, tuple[Way, bool]] = {
    "`invoke`": (invoked, False),
    "`ainvoke`": (awaited, False),
    "Streamed": (streamed, False),
    "Fewest arguments": (invoked, True),
}


def passes(case: BfclCase, way: Way, fewest: bool) -> bool:
    names = [function["name"] for function in case.functions]
    expected = [
        (name, first_values(accepted, fewest))
        for call in case.accepted
        for name, accepted in call.items()
    ]
    received: list[Call] = []

    def make_the_calls(request: object) -> list[AIMessage]:
        offered = dict(zip(names, model.bound_tools[0], strict=True))
        return [tool_call(offered.get(name, name), **args) for name, args in expected]

    model = ScriptedChatModel([make_the_calls, "Done."])
    tools = [recording_tool(function, received) for function in case.functions]
    state = way(make_tool_agent_subgraph(model, tools), {"messages": case.messages})
    statuses = [message.status for message in state["messages"] if message.type == "tool"]
    return (
        tally(received) == tally(expected)
        and statuses == ["success"] * len(expected)
        and state["outcome"]["status"] == "ok"
    )


def first_values(accepted: Any, fewest: bool) -> Any:
    """The data gives each key, at any depth, a list of values. `""` means it may be left out."""
    if isinstance(accepted, list):
        return [first_values(item, fewest) for item in accepted]
    if not isinstance(accepted, dict):
        return accepted
    choices = {
        key: [value for value in values if value != ""] if isinstance(values, list) else [values]
        for key, values in accepted.items()
        if not (fewest and isinstance(values, list) and "" in values)
    }
    return {key: first_values(values[0], fewest) for key, values in choices.items() if values}


def as_json_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """The data names types as Python does."""
    converted = {key: value for key, value in schema.items() if key != "type"}
    if (kind := schema.get("type", "any")) != "any":
        converted["type"] = _JSON_TYPES.get(kind, kind)
    if "properties" in schema:
        converted["properties"] = {k: as_json_schema(v) for k, v in schema["properties"].items()}
    if "items" in schema:
        converted["items"] = as_json_schema(schema["items"])
    return converted


def recording_tool(function: dict[str, Any], received: list[Call]) -> StructuredTool:
    def record(**args: Any) -> str:
        received.append((function["name"], args))
        return f"Result {len(received)}"

    return StructuredTool(
        name=function["name"],
        description=function["description"],
        args_schema=as_json_schema(function["parameters"]),
        func=record,
    )


def tally(calls: list[Call]) -> Counter[str]:
    """As JSON, in which 1, 1.0 and true differ."""
    return Counter(json.dumps(call, sort_keys=True) for call in calls)


def main(data: Data) -> bool:
    """Write the results, and say if every case passed in every way of running."""
    rows = [["Set", "Cases", "Calls", *COLUMNS], ["---", *["--:"] * (2 + len(COLUMNS))]]
    failures: list[str] = []
    renamed = 0
    for name, cases in data.bfcl.items():
        renamed += sum(any("." in f["name"] for f in case.functions) for case in cases)
        row = [f"`{name}`", str(len(cases)), str(sum(len(case.accepted) for case in cases))]
        for label, (way, fewest) in COLUMNS.items():
            failed = [f"{case.id} ({label})" for case in cases if not passes(case, way, fewest)]
            row.append(str(len(cases) - len(failed)))
            failures += failed
        rows.append(row)
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    report = REPORT.format(table=table, renamed=renamed)
    if failures:
        report += f"\nFailed: {', '.join(failures)}.\n"
    write_results("evaluations.md", "tool_calls", report)
    print(report)
    return not failures
