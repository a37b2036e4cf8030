"""Plays a generated history on several processes at once, and checks each of its threads.

The seed fixes the operations and their faults. How the processes interleave is up to the machine.
"""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count
from queue import SimpleQueue

from tests.integration.backends import Connection
from tests.integration.history import shop
from tests.integration.history.checks import ENDS_AFTER, USUAL_ENDS, ThreadHistory
from tests.integration.history.operations import Operation, generate
from tests.integration.workers import Died, Failed, Worker

ROUND = 60  # operations, after which the threads are checked and new ones begin


class History(ExitStack):
    """`database` is "postgres", "valkey" or "sqlite". Its sync and async savers share the work."""

    def __init__(self, database, url, folder, *, lease_scale=0.1):
        super().__init__()
        self.ends = Counter()
        self._diary = folder / "diary.jsonl"
        self._closing_numbers = count(-1, -1)
        with Connection(database, url) as connection:
            connection.set_up()
        self._idle = SimpleQueue()
        for backend in (database, f"async {database}", f"async {database}"):
            self._idle.put(self.enter_context(Worker(backend, url, lease_scale=lease_scale)))
        self._pool = self.enter_context(ThreadPoolExecutor(self._idle.qsize()))

    def rounds(self, seed, length):
        """Play `length` operations. After each round, report the threads that are wrong."""
        for first in range(0, length, ROUND):
            self._diary.write_text("")
            operations = list(generate(seed, range(first, min(first + ROUND, length))))
            ends = dict(zip(operations, self._pool.map(self._perform, operations), strict=True))
            self.ends.update(ends.values())
            threads = sorted({operation.thread for operation in operations})
            own_ends = [{o: end for o, end in ends.items() if o.thread == t} for t in threads]
            yield list(filter(None, self._pool.map(self._check, threads, own_ends)))

    def _call(self, function, *args):
        worker = self._idle.get()
        try:
            return worker.call(function, self._diary, *args)
        finally:
            self._idle.put(worker)

    def _perform(self, operation):
        try:
            return self._call(shop.perform, operation)
        except Died:
            return "killed"
        except Failed as error:
            if "was taken over" in str(error):  # a busy machine held it up for a whole lease
                return "overtaken"
            is_known = error.kind in {*USUAL_ENDS, *ENDS_AFTER.values()}
            return error.kind if is_known and "still busy" not in str(error) else str(error)

    def _close(self, thread):
        """Send a message, approve all that is still listed, and send a last one."""

        def perform(action):
            operation = Operation(next(self._closing_numbers), thread, action)
            ends[operation] = self._perform(operation)
            return ends[operation]

        ends = {}
        perform("chat")
        for _ in range(ROUND):
            if perform("approve") == "nothing to do":
                break
        else:
            ends[next(reversed(ends))] = "a request that cannot be closed"
        perform("chat")
        return ends

    def _check(self, thread, ends):
        ends = {**ends, **self._close(thread)}
        numbers = {operation.number for operation in ends}
        lines = map(json.loads, self._diary.read_text().split("\n")[:-1])
        diary = [line for line in lines if line["operation"] in numbers]
        history = ThreadHistory(ends, diary, *self._call(shop.contents, thread))
        if problems := list(history.problems()):
            played = [f"{operation}: {end}" for operation, end in ends.items()]
            return "\n".join([*problems, "", *played, "", *map(str, diary)])
        return None
