"""Test graphs without a provider."""

from agentpatterns.testing._composes import assert_composes
from agentpatterns.testing._recording import RecordingChatModel
from agentpatterns.testing._replay import ReplayChatModel, ReplayMismatchError
from agentpatterns.testing._scripted import ScriptedChatModel, ScriptExhaustedError, tool_call
from agentpatterns.testing._survives import assert_survives

__all__ = [
    "RecordingChatModel",
    "ReplayChatModel",
    "ReplayMismatchError",
    "ScriptExhaustedError",
    "ScriptedChatModel",
    "assert_composes",
    "assert_survives",
    "tool_call",
]
