"""Processes that share a database, and that a test may kill or freeze."""

import multiprocessing
import os
import signal
import subprocess
import traceback

from agentpatterns._core.turns import lease
from tests.integration.backends import Connection

PATIENCE = 100  # seconds for a call to return
LEASE_TIMES = ("_BEAT", "_TRUSTED", "_WATCHED", "_STAMPED", "_IDLE", "_LONGEST_PAUSE")

# Each is forked from one process that has done the imports, so a new one costs very little.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload([__name__, "langchain.agents", "tests.integration.history.shop"])


class Died(Exception):
    """The process ended before its call returned."""


class Failed(Exception):
    """The call raised. `kind` is the name of the error's class."""

    def __init__(self, kind, details):
        super().__init__(details)
        self.kind = kind


class Worker:
    """Runs `function(connection, *args)`, one call at a time. A dead one is replaced when needed.

    Its leases last `lease_scale` times as long as real ones, so that a kill costs little time.
    """

    def __init__(self, backend, url, *, lease_scale=0.1, **saver_options):
        self._settings = (backend, url, lease_scale, saver_options)
        self._process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def call(self, function, *args):
        self.start(function, *args)
        return self.result()

    def start(self, function, *args):
        if self._process is None:
            self._pipe, theirs = _processes.Pipe()
            self._process = _processes.Process(target=_serve, args=(theirs, *self._settings))
            self._process.start()
            theirs.close()
        self._pipe.send((function, args))

    def result(self):
        if not self._pipe.poll(PATIENCE):
            raise TimeoutError(f"The call had not returned after {PATIENCE} s.")
        try:
            value, failure = self._pipe.recv()
        except (EOFError, ConnectionResetError):
            self.kill()
            raise Died from None
        if failure:
            raise Failed(*failure)
        return value

    def wait_until_frozen(self):
        status = ["ps", "-o", "state=", "-p", str(self._process.pid)]
        while not subprocess.check_output(status).startswith(b"T"):
            assert not self._pipe.poll(0.1), self.result()

    def thaw(self):
        os.kill(self._process.pid, signal.SIGCONT)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None


def die():
    """`kill -9`, for the process that calls it."""
    os.kill(os.getpid(), signal.SIGKILL)


def freeze():
    """Stop the process that calls it, until it is thawed."""
    signal.raise_signal(signal.SIGSTOP)


def lease_times(scale):
    return {name: getattr(lease, name) * scale for name in LEASE_TIMES}


def _serve(pipe, backend, url, lease_scale, saver_options):
    for name, seconds in lease_times(lease_scale).items():
        setattr(lease, name, seconds)
    with Connection(backend, url, **saver_options) as connection:
        while True:
            function, args = pipe.recv()
            try:
                pipe.send((function(connection, *args), None))
            except Exception as error:
                pipe.send((None, (type(error).__name__, traceback.format_exc(limit=-12))))
