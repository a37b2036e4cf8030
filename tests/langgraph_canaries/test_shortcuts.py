"""What lets a pattern leave out a superstep, a traced run and a thread."""

import copy
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from unittest.mock import Mock

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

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


def test_the_sqlite_saver_only_inserts_in_a_transaction_and_reads_nothing_back():
    with SqliteSaver.from_conn_string(":memory:") as saver:
        cursor, twin = Mock(spec=["execute", "executemany"]), copy.copy(saver)
        reading = saver.cursor
        twin.cursor = lambda transaction=True: nullcontext(cursor) if transaction else reading()
        parent(a=lambda state: user("Hello"), checkpointer=twin).invoke(user("Hi"), thread())
    assert {call.args[0].split()[0] for call in cursor.mock_calls} == {"INSERT"}


async def test_a_function_can_use_an_async_sqlite_connection_on_its_own_thread():
    async with AsyncSqliteSaver.from_conn_string(":memory:") as saver:
        graph, config = parent(a=lambda state: None, checkpointer=saver), thread()
        await graph.ainvoke(user("Hi"), config)
        read = await saver.conn._execute(SqliteSaver(saver.conn._conn).get_tuple, config)
        assert read == await saver.aget_tuple(config)
