"""Test graphs without a provider."""

from agentpatterns.testing._scripted import ScriptedChatModel, ScriptExhaustedError, tool_call

__all__ = ["ScriptExhaustedError", "ScriptedChatModel", "tool_call"]
