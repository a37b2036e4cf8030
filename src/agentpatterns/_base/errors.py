"""The library's run-time errors, and which exceptions an error option may handle."""

from langgraph.errors import GraphBubbleUp, is_invalid_resume

_FROM_STORAGE = "_agentpatterns_from_storage"


class AgentPatternsError(Exception):
    """Base of every error that the library raises while a graph runs.

    Wrong arguments are not among them: they raise `ValueError` or `TypeError` when the graph is
    built.
    """


class MisuseError(AgentPatternsError):
    """The program is wired wrongly. No error option handles it, as a fallback would hide it.

    The message names the fix, such as a missing `checkpointer=` or a key to add to `state_schema=`.
    """


class AsyncOnlyError(MisuseError, TypeError):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what} is async-only: run the graph with ainvoke() or astream().")


class UnknownKeyError(MisuseError, KeyError):
    __str__ = Exception.__str__  # KeyError would put the whole sentence in quotes


class MissingCheckpointerError(MisuseError):
    def __init__(self) -> None:
        super().__init__(
            "A step paused, but the run has no checkpointer and could never be resumed. "
            "Pass checkpointer= to the outermost graph, and a thread_id in the config."
        )


class MissingThreadError(MisuseError, ValueError):
    def __init__(self) -> None:
        super().__init__(
            "This graph has a checkpointer, so each call needs a thread: "
            'pass config={"configurable": {"thread_id": ...}}.'
        )


class InvalidInputError(AgentPatternsError, ValueError):
    """A run was given input that it cannot use, such as a `str` for a map's items.

    A server can answer it as a bad request.
    """


class MissingKeyError(MisuseError, InvalidInputError):
    """A pattern's parent graph lacks a key that the pattern reads, or that its result goes to."""


class InvalidStepResultError(MisuseError, TypeError):
    """A step returned something that is neither an update nor a reply."""


class ParentCommandError(MisuseError):
    def __init__(self, node: str) -> None:
        super().__init__(
            f"A graph in {node!r} sent a Command to its parent, which is a pattern and decides for "
            "itself what runs next. Return the update without graph=Command.PARENT, and to pass "
            "control on, use handoff_tool()."
        )


def can_handle(error: BaseException) -> bool:
    """Whether a retry, a fallback or an error report may take the place of `error`."""
    return (
        isinstance(error, Exception)
        and not isinstance(error, GraphBubbleUp | MisuseError | ThreadBusyError)
        and _FROM_STORAGE not in vars(error)
        and not is_invalid_resume(error)
    )


class ThreadBusyError(AgentPatternsError):
    """Another run or decision has the thread. Try again later.

    A run that waited for the thread in vain has written nothing. A run that lost the thread,
    because its process stood still while another was waiting, has stopped where it was.
    """


class InnerCancelledError(RuntimeError):
    """A function raised `CancelledError` though nobody had cancelled the run."""


def mark_as_storage_error(error: BaseException) -> None:
    """Note that the saver or the store raised `error`, so that it is not taken for a step's."""
    vars(error)[_FROM_STORAGE] = True
