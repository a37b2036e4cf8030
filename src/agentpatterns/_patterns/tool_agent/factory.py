"""The tool agent's arguments and its graph."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Unpack

from langchain_core.tools import BaseTool
from langgraph.constants import END
from langgraph.types import RetryPolicy
from pydantic import BaseModel

from agentpatterns._approval.tool_review import ToolReview
from agentpatterns._base.bounds import calls, in_sequence, repeated
from agentpatterns._base.validation import (
    require_choice,
    require_count,
    require_instance,
    require_number,
    require_pydantic,
)
from agentpatterns._core.builder.graph import Context, Graph
from agentpatterns._core.builder.options import GraphOptions
from agentpatterns._core.builder.pattern import APOLOGY, Pattern
from agentpatterns._core.models.chat import Model
from agentpatterns._core.models.structured import format_instructions
from agentpatterns._core.models.tool_use import SystemPrompt, read_system_prompt
from agentpatterns._core.models.trimming import TrimHistory, require_trim_history, with_summaries
from agentpatterns._core.steps.handoff import handoff_targets
from agentpatterns._core.steps.kinds import Step
from agentpatterns._patterns.tool_agent.loop import BEGUN, MODEL, ON_EXHAUSTED, TOOLS, Loop
from agentpatterns._patterns.tool_agent.offer import Offers
from agentpatterns._patterns.tool_agent.prompt import Prompt
from agentpatterns._patterns.tool_agent.toolbox import OnToolError, Toolbox
from agentpatterns._patterns.tool_agent.transcript import TRANSCRIPT, UPDATES


def make_tool_agent_subgraph(
    model: Model | Callable[..., Any],
    tools: Sequence[BaseTool | Callable[..., Any] | dict[str, Any]],
    *,
    system_prompt: SystemPrompt = None,
    select_tools: Callable[..., Any] | None = None,
    max_model_calls: int = 10,
    wrap_up: bool = False,
    max_repeats: int | None = 3,
    max_calls_per_reply: int = 128,
    interrupt_on: Mapping[str, Any] | None = None,
    retry_policy: RetryPolicy | None = None,
    on_tool_error: OnToolError = None,
    tool_timeout: float | None = None,
    response_format: type[BaseModel] | None = None,
    output_mode: Literal["full_history", "last_message"] = "full_history",
    parallel_tools: bool = True,
    max_result_chars: int | None = 50_000,
    on_exhausted: Step = APOLOGY,
    trim_history: TrimHistory | None = None,
    input_key: str = "messages",
    output_key: str = "messages",
    **options: Unpack[GraphOptions[Context]],
) -> Graph[Context]:
    """A model that calls tools until it can answer, within limits.

    Every tool call gets exactly one result, on every path. Bad arguments, unknown tools and a
    `ToolException` are explained to the model. No call of a reply that was cut off runs.

    The transcript reaches `messages` when the loop ends; tools see it in their state throughout.
    If the turn is cut short, the calls that had finished join the thread when the next one starts.

    | status | reason | when |
    |---|---|---|
    | `ok` | | the model answered, or called a `handoff_tool` (detail `handoff`) |
    | `exhausted` | `max_model_calls`, `max_repeats` | that limit was reached |
    | `exhausted` | a budget's limit | an enclosing budget ran out; its `on_exhausted` replies |
    | `failed` | `cut_off`, `refused`, `empty` | the model's last reply was no answer |
    | `failed` | `too_long` | the user's message cannot fit in the model's window |

    Args:
        model: A chat model, a binding of one, or `"provider:name"`. A binding keeps its settings,
            but `tools` take the place of any that it had. To give each user a model of their own,
            pass a configurable model, or a function of state that returns a chat model.
        tools: Tools or functions, as `ToolNode` takes them: sync or async, with `ToolRuntime`,
            injected state or the store. With none, the agent is a plain chat step. A tool may
            return `Command(update=...)`, with or without its `ToolMessage`, but no `goto`. If all
            calls of a reply succeed and are to `return_direct` tools, their text is the reply. A
            name that providers refuse, such as `math.sqrt`, is offered as `math_sqrt`. A dict is
            one of the provider's own tools, such as its web search, and is passed on as it is.
        system_prompt: Text, or a function of state. The function is asked before each model call
            until a reply holds reasoning, which providers tie to the prompt. Its value then stands
            for the rest of the turn.
        select_tools: A function of state that names the tools on offer. Like a function given as
            `model`, it is asked before each model call. A call to any other tool is not run. A
            provider's own tool goes by its `name`, or else its `type`.
        max_model_calls: The most replies in a turn. The calls of the last one still run. A reply
            that Anthropic pauses (`pause_turn`) is continued, and counts as one.
        wrap_up: Has the last of those calls answer from what it has, with no tools. Its answer
            takes the place of `on_exhausted`'s, and the status is still `exhausted`.
        max_repeats: The same call with the same result (a rejection included) in this many
            replies, with nothing new in between, ends the loop. Results that differ only by a
            generated id are the same. `None` turns that off, for polling.
        max_calls_per_reply: A reply with more calls runs none of them, and the model is told why.
        interrupt_on: The tools whose calls wait for a person, as in LangChain's
            `HumanInTheLoopMiddleware`: `{"refund": True}`, or a dict with `allowed_decisions`,
            `description` and `when`. Only a well-formed approval runs the call. Needs a
            checkpointer. Decisions are listed in the detail `approvals`.
        retry_policy: Repeats only the model call or tool call that failed: by default if the error
            is transient, and no sooner than `Retry-After` asks. Providers' clients retry too.
        on_tool_error: For any other exception from a tool. By default it is logged, and the model
            learns only that the tool failed. Pass `exception -> str` to tell it more, or `"raise"`.
        tool_timeout: The most seconds for one call, its retries included. The model is then told
            that it may have run, and the turn goes on. A repeat has the same `idempotency_key()`.
            An async tool is cancelled. A sync one runs on, and the outcome has `abandoned`.
        response_format: A Pydantic class that the answer must parse into, for
            `structured_response`. An answer that does not is sent back with its problems, which
            takes a model call, and is never published. Replies then come whole, not as tokens.
            The text of `return_direct` tools is the answer only if it parses too.
        output_mode: `"last_message"` keeps the transcript out of `messages`.
        parallel_tools: `False` runs a reply's calls in order, each seeing the updates before it.
        max_result_chars: A longer result is cut, with a note. `None` for no limit.
        on_exhausted: The step that replies when a limit of the agent's is reached, or it fails.
        trim_history: A `Compact`, or `messages -> messages`: what the model sees of earlier turns.
        input_key: The state key that holds the request: text, or any value that JSON can hold.
        output_key: The state key for the result. Unless it is `messages`, it gets the answer's text
            or the parsed object, or `None` if there is none, and no message is published.
        **options: See `GraphOptions`.

    Raises:
        AgentPatternsError: While running, if parallel calls set one key that has no reducer.

    Example:
        >>> from agentpatterns.testing import ScriptedChatModel, tool_call
        >>> def stock(item: str) -> str:
        ...     '''How many of an item are left.'''
        ...     return "4 left"
        >>> model = ScriptedChatModel([tool_call("stock", item="rye"), "We have four."])
        >>> agent = make_tool_agent_subgraph(model, [stock])
        >>> result = agent.invoke({"messages": [("user", "Any rye?")]})
        >>> [message.text for message in result["messages"]], result["outcome"]["status"]
        (['Any rye?', '', '4 left', 'We have four.'], 'ok')
    """
    require_count("max_model_calls", max_model_calls)
    require_count("max_calls_per_reply", max_calls_per_reply)
    require_count("max_repeats", max_repeats, optional=True)
    require_instance("retry_policy", retry_policy, RetryPolicy | None, "a RetryPolicy or None")
    if isinstance(on_tool_error, str) and on_tool_error != "raise":
        raise ValueError(
            f"on_tool_error must be 'raise' or a function (exception -> str), "
            f"not {on_tool_error!r}."
        )
    require_pydantic("response_format", response_format)
    require_choice("output_mode", output_mode, ("full_history", "last_message"))
    require_instance("parallel_tools", parallel_tools, bool, "True or False")
    require_count("max_result_chars", max_result_chars, optional=True)
    require_instance("wrap_up", wrap_up, bool, "True or False")
    require_number("tool_timeout", tool_timeout, above=0)
    require_trim_history(trim_history)

    toolbox = Toolbox(tools, retry_policy, on_tool_error)
    answer_format = format_instructions(response_format) if response_format else ""
    if answer_format and toolbox.tools:
        answer_format = f"Call tools as you need to. Then give your answer. {answer_format}"
    loop = Loop(
        offers=Offers(model, select_tools, toolbox),
        prompt=Prompt(read_system_prompt(system_prompt), answer_format, trim_history),
        toolbox=toolbox,
        review=ToolReview(interrupt_on, toolbox.by_name, toolbox.runtime_for),
        max_model_calls=max_model_calls,
        wrap_up=wrap_up,
        max_repeats=max_repeats,
        max_calls_per_reply=max_calls_per_reply,
        max_result_chars=max_result_chars,
        tool_timeout=tool_timeout,
        retry_policy=retry_policy,
        response_format=response_format,
        parallel_tools=parallel_tools,
        publishes_transcript=output_mode == "full_history",
    )

    pattern = Pattern("tool_agent", input_key=input_key, output_key=output_key, **options)
    if not callable(system_prompt):  # a function may take the request from another key
        pattern.needs.add("messages")
    pattern.gives.add("messages")
    if toolbox.tools and input_key == "messages":  # its result may be what a tool writes
        pattern.gives.update(pattern.keys.hints)
    if response_format:
        pattern.parses(response_format)
    pattern.declare(BEGUN, TRANSCRIPT, UPDATES)
    pattern.node(MODEL, loop.decide, to=[TOOLS, ON_EXHAUSTED, END])
    pattern.node(TOOLS, loop.run_call, to=[MODEL])
    closing = pattern.closing(ON_EXHAUSTED, on_exhausted)

    reply = calls(1, "model")
    if retry_policy:
        reply = repeated(max(retry_policy.max_attempts, 1), reply, "retry_policy.max_attempts")
    reply = with_summaries(trim_history, reply)
    batches = 1 if parallel_tools else max_calls_per_reply
    return pattern.compile(
        bound=in_sequence(repeated(max_model_calls, reply, "max_model_calls"), closing.bound),
        supersteps=3 * batches * max_model_calls + 3,
        handoffs=[*handoff_targets(toolbox.tools), *closing.handoffs],
    )
