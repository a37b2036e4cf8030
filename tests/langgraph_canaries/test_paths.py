"""`stream_reply` matches what a callback is told of a task to the paths in a stream."""

from langchain_core.callbacks import BaseCallbackHandler

from agentpatterns._langgraph.graphs import is_subgraph_node
from agentpatterns._langgraph.tasks import started_by, task_path
from tests.support import parent, user


def test_a_graphs_path_leads_to_the_task_that_started_it_and_to_its_node():
    tasks = set()

    class Tasks(BaseCallbackHandler):
        def on_chain_start(self, *_, metadata, **kwargs):
            tasks.add(task_path(metadata))

    inner = parent(leaf=lambda state: None)
    root = parent(node=inner, twice=lambda state: inner.invoke(state) and inner.invoke(state))

    paths = {path for path, _ in root.stream(user("Hi"), {"callbacks": [Tasks()]}, subgraphs=True)}

    assert len(paths) == 4
    assert len({started_by(path) for path in paths} & tasks) == 3
    nodes = {path[0].partition(":")[0] for path in paths if path and is_subgraph_node(root, path)}
    assert nodes == {"node"}
