"""How a run saves and ends, as its tasks find it."""

import threading
import time
from contextlib import nullcontext

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState
from langgraph.types import Command, interrupt

from agentpatterns._base.flow import run_sync
from agentpatterns._langgraph.levels import enclosing_levels
from agentpatterns._langgraph.records import TaskLog
from agentpatterns._langgraph.runs import (
    RootRun,
    checkpoints_saved,
    found_write_to,
    is_abandoned,
    is_only_task,
    raise_hidden_errors,
    runs_alone,
    save_writes_as,
    tells_of_pause,
)
from tests.support import parent, thread, user


def test_a_task_hears_that_the_stream_was_closed_while_langgraph_waits_for_it():
    def work(state, writer):
        assert not is_abandoned()
        writer("begun")
        give_up_at = time.monotonic() + 20
        while not is_abandoned() and time.monotonic() < give_up_at:
            time.sleep(0.001)
        heard.append(is_abandoned())

    heard = []
    stream = parent(a=parent(b=work)).stream(user("Hi"), stream_mode="custom", subgraphs=True)
    next(stream)
    stream.close()
    assert heard == [True]


def test_a_task_can_wait_for_the_checkpoints_that_lead_to_it(run):
    class Slow(InMemorySaver):
        def put(self, *args):
            may_save.wait(0.05)
            return super().put(*args)

    def work(state, config):
        run_sync(checkpoints_saved())
        wanted = config["configurable"]["checkpoint_map"]
        saved.append([id in saver.storage["1"][namespace] for namespace, id in wanted.items()])

    saver, may_save, saved = Slow(), threading.Event(), []
    run(
        parent(a=parent(b=work), checkpointer=saver),
        user("Hi"),
        {"configurable": {"thread_id": "1"}},
    )
    assert saved == [[True, True]]


def test_a_task_knows_how_the_root_began_and_hears_how_it_came_to_rest(run):
    def work(state):
        root = RootRun()
        metadata = enclosing_levels()[0].loaded_metadata
        began.append((root.is_resumed, root.messages[0].text, metadata and metadata["mark"]))
        started_from.append(root.started_from)
        root.on_rest(rests.append)
        interrupt("Go on?")

    began, started_from, rests, config = [], [], [], {**thread(), "metadata": {"mark": 7}}
    graph = parent(MessagesState, a=parent(MessagesState, b=work), checkpointer=InMemorySaver())
    run(graph, user("Hi"), config)
    run(graph, Command(resume="Yes"), config)
    assert began == [(False, "Hi", None), (True, "Hi", 7)]
    assert rests == [started_from[1], None]


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("mode", ["values", "updates", ["values"]])
def test_a_pause_shows_in_the_last_chunk_only(mode, version):
    graph = parent(a=lambda state: interrupt("Go on?"), checkpointer=InMemorySaver())
    *earlier, last = graph.stream(user("Hi"), thread(), stream_mode=mode, version=version)
    assert (any(map(tells_of_pause, earlier)), tells_of_pause(last)) == (False, True)


@pytest.mark.parametrize("pauses", [True, False])
def test_a_write_of_no_task_is_applied_only_if_the_superstep_is_cut_short(run, saver, pauses):
    def work(state):
        RootRun().write_if_cut_short("messages", [("ai", "Cut short.")])
        if pauses:
            interrupt("Go on?")

    graph, config = parent(MessagesState, checkpointer=saver, work=work), thread()
    run(graph, user("Hi"), config)
    assert len(graph.get_state(config).values["messages"]) == 1 + pauses
    assert len(run(graph, user("Again"), config)["messages"]) == 2 + pauses


def test_a_task_knows_whether_it_has_siblings_and_whether_it_follows_an_update(saver):
    def work(state):
        seen.append((runs_alone(), RootRun().follows_update))

    seen, config = [], thread()
    parent(a=parent(work=work), b=lambda state: None).invoke(user("Hi"))
    graph = parent(checkpointer=saver, work=work)
    graph.invoke(None, graph.update_state(config, user("Hi"), as_node="__start__"))
    assert seen == [(False, False), (True, True)]


def test_a_task_can_change_what_the_saver_gets_of_its_writes(run, saver):
    def work(state, config):
        save_writes_as(lambda channel, write: [("ai", "Saved.")], config)
        return {"messages": [("ai", "Written.")]}

    graph, config = parent(MessagesState, checkpointer=saver, work=work), thread()
    assert run(graph, user("Hi"), config)["messages"][-1].text == "Written."
    assert "Saved." in str([saved.pending_writes for saved in saver.list(config)])


@pytest.mark.parametrize("is_asked", [False, True])
def test_a_failed_write_of_a_subgraphs_pause_is_raised_only_if_a_task_asks(run, is_asked):
    class Full(InMemorySaver):
        def put_writes(self, config, writes, *args, **kwargs):
            if writes[0][0] == "__interrupt__" and config["configurable"]["checkpoint_ns"]:
                raise ConnectionError

    def work(state, config):
        if is_asked:
            raise_hidden_errors(config)
        interrupt("Go on?")

    with pytest.raises(ConnectionError) if is_asked else nullcontext():
        run(parent(a=parent(b=work), checkpointer=Full()), user("Hi"), thread())


def test_a_task_knows_the_writes_that_its_graph_found_and_whether_it_has_siblings(run, saver):
    def work(state, config):
        seen.append((found_write_to("note"), is_only_task()))
        run_sync(TaskLog(config).append("note", 1))
        interrupt("Go on?")

    seen, config = [], thread()
    graph = parent(a=parent(b=work), c=lambda state: None, checkpointer=saver)
    run(graph, user("Hi"), config)
    run(graph, Command(resume="Yes"), config)
    assert seen == [(False, True), (True, True)]


def test_a_keys_version_changes_only_when_it_is_written(run, saver):
    def work(state):
        root = RootRun()
        seen.append((root.version("messages"), run_sync(root.versions_at_start(saver))))

    seen, config = [], thread()
    graph = parent(MessagesState, checkpointer=saver, work=work)
    for input in (user("Hi"), {}, user("Again")):
        run(graph, input, config)
    (first, _), (second, _), (third, before_third) = seen
    assert first == second == before_third["messages"] != third
