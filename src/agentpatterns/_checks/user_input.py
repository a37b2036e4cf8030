"""The user's messages that a guard has yet to see, and putting others in their place."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product

from langchain_core.messages import BaseMessage, HumanMessage

from agentpatterns._base.flow import Flow
from agentpatterns._base.scope import ScopeKey
from agentpatterns._core.builder.node import NodeContext
from agentpatterns._core.messages.calls import calls_of
from agentpatterns._core.messages.history import without_feedback
from agentpatterns._core.messages.reading import author_of
from agentpatterns._core.state.replacements import Replacement, Unchecked

REMOVED = "[This message was removed.]"
# Whether a step is being asked again. Otherwise, what looks like feedback has come from the user.
HAS_FEEDBACK = ScopeKey(False)


def new_user_messages(
    messages: Sequence[BaseMessage], *, past_tool_calls: bool = False
) -> list[BaseMessage]:
    """The last user message and those before it with no reply, so that none slips in behind it.

    Args:
        past_tool_calls: Whether to include those of turns that called tools and never replied.
    """
    found: list[BaseMessage] = []
    for message in reversed(without_feedback(messages) if HAS_FEEDBACK.get() else messages):
        author = author_of(message)
        if author == "user":
            found.append(message)
        elif author == "assistant" and found and not (past_tool_calls and calls_of(message)):
            break
    return [message for message in reversed(found) if message.content != REMOVED]


def request_key(ctx: NodeContext) -> str | None:
    """The `input_key` of the guard's step, or of the first step in that, if it has a value."""
    spec = ctx.invocation.spec
    keys = spec.needs - {"messages"} if spec.all_data or spec.result_keys else set()
    return next((key for key in sorted(keys) if ctx.state.get(key) is not None), None)


@contextmanager
def examining(ctx: NodeContext, messages: Sequence[BaseMessage]) -> Iterator[None]:
    """Unless the block ends, a pattern that replies all the same removes `messages`."""
    removals = {(m.id, str(m.content)): Replacement.of(m, note_for(m)) for m in messages}
    around = [run.shared(Unchecked) for run in (ctx.invocation, *ctx.invocation.enclosing())]
    for unchecked in around:
        unchecked.update(removals)
    yield
    for unchecked, key in product(around, removals):
        unchecked.pop(key, None)


def note_for(message: BaseMessage) -> BaseMessage:
    return HumanMessage(REMOVED, id=message.id)


def replace_message(ctx: NodeContext, old: BaseMessage, new: BaseMessage) -> Flow[None]:
    """Put `new` in the thread, whatever the patterns around make of the rest of this one's work."""
    replacement = Replacement.of(old, new)
    ctx.write("messages", [replacement.new])
    for invocation in ctx.invocation.enclosing():
        invocation.replacements.append(replacement)
    if not ctx.invocation.is_root:
        yield from ctx.invocation.turn.keep_replacement(replacement)
