"""The state of a graph from `create_agent`, which its middleware extends, and models' names."""

import copy
import re
from typing import Any, TypeVar

from langchain_core.runnables import Runnable
from langchain_core.runnables.base import RunnableBindingBase
from langgraph.channels import EphemeralValue, UntrackedValue
from langgraph.constants import START
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel._write import ChannelWrite, ChannelWriteTupleEntry

from agentpatterns._base.code import closure_of

Agent = CompiledStateGraph[Any, Any, Any, Any]
StepT = TypeVar("StepT", bound=Runnable[Any, Any])

SUMMARY_KEYS = "_summarization_"  # begins those in which a deep agent keeps a place in `messages`

_MODEL_NAME = re.compile(r"(\w+):\S+")
_COMMON_PROVIDERS = ("anthropic", "azure_openai", "bedrock", "google_genai", "ollama", "openai")


def saved_keys(agent: Agent) -> list[str]:
    """Its keys that a checkpointer keeps from turn to turn, besides the two that all have."""
    return [
        key
        for key, channel in agent.builder.channels.items()
        if key not in ("messages", "structured_response")
        and not isinstance(channel, EphemeralValue | UntrackedValue)
    ]


def has_response_format(agent: Agent) -> bool:
    """Every agent has the key `structured_response`, so only its model node can tell."""
    return _known_to_model_node(agent).get("initial_response_format") is not None


def model_of_agent(agent: Any) -> object:
    """The model that `create_agent` was given."""
    return _known_to_model_node(agent).get("model")


def _known_to_model_node(agent: Agent) -> dict[str, Any]:
    node = getattr(agent.nodes.get("model"), "bound", None)
    return closure_of(getattr(node, "func", None))


def with_keys_exposed(step: StepT, keys: list[str]) -> StepT:
    """A copy of an agent, or of a binding of one, that has `keys` in its input and its output."""
    if isinstance(step, RunnableBindingBase):
        return step.model_copy(update={"bound": with_keys_exposed(step.bound, keys)})
    twin: Any = copy.copy(step)
    refused = set(keys) - twin.builder.schemas[twin.builder.input_schema].keys()
    let_in = ChannelWriteTupleEntry(lambda input: [(k, input[k]) for k in refused if k in input])
    start = twin.nodes[START]
    writers = [ChannelWrite((let_in,)), *start.writers]
    twin.nodes = {**twin.nodes, START: start.copy({"writers": writers})}
    twin.output_channels = [*dict.fromkeys([*twin.output_channels, *keys])]
    return twin  # type: ignore[no-any-return]


def is_model_name(text: str) -> bool:
    """Whether it has the form `provider:name`, for a provider that LangChain knows."""
    if not (named := _MODEL_NAME.fullmatch(text.strip())):
        return False
    try:
        from langchain.chat_models.base import _BUILTIN_PROVIDERS
    except ImportError:
        return named[1] in _COMMON_PROVIDERS
    return named[1] in _BUILTIN_PROVIDERS
