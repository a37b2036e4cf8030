"""A chat model that saves another model's replies."""

import os
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from typing import Any, Self, cast

from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase

from agentpatterns._core.models.chat import is_chat_model
from agentpatterns.testing._calls import Json, describe_reply, describe_request
from agentpatterns.testing._recording_file import Call, CallWriter, writer_for

_Model = Runnable[LanguageModelInput, AIMessage]


class RecordingChatModel(BaseChatModel):
    """Pass every call on to `model`, and save its request and reply for `ReplayChatModel`.

    Callbacks, budgets and streams see only the call to `model`. The file is indented JSON, and is
    complete after every call. It holds the text of the conversation, so read it before you commit
    it. Keys, headers and client settings are never saved, nor is a call that raised or a stream
    that was abandoned.

    The first reply replaces an earlier recording at `path`. To put several models in one file,
    create all their recorders before the run. Only one process may write to a file at a time.

    The recorder does not pass on the model's `profile`, which a replay would lack, so LangChain's
    `with_structured_output` uses a tool call.

    Args:
        model: A chat model or a binding of one. What is already bound to it counts as part of the
            model, and a replay does not compare it.
        path: The file to write. Missing folders are created.
        append: Add to the recording at `path`, as for a run that resumes in a new process.

    Raises:
        TypeError: `model` is not a chat model.
        ValueError: `path` holds something other than a readable recording. It is left as it is.

    Example:
        >>> import json, pathlib, tempfile
        >>> from agentpatterns.testing import RecordingChatModel, ScriptedChatModel
        >>> folder = tempfile.TemporaryDirectory()
        >>> path = pathlib.Path(folder.name, "hours.json")
        >>> model = RecordingChatModel(ScriptedChatModel(["At seven."]), path)
        >>> model.invoke("When do you open?").text
        'At seven.'
        >>> json.loads(path.read_bytes())["calls"][0]["request"]
        {'messages': [{'role': 'user', 'text': 'When do you open?'}]}
        >>> folder.cleanup()
    """

    model_name: str | None = None
    """The name of the wrapped model, if it has one."""

    _model: _Model
    _writer: CallWriter
    _tool_options: Json

    def __init__(
        self, model: _Model, path: str | os.PathLike[str], *, append: bool = False
    ) -> None:
        if not is_chat_model(model):
            raise TypeError(
                f"model must be a chat model or a binding of one, not {type(model).__name__}. "
                'To use a name, pass init_chat_model("provider:name").'
            )
        super().__init__()
        self.model_name = _name_of(model)
        self._model = model
        self._tool_options = {}
        self._writer = writer_for(Path(path))
        self._writer.begin(append=append)

    @property
    def _llm_type(self) -> str:
        return "recording"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Self:
        """Bind `tools` to the wrapped model, and make them part of each recorded request."""
        bound = self.model_copy()
        bound._model = _bind_tools(self._model, tools, kwargs)
        bound._tool_options = {"tools": list(tools), **kwargs}
        return bound

    # The public methods hand over, config and all, before BaseChatModel would start a run of its
    # own. Wrapping `_generate` instead would show each call to tracers and meters twice.

    def invoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        request = self._describe(input, kwargs)
        reply = self._model.invoke(input, config, **kwargs)
        self._save(request, reply)
        return reply

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        request = self._describe(input, kwargs)
        reply = await self._model.ainvoke(input, config, **kwargs)
        self._save(request, reply)
        return reply

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[AIMessageChunk]:
        request = self._describe(input, kwargs)
        chunks: list[AIMessageChunk] = []
        for chunk in self._model.stream(input, config, **kwargs):
            chunks.append(cast(AIMessageChunk, chunk))
            yield chunks[-1]
        self._save(request, _joined(chunks))

    async def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessageChunk]:
        request = self._describe(input, kwargs)
        chunks: list[AIMessageChunk] = []
        async for chunk in self._model.astream(input, config, **kwargs):
            chunks.append(cast(AIMessageChunk, chunk))
            yield chunks[-1]
        self._save(request, _joined(chunks))

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        # Reached only through `generate`, which has already told the callbacks.
        reply = self.invoke(messages, {"callbacks": []}, stop=stop, **kwargs)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    def _describe(self, input: LanguageModelInput, options: Json) -> Json:
        messages = self._convert_input(input).to_messages()
        return describe_request(messages, self._tool_options | options)

    def _save(self, request: Json, reply: AIMessage) -> None:
        self._writer.add(Call(model=self.model_name, request=request, reply=describe_reply(reply)))


def _name_of(model: _Model) -> str | None:
    if isinstance(model, RunnableWithFallbacks):
        return _name_of(model.runnable)
    if isinstance(model, RunnableBindingBase):
        names = (model.kwargs.get("model"), _name_of(model.bound))
    else:
        names = (getattr(model, "model", None), getattr(model, "model_name", None))
    return next((name for name in names if isinstance(name, str)), None)


def _bind_tools(model: _Model, tools: Sequence[Any], options: Json) -> _Model:
    if isinstance(model, RunnableWithFallbacks):
        first, *others = (_bind_tools(runnable, tools, options) for runnable in model.runnables)
        return model.model_copy(update={"runnable": first, "fallbacks": others})
    if not isinstance(model, RunnableBindingBase):
        return cast(BaseChatModel, model).bind_tools(tools, **options)
    # A binding's own `bind_tools` would drop the binding's arguments and config.
    with_tools = _bind_tools(model.bound, tools, options)
    replaced = getattr(with_tools, "kwargs", {})
    kept = {key: value for key, value in model.kwargs.items() if key not in replaced}
    return model.model_copy(update={"bound": with_tools, "kwargs": kept})


def _joined(chunks: list[AIMessageChunk]) -> AIMessage:
    # A model that cannot stream yields one whole message.
    return chunks[0] if len(chunks) == 1 else add_ai_message_chunks(*chunks)
