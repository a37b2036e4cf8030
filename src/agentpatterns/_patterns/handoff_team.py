"""Agents that pass one conversation among themselves."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Unpack

from langgraph.constants import END

from agentpatterns._base.bounds import any_of, in_sequence, repeated
from agentpatterns._base.flow import Flow
from agentpatterns._base.outcome import outcome
from agentpatterns._base.validation import require_choice, require_count
from agentpatterns._core.builder.graph import Context, Graph
from agentpatterns._core.builder.node import Next, NodeContext
from agentpatterns._core.builder.options import GraphOptions
from agentpatterns._core.builder.pattern import APOLOGY, Pattern
from agentpatterns._core.state.reducers import latest
from agentpatterns._core.steps.discovery import patterns_in
from agentpatterns._core.steps.handoff import ACTIVE_AGENT, TEAM, handoffs_made
from agentpatterns._core.steps.kinds import Step
from agentpatterns._core.steps.route import Route, free_name, node_names, require_routes
from agentpatterns._core.steps.spec import Var
from agentpatterns._langgraph.graphs import graphs_of_root

# The agents that have had the conversation this turn, before this one.
_HELD_BY = Var[list[str]]("_held_by", [])


def make_handoff_team(
    agents: Mapping[str, Route],
    *,
    start: str,
    max_handoffs: int = 5,
    on_exhausted: Step = APOLOGY,
    **options: Unpack[GraphOptions[Context]],
) -> Graph[Context]:
    """Let one agent at a time answer, and pass the conversation on with a `handoff_tool`.

    All agents read and add to the same `messages`. The state key `active_agent` names the one
    who holds the thread. That agent answers the next turn too, wherever the team is nested. A
    parent that declares `active_agent` can read and set it. If it names no member, `start` answers.

    A library agent and one from `create_agent` are each shown a history that providers accept,
    whatever tools the others have. Any other graph gets the messages as they are. A member that
    goes on after its handoff, such as a hand-written graph around an agent, finishes first.

    Args:
        agents: `Route(step)` by name. Only the step is used: it is the handoff tools that tell a
            model whom to ask for what.
        start: The agent who answers first.
        max_handoffs: The most handoffs in a turn.
        on_exhausted: Replies when a handoff cannot be followed. The agent who asked for it keeps
            the thread.
        **options: See `GraphOptions`.

    Returns:
        A compiled graph. Its outcome has the detail `agents`: those that ran this turn, in order.

        | status | reason | when |
        |---|---|---|
        | the last agent's | the last agent's | it did not hand off, or did not end `ok` |
        | `exhausted` | `max_handoffs` | it asked for one handoff too many |
        | `failed` | `unknown_agent` | it named no member, which could not be seen at build time |

    Raises:
        ValueError: If `start`, or a handoff tool of a member, names no member.

    Example:
        >>> from langgraph.checkpoint.memory import InMemorySaver
        >>> from agentpatterns import handoff_tool, make_tool_agent_subgraph
        >>> from agentpatterns.testing import ScriptedChatModel, tool_call
        >>> model = ScriptedChatModel([tool_call("transfer_to_billing"), "It is paid.", "Bye!"])
        >>> desk = make_tool_agent_subgraph(model, [handoff_tool("billing", "For invoices.")])
        >>> billing = make_tool_agent_subgraph(model, [handoff_tool("desk", "For all else.")])
        >>> team = make_handoff_team(
        ...     {"desk": Route(desk), "billing": Route(billing)},
        ...     start="desk",
        ...     checkpointer=InMemorySaver(),
        ... )
        >>> thread = {"configurable": {"thread_id": "1"}}
        >>> result = team.invoke({"messages": "Is my invoice paid?"}, thread)
        >>> result["messages"][-1].text, result["outcome"]["agents"]
        ('It is paid.', ['desk', 'billing'])
        >>> team.invoke({"messages": "Thanks."}, thread)["outcome"]["agents"]
        ['billing']
    """
    require_routes("agents", agents)
    require_choice("start", start, agents)
    require_count("max_handoffs", max_handoffs, least=0)
    nodes = node_names(agents)
    members = [*nodes.values()]

    pattern = Pattern(TEAM, **options)
    holder = pattern.var("holder", "", lasts=True)
    team = _Team(nodes, start, max_handoffs, free_name("on_exhausted", members), holder)
    # With a reducer, so that teams that run side by side, or one inside another, do not collide.
    pattern.keys.declare(ACTIVE_AGENT, Annotated[str | None, latest])
    pattern.declare(_HELD_BY)
    pattern.node(free_name("choose", members), team.choose, to=members)
    bounds = []
    for name, node in nodes.items():
        argument = f"agents[{name!r}]"
        to = [*(other for other in members if other != node), team.closing, END]
        body = partial(team.run, name)
        child = pattern.step(node, agents[name].step, body, to=to, argument=argument)
        if unknown := [target for target in child.handoffs if target not in agents]:
            raise ValueError(
                f"{argument} has handoff_tool({unknown[0]!r}), but the team has no such agent. "
                f"Add it, or name one of {list(agents)}."
            )
        bounds.append(child.bound)
    closing = pattern.closing(team.closing, on_exhausted, argument="on_exhausted")
    every_turn = repeated(max_handoffs + 1, any_of(*bounds), "max_handoffs + 1")
    return pattern.compile(
        bound=in_sequence(every_turn, closing.bound), supersteps=max_handoffs + 3, handoffs=()
    )


@dataclass(frozen=True)
class _Team:
    nodes: Mapping[str, str]
    start: str
    max_handoffs: int
    closing: str
    holder: Var[str]

    def choose(self, ctx: NodeContext) -> Next:
        holder = ctx[self.holder]
        active = ctx.state.get(ACTIVE_AGENT, holder)
        if holder and holder != active and _is_one_of_several():
            active = holder  # the key is shared, and names the agent of the team that ran last
        return self._give_to(active if active in self.nodes else self.start, ctx)

    def run(self, name: str, ctx: NodeContext) -> Flow[Next]:
        result = (yield from ctx.run()).failed_if_unfinished()
        ctx.keep(result.without_detail("handoff"))
        target = result.outcome.get("handoff")
        if any(key == ACTIVE_AGENT for key, _ in result.writes):  # a team, which followed its own
            ctx.write(ACTIVE_AGENT, name)
        elif target is None and any(handoffs_made(result.messages)):
            # Code that knows nothing of handoffs may have spoken after one.
            below = patterns_in(ctx.invocation.spec.children[ctx.node].graph)
            inner = (agent for _, spec in below if spec.kind == TEAM for agent in spec.children)
            others = self.nodes.keys() - {name, *inner}  # a team in it has followed its own
            target = next((to for to in handoffs_made(result.messages) if to in others), None)
        agents = [*ctx[_HELD_BY], name]
        if target is None or result.status != "ok":
            return result.ending(agents=agents)
        if target not in self.nodes:
            return ctx.close_with(self.closing, outcome("failed", "unknown_agent", agents=agents))
        if len(agents) > self.max_handoffs:
            ending = outcome("exhausted", "max_handoffs", agents=agents)
            return ctx.close_with(self.closing, ending)
        ctx[_HELD_BY] = agents
        return self._give_to(target, ctx)

    def _give_to(self, name: str, ctx: NodeContext) -> str:
        ctx.write(ACTIVE_AGENT, name)
        if name != ctx[self.holder]:
            ctx[self.holder] = name
        return self.nodes[name]


def _is_one_of_several() -> bool:
    """Whether the run's outermost graph shows more than one team."""
    graphs = graphs_of_root()
    return sum(spec.kind == TEAM for graph in graphs for _, spec in patterns_in(graph)) > 1
