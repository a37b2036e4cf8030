"""A model that delegates to agents, which it sees as tools that take a task and give a report."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeAlias, Unpack, cast

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolCall,
    ToolMessage,
)
from langgraph.constants import END

from agentpatterns._base.bounds import calls, in_sequence, repeated
from agentpatterns._base.errors import can_handle
from agentpatterns._base.flow import Flow
from agentpatterns._base.functions import UserFunction
from agentpatterns._base.outcome import outcome
from agentpatterns._base.validation import require_count
from agentpatterns._core.builder.fitting import send_fitted
from agentpatterns._core.builder.graph import Context, Graph
from agentpatterns._core.builder.node import Next, NodeContext
from agentpatterns._core.builder.options import GraphOptions
from agentpatterns._core.builder.parallel import (
    RESULTS,
    hold_result,
    refuse_conflicts,
    take_results,
)
from agentpatterns._core.builder.pattern import APOLOGY, Pattern
from agentpatterns._core.limits.stop import raise_if_stopped
from agentpatterns._core.limits.visibility import held, muted
from agentpatterns._core.messages.calls import calls_of, error_result
from agentpatterns._core.messages.cuts import Material
from agentpatterns._core.messages.history import prepare_history
from agentpatterns._core.messages.names import DistinctNames
from agentpatterns._core.messages.portable import with_valid_name, with_well_formed_calls
from agentpatterns._core.messages.results import safe_result
from agentpatterns._core.models.chat import ChatModel, Model, answer, as_chat_model
from agentpatterns._core.models.repeats import Exchange, Repeats
from agentpatterns._core.models.streamed_calls import with_calls_as_written
from agentpatterns._core.models.tool_use import (
    SystemPrompt,
    TakenIds,
    as_system_message,
    bind_tools,
    fault_of,
    read_system_prompt,
    refusals,
)
from agentpatterns._core.models.trimming import (
    Compact,
    TrimHistory,
    require_trim_history,
    trimmed,
    with_summaries,
)
from agentpatterns._core.steps.kinds import Step
from agentpatterns._core.steps.result import Result, report_of
from agentpatterns._core.steps.route import Route, free_name, node_names, require_routes
from agentpatterns._core.steps.spec import Var
from agentpatterns._core.turns.attempts import digest
from agentpatterns._core.turns.calls import begin_call, finish_call
from agentpatterns._core.turns.idempotency import (
    Asked,
    key_for_call,
    key_in_loop,
    key_in_task,
    ordinal_of,
    place_of_run,
    using_key,
)

OnAgentError: TypeAlias = Callable[..., Any] | Literal["raise"] | None

# Messages are kept inside dicts, where they stay off the `messages` stream.
# {"messages"}: the first request, if making it again might give another.
OPENING = Var[Any]("_opening", None)
# [{"reply", "results"}]: the finished hops.
HOPS = Var[list[dict[str, Any]]]("_hops", [])
OPEN_HOP = Var[Any]("_open_hop", None)  # {"reply", "tasks", "errors"}

logger = logging.getLogger("agentpatterns")

FAILED = "The agent failed."
NO_TASK = 'This call was not run. It takes one argument, "task": text that says what to do.'
ALREADY_ASKED = (
    "This call was not run, because an agent takes one task at a time. "
    "If the task still needs doing, call the agent again."
)


def make_supervisor(
    model: Model,
    agents: Mapping[str, Route],
    *,
    system_prompt: SystemPrompt = None,
    max_hops: int = 6,
    max_repeats: int | None = 3,
    max_calls_per_reply: int = 128,
    max_result_chars: int | None = 50_000,
    on_agent_error: OnAgentError = None,
    on_exhausted: Step = APOLOGY,
    trim_history: TrimHistory | None = None,
    **options: Unpack[GraphOptions[Context]],
) -> Graph[Context]:
    """Have a model delegate to specialists, always get control back, and write the one reply.

    The model sees each agent as a tool of that name that takes `task: str`. The agent gets the
    task as its only message. Only its reply comes back to the model, with a note if it did not
    end `ok`, and only the model's final reply reaches `messages`. An agent's writes to other
    keys are kept, and so are its outcomes. An agent may be a supervisor itself. Where one ends on
    tool results, as `create_agent` may with `response_format` or `return_direct`, they are its
    reply.

    A hop is one reply that calls tools, valid or not. Its agents run in parallel, each at most
    once, and their writes are applied in the order of the calls. Unknown agents, bad arguments
    and second calls are explained to the model.

    Args:
        model: Delegates and replies. It is called at most `max_hops + 1` times a turn.
        agents: `Route(step, description)` by name. The description is the tool's; a `Route`'s
            other fields are not used.
        system_prompt: A `str`, a `SystemMessage`, or a function of state, asked once a turn.
        max_hops: The most hops in a turn.
        max_repeats: The same task with the same reply in this many hops, with nothing new in
            between, ends the turn. `None` turns that off.
        max_calls_per_reply: A reply with more calls runs none of them, and the model is told why.
        max_result_chars: A longer reply of an agent is cut, with a note.
        on_agent_error: An agent that raises is logged, its writes are lost, and the model learns
            only that it failed. A function `exception -> str` says what the model is told
            instead, and `"raise"` lets the exception through.
        on_exhausted: Replies when the model did not.
        trim_history: A `Compact`, or a function that chooses what the model sees of earlier turns.
        **options: See `GraphOptions`.

    Returns:
        A compiled graph. Its outcome has the detail `hops`.

        | status | reason | when |
        |---|---|---|
        | `ok` | | the model replied, however its agents ended: see `outcomes` for those |
        | `exhausted` | `max_hops`, `max_repeats` | it kept delegating |
        | `failed` | `cut_off`, `refused`, `empty` | its reply was |
        | `failed` | `too_long` | the user's message cannot fit in the model's window |

    Raises:
        AgentPatternsError: In a run, if two agents of one hop set a key that has no reducer.

    Example:
        >>> from agentpatterns.testing import ScriptedChatModel, tool_call
        >>> model = ScriptedChatModel(
        ...     [tool_call("orders", task="Find order 7."), "Your order left this morning."]
        ... )
        >>> orders = Route(lambda state: "Order 7: sent at 09:00.", "Looks up orders.")
        >>> result = make_supervisor(model, {"orders": orders}).invoke({"messages": "Order 7?"})
        >>> [message.text for message in result["messages"]]
        ['Order 7?', 'Your order left this morning.']
        >>> model.requests[-1][-1].text
        'Order 7: sent at 09:00.'
    """
    require_routes("agents", agents)
    require_count("max_hops", max_hops)
    require_count("max_calls_per_reply", max_calls_per_reply)
    require_count("max_repeats", max_repeats, optional=True)
    require_count("max_result_chars", max_result_chars, optional=True)
    explain: UserFunction | Literal["raise"] | None = "raise"
    if on_agent_error != "raise":
        shape = 'exception -> str, or else "raise"'
        explain = UserFunction.optional("on_agent_error", on_agent_error, shape)
    require_trim_history(trim_history)
    nodes = node_names(agents)
    members = [*nodes.values()]
    known_as = DistinctNames(agents)
    tools = [
        as_tool(known_as[name], route.description or f"Ask the agent {name}.")
        for name, route in agents.items()
    ]
    loop = Loop(
        model=bind_tools(as_chat_model("model", model), tools),
        system_prompt=read_system_prompt(system_prompt),
        trim_history=trim_history,
        max_hops=max_hops,
        max_repeats=max_repeats,
        max_calls_per_reply=max_calls_per_reply,
        max_result_chars=max_result_chars,
        on_agent_error=explain,
        nodes=nodes,
        by_tool={alias: name for name in agents for alias in (known_as[name], name)},
        supervise=free_name("supervise", members),
        collect=free_name("collect", members),
        closing=free_name("on_exhausted", members),
    )

    pattern = Pattern("supervisor", **options)
    if not callable(system_prompt):  # a function may take the request from another key
        pattern.needs.add("messages")
    pattern.gives.add("messages")
    pattern.declare(OPENING, HOPS, OPEN_HOP, RESULTS)
    pattern.node(loop.supervise, loop.decide, to=[*members, loop.closing, END])
    bounds = []
    for name, node in nodes.items():
        body, argument = partial(loop.work, name), f"agents[{name!r}]"
        bounds.append(pattern.step(node, agents[name].step, body, to=(), argument=argument).bound)
        pattern.edge(node, loop.collect)
    pattern.node(loop.collect, loop.collect_reports, to=[loop.supervise, loop.closing])
    closing = pattern.closing(loop.closing, on_exhausted, argument="on_exhausted")
    bound = in_sequence(
        with_summaries(
            trim_history, calls(max_hops + 1, "supervisor's model (max_hops + 1)"), max_hops + 1
        ),
        repeated(max_hops, in_sequence(*bounds), "max_hops"),
        closing.bound,
    )
    return pattern.compile(bound=bound, supersteps=3 * max_hops + 2, handoffs=closing.handoffs)


@dataclass(frozen=True)
class Loop:
    """`nodes` gives each agent's node; `supervise`, `collect` and `closing` name the others."""

    model: ChatModel
    system_prompt: str | SystemMessage | UserFunction | None
    trim_history: TrimHistory | None
    max_hops: int
    max_repeats: int | None
    max_calls_per_reply: int
    max_result_chars: int | None
    on_agent_error: UserFunction | Literal["raise"] | None
    nodes: Mapping[str, str]
    by_tool: Mapping[str, str]  # the agent that each name in a call stands for
    supervise: str
    collect: str
    closing: str

    def decide(self, ctx: NodeContext) -> Flow[Next]:
        # Providers tie reasoning to all that came before it, so each request extends the last.
        material = yield from self._material(ctx)
        reply = yield from send_fitted(
            lambda request: with_calls_as_written(answer(self.model, request)),
            material,
            self.trim_history,
        )
        reply = TakenIds().distinct(reply, [*ctx.messages, *material.loop])
        hops = len(ctx[HOPS])
        if fault := fault_of(reply):
            return ctx.close_with(self.closing, outcome("failed", fault, hops=hops))
        if not calls_of(reply):
            ctx.publish([reply])
            return outcome("ok", hops=hops)
        if hops == self.max_hops:
            return ctx.close_with(self.closing, outcome("exhausted", "max_hops", hops=hops))
        tasks, errors = read_calls(reply, self.by_tool, self.max_calls_per_reply)
        place = ctx[HOPS][0].get("place") if ctx[HOPS] else place_of_run()
        ctx[OPEN_HOP] = {"reply": reply, "tasks": tasks, "errors": errors, "place": place}
        return [self.nodes[name] for name in tasks] or self.collect

    def work(self, name: str, ctx: NodeContext) -> Flow[Next]:
        """Run one agent. Its report takes the place of the messages that it wrote."""
        hop = ctx[OPEN_HOP]
        asked = hop["tasks"][name]
        # An id of its own, for an agent that keeps a memory.
        task = HumanMessage(asked["args"]["task"], id=f"task-{hop['reply'].id}")
        own, place = _key_and_place(asked, hop, ctx[HOPS])
        key = yield from key_for_call(asked, own)
        yield from begin_call(key, asked)
        with held(), using_key(key, place=place):
            try:
                result = yield from ctx.run({"messages": [task]})
                report = report_of(asked, result)
            except Exception as error:
                report = error_result(asked, (yield from self._explain(name, error)))
                result = Result(writes=[("outcomes", {ctx.node: outcome("failed", "error")})])
        result = replace(result, messages=[safe_result(report, self.max_result_chars)])
        yield from finish_call(key, cast(ToolMessage, result.messages[0]))
        hold_result(ctx, result.without_detail("handoff"))  # control always comes back here
        return None

    def collect_reports(self, ctx: NodeContext) -> Next:
        hop = ctx[OPEN_HOP]
        by_node = take_results(ctx, (self.nodes[name] for name in hop["tasks"]))
        updates = [(node, result.own_writes()) for node, result in by_node.items()]
        refuse_conflicts(ctx.keys, updates, "give each agent a key of its own")
        done = by_node.values()
        ctx.keep(*(replace(result, messages=[]) for result in done))
        reports: list[Any] = [*hop["errors"], *(result.messages[0] for result in done)]
        by_call = {report.tool_call_id: report for report in reports}
        results = [by_call[asked["id"]] for asked in calls_of(hop["reply"])]
        hops = [*ctx[HOPS], {"reply": hop["reply"], "results": results, "place": hop.get("place")}]
        ctx[HOPS] = hops
        ctx.reset(OPEN_HOP)
        raise_if_stopped()
        if self.max_repeats and Repeats(map(_exchanges, hops)).most >= self.max_repeats:
            ending = outcome("exhausted", "max_repeats", hops=len(hops))
            return ctx.close_with(self.closing, ending)
        return self.supervise

    def _explain(self, name: str, error: Exception) -> Flow[str]:
        explain = self.on_agent_error
        if explain == "raise" or not can_handle(error):
            raise error
        logger.error("Agent %r failed.", name, exc_info=error)
        return FAILED if explain is None else str((yield from explain(error)))

    def _material(self, ctx: NodeContext) -> Flow[Material]:
        """The user's functions are asked once a turn, and `OPENING` keeps what they gave."""
        opening, prompt = ctx[OPENING], self.system_prompt
        if not opening:
            opening = {}
            with muted():
                if callable(prompt):
                    opening["system"] = as_system_message((yield from prompt(ctx.view())))
                if not isinstance(self.trim_history, Compact | None):
                    opening["history"] = yield from trimmed(self.trim_history, ctx.messages)
            if opening:
                ctx[OPENING] = opening
        if "messages" in opening:  # format version 1 kept both, as one request
            return Material(list(opening["messages"]), list, _as_sent(ctx[HOPS]))
        system = as_system_message(opening.get("system", prompt))

        def build(kept: list[BaseMessage]) -> list[BaseMessage]:
            return prepare_history([system, *kept], system=None, tools_bound=True, model=self.model)

        return Material(opening.get("history", ctx.messages), build, _as_sent(ctx[HOPS]))


def _key_and_place(
    asked: ToolCall, hop: dict[str, Any], earlier: list[dict[str, Any]]
) -> tuple[str, str]:
    """The agent's own calls keep their keys even if a retry words its task differently."""
    if (place := hop.get("place")) is None:  # the turn began under format version 1
        return key_in_task(asked["id"], [asked["name"], asked["args"]]), ""
    replies = [
        Asked(h["reply"].tool_calls, {r.tool_call_id: r for r in h.get("results", ())})
        for h in [*earlier, hop]
    ]
    visit = ordinal_of(asked, replies, by_args=False)
    return key_in_loop(place, asked, replies).key, digest(place, asked["name"], visit)


def _as_sent(hops: list[dict[str, Any]]) -> list[BaseMessage]:
    return [
        message
        for hop in hops
        for message in (with_well_formed_calls(hop["reply"]), *map(with_valid_name, hop["results"]))
    ]


def _exchanges(hop: dict[str, Any]) -> list[Exchange]:
    return list(zip(calls_of(hop["reply"]), hop["results"], strict=True))


def as_tool(name: str, description: str) -> dict[str, Any]:
    task = {"type": "string", "description": "What to do. The agent sees nothing else."}
    parameters = {"type": "object", "properties": {"task": task}, "required": ["task"]}
    return {
        "type": "function",
        "function": {
            "name": name,
            "description": description,
            "parameters": parameters,
        },
    }


def read_calls(
    reply: AIMessage, by_tool: Mapping[str, str], max_calls: int
) -> tuple[dict[str, ToolCall], list[ToolMessage]]:
    """The call for each agent that is to run, and an error result for every other call."""
    errors = refusals(reply, by_tool, max_calls)
    refused = {error.tool_call_id for error in errors}
    tasks: dict[str, ToolCall] = {}
    for asked in reply.tool_calls:
        if asked["id"] in refused:
            continue
        task = asked["args"].get("task")
        if not (isinstance(task, str) and task.strip()):
            errors.append(error_result(asked, NO_TASK))
        elif by_tool[asked["name"]] in tasks:
            errors.append(error_result(asked, ALREADY_ASKED))
        else:
            tasks[by_tool[asked["name"]]] = asked
    return tasks, errors
