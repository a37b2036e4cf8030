"""How LangChain calls a callback handler."""

import inspect
import logging
import traceback
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import Any

from langchain_core.callbacks import AsyncCallbackManager, BaseCallbackHandler
from langgraph.pregel._messages import StreamMessagesHandler

from agentpatterns._base.flow import Flow, run_async, run_sync

_FRAMES_TO_DISPATCHER = 6


class FlowCallback:
    """A handler's method that may give a flow, which is driven as the caller is: sync or async.

    Neither kind of plain method would do: a `def` can wait only by blocking the event loop, and
    what an `async def` raises is swallowed when the caller is sync.
    """

    def __init__(self, method: Callable[..., Flow[None] | None]) -> None:
        self._method = method

    def __get__(self, handler: object, owner: type | None = None) -> Callable[..., Any]:
        return _ForEitherCaller(self._method, handler)


class _ForEitherCaller(partial[Any]):
    """Only for an async caller does LangChain ask `inspect` about a method, which reads `func`."""

    _is_awaited = False

    @property
    def func(self) -> Callable[..., Any]:
        self._is_awaited = True
        return _ForEitherCaller._acall

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_awaited:
            return self._acall(*args, **kwargs)
        if flow := super().__call__(*args, **kwargs):
            run_sync(flow)
        return None

    async def _acall(self, /, *args: Any, **kwargs: Any) -> None:
        try:
            if flow := super().__call__(*args, **kwargs):
                await run_async(flow)
        except BaseException:
            _dismiss_later_handlers()
            raise


def _dismiss_later_handlers() -> None:
    """Close the coroutines made for the handlers after this one, or Python warns of each."""
    for frame, _ in islice(traceback.walk_stack(inspect.currentframe()), _FRAMES_TO_DISPATCHER):
        if frame.f_code is AsyncCallbackManager.on_chat_model_start.__code__:
            names = frame.f_locals
            for coroutine in (*names.get("inline_tasks", ()), *names.get("non_inline_tasks", ())):
                if inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED:
                    coroutine.close()


def hide_refusals(handler: type[BaseCallbackHandler]) -> None:
    """LangChain logs a warning for all that a handler raises, even if the caller gets it too."""

    def is_about_another(record: logging.LogRecord) -> bool:
        return not (isinstance(record.args, tuple) and record.args[:1] == (handler.__name__,))

    logging.getLogger("langchain_core.callbacks.manager").addFilter(is_about_another)


class TokenRequest(StreamMessagesHandler):
    """Makes models stream, as the `messages` stream does, but queues nothing.

    A streaming handler of any other class would also make LangGraph stream each node.
    """

    ignore_llm = ignore_chat_model = ignore_chain = True

    def __init__(self) -> None:
        super().__init__(lambda chunk: None, subgraphs=True)


def feeds_messages_stream(handler: BaseCallbackHandler) -> bool:
    return isinstance(handler, StreamMessagesHandler)


def mark_as_streamed(handler: BaseCallbackHandler, ids: Iterable[str]) -> None:
    """Have the `messages` stream pass over these messages when a node returns them."""
    if isinstance(handler, StreamMessagesHandler):
        handler.seen.update(ids)
