"""A checkpoint that arrives after newer ones, on a saver that goes by arrival, as Valkey's does."""

from langgraph.checkpoint.memory import InMemorySaver

import agentpatterns as ap
from tests.support import texts, thread, user


class ByArrival(InMemorySaver):
    def __init__(self):
        super().__init__()
        self.arrivals = []

    def put(self, *args):
        self.arrivals.append(saved := super().put(*args))
        return saved

    def list(self, config, *, limit=None, **_):
        namespace = config["configurable"].get("checkpoint_ns", "")
        own = [at for at in self.arrivals if at["configurable"]["checkpoint_ns"] == namespace]
        return [InMemorySaver.get_tuple(self, at) for at in own[::-1][:limit]]

    def get_tuple(self, config):
        if config["configurable"].get("checkpoint_id"):
            return super().get_tuple(config)
        return next(iter(self.list(config, limit=1)), None)


def test_the_next_turn_begins_after_the_last_though_the_late_writer_has_died(run):
    saver, config = ByArrival(), thread()
    graph = ap.make_pipeline({"a": "Noted."}, checkpointer=saver)
    run(graph, user("One"), config)
    late = graph.get_state(config).config
    run(graph, user("Two"), config)
    saver.arrivals.append(late)
    assert texts(run(graph, user("Three"), config))[::2] == ["One", "Two", "Three"]
