import asyncio

import pytest


@pytest.fixture(params=["sync", "async"])
def collect(request):
    """`collect(stream, astream, *args)`: all that the first yields, and then the second."""

    async def gather(items):
        return [item async for item in items]

    def collected(stream, astream, *args, **kwargs):
        if request.param == "async":
            return asyncio.run(gather(astream(*args, **kwargs)))
        return list(stream(*args, **kwargs))

    return collected
