"""What a saver is told by a subgraph, and how the state methods find their saver."""

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.state import CompiledStateGraph

from tests.support import parent, thread, user


def test_a_subgraph_calls_the_saver_with_the_config_of_the_task_that_runs_it():
    class Saver(InMemorySaver):
        def put(self, config, checkpoint, metadata, versions):
            note(config, metadata["step"])
            return super().put(config, checkpoint, metadata, versions)

        def put_writes(self, config, writes, task_id, task_path=""):
            note(config, task_path.rpartition(", ")[2])
            super().put_writes(config, writes, task_id, task_path)

    def note(config, what):
        settings = config["configurable"]
        if namespace := settings["checkpoint_ns"]:
            calls.add((what, namespace == f"a:{settings['__pregel_task_id']}"))

    calls = set()
    parent(a=parent(b=lambda state: {}), checkpointer=Saver()).invoke(user("Hi"), thread())
    assert calls == {(what, True) for what in (-1, "__start__", 0, "b", 1)}


def test_every_state_method_asks_one_method_for_its_saver(saver, monkeypatch):
    def ask(graph, config):
        asked.append(graph)
        return saver

    asked, config = [], thread()
    graph = parent(a=lambda state: {}, checkpointer=saver)
    graph.invoke(user("Hi"), config)
    monkeypatch.setattr(CompiledStateGraph, "_state_checkpointer", ask)
    graph.get_state(config)
    list(graph.get_state_history(config))
    graph.update_state(config, {}, "a")
    assert len(asked) == 3
