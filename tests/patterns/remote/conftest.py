"""A `RemoteGraph` whose client runs a local graph, and sends everything through JSON."""

import contextvars
import dataclasses
import json
from types import SimpleNamespace

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.pregel.remote import RemoteGraph
from langgraph.types import Command
from langgraph_sdk.schema import StreamPart

from tests.patterns.remote import graphs


def as_json(value):
    def fields(value):
        return dataclasses.asdict(value) if dataclasses.is_dataclass(value) else value.model_dump()

    return json.loads(json.dumps(value, default=fields))


class StubServer:
    def __init__(self, graph):
        self.graph = graph.copy({"checkpointer": InMemorySaver()})
        self.runs = []

    def stream(self, thread_id, input, command, config, context, stream_mode, **options):
        self.runs.append({"thread_id": thread_id, "metadata": options.get("metadata")})
        yield StreamPart("metadata", {"run_id": str(len(self.runs))})
        context = as_json(context) or {}
        assert not (context and config["configurable"]), "a server refuses both"
        settings = {**as_json(config["configurable"]), **context, "thread_id": thread_id}
        chunks = self.graph.stream(
            Command(resume=as_json(command["resume"])) if command else as_json(input),
            {"configurable": settings},
            context={"shop": settings["shop"]} if "shop" in settings else {},
            stream_mode=stream_mode,
            subgraphs=True,
        )
        try:
            # The run has a context of its own, as it would in another process.
            for path, mode, data in contextvars.Context().run(list, chunks):
                if options["stream_subgraphs"] or not path:
                    yield StreamPart("|".join([mode, *path]), as_json(data))
        except Exception as error:
            yield StreamPart("error", {"error": type(error).__name__, "message": str(error)})

    def get(self, thread_id, run_id):
        return {"status": "success"}

    def list(self, thread_id):
        return [run for run in self.runs if run["thread_id"] == thread_id]


class AsyncStub:
    def __init__(self, server):
        self.server = server

    async def stream(self, **request):
        for part in self.server.stream(**request):
            yield part

    async def get(self, *ids):
        return self.server.get(*ids)

    async def list(self, thread_id):
        return self.server.list(thread_id)


@pytest.fixture
def remote():
    """`remote(name)` is the graph of that name in graphs.py."""

    def connect(name):
        server = StubServer(getattr(graphs, name))
        return RemoteGraph(
            name,
            client=SimpleNamespace(runs=AsyncStub(server)),
            sync_client=SimpleNamespace(runs=server),
        )

    return connect
