"""The ordinary tests that use a saver or a store, run again on real databases."""

import asyncio
import inspect
import re

import pytest
from langgraph.types import Command, interrupt

from tests.approval import kit, test_both_modes, test_filing, test_pausing
from tests.approval.test_pausing import root  # noqa: F401
from tests.budget import test_lasting
from tests.budget.conftest import blocker  # noqa: F401
from tests.contract import test_any_factory, test_any_step
from tests.contract.factories import WORK, answer
from tests.core.turns import kit as turns_kit
from tests.core.turns import test_finished_work, test_idempotency, test_one_at_a_time
from tests.core.turns.test_idempotency import agent  # noqa: F401
from tests.langgraph_canaries import test_task_log
from tests.patterns.map_reduce import test_resuming
from tests.patterns.tool_agent import test_durability, test_interrupt_on
from tests.support import Runner, thread, user

USES_STORAGE = re.compile(r"\b(saver|store|InMemorySaver\(\)|saved\(\)|Chat\(|Thread\()")
BRINGS_ITS_OWN = re.compile(r"Sqlite|sqlite_store|tmp_path|in_memory|\(InMemory(Saver|Store)\):")


@pytest.fixture
def run(connection, monkeypatch):
    monkeypatch.setattr(asyncio, "run", connection.wait)
    if connection.name == "async valkey":  # test_processes.py runs on it as it is
        connection.add_sync_methods()
    return Runner(connection.is_async)


@pytest.fixture
def saver(connection):
    return connection.saver


@pytest.fixture
def store(connection):
    return connection.store


def again(module, *, every_test=False, only=""):
    """A module's tests as a class. Where they ask for in-memory storage, they get the database.

    `only` is a regular expression that a test's name must match.
    """

    def qualifies(test):
        if inspect.iscoroutinefunction(test):  # its event loop is not the connection's
            return False
        source = inspect.getsource(test)
        return (every_test or USES_STORAGE.search(source)) and not BRINGS_ITS_OWN.search(source)

    @pytest.fixture(autouse=True)
    def swap_storage(self, monkeypatch, saver, store):
        for owner in (module, kit, turns_kit):
            monkeypatch.setattr(owner, "InMemorySaver", lambda: saver, raising=False)
            monkeypatch.setattr(owner, "InMemoryStore", lambda: store, raising=False)

    tests = {
        name: staticmethod(test)
        for name, test in vars(module).items()
        if name.startswith("test_") and re.search(only, name) and qualifies(test)
    }
    marks = getattr(module, "pytestmark", [])
    return type("Suite", (), {**tests, "swap_storage": swap_storage, "pytestmark": marks})


TestAnyFactory = again(test_any_factory)
TestAnyStep = again(test_any_step)
TestApprovalsInBothModes = again(test_both_modes)
TestFiledApprovals = again(test_filing)
TestPausedApprovals = again(test_pausing)
TestIdempotencyKeys = again(test_idempotency)
TestFinishedWork = again(
    test_finished_work, only="on_error|one_after_another|never_reported|later_step|fork|redaction"
)
TestOneTurnAtATime = again(test_one_at_a_time, only="sent_at_once|inside_the")
TestBudgets = again(test_lasting)
TestTaskLog = again(test_task_log)
TestMap = again(test_resuming)
TestTranscript = again(test_durability)
TestToolReview = again(test_interrupt_on, every_test=True)


def test_text_that_a_json_column_refuses_is_stored_all_the_same(run, saver, store):
    text = "a\0b"
    # The wrapped graph puts it in a `str` key of its own, which PostgreSQL's saver does refuse.
    for case in (case for name, case in WORK.items() if name != "wrapper"):
        graph, config = (
            case.build(lambda: interrupt(text), checkpointer=saver, store=store),
            thread(),
        )
        run(graph, user(text, items=[text]), config)
        assert answer(run(graph, Command(resume=text), config)) == text
