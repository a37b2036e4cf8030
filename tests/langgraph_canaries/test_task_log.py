"""Notes rest on how LangGraph addresses a task, and on its ignoring writes of unknown tasks."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, interrupt

from agentpatterns._base.bounds import calls
from agentpatterns._base.outcome import outcome
from agentpatterns._core.builder.pattern import Pattern
from agentpatterns._core.builder.task_memo import recall, remember
from agentpatterns._langgraph.tasks import may_be_resumed, task_origin
from tests.support import parent, thread, user


def counter(pauses, **options):
    """Counts the times that its one node starts."""

    def count(ctx):
        starts = ((yield from recall("starts")) or 0) + 1
        yield from remember("starts", -1)
        yield from remember("starts", starts)
        yield from remember("other", "unrelated")
        yield from ctx.run()
        return outcome("ok", starts=(yield from recall("starts")))

    def pause(state):
        for _ in range(pauses):
            interrupt("go on?")

    pattern = Pattern("counter", **options)
    pattern.step("count", pause, count)
    return pattern.compile(bound=calls(0, "nothing"), supersteps=1)


def test_a_resumed_task_has_the_same_origin_and_knows_that_it_is_resumed():
    seen = []

    def pause(state, config):
        checkpoint, task = task_origin(config)
        seen.append((checkpoint, task, may_be_resumed(config)))
        interrupt("go on?")

    saver, config = InMemorySaver(), thread()
    graph = parent(outer=parent(inner=pause), checkpointer=saver)
    graph.invoke(user("hi"), config)
    graph.invoke(Command(resume=True), config)

    (checkpoint, task, resumed), (_, task_again, resumed_again) = seen
    assert (task_again, resumed, resumed_again) == (task, False, True)
    assert task in {write[0] for write in saver.get_tuple(checkpoint).pending_writes}


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("own_memory", [None, True])
def test_notes_survive_every_pause_and_end_with_the_task(run, durability, own_memory):
    graph = parent(a=counter(3, checkpointer=own_memory), checkpointer=InMemorySaver())
    config = thread()
    for _turn in range(2):
        run(graph, user("hi"), config, durability=durability)
        for _ in range(3):
            assert graph.get_state(config, subgraphs=True).next == ("a",)
            state = run(graph, Command(resume=True), config, durability=durability)
        assert state["outcomes"]["a"]["starts"] == 4


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_notes_are_in_the_database(tmp_path, durability):
    config = {"configurable": {"thread_id": 7}}
    for input in (user("hi"), Command(resume=True), Command(resume=True)):
        with SqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
            state = counter(2, checkpointer=saver).invoke(input, config, durability=durability)
    assert state["outcome"]["starts"] == 3


def test_a_task_that_was_never_paused_does_not_read():
    class CountingSaver(InMemorySaver):
        reads = 0

        def get_tuple(self, config):
            self.reads += not config["configurable"].get("checkpoint_ns")
            return super().get_tuple(config)

    saver = CountingSaver()
    counter(0, checkpointer=saver).invoke(user("hi"), thread())
    assert saver.reads == 1  # LangGraph's own


def test_nothing_is_kept_without_a_checkpointer(run):
    assert run(counter(0), user("hi"))["outcome"]["starts"] is None
