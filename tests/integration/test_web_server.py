"""A Starlette server that streams replies, and a client that hangs up in the middle of one."""

import asyncio
import socket
from contextlib import asynccontextmanager

import httpx
import pytest
import uvicorn
from langchain_core.tools import tool
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

import agentpatterns as ap
from agentpatterns.testing import tool_call
from tests.core.turns.kit import Shop
from tests.integration.backends import BACKENDS, Connection
from tests.integration.checkout import THREAD, said
from tests.integration.servers import HOST

pytestmark = pytest.mark.usefixtures("lasting_leases")  # so the run has to free its thread


@asynccontextmanager
async def client_of(graph):
    async def chat(request):
        input = {"messages": (await request.body()).decode()}
        return StreamingResponse(ap.astream_reply(graph, input, THREAD))

    app = Starlette(routes=[Route("/", chat, methods=["POST"])])
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server((HOST, 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        url = f"http://{HOST}:{listener.getsockname()[1]}"
        try:
            async with httpx.AsyncClient(base_url=url, timeout=60, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            await serving


@pytest.mark.parametrize("kind", ["agent", "foreign_agent"])
@pytest.mark.parametrize("name", [name for name in BACKENDS if BACKENDS[name].is_async])
def test_a_client_that_hangs_up_stops_the_turn_and_loses_none_of_it(request, name, kind):
    @tool
    async def pack() -> str:
        """Pack the order."""
        is_packing.set()
        await asyncio.Future()

    async def hang_up_and_come_back():
        async with client_of(graph) as client:
            async with client.stream("POST", "/", content="Buy"):
                await is_packing.wait()
            answer = await client.post("/", content="Well?")
        return answer.text, said((await graph.aget_state(THREAD)).values)

    database = request.getfixturevalue(BACKENDS[name].database)
    database.empty()
    shop, is_packing = Shop(tool_call("pack")), asyncio.Event()
    with Connection(name, database.url) as connection:
        connection.set_up()
        graph = ap.make_pipeline({"a": getattr(shop, kind)(pack)}, checkpointer=connection.saver)
        answer, texts = connection.wait(hang_up_and_come_back())
    assert (answer, len(shop.keys), len(shop.model.requests)) == ("Done.", 1, 3)
    assert (texts.count("charged"), sum("may have run" in text for text in texts)) == (1, 1)
