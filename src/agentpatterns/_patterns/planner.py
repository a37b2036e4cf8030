"""A model that plans steps which depend on each other, and agents that carry them out."""

import json
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeAlias, Unpack

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import Runnable
from langgraph.constants import END
from pydantic import BaseModel, ConfigDict, Field, model_validator

from agentpatterns.authoring import (
    Context,
    Flow,
    Graph,
    GraphOptions,
    Next,
    NodeContext,
    Pattern,
    Result,
    Route,
    Step,
    Var,
    outcome,
    parse_reply,
    unfinished,
)

Planned: TypeAlias = dict[str, Any]  # `id`, `agent`, `task`, `needs`; later `status` and `result`

_MAX_RESULT_CHARS = 50_000
_STANDS_FOR_THE_TURN = ("rejected", "pending")

_PLAN = """\
Plan the work that the user's last message needs. These agents can carry out its steps:
{agents}

Reply with only JSON of this form, with at most {max_steps} steps:
{{"steps": [{{"id": "a", "agent": "<name>", "task": "<what to do>", "needs": []}}]}}
`needs` has the ids of the steps that must finish first. An agent sees only its task and the \
results of those steps. If no step is needed, reply {{"steps": []}}."""
_REPLAN = """\
Not every step ended ok. Reply with a plan of the work that is left, or with no steps to give up. \
A step that ended ok is not run again, and a new step may name its id in `needs`."""
_ANSWER = """\
Answer the user's last message. Say so if some of the work for it could not be done. A step that \
was not run will not be run later."""


def make_planner(
    model: Runnable[Any, Any] | str,
    agents: Mapping[str, Route],
    *,
    system_prompt: str | SystemMessage | Callable[..., Any] | None = None,
    max_steps: int = 8,
    max_replans: int = 1,
    max_concurrency: int = 4,
    on_exhausted: Step = "Sorry, I could not finish that.",
    **options: Unpack[GraphOptions[Context]],
) -> Graph[Context]:
    """Have a model plan steps, run those whose needs are met together, and write the one reply.

    An agent's only message is its task, with the results of the steps that it needs. Only the
    model's last reply reaches `messages`; the agents' writes to other keys are kept. A plan with a
    cycle, an unknown name or too many steps runs nothing, and is explained to the model. If a step
    does not end `ok`, the steps that need it are held back, and the model may plan again once the
    others have run. A step that finished, was rejected or is pending does not run again.

    Args:
        model: Plans and replies. It is called at most `max_replans + 2` times a turn.
        agents: `Route(step, description)` by name. The model reads the descriptions.
        system_prompt: Text, or a function of the state. It follows the planner's own
            instructions in each call.
        max_steps: The most steps that one plan may run.
        max_replans: The most plans after the first. One that cannot be used counts too.
        max_concurrency: The most steps that run at once.
        on_exhausted: Replies when the model did not.
        **options: See `GraphOptions`.

    Returns:
        A compiled graph. Its outcome has the detail `steps`: the `id`, `agent` and `status` of
        each step that ran. If some were held back, `not_run` has them as they were planned.

        | status | reason | when |
        |---|---|---|
        | `ok` | | every step of the last plan ended `ok`, and the model replied |
        | `partial` | `unfinished` | the model replied, but some of the work was not done |
        | `exhausted` | `max_replans` | no plan could be used, so nothing ran |
        | `failed` | `cut_off`, `refused`, `empty` | the model's last reply was no answer |
        | `failed` | `too_long` | the user's message cannot fit in the model's window |

    Raises:
        ValueError: If an agent that another may need holds a gate with `mode="pending"`.
        AgentPatternsError: In a run, if steps that run together set a key that has no reducer.

    Example:
        >>> from agentpatterns.testing import ScriptedChatModel
        >>> plan = '{"steps": [{"id": "a", "agent": "stock", "task": "Count the rye."}]}'
        >>> model = ScriptedChatModel([plan, "We have four loaves."])
        >>> planner = make_planner(model, {"stock": Route(lambda state: "4", "Counts stock.")})
        >>> result = planner.invoke({"messages": "Any rye?"})
        >>> result["messages"][-1].text, result["outcome"]["steps"]
        ('We have four loaves.', [{'id': 'a', 'agent': 'stock', 'status': 'ok'}])
    """
    pattern = Pattern("planner", **options)
    pattern.needs.add("messages")
    nodes = pattern.routes("agents", agents)
    if isinstance(system_prompt, str):
        system_prompt = SystemMessage(system_prompt)
    elif not isinstance(system_prompt, SystemMessage):
        system_prompt = pattern.function("system_prompt", system_prompt, "state -> str")
    planner = _Planner(
        model=pattern.model("model", model),
        agents=agents,
        system_prompt=system_prompt,
        max_steps=pattern.count("max_steps", max_steps),
        max_plans=pattern.count("max_replans", max_replans, least=0) + 1,
        planning=pattern.free_name("plan"),
        working=pattern.free_name("collect"),
        replying=pattern.free_name("reply"),
        closing=pattern.free_name("on_exhausted"),
        plans=pattern.var("plans", 0),
        feedback=pattern.var("feedback", list[BaseMessage]()),
        todo=pattern.var("todo", list[Planned]()),
        ran=pattern.var("ran", list[Planned]()),
        dropped=pattern.var("dropped", list[Planned]()),
        is_complete=pattern.var("is_complete", True),
    )

    onward = [planner.planning, planner.working, planner.replying]
    most_steps = planner.max_plans * max_steps
    pattern.node(
        planner.planning,
        planner.plan,
        to=[*onward, planner.closing],
        model_calls=1,
        max_runs=planner.max_plans,
        limit="max_replans",
    )
    pattern.parallel(
        planner.working,
        {name: route.step for name, route in agents.items()},
        planner.collect,
        to=onward,
        max_runs=most_steps,
        max_tasks=most_steps,
        max_concurrency=max_concurrency,
    )
    pattern.node(planner.replying, planner.reply, to=[planner.closing, END], model_calls=1)
    pattern.closing(planner.closing, on_exhausted)
    graph = pattern.compile(hides_messages=not callable(system_prompt))
    for node in nodes if len(nodes) > 1 and max_steps > 1 else ():
        if pattern.files_requests(node):
            raise ValueError(
                f'agents[{node!r}] holds a gate with mode="pending". An approval runs only the '
                "gate's action, so the steps that need it would never run. Use "
                'mode="interrupt", or put the gate beside the planner, as a route of a router.'
            )
    return graph


@dataclass(frozen=True)
class _Planner:
    """The bodies of the nodes, whose names are `planning`, `working`, `replying` and `closing`.

    Attributes:
        plans: How many the model has made.
        feedback: The last of them and its problems, if it could not be used.
        todo: The steps of the current plan that have not run.
        ran: The steps of any plan that have.
        dropped: The steps of earlier plans that did not run, and that no later plan makes up for.
        is_complete: Whether no step has gone wrong since the last plan that had work to do.
    """

    model: Runnable[Any, Any]
    agents: Mapping[str, Route]
    system_prompt: SystemMessage | Callable[..., Any] | None
    max_steps: int
    max_plans: int
    planning: str
    working: str
    replying: str
    closing: str
    plans: Var[int]
    feedback: Var[list[BaseMessage]]
    todo: Var[list[Planned]]
    ran: Var[list[Planned]]
    dropped: Var[list[Planned]]
    is_complete: Var[bool]

    def plan(self, ctx: NodeContext) -> Flow[Next]:
        listed = {name: route.description for name, route in self.agents.items()}
        instructions = _PLAN.format(agents=_json(listed), max_steps=self.max_steps)
        messages = [*(yield from self._briefing(ctx, _REPLAN)), *ctx[self.feedback]]
        reply = yield from ctx.ask(self.model, instructions, messages)
        if unfinished(reply) == "too_long" and not ctx[self.ran]:
            return ctx.close_with(self.closing, outcome("failed", "too_long", steps=[]))
        ctx[self.plans] += 1
        plan, problems = parse_reply(_Plan, reply)
        if plan is not None:
            steps = plan.read(self.agents, ctx[self.ran])
            found = _problems(steps, self.agents, ctx[self.ran], self.max_steps)
            problems = list(dict.fromkeys(found))
        if problems:
            return self._refuse(ctx, reply, problems)
        ctx[self.feedback] = []
        todo = _left_to_do(steps, ctx[self.ran])
        if not todo or _awaits_approval(ctx[self.ran]):
            ctx[self.dropped] += ctx[self.todo]
        ctx[self.todo] = todo
        ctx[self.is_complete] = bool(todo) or not ctx[self.ran]
        return self._go_on(ctx)

    def collect(self, ctx: NodeContext) -> Next:
        results = ctx.results
        ctx.keep(*results.values(), messages=False)
        todo = ctx[self.todo]
        ctx[self.ran] += [_ended(s, results[s["id"]]) for s in todo if s["id"] in results]
        ctx[self.todo] = [step for step in todo if step["id"] not in results]
        if any(result.status != "ok" for result in results.values()):
            ctx[self.is_complete] = False
        return self._go_on(ctx)

    def reply(self, ctx: NodeContext) -> Flow[Next]:
        result = yield from ctx.answer(self.model, _ANSWER, (yield from self._briefing(ctx)))
        steps = [{key: step[key] for key in ("id", "agent", "status")} for step in ctx[self.ran]]
        not_run = self._not_run(ctx)
        details: dict[str, Any] = {"steps": steps, **({"not_run": not_run} if not_run else {})}
        if result.status != "ok":
            return ctx.close_with(self.closing, result.ending(**details))
        ctx.keep(result)
        if ctx[self.is_complete] and not not_run and not _awaits_approval(steps):
            return outcome("ok", **details)
        return outcome("partial", "unfinished", **details)

    def _not_run(self, ctx: NodeContext) -> list[Planned]:
        tried = set(map(_work, ctx[self.ran])) | set(map(_work, ctx[self.todo]))
        dropped = {_work(step): step for step in ctx[self.dropped] if _work(step) not in tried}
        return [*dropped.values(), *ctx[self.todo]]

    def _refuse(self, ctx: NodeContext, reply: AIMessage, problems: Sequence[str]) -> Next:
        if ctx[self.plans] < self.max_plans:
            explained = "\n".join(["That plan cannot be used, so none of it ran:", *problems])
            ctx[self.feedback] = [reply, HumanMessage(explained)]
            return self.planning
        if ctx[self.ran]:  # the user must hear of what was done
            return self.replying
        ending = outcome("exhausted", "max_replans", steps=[], problems=list(problems))
        return ctx.close_with(self.closing, ending)

    def _go_on(self, ctx: NodeContext) -> Next:
        """Start the steps whose needs are met. With none left, plan again or reply."""
        done = _finished(ctx[self.ran])
        ready = [step for step in ctx[self.todo] if all(need in done for need in step["needs"])]
        if ready:
            tasks = {s["id"]: (s["agent"], {"messages": [_task(s, done)]}) for s in ready}
            return ctx.fan_out(self.working, tasks)
        has_failed = ctx.node == self.working and not ctx[self.is_complete]
        return self.planning if has_failed and ctx[self.plans] < self.max_plans else self.replying

    def _briefing(self, ctx: NodeContext, closing_words: str = "") -> Flow[list[BaseMessage]]:
        """The system prompt, the conversation, and what has come of the steps so far."""
        system = self.system_prompt
        if callable(system):
            prompt = yield from ctx.call(system, ctx.state)
            system = prompt if isinstance(prompt, SystemMessage) else SystemMessage(prompt or "")
        steps = [*ctx[self.ran], *({**step, "status": "not run"} for step in self._not_run(ctx))]
        report = f"These steps were planned for my last message:\n{_json(steps)}\n\n{closing_words}"
        opening = [system] if system else []
        return [*opening, *ctx.messages, *([HumanMessage(report.strip())] if steps else [])]


class _Step(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    id: str = Field(min_length=1)
    agent: str
    task: str = Field(min_length=1)
    needs: list[str] = []

    @model_validator(mode="before")
    @classmethod
    def _with_needs(cls, step: Any) -> Any:
        """A step whose needs went unread would start too early."""
        if not isinstance(step, dict):
            return step
        step = {key.casefold(): value for key, value in step.items()}
        keys = [key for key in step if key.startswith(("need", "depend", "require", "after"))]
        needs = [need for key in keys for need in _listed(step.pop(key))]
        return {**step, "needs": needs}


def _listed(needs: object) -> list[object]:
    if isinstance(needs, str):
        return [need for need in needs.split(",") if need.strip()]
    return needs if isinstance(needs, list) else [] if needs is None else [needs]


class _Plan(BaseModel):
    steps: list[_Step]

    @model_validator(mode="before")
    @classmethod
    def _from_a_bare_list(cls, plan: Any) -> Any:
        return {"steps": plan} if isinstance(plan, list) else plan

    def read(self, agents: Mapping[str, Route], ran: Sequence[Planned]) -> list[Planned]:
        """Its steps, with each name and id spelled as it was first given."""
        ids = [*(step.id for step in self.steps), *(step["id"] for step in ran)]
        return [
            {
                **step.model_dump(),
                "agent": _spelled(step.agent, list(agents)),
                "needs": [_spelled(need, ids) for need in step.needs],
            }
            for step in self.steps
        ]


def _spelled(name: str, known: Sequence[str]) -> str:
    def folded(text: str) -> str:
        return "".join(filter(str.isalnum, text.casefold()))

    alike = {other for other in known if folded(other) == folded(name)}
    return alike.pop() if len(alike) == 1 else name


def _problems(
    steps: Sequence[Planned], agents: Mapping[str, Route], ran: Sequence[Planned], max_steps: int
) -> Iterator[str]:
    if len(_left_to_do(steps, ran)) > max_steps:
        yield f"It has {len(steps)} steps, and at most {max_steps} are allowed."
        return
    done, ids = _finished(ran), [step["id"] for step in steps]
    for step in steps:
        id = step["id"]
        if ids.count(id) > 1:
            yield f"More than one step has the id {id!r}."
        if step["agent"] not in agents:
            yield f"Step {id!r}: there is no agent {step['agent']!r}. Use one of {list(agents)}."
        if id in done and _work(step) != _work(done[id]):
            yield f"Step {id!r} has finished already. Leave it out, and give new work a new id."
        for need in (need for need in step["needs"] if need not in ids and need not in done):
            yield f"Step {id!r} needs {need!r}, which is not in the plan and has not finished."
        if any(_work(old) == _work(step) and old["status"] in _STANDS_FOR_THE_TURN for old in ran):
            yield f"Step {id!r} was rejected or awaits approval, so it cannot be asked for again."
    try:
        TopologicalSorter({step["id"]: step["needs"] for step in steps}).prepare()
    except CycleError as error:
        yield f"These steps need each other in a cycle: {' -> '.join(error.args[1])}."


def _left_to_do(steps: Sequence[Planned], ran: Sequence[Planned]) -> list[Planned]:
    """The steps that have not finished under any id. They need the others by their first ids."""
    first_ids = {_work(step): id for id, step in _finished(ran).items()}
    repeated = {step["id"]: first_ids[_work(step)] for step in steps if _work(step) in first_ids}
    return [
        {**step, "needs": [repeated.get(need, need) for need in step["needs"]]}
        for step in steps
        if step["id"] not in repeated
    ]


def _finished(ran: Sequence[Planned]) -> dict[str, Planned]:
    return {step["id"]: step for step in ran if step["status"] == "ok"}


def _awaits_approval(ran: Sequence[Planned]) -> bool:
    return any(step["status"] == "pending" for step in ran)


def _work(step: Planned) -> tuple[str, str]:
    return step["agent"], step["task"]


def _task(step: Planned, done: Mapping[str, Planned]) -> HumanMessage:
    text = step["task"]
    if needed := [{key: done[n][key] for key in ("id", "task", "result")} for n in step["needs"]]:
        text += f"\n\nThe results of the steps that it needs:\n{_json(needed)}"
    return HumanMessage(text, id=str(uuid.uuid4()))


def _ended(step: Planned, result: Result) -> Planned:
    text = result.text
    if len(text) > _MAX_RESULT_CHARS:
        text = f"{text[:_MAX_RESULT_CHARS]}\n[Cut off here, of {len(text):,} characters.]"
    because = {"reason": reason} if (reason := result.outcome.get("reason")) else {}
    return {**step, "status": result.status, **because, "result": text}


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
