"""Streaming what a graph says to the customer, and nothing else."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel

from agentpatterns._base.validation import require_instance
from agentpatterns._streaming.reader import STREAM_OPTIONS, Reader, listening


def stream_reply(
    graph: Pregel[Any, Any, Any, Any],
    input: Any,
    config: RunnableConfig | None = None,
    **kwargs: Any,
) -> Iterator[str]:
    """Run a graph and yield the text that is meant for the customer, once.

    Tokens stream from the library's answering calls and from compiled graphs used as steps, words
    before a tool call included. Everything else comes whole: the reply of a function or a wrapped
    graph, of parallel routes, of anything guarded or validated, and what a hand-written root adds
    to `messages` itself. Labels, verdicts, rejected drafts, reasoning, tool results and whatever
    runs inside a tool never appear.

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
    reader = _reader(graph, input, kwargs)
    chunks: Any = graph.stream(input, listening(config), **STREAM_OPTIONS, **kwargs)
    with closing(chunks):
        for chunk in chunks:
            yield from reader.read(*chunk)
    yield from reader.rest()


async def astream_reply(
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
    reader = _reader(graph, input, kwargs)
    chunks: Any = graph.astream(input, listening(config), **STREAM_OPTIONS, **kwargs)
    async with aclosing(chunks):
        async for chunk in chunks:
            for text in reader.read(*chunk):
                yield text
    for text in reader.rest():
        yield text


def _reader(graph: object, input: Any, kwargs: dict[str, Any]) -> Reader:
    require_instance("graph", graph, Pregel, "a compiled graph")
    if fixed := kwargs.keys() & STREAM_OPTIONS.keys():
        raise TypeError(f"stream_reply sets {min(fixed)} itself. To choose it, use graph.stream().")
    return Reader(graph, input)
