"""What lets a pattern leave out a superstep, a traced run and a thread."""

import copy
from concurrent.futures import ThreadPoolExecutor

from tests.support import parent, texts, thread, user


def test_a_task_runs_whatever_its_node_has_cached_as_node():
    class Instead:
        def invoke(self, input, config):
            [writer] = graph.nodes["a"].flat_writers
            writer._write(user("Instead"), config)

    graph = parent(a=lambda state: user("Usual"))
    vars(graph.nodes["a"])["node"] = Instead()
    assert texts(graph.invoke(user("Hi"))) == ["Hi", "Instead"]


def test_an_input_that_is_written_to_the_channels_can_start_a_node():
    graph = copy.copy(
        parent(a=lambda state, config: user(str(config["metadata"]["langgraph_step"])))
    )
    graph.input_channels = list(graph.channels)
    assert texts(graph.invoke({**user("Hi"), graph.nodes["a"].triggers[0]: None})) == ["Hi", "0"]


def test_a_loop_saves_through_the_executor_behind_its_submit(saver):
    class Pool(ThreadPoolExecutor):
        def submit(self, function, *args):
            submitted.append(args[0].__name__)
            return super().submit(function, *args)

    def change_executor(state, config):
        loop = config["configurable"]["__pregel_call"].keywords["schedule_task"].__self__
        saving = copy.copy(loop.submit.__self__)
        saving.executor, loop.submit = pool, saving.submit

    submitted = []
    with Pool() as pool:
        parent(a=change_executor, checkpointer=saver).invoke(user("Hi"), thread())
    assert submitted == ["put_writes", "_put_checkpoint_after_previous"]
