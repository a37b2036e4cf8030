"""Streaming what a graph says and does for the user, and nothing else."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import aclosing, closing
from typing import Any, Protocol, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel

from agentpatterns._base.flow import Flow, run_async, run_sync
from agentpatterns._base.validation import require_instance
from agentpatterns._langgraph.graphs import AnyGraph
from agentpatterns._langgraph.tasks import Path
from agentpatterns._streaming.events import TurnEvent, TurnReader
from agentpatterns._streaming.reader import Reader

T_co = TypeVar("T_co", covariant=True)

_STREAM_OPTIONS: dict[str, Any] = {
    "stream_mode": ["custom", "values", "updates"],
    "subgraphs": True,
    "version": "v1",
}


def stream_reply(
    graph: Pregel[Any, Any, Any, Any],
    input: Any,
    config: RunnableConfig | None = None,
    **kwargs: Any,
) -> Iterator[str]:
    """Run a graph and yield the text that is meant for the customer, once.

    Tokens stream from the library's answering calls and from compiled graphs used as steps, words
    before a tool call included. Everything else comes whole: the reply of a function or a wrapped
    graph, of parallel routes, of anything that is checked on its way out, and what a hand-written
    root adds to `messages` itself. Guardrails can also release a reply sentence by sentence.
    Labels, verdicts, rejected drafts, reasoning, tool results and whatever runs inside a tool never
    appear.

    A blank line separates messages, and a retried message from its broken start. Messages that are
    produced side by side come one after the other. The text ends when the run ends or pauses, and
    a resumed run does not repeat what was said before.

    A streamed token cannot be taken back, so an answer that is cut off is followed by the reply
    that replaces it. To have nothing shown until it is checked, use `make_guardrails`. In a graph
    that you use as a step, tag a model call that is no answer with LangGraph's `TAG_NOSTREAM`.

    Args:
        graph: A pattern, or any compiled graph with `messages`.
        input: As for `invoke`; a `Command` resumes a pause.
        config: As for `invoke`.
        **kwargs: Passed to `graph.stream`, such as `context`.

    Example:
        >>> from agentpatterns import make_pipeline
        >>> graph = make_pipeline({"greet": "Hello!", "hours": "We open at 7."})
        >>> list(stream_reply(graph, {"messages": "When do you open?"}))
        ['Hello!', '\\n\\n', 'We open at 7.']
    """
    return _stream(Reader, graph, input, config, kwargs)


def astream_reply(
    graph: Pregel[Any, Any, Any, Any],
    input: Any,
    config: RunnableConfig | None = None,
    **kwargs: Any,
) -> AsyncIterator[str]:
    """The async form of `stream_reply`, which has the rules and the arguments.

    Example:
        >>> import asyncio
        >>> from agentpatterns import make_guardrails
        >>> async def main():
        ...     graph = make_guardrails("Hello!", finalize=lambda text, state: text.upper())
        ...     return [text async for text in astream_reply(graph, {"messages": "Hi"})]
        >>> asyncio.run(main())
        ['HELLO!']
    """
    return _astream(Reader, graph, input, config, kwargs)


def stream_turn(
    graph: Pregel[Any, Any, Any, Any],
    input: Any,
    config: RunnableConfig | None = None,
    **kwargs: Any,
) -> Iterator[TurnEvent]:
    """Run a graph and yield events that show the user what it is doing.

    Each event is a plain dict that `json.dumps` takes, and is safe to send to the user's browser:
    it has no drafts, no tool arguments or results, and no reviewer's message. Events come from any
    depth. An exception propagates, and then there is no `done`.

    | `type` | Other keys | When |
    |---|---|---|
    | `text` | `text` | there is more of the reply, as from `stream_reply` |
    | `tool_started` | `id`, `name` | a tool starts; a call that awaits approval has not |
    | `tool_finished` | `id`, `name`, `status` | it ends, with `"success"` or `"error"` |
    | `progress` | `done`, `failed`, `total` | a map has finished an item |
    | `approval` | `id`, `name` | the run has left a request for `resolve_approval` |
    | `done` | `status`, `reason` | last; `status` is the outcome's, or `"paused"` |

    Under a hand-written root, `done` has the outcome of the last pattern that ended, or `"ok"` if
    none ran.

    Args:
        graph: A pattern, or any compiled graph.
        input: As for `invoke`; a `Command` resumes a pause.
        config: As for `invoke`.
        **kwargs: Passed to `graph.stream`, such as `context`.

    Example:
        >>> from agentpatterns import make_guardrails
        >>> for event in stream_turn(make_guardrails("Hello!"), {"messages": "Hi"}):
        ...     print(event)
        {'type': 'text', 'text': 'Hello!'}
        {'type': 'done', 'status': 'ok', 'reason': None}
    """
    return _stream(TurnReader, graph, input, config, kwargs)


def astream_turn(
    graph: Pregel[Any, Any, Any, Any],
    input: Any,
    config: RunnableConfig | None = None,
    **kwargs: Any,
) -> AsyncIterator[TurnEvent]:
    """The async form of `stream_turn`, which has the events and the arguments.

    Example:
        >>> import asyncio
        >>> from agentpatterns import make_guardrails
        >>> async def main():
        ...     events = astream_turn(make_guardrails("Hello!"), {"messages": "Hi"})
        ...     return [event["type"] async for event in events]
        >>> asyncio.run(main())
        ['text', 'done']
    """
    return _astream(TurnReader, graph, input, config, kwargs)


class _Reads(Protocol[T_co]):
    """Turns the chunks of one run into what the caller gets."""

    config: RunnableConfig

    def read(self, path: Path, mode: str, chunk: Any) -> Iterable[T_co]: ...

    def rest(self) -> Flow[Sequence[T_co]]: ...


def _stream(
    make_reader: Callable[..., _Reads[T_co]],
    graph: AnyGraph,
    input: Any,
    config: RunnableConfig | None,
    kwargs: dict[str, Any],
) -> Iterator[T_co]:
    options, reader = _options(graph, kwargs), make_reader(graph, input, config)
    chunks: Any = graph.stream(input, reader.config, **options)
    with closing(chunks):
        for chunk in chunks:
            yield from reader.read(*chunk)
    yield from run_sync(reader.rest())


async def _astream(
    make_reader: Callable[..., _Reads[T_co]],
    graph: AnyGraph,
    input: Any,
    config: RunnableConfig | None,
    kwargs: dict[str, Any],
) -> AsyncIterator[T_co]:
    options, reader = _options(graph, kwargs), make_reader(graph, input, config)
    chunks: Any = graph.astream(input, reader.config, **options)
    async with aclosing(chunks):
        async for chunk in chunks:
            for item in reader.read(*chunk):
                yield item
    for item in await run_async(reader.rest()):
        yield item


def _options(graph: object, kwargs: dict[str, Any]) -> dict[str, Any]:
    require_instance("graph", graph, Pregel, "a compiled graph")
    if fixed := kwargs.keys() & _STREAM_OPTIONS.keys():
        raise TypeError(f"This stream sets {min(fixed)} itself. To choose it, use graph.stream().")
    return {**_STREAM_OPTIONS, **kwargs}
