"""Waiting for what has no event of its own. A limit here only ends a test that has failed."""

import signal
import sys
import threading
import time

from agentpatterns._langgraph.runs import is_abandoned
from agentpatterns.testing import ScriptedChatModel

PATIENCE = 30  # seconds


def wait_until(condition):
    """The first true value that `condition` gives."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"It had not happened after {PATIENCE} s."
        time.sleep(0.002)
    return value


def wait_until_the_caller_leaves():
    """In a task of a graph, wait until the run is cancelled or its stream is closed."""
    wait_until(is_abandoned)


class StallingModel(ScriptedChatModel):
    """Streams a reply up to its word "WAIT", and the rest only when the caller has left."""

    def _stream(self, *args, **kwargs):
        for chunk in super()._stream(*args, **kwargs):
            if "WAIT" in chunk.text:
                wait_until_the_caller_leaves()
            yield chunk


def press_ctrl_c():
    """Interrupt the main thread, and return once it has gone on to wait for something else.

    It is interrupted while it waits, because Python drops a signal that comes in a finalizer.
    """
    interrupted = wait_until(_lasting_wait)
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    wait_until(lambda: _lasting_wait() not in (None, interrupted))


def _lasting_wait():
    """The frame in which the main thread waits for others, if it stays there for a while."""
    main = threading.main_thread().ident
    frame = sys._current_frames()[main]
    time.sleep(0.1)
    is_waiting = frame.f_code.co_filename == threading.__file__
    return frame if is_waiting and frame is sys._current_frames()[main] else None
