"""The user's messages that a guard has yet to see, and putting others in their place."""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage

from agentpatterns._base.scope import ScopeKey
from agentpatterns._core.builder.node import NodeContext
from agentpatterns._core.messages.calls import calls_of
from agentpatterns._core.messages.history import without_feedback
from agentpatterns._core.messages.reading import author_of
from agentpatterns._core.state.replacements import Replacement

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
        if author == "user" and message.content == REMOVED:
            break
        if author == "user":
            found.append(message)
        elif author == "assistant" and found and not (past_tool_calls and calls_of(message)):
            break
    return found[::-1]


def replace_message(ctx: NodeContext, old: BaseMessage, new: BaseMessage) -> None:
    """Put `new` in the thread, whatever the patterns around make of the rest of this one's work."""
    replacement = Replacement.of(old, new)
    ctx.write("messages", [replacement.new])
    for invocation in ctx.invocation.enclosing():
        invocation.replacements.append(replacement)
