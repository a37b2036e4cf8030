"""Patterns served by the LangGraph server, which copies them and gives them its own storage."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from langgraph.pregel.remote import RemoteException, RemoteGraph
from langgraph_sdk import get_sync_client

import agentpatterns as ap
from examples.bakery.ledger import Ledger
from tests.approval.kit import APPROVE, Chat
from tests.budget.helpers import SOON
from tests.contract.factories import WORK
from tests.integration.servers import PATIENCE, GraphServer
from tests.patterns.remote.test_remote import *  # noqa: F403
from tests.patterns.remote.test_remote import wrapped
from tests.support import reply, thread, user


@pytest.fixture(scope="module")
def server():
    with GraphServer() as server:
        yield server


@pytest.fixture
def client(server):
    with get_sync_client(url=server.url, api_key=None) as client:
        yield client


@pytest.fixture
def remote(server):
    return lambda name: RemoteGraph(name, url=server.url)


@pytest.fixture
def run(run, monkeypatch):
    """A client's pooled connections belong to one event loop."""
    with asyncio.Runner() as loop:
        monkeypatch.setattr(asyncio, "run", loop.run)
        yield run


def test_the_bakery_answers_pauses_for_a_manager_and_pays(server, remote, run, saver):
    (server.folder / "refunds.db").unlink()
    ledger = Ledger(server.folder / "refunds.db")
    chat = Chat(wrapped(remote("bakery"), checkpointer=saver), run)
    assert "delayed" in reply(chat.ask(text="Where is my order CR-1042?"))

    assert "__interrupt__" in chat.ask(text="Please refund CR-1042")
    assert (chat.request.args, ledger.paid()) == ({"order_id": "CR-1042"}, {})
    assert "refunded Rs 1,200 for CR-1042" in reply(chat.resolve(APPROVE))
    assert (chat.requests, ledger.paid()) == ([], {"CR-1042": 1200})


class Slow:
    """A remote graph that drafts a reply and then works for ten minutes, on a known thread."""

    def __init__(self, client, remote):
        self.client, self.thread_id = client, client.threads.create()["thread_id"]
        self.step = wrapped(remote("slow").with_config(configurable={"thread_id": self.thread_id}))

    def wait_until(self, status):
        deadline = time.monotonic() + PATIENCE
        while [run["status"] for run in self.client.runs.list(self.thread_id)] != [status]:
            assert time.monotonic() < deadline, f"the run never became {status}"
            time.sleep(0.05)


@pytest.fixture
def slow(client, remote):
    return Slow(client, remote)


def test_a_run_that_is_cancelled_on_the_server_raises_and_shows_no_draft(client, slow, run):
    def cancel():
        slow.wait_until("running")
        client.runs.cancel(slow.thread_id, client.runs.list(slow.thread_id)[0]["run_id"])

    with ThreadPoolExecutor() as pool:
        pool.submit(cancel)
        with pytest.raises(RemoteException):
            run(slow.step, user("Refund me"))


def test_two_first_runs_at_once_do_not_share_a_named_thread(remote, slow, saver):
    named = remote("slow").with_config(configurable={"thread_id": slow.thread_id})
    named.sync_client.runs.list = lambda thread_id: []  # as if each had looked before the other ran
    graph = wrapped(named, checkpointer=saver)
    first = graph.stream(user("Ann"), thread(), stream_mode="custom", subgraphs=True)
    next(first)
    with closing(first), pytest.raises(ap.MisuseError, match="names its thread"):
        graph.invoke(user("Bob"), thread())


def test_a_timeout_cancels_the_run_on_the_server(slow, run, clock):
    with ThreadPoolExecutor() as pool:
        pool.submit(slow.wait_until, "running").add_done_callback(lambda _: clock.advance(SOON))
        state = run(ap.with_recovery(slow.step, timeout=SOON, on_error="Sorry."), user("Refund me"))
    assert reply(state) == "Sorry."
    slow.wait_until("interrupted")


async def test_a_cancel_cancels_the_run_on_the_server(slow):
    task = asyncio.create_task(slow.step.ainvoke(user("Refund me")))
    await asyncio.to_thread(slow.wait_until, "running")
    task.cancel()
    await asyncio.to_thread(slow.wait_until, "interrupted")


def test_a_closed_stream_cancels_the_run_on_the_server(slow):
    stream = slow.step.stream(user("Refund me"), stream_mode="custom", subgraphs=True)
    assert next(stream)[-1] == "started"
    stream.close()
    slow.wait_until("interrupted")


def test_xray_and_get_state_see_into_the_server(remote, saver):
    chat = Chat(wrapped(remote("in_a_row"), checkpointer=saver))
    assert "confirm" in chat.graph.get_graph(xray=True).draw_mermaid()
    chat.ask()
    [task] = chat.graph.get_state(chat.config, subgraphs=True).tasks
    assert (task.name, task.state.next) == ("step", ("order",))


def test_the_server_shows_and_resumes_a_nested_pattern_with_all_its_messages(client):
    thread_id = client.threads.create()["thread_id"]
    for text in ("One", "Two"):
        client.runs.wait(thread_id, "nest", input={"messages": [{"role": "user", "content": text}]})
    outer = client.threads.get_state(thread_id, subgraphs=True)["tasks"][0]["state"]
    inner = outer["tasks"][0]["state"]
    for state in (outer, inner, client.threads.get_state(thread_id, inner["checkpoint"])):
        assert [message["content"] for message in state["values"]["messages"]] == ["One", "Two"]
    final = client.runs.wait(thread_id, "nest", command={"resume": "Yes"})
    assert [message["content"] for message in final["messages"]] == ["One", "Two", "Yes"]


def test_a_budget_and_a_pending_gate_use_the_servers_store(client, remote, run):
    thread_id = client.threads.create()["thread_id"]
    graph = wrapped(remote("allowance").with_config(configurable={"thread_id": thread_id}))
    ends = [run(graph, user("hi"))["outcome"] for _ in range(2)]
    assert [(end["status"], end["usage"]["model_calls"]) for end in ends] == [
        ("ok", 2),
        ("exhausted", 1),
    ]
    assert {end["remote_thread_id"] for end in ends} == {thread_id}

    filing = wrapped(remote("filing"))
    assert run(filing, user("Refund me", amount=5))["outcome"]["status"] == "pending"
    assert client.store.search_items(["agentpatterns", "inbox"])["items"]


@pytest.mark.parametrize("graph", ["gate", "filing"])
def test_a_client_with_only_the_sdk_lists_and_approves_a_request(client, graph):
    def waiting():
        found = client.store.search_items(["agentpatterns", "inbox"], filter={"thread_id": thread})
        return [item["value"]["id"] for item in found["items"]]

    thread = client.threads.create()["thread_id"]
    client.runs.wait(thread, graph, input=user("Refund me", amount=5))
    [id] = waiting()
    with pytest.raises(Exception, match="InvalidDecisionError"):
        client.runs.wait(thread, graph, command={"resume": {id: "yes"}})

    state = client.runs.wait(thread, graph, command={"resume": {id: APPROVE}})

    assert (state["messages"][-1]["content"], waiting()) == ("Paid 5.", [])
    with pytest.raises(Exception, match="StaleApprovalError"):
        client.runs.wait(thread, graph, command={"resume": {id: APPROVE}})


def contents(values):
    return [message["content"] for message in values["messages"] if message["content"]]


def test_runs_that_the_server_queues_take_no_lease(client):
    thread = client.threads.create()["thread_id"]
    runs = [
        client.runs.create(thread, "echo", input=user(text), multitask_strategy="enqueue")
        for text in "ab"
    ]
    assert contents(client.runs.join(thread, runs[-1]["run_id"])) == ["a", "Re a", "b", "Re b"]


def test_a_run_that_interrupts_another_does_not_wait_for_it(client):
    thread, impatient = client.threads.create()["thread_id"], {"max_thread_wait": 0}
    client.runs.create(thread, "echo", input=user("Hang"))
    while client.threads.get_state(thread)["next"] != ["a"]:
        time.sleep(0.05)
    options = {"multitask_strategy": "interrupt", "config": {"configurable": impatient}}
    values = client.runs.wait(thread, "echo", input=user("b"), **options)
    assert contents(values) == ["Hang", "b", "Re b"]


def test_the_next_run_sees_a_call_that_finished_in_one_that_failed(client):
    thread = client.threads.create()["thread_id"]
    assert "__error__" in client.runs.wait(thread, "checkout", input=user("Buy"), raise_error=False)
    values = client.runs.wait(thread, "checkout", input=user("Well?"))
    assert contents(values) == ["Buy", "charged", "Well?", "Done."]
    history = client.threads.get_history(thread, limit=100)
    assert {state["checkpoint"]["checkpoint_ns"] for state in history} == {""}
    assert contents(client.threads.get(thread)["values"]) == contents(values)


@pytest.mark.parametrize("name", WORK)
def test_the_endpoints_work_for_every_factory(client, name):
    config = {"configurable": {"case": name}}
    assistant = client.assistants.create("factory", config=config)["assistant_id"]
    schemas = client.assistants.get_schemas(assistant)
    assert "customer" in schemas["input_schema"]["properties"]
    assert "outcome" in schemas["output_schema"]["properties"]
    for schema in ("input_schema", "output_schema", "state_schema"):
        assert not [key for key in schemas[schema]["properties"] if key.startswith("_")]
    assert len(client.assistants.get_graph(assistant, xray=True)["nodes"]) > 2
    client.assistants.get_subgraphs(assistant, recurse=True)

    thread = client.threads.create()["thread_id"]
    client.runs.wait(thread, assistant, input=user("hi", log=["old"], items=[1]))
    [pause] = client.threads.get_state(thread, subgraphs=True)["interrupts"]
    client.runs.wait(thread, assistant, command={"resume": {pause["id"]: "yes"}})
    client.threads.update_state(thread, {"customer": "Ravi"})

    [latest, *earlier] = client.threads.get_history(thread)
    values = latest["values"]
    said = values["result"][-1] if "result" in values else values["messages"][-1]["content"]
    assert (said, values["log"], values["customer"]) == ("yes", ["old"], "Ravi")
    assert (values["outcome"]["status"], latest["next"]) == (WORK[name].status, [])
    assert not [key for state in earlier for key in state["values"] if key.startswith("_")]
