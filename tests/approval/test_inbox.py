"""`list_approvals`, `delete_thread`, and what requests cost and leave behind."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.sqlite import SqliteStore

import agentpatterns as ap
from agentpatterns import Route
from agentpatterns.testing import ScriptedChatModel
from tests.approval.kit import MODES, REJECT, Chat, Shop, Till, saved
from tests.compatibility import archive
from tests.compatibility.record import open_chat, scenarios_of, stored_file
from tests.support import parent


def desk(**options):
    routes = {mode: Route(Till().gate(mode, expires_after=60), when=mode) for mode in MODES}
    return ap.make_router(None, routes, fallback="Hi.", **{**saved(), **options})


def chat_on(graph, thread_id):
    return Chat(graph, config={"configurable": {"thread_id": thread_id}})


def listed(graph, run, **options):
    if run.is_async:
        return asyncio.run(ap.alist_approvals(graph, **options))
    return ap.list_approvals(graph, **options)


class CountingSaver(InMemorySaver):
    """Notes the thread, the namespace and the number of writes of all that is read."""

    def __init__(self):
        super().__init__()
        self.reads = []

    def get_tuple(self, config):
        found, where = super().get_tuple(config), config["configurable"]
        size = len(found.pending_writes) if found else 0
        self.reads.append((where["thread_id"], where.get("checkpoint_ns", ""), size))
        return found


def test_pages_have_every_threads_requests_oldest_first(run, monkeypatch):
    began = round(time.time())
    with SqliteStore.from_conn_string(":memory:") as store:
        graph = desk(store=store)
        chats = [chat_on(graph, f"{9 - number}.a@b") for number in range(5)]
        for number, chat in enumerate(chats):
            monkeypatch.setattr(time, "time", lambda now=began + number: now)
            chat.ask(number, MODES[number % 2])
        first = listed(graph, run, limit=2)
        assert first == [chats[0].request, chats[1].request]
        chats[1].resolve(), chats[2].resolve(REJECT)
        assert listed(graph, run, after=first[-1]) == [chats[3].request, chats[4].request]
    times = map(datetime.fromisoformat, (first[0].expires_at, first[0].created_at))
    assert (first[0].thread_id, (next(times) - next(times)).total_seconds()) == ("9.a@b", 60)


def test_a_page_reads_only_its_own_threads_and_pays_for_an_expired_request_once(monkeypatch):
    graph = desk(checkpointer=(saver := CountingSaver()))
    for mode in MODES:
        chat_on(graph, mode).ask(text=mode)
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    for thread_id in "abc":
        chat_on(graph, thread_id).ask(text="pending")
    assert [request.thread_id for request in ap.list_approvals(graph, limit=1)] == ["a"]
    saver.reads.clear()
    ap.list_approvals(graph, limit=2)
    assert {thread_id for thread_id, _, _ in saver.reads} == {"a", "b"}


def test_a_request_costs_the_same_however_many_the_thread_has_had():
    chat = Chat(desk(checkpointer=(saver := CountingSaver())))
    for _ in range(40):
        saver.reads.clear()
        chat.ask(text="pending"), chat.resolve(REJECT)
        assert max(size for _, _, size in saver.reads) <= 17


def test_a_turn_without_a_request_reads_none():
    chat = Chat(desk(checkpointer=(saver := CountingSaver())))
    chat.config["configurable"]["lock_thread"] = False
    chat.ask(text="interrupt"), chat.ask(text="Never mind")
    saver.reads.clear()
    chat.ask(text="Hello")
    assert {namespace for _, namespace, _ in saver.reads} == {
        "",
        "agentpatterns-lease",
        "agentpatterns-work",
    }


@pytest.mark.parametrize("mode", MODES)
def test_no_request_is_lost_when_many_are_made_at_once(mode):
    gates = {f"g{n}": Till().gate(mode) for n in range(40)}
    chat = Chat(parent(Shop, **gates, **saved()))
    chat.config["max_concurrency"] = 40
    chat.ask()
    assert len(chat.requests) == len(ap.list_approvals(chat.graph)) == 40


def test_a_graph_leaves_the_requests_of_another_checkpointer_in_a_shared_store():
    one = desk()
    chat_on(one, "1").ask(text="interrupt")
    assert ap.list_approvals(desk(store=one.store)) == []
    assert len(ap.list_approvals(one)) == 1


@pytest.mark.parametrize("mode", MODES)
def test_the_store_has_only_ids_and_times(mode):
    chat = Chat(desk())
    chat.ask(text=f"{mode}, and my passport is X123")
    [item] = chat.graph.store.search(())
    assert item.value == {key: getattr(chat.request, key) for key in item.value}
    assert item.value.keys() == {"thread_id", "id", "created_at", "expires_at"}


@pytest.mark.parametrize("wrong", [{"limit": 0}, {"limit": "5"}, {"after": "an id"}], ids=str)
def test_a_wrong_argument_is_named(wrong):
    with pytest.raises((TypeError, ValueError), match=next(iter(wrong))):
        ap.list_approvals(desk(), **wrong)


def test_a_threads_id_in_place_of_its_config_and_a_flag_from_a_form_are_named():
    chat = Chat(desk())
    chat.ask(text="pending")
    with pytest.raises(TypeError, match=r"config must be .*thread_id"):
        ap.delete_thread(chat.graph, chat.request.thread_id)
    with pytest.raises(TypeError, match="retry must be True or False"):
        chat.resolve(retry="false")


def test_the_inbox_needs_a_store():
    with pytest.raises(ap.MisuseError, match="store="):
        ap.list_approvals(desk(store=None))


@pytest.mark.parametrize("name", ["paused gate", "pending gate", "pending gate, action failed"])
def test_a_request_of_version_0_1_joins_the_inbox_once_its_thread_is_listed(name):
    saver, store = archive.loads(stored_file("v0_1").read_text(encoding="utf-8"))
    chat = open_chat(name, scenarios_of("v0_1")[name](), saver, store)
    assert ap.list_approvals(chat.graph) == []
    assert chat.requests == ap.list_approvals(chat.graph) != []


@pytest.mark.parametrize("mode", MODES)
def test_deleting_a_thread_leaves_only_other_threads_and_the_customers_allowance(run, mode):
    agent = ap.make_tool_agent_subgraph(ScriptedChatModel(lambda seen: "Hello."), [])
    step = ap.make_pipeline({"talk": agent, "pay": Till().gate(mode)})
    step = ap.with_budget(step, ap.Budget(model_calls=9, per="thread"), name="chat")
    budget = ap.Budget(model_calls=9, per=lambda state: "asha")
    graph = ap.with_budget(step, budget, name="month", **saved())
    gone, kept = chat_on(graph, "gone"), chat_on(graph, "kept")
    gone.ask(), kept.ask()
    for _ in range(2):
        if run.is_async:
            asyncio.run(ap.adelete_thread(graph, gone.config))
        else:
            ap.delete_thread(graph, gone.config)
    assert not [key for key in graph.checkpointer.writes if key[0] == "gone"]
    assert "gone" not in str(graph.store.search((), limit=100))
    assert ap.list_approvals(graph) == [kept.request]
    spent = [ap.spending(graph, *it)["model_calls"] for it in [("chat", "gone"), ("month", "asha")]]
    assert spent == [0, 2]


def test_a_thread_is_not_deleted_under_a_run():
    def delete_meanwhile(state):
        config = {"configurable": {"thread_id": "1", "max_thread_wait": 0}}
        with ThreadPoolExecutor(1) as pool:
            return type(pool.submit(ap.delete_thread, graph, config).exception()).__name__

    graph = ap.make_pipeline({"a": delete_meanwhile}, **saved())
    assert chat_on(graph, "1").send({"messages": "Hi"})["messages"][-1].text == "ThreadBusyError"
