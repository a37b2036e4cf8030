"""`make_supervisor`: its arguments, its graph and its bound."""

from collections.abc import Mapping
from functools import partial
from typing import Unpack

from langchain_core.messages import SystemMessage
from langgraph.constants import END

from agentpatterns._core.arguments import require_count, require_function
from agentpatterns._core.bounds import calls, in_sequence, repeated
from agentpatterns._core.graph import Graph
from agentpatterns._core.handoff import is_tool_name
from agentpatterns._core.parallel import declare_results
from agentpatterns._core.pattern import APOLOGY, GraphOptions, Pattern
from agentpatterns._core.route import Route, free_name, node_names, require_routes
from agentpatterns._core.steps.kinds import Step
from agentpatterns._models.chat import Model, TrimHistory, as_chat_model, require_trim_history
from agentpatterns._models.tool_use import SystemPrompt, bind_tools
from agentpatterns._patterns.supervisor.delegation import as_tool
from agentpatterns._patterns.supervisor.loop import HOPS, OPEN_HOP, OPENING, Loop, OnAgentError


def make_supervisor(
    model: Model,
    agents: Mapping[str, Route],
    *,
    system_prompt: SystemPrompt = None,
    max_hops: int = 6,
    max_repeats: int | None = 3,
    max_result_chars: int | None = 50_000,
    on_agent_error: OnAgentError = None,
    on_exhausted: Step = APOLOGY,
    trim_history: TrimHistory | None = None,
    **options: Unpack[GraphOptions],
) -> Graph:
    """Have a model delegate to specialists, always get control back, and write the one reply.

    The model sees each agent as a tool of that name that takes `task: str`. The agent gets the
    task as its only message. Only its reply comes back to the model, with a note if it did not
    end `ok`, and only the model's final reply reaches `messages`. An agent's writes to other
    keys are kept, and so are its outcomes. An agent may be a supervisor itself. Where one ends on
    tool results, as `create_agent` may with `response_format` or `return_direct`, they are its
    reply.

    A hop is one reply that calls tools, valid or not. Its agents run in parallel, each at most
    once, and their writes are applied in the order of the calls: of two to a key with no reducer,
    the later stays. Unknown agents, bad arguments and second calls are explained to the model.

    Args:
        model: Delegates and replies. It is called at most `max_hops + 1` times a turn.
        agents: `Route(step, description)` by name. A name has up to 64 letters, digits, `_` and
            `-`. The description is the tool's; a `Route`'s other fields are not used.
        system_prompt: A `str`, a `SystemMessage`, or a function of state, asked once a turn.
        max_hops: The most hops in a turn.
        max_repeats: The same task with the same reply this many times ends the turn. `None` turns
            that off.
        max_result_chars: A longer reply of an agent is cut, with a note.
        on_agent_error: An agent that raises is logged, its writes are lost, and the model learns
            only that it failed. A function `exception -> str` says what the model is told
            instead, and `"raise"` lets the exception through.
        on_exhausted: Replies when the model did not.
        trim_history: Chooses what the model sees of earlier turns.
        **options: See `GraphOptions`.

    Returns:
        A compiled graph. Its outcome has the detail `hops`.

        | status | reason | when |
        |---|---|---|
        | `ok` | | the model replied, however its agents ended: see `outcomes` for those |
        | `exhausted` | `max_hops`, `max_repeats` | it kept delegating |
        | `failed` | `cut_off`, `refused`, `empty` | its reply was |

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
    if unfit := [name for name in agents if not is_tool_name(name)]:
        raise ValueError(
            f"agents: rename {unfit[0]!r}. The model calls an agent as a tool, and providers "
            "allow a tool's name up to 64 letters, digits, _ and -."
        )
    if not isinstance(system_prompt, str | SystemMessage):
        require_function("system_prompt", system_prompt, "state -> str, or else a str")
    require_count("max_hops", max_hops)
    require_count("max_repeats", max_repeats, optional=True)
    require_count("max_result_chars", max_result_chars, optional=True)
    if on_agent_error != "raise":
        require_function("on_agent_error", on_agent_error, 'exception -> str, or else "raise"')
    require_trim_history(trim_history)
    nodes = node_names(agents)
    members = [*nodes.values()]
    tools = [as_tool(name, route.description) for name, route in agents.items()]
    loop = Loop(
        model=bind_tools(as_chat_model("model", model), tools),
        system_prompt=system_prompt,
        trim_history=trim_history,
        max_hops=max_hops,
        max_repeats=max_repeats,
        max_result_chars=max_result_chars,
        on_agent_error=on_agent_error,
        nodes=nodes,
        supervise=free_name("supervise", members),
        collect=free_name("collect", members),
        closing=free_name("on_exhausted", members),
    )

    pattern = Pattern("supervisor", options)
    pattern.scratch(OPENING)
    pattern.scratch(HOPS, [])
    pattern.scratch(OPEN_HOP)
    declare_results(pattern)
    pattern.node(loop.supervise, loop.decide, to=[*members, loop.closing, END])
    bounds = []
    for name, node in nodes.items():
        body, argument = partial(loop.work, name), f"agents[{name!r}]"
        bounds.append(pattern.step(node, agents[name].step, body, to=(), argument=argument).bound)
        pattern.edge(node, loop.collect)
    pattern.node(loop.collect, loop.collect_reports, to=[loop.supervise, loop.closing])
    closing = pattern.closing(loop.closing, on_exhausted, argument="on_exhausted")
    bound = in_sequence(
        calls(max_hops + 1, "supervisor's model (max_hops + 1)"),
        repeated(max_hops, in_sequence(*bounds), "max_hops"),
        closing.bound,
    )
    return pattern.compile(bound=bound, supersteps=3 * max_hops + 2, handoffs=closing.handoffs)
