"""On SQLite, saves share commits and trips. Whatever could take long finds them on the disk."""

import sqlite3
from contextlib import closing
from itertools import count
from unittest.mock import patch

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langgraph._internal import _serde
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import MessagesState
from langgraph.types import Command, interrupt
from pydantic import BaseModel

import agentpatterns as ap
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.core.turns.kit import PLACES, Shop
from tests.support import parent, reply, texts, thread, user


class Order(MessagesState):
    items: list
    client: object


class Loaf(BaseModel):
    grams: int


class Connection(sqlite3.Connection):
    """Counts the commits that had something to commit, and raises `error` for one of them."""

    commits, fails_at, error = 0, None, sqlite3.OperationalError("disk is full")

    def commit(self):
        if self.in_transaction:
            self.commits += 1
            if self.commits == self.fails_at:
                self.rollback()
                raise self.error
        super().commit()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "threads.db"


@pytest.fixture
def saver(path, lasting_leases):
    with closing(sqlite3.connect(path, check_same_thread=False, factory=Connection)) as connection:
        yield SqliteSaver(connection)


def placed(shop, place, saver):
    if place == "alone":
        return shop.agent(checkpointer=saver)
    return PLACES[place](shop.agent(), checkpointer=saver)


def looking(rounds, saver):
    def look(page: int) -> str:
        """Look at a page."""
        return f"Page {page}"

    replies = [*(tool_call("look", page=n) for n in range(rounds)), "Done."]
    return ap.make_tool_agent_subgraph(ScriptedChatModel(replies), [look], checkpointer=saver)


def test_a_round_of_a_tool_loop_commits_twice(saver):
    def commits(rounds):
        before = saver.conn.commits
        looking(rounds, saver).invoke(user("Look"), thread())
        return saver.conn.commits - before

    commits(1)  # which also tries the saver's lock
    assert commits(6) - commits(1) == 2 * 5


@pytest.mark.parametrize("place", ["alone", *PLACES])
def test_after_a_crash_at_any_call_a_resume_repeats_nothing_that_had_finished(place, saver, path):
    class Copying(BaseCallbackHandler):
        raise_error = ignore_chain = True

        def on_chat_model_start(self, *_, **__):
            copy = sqlite3.connect(":memory:", check_same_thread=False)
            copies.append((copy, *shop.keys))
            with closing(sqlite3.connect(path)) as other:  # which sees only what is committed
                other.backup(copy)

        on_tool_start = on_chat_model_start

    shop, copies, config = Shop(), [], thread()
    placed(shop, place, saver).invoke(user("Buy"), {**config, "callbacks": [Copying()]})
    _, (in_the_tool,), (after_the_tool, key) = copies
    config["configurable"]["lock_thread"] = False
    for copy, keys in [(in_the_tool, [key]), (after_the_tool, [])]:
        with closing(copy):
            shop = Shop()
            assert reply(placed(shop, place, SqliteSaver(copy)).invoke(None, config)) == "Done."
        assert shop.keys == keys
    copies[0][0].close()


def test_a_reader_of_a_stream_finds_each_step_saved(saver):
    graph, config = ap.make_pipeline({"a": "One", "b": "Two"}, checkpointer=saver), thread()
    for state in graph.stream(user("Hi"), config, stream_mode="values"):
        if len(state["messages"]) > 1:
            assert texts(graph.get_state(config).values) == texts(state)


@pytest.mark.parametrize("nth", range(1, 7))
@pytest.mark.parametrize("error", [sqlite3.OperationalError("disk is full"), KeyboardInterrupt()])
def test_a_commit_that_fails_ends_the_turn_and_charges_once(saver, nth, error):
    shop, config = Shop(), thread()
    graph = ap.with_recovery(shop.agent(), on_error="Sorry.", checkpointer=saver)
    ap.make_pipeline({"greet": "Hello."}, checkpointer=saver).invoke(user("Hi"), thread())
    saver.conn.fails_at, saver.conn.error = saver.conn.commits + 3 + nth, error
    with pytest.raises(type(error)):
        graph.invoke(user("Buy"), config)
    assert not saver.conn.in_transaction
    assert reply(graph.invoke(None, config)) == "Done."
    assert list(shop.charges.values()) == [50]


@pytest.mark.parametrize("is_map", [False, True])
def test_no_step_starts_after_a_save_has_failed(saver, is_map):
    ran = []
    send = ap.make_map_reduce(ran.append, len) if is_map else lambda state: ran.append(1)
    steps = {"prepare": lambda state: {"items": [1], "client": object()}, "send": send}
    graph = ap.make_pipeline(steps, state_schema=Order, checkpointer=saver)
    with pytest.raises(TypeError, match="serializable"):
        graph.invoke(user("Send"), thread())
    assert ran == []


def test_a_disk_with_no_room_for_the_checkpoint_still_keeps_the_result(saver):
    def pay() -> str:
        """Pay."""
        [(pages,)] = saver.conn.execute("PRAGMA page_count")
        saver.conn.execute(f"PRAGMA max_page_count = {pages + 10}")
        return "paid"

    model, config = ScriptedChatModel([tool_call("pay"), "Done."]), thread()
    agent = ap.make_tool_agent_subgraph(model, [pay], checkpointer=saver)
    with pytest.raises(sqlite3.OperationalError, match="full"):
        agent.invoke(user("Pay. " * 100_000), config)
    saver.conn.execute("PRAGMA max_page_count = 1000000")
    assert "paid" in texts(agent.invoke(user("Well?"), config))


@pytest.mark.parametrize("nth", range(1, 10))
def test_ctrl_c_while_a_save_is_encoded_ends_the_turn(path, nth):
    class Interrupting(JsonPlusSerializer):
        def dumps_typed(self, value):
            if shop.charges and next(dumps) == nth:
                raise KeyboardInterrupt
            return super().dumps_typed(value)

    shop, dumps, config = Shop(), count(1), thread()
    with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
        agent = shop.agent(checkpointer=SqliteSaver(connection, serde=Interrupting()))
        with pytest.raises(KeyboardInterrupt):
            agent.invoke(user("Buy"), config)
        assert reply(agent.invoke(None, config)) == "Done."
    assert len(shop.keys) == 1


def test_a_save_that_is_interrupted_every_time_is_tried_twice(path):
    class Interrupting(JsonPlusSerializer):
        def dumps_typed(self, value):
            if isinstance(value, dict) and "messages" in value.get("channel_values", ()):
                tries.append(value["id"])
                raise KeyboardInterrupt
            return super().dumps_typed(value)

    with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
        shop, tries = Shop(), []
        agent = shop.agent(checkpointer=SqliteSaver(connection, serde=Interrupting()))
        with pytest.raises(KeyboardInterrupt):
            agent.invoke(user("Buy"), thread())
    assert (len(tries), shop.keys) == (2, [])


def test_a_handler_that_listens_to_nodes_finds_the_step_before_saved(saver):
    class Reading(BaseCallbackHandler):
        def on_chain_start(self, *_, name, **__):
            if name == "b":
                seen.extend(texts(graph.get_state(config).values))

    config, seen = thread(), []
    graph = ap.make_pipeline({"a": "One", "b": "Two"}, checkpointer=saver)
    graph.invoke(user("Hi"), {**config, "callbacks": [Reading()]})
    assert seen == ["Hi", "One"]


def test_the_tables_are_set_up_once(saver):
    statements = []
    looking(1, saver).invoke(user("Look"), thread())
    saver.conn.set_trace_callback(statements.append)
    looking(1, saver).invoke(user("Look"), thread())
    assert {sql.split()[0] for sql in statements} == {"BEGIN", "COMMIT", "INSERT", "SELECT"}


async def test_the_tables_of_an_async_saver_are_set_up_once(path):
    async with AsyncSqliteSaver.from_conn_string(str(path)) as saver:
        await looking(1, saver).ainvoke(user("Look"), thread())
        assert saver.is_setup


async def test_an_async_turn_stores_what_a_sync_saver_reads(path):
    config = thread()
    async with AsyncSqliteSaver.from_conn_string(str(path)) as saver:
        state = await looking(2, saver).ainvoke(user("Look"), config)
    with SqliteSaver.from_conn_string(str(path)) as saver:
        assert looking(0, saver).get_state(config).values["messages"] == state["messages"]


async def test_a_strict_async_saver_reads_a_class_that_only_a_nested_graph_declares(
    path, monkeypatch
):
    class Kitchen(MessagesState):
        loaf: Loaf

    def ask(state):
        return user(f"{interrupt('Sure?')} {state['loaf']!r}")

    async def order(state):
        return texts(await kitchen.ainvoke({**state, "loaf": Loaf(grams=500)}))[-1]

    monkeypatch.setattr(_serde, "STRICT_MSGPACK_ENABLED", True)
    kitchen = parent(Kitchen, ask=ask)
    async with AsyncSqliteSaver.from_conn_string(str(path)) as saver:
        saver.serde, config = JsonPlusSerializer(allowed_msgpack_modules=None), thread()
        graph = ap.with_recovery(order, checkpointer=saver)
        await graph.ainvoke(user("Bake"), config)
        assert reply(await graph.ainvoke(Command(resume="Yes"), config)) == "Yes Loaf(grams=500)"


@pytest.mark.parametrize("name", ["aget_tuple", "aput", "aput_writes"])
async def test_a_method_that_the_user_has_wrapped_is_still_called(path, name):
    async with AsyncSqliteSaver.from_conn_string(str(path)) as saver:
        with (
            patch.object(AsyncSqliteSaver, name, side_effect=OSError("refused"), autospec=True),
            pytest.raises(OSError, match="refused"),
        ):
            await looking(1, saver).ainvoke(user("Look"), thread())
