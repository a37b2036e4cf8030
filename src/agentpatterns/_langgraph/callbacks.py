"""How LangChain calls a callback handler."""

import inspect
import logging
import traceback
from collections.abc import Awaitable, Callable, Generator, Iterable
from functools import partial
from itertools import islice
from typing import Any, TypeAlias

from langchain_core.callbacks import AsyncCallbackManager, BaseCallbackHandler
from langgraph.pregel._messages import StreamMessagesHandler

_FRAMES_TO_DISPATCHER = 6

Later: TypeAlias = Callable[[], Awaitable[None]] | None
"""What an async caller awaits before it goes on. A sync caller cannot, and goes on at once."""


class EagerCallback:
    """A handler's method that runs at once for any caller, and can make an async one wait.

    Neither kind of plain method would do: a `def` can wait only by blocking the event loop, and
    what an `async def` raises is swallowed when the caller is sync. LangChain awaits the result of
    whatever `inspect` takes for a coroutine function, and drops any result that is no coroutine.
    """

    def __init__(self, method: Callable[..., Later]) -> None:
        self._method = method

    def __get__(self, handler: object, owner: type | None = None) -> Callable[..., Any]:
        return _LooksAsync(_coroutine_function, partial(self._method, handler))


async def _coroutine_function() -> None:
    """Never called: `inspect` looks through a `partial` to this."""


class _LooksAsync(partial[Any]):
    def __call__(self, /, *args: Any, **kwargs: Any) -> "_Awaitable":
        [method] = self.args
        try:
            return _Awaitable(method(*args, **kwargs))
        except Exception:
            _dismiss_later_handlers()
            raise


class _Awaitable:
    def __init__(self, later: Later) -> None:
        self._later = later

    def __await__(self) -> Generator[Any, None, None]:
        try:
            if self._later:
                yield from self._later().__await__()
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


def feeds_messages_stream(handler: BaseCallbackHandler) -> bool:
    return isinstance(handler, StreamMessagesHandler)


def mark_as_streamed(handler: BaseCallbackHandler, ids: Iterable[str]) -> None:
    """Have the `messages` stream pass over these messages when a node returns them."""
    if isinstance(handler, StreamMessagesHandler):
        handler.seen.update(ids)
