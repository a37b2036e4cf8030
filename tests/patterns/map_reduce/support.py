import asyncio
import threading
from collections import Counter

from agentpatterns import make_map_reduce

# A few items are sent straight to the mapper's node, some in one chunk, and many in two.
FEW, SOME, MANY = 12, 40, 270


def double(number):
    return 2 * number


def numbers(count):
    return {"items": list(range(count))}


def streamed(run, graph, input, config=None, **kwargs):
    async def collect():
        return [chunk async for chunk in graph.astream(input, config, **kwargs)]

    return asyncio.run(collect()) if run.is_async else list(graph.stream(input, config, **kwargs))


def mapped(run, mapper, items, reducer=None, **options):
    return run(make_map_reduce(mapper, reducer, **options), {"items": items})


class Service:
    """A mapper that returns its item, unless it is down for that one."""

    def __init__(self, down_for=()):
        self.down_for, self.calls = down_for, Counter()

    def __call__(self, item):
        self.calls[item] += 1
        if item in self.down_for:
            raise ConnectionError(item)
        return item


class Crowd:
    """A mapper that returns only when `size` calls are in it at once, and records the peak."""

    def __init__(self, size):
        self.size, self.inside, self.peak = size, 0, 0
        self._lock = threading.Lock()
        self._threads = threading.Barrier(size)
        self._coroutines = asyncio.Barrier(size)

    def _step(self, by):
        with self._lock:
            self.inside += by
            self.peak = max(self.peak, self.inside)

    def block(self, item):
        self._step(1)
        self._threads.wait(timeout=20)
        self._step(-1)
        return item

    async def wait(self, item):
        self._step(1)
        await asyncio.wait_for(self._coroutines.wait(), 20)
        await asyncio.sleep(0.001)
        self._step(-1)
        return item
