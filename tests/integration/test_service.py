"""The service example over real HTTP. Each test runs `python -m service` on a copy of it."""

import json
import os
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.integration.servers import PATIENCE, Server, program
from tests.support import ROOT
from tests.wire.conftest import loopback_server, provider  # noqa: F401
from tests.wire.script import Call

CHAT = "/api/conversations/main"
PAID = "Your refund of $349 for ORD-1002 is approved, and on its way."
SPENT = "You have reached today's limit. Please write again tomorrow."
CALLS_A_DAY = 12
# Added to the copy's agent.py: a small budget, and a tool, a payment and a model that go wrong.
TROUBLES = f"""
import asyncio, functools, pathlib, quick_sqlite

MODEL_CALLS_A_DAY = {CALLS_A_DAY}

@functools.wraps(list_orders)
async def list_orders(runtime: ToolRuntime, listed=list_orders):
    if "slowly" in runtime.state["messages"][-2].text:
        try:
            pathlib.Path("begun").touch()
            await asyncio.Event().wait()
        finally:
            pathlib.Path("stopped").touch()
    return await listed(runtime)

shop.ORDERS.append(shop.Order("ORD-3001", "lee", "lamp", 20, "delivered"))

async def pay_back(order, *arguments, pay=shop.pay_back):
    is_first_try = not await shop.is_refunded(order)
    is_paid = await pay(order, *arguments)
    if is_first_try and order.customer == "lee":
        raise ConnectionError("The payment service's answer was lost.")
    return is_paid

shop.pay_back = pay_back
stand_in.reply = lambda messages, reply=stand_in.reply: (
    ValueError("The key is sk-secret.") if messages[-1].text == "Fail." else reply(messages)
)
"""
FLAGS = ["gpu", "quic", "background-networking", "component-update", "sync"]


class Service(Server):
    not_ready = httpx.HTTPError

    def __init__(self, *options, added=""):
        super().__init__()
        self.url, self._options, self._added = f"http://127.0.0.1:{self.port}", options, added

    def prepare(self):
        shutil.copytree(ROOT / "examples" / "service", self.folder / "service")
        shutil.copy(ROOT / "tests" / "quick_sqlite.py", self.folder)
        with (self.folder / "service" / "agent.py").open("a") as file:
            file.write(self._added)
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHONPATH", "SERVICE_"))}
        self.process_options = {"env": kept}

    def command(self):
        return [sys.executable, "-m", "service", "--port", str(self.port), *self._options]

    def ping(self):
        assert "Shop support" in httpx.get(self.url, timeout=PATIENCE, trust_env=False).text

    def client(self, user):
        headers = {"X-Demo-User": user} if user else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=PATIENCE, trust_env=False)

    def call(self, user, method, path, **options):
        with self.client(user) as client:
            return client.request(method, path, **options)

    def say(self, user, text, chat=CHAT):
        response = self.call(user, "POST", f"{chat}/messages", json={"text": text})
        assert response.headers["content-type"].startswith("text/event-stream"), response.text
        return list(events_in(response))

    def said(self, user, chat=CHAT):
        return [message["text"] for message in self.call(user, "GET", chat).json()["messages"]]

    def inbox(self):
        return self.call("reviewer", "GET", "/api/approvals").json()

    def decide(self, request, type, user="reviewer", retry=False):
        verdict = {"thread_id": request["thread_id"], "type": type, "retry": retry}
        return self.call(user, "POST", f"/api/approvals/{request['id']}", json=verdict).status_code


def events_in(response):
    return (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))


def text_of(events):
    return "".join(event["text"] for event in events if event["type"] == "text")


def at_once(*calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: call[0](*call[1:]), calls))


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def workers(request, tmp_path_factory):
    """Two processes on one database. Each has its own port, so that a test can choose one."""
    if request.param == "sqlite":
        address = str(tmp_path_factory.mktemp("service") / "service.db")
    else:
        postgres = request.getfixturevalue("postgres")
        postgres.empty()
        address = postgres.url
    with ExitStack() as stack:
        yield [stack.enter_context(Service("--db", address, added=TROUBLES)) for _ in range(2)]


def test_a_turn_streams_its_tool_and_its_words_and_the_other_worker_has_it(workers):
    first, second = workers
    events = first.say("cat", "Where is ORD-1001?")
    assert [event["type"] for event in events[:3]] == ["tool_started", "tool_finished", "text"]
    assert events[-1] == {"type": "done", "status": "ok", "reason": None}
    assert second.said("cat") == ["Where is ORD-1001?", text_of(events)]
    assert text_of(events) == "This account has no orders."


def test_a_refund_outlasts_a_kill_and_is_paid_once_though_two_workers_approve(workers):
    first, second = workers
    *_, approval, done = first.say("ana", "Refund ORD-1002")
    assert (approval["type"], done["status"]) == ("approval", "pending")
    assert "ORD-1001 (headphones" in text_of(second.say("ana", "Where are my orders?"))
    first.stop_signal = signal.SIGKILL
    first.restart()

    [request] = first.inbox()
    assert request["id"] == approval["id"]
    shown = {"customer": "ana", "order_id": "ORD-1002", "dollars": 349}
    assert request["args"] == {**shown, "message": "Refund ORD-1002"}
    assert first.decide(request, "approve", user="ana") == 403
    assert sorted(at_once(*((each.decide, request, "approve") for each in workers))) == [204, 409]
    assert second.said("ana").count(PAID) == 1
    assert "already been refunded" in text_of(first.say("ana", "Refund ORD-1002"))
    assert second.inbox() == []


def test_a_payment_that_failed_can_be_tried_again_even_once_the_budget_is_spent(workers):
    first, second = workers
    first.say("lee", "Refund 3001")
    for _ in range(CALLS_A_DAY):
        reply = text_of(first.say("lee", "Hello"))
    assert reply == SPENT
    assert first.decide(*first.inbox(), "approve") == 500
    [request] = second.inbox()
    assert request["decision"] == {"type": "approve"}
    assert second.decide(request, "approve", retry=True) == 204
    assert "$20 for ORD-3001 is approved" in first.said("lee")[-1]  # so the key was the same
    assert first.inbox() == []


def test_a_request_can_be_rejected_and_goes_with_its_conversation(workers):
    first, second = workers
    first.say("ben", "Refund 2001")
    assert second.decide(*second.inbox(), "reject") == 204
    assert "not approved" in first.said("ben")[-1]

    first.say("ben", "Refund 2001")
    [request] = second.inbox()
    assert second.call("ben", "DELETE", CHAT).status_code == 204
    assert (first.said("ben"), first.inbox(), first.decide(request, "approve")) == ([], [], 409)


def test_a_customer_reaches_only_their_own_threads_and_orders(workers):
    first, _ = workers
    first.say("dan", "Hello")
    assert first.said("eve") == []
    first.call("eve", "DELETE", CHAT)
    assert first.said("dan")[0] == "Hello"
    assert "one of your orders" in text_of(first.say("eve", "Refund ORD-1001"))
    assert first.call("eve", "GET", "/api/approvals").status_code == 403
    assert first.call(None, "GET", CHAT).status_code == 401
    proxied = {"X-Forwarded-For": "192.0.2.1"}
    assert first.call("dan", "GET", CHAT, headers=proxied).status_code == 403


def wait_for_file(path):
    deadline = time.monotonic() + PATIENCE
    while not path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_disconnect_stops_the_turn_and_frees_the_thread(workers):
    first, second = workers
    message = {"text": "Where is it, slowly?"}
    with (
        first.client("fay") as client,
        client.stream("POST", f"{CHAT}/messages", json=message) as r,
    ):
        events = events_in(r)  # dropping it would disconnect
        assert next(events)["type"] == "tool_started"
        wait_for_file(first.folder / "begun")
    wait_for_file(first.folder / "stopped")
    reply = text_of(second.say("fay", "Where is it?"))
    assert first.said("fay") == ["Where is it, slowly?", "Where is it?", reply]


def test_messages_sent_to_both_workers_at_once_take_turns(workers):
    at_once(*((workers[n % 2].say, "gus", f"Hello {n}") for n in range(4)))
    said = workers[0].said("gus")
    assert (sorted(said[::2]), len(said)) == ([f"Hello {n}" for n in range(4)], 8)


def test_a_budget_spans_workers_and_conversations_and_outlasts_deletion(workers):
    chats = [f"/api/conversations/{n}" for n in range(CALLS_A_DAY + 2)]
    turns = at_once(*((workers[n % 2].say, "hal", "Hello", chat) for n, chat in enumerate(chats)))
    statuses = sorted(events[-1].get("status", "error") for events in turns)
    assert statuses == ["exhausted"] * 2 + ["fallback"] * CALLS_A_DAY
    for chat in chats:
        workers[0].call("hal", "DELETE", chat)
    assert text_of(workers[1].say("hal", "Hello")) == SPENT
    assert text_of(workers[1].say("ivy", "Hello")) != SPENT


def test_a_failure_tells_the_customer_nothing_of_its_cause(workers):
    [event] = workers[0].say("jo", "Fail.")
    assert event == {"type": "error", "text": "Something went wrong. Please try again."}
    assert "sk-secret" in (workers[0].folder / "log").read_text()


def test_a_message_that_is_too_long_empty_or_not_text_is_refused(workers):
    def send(text):
        options = {"content": json.dumps({"text": text})}
        options["headers"] = {"Content-Type": "application/json"}
        return workers[0].call("kim", "POST", f"{CHAT}/messages", **options)

    refused = [send(text) for text in ("x" * 2001, "x" * 40_000, " ", "\ud800", ["Hello"])]
    assert [response.status_code for response in refused] == [422, 413, 422, 422, 422]
    assert "at most 2000 characters" in refused[0].json()["detail"]
    assert workers[0].said("kim") == []
    longest = "\0" + "\N{CROISSANT}" * 1999
    send(longest)
    assert workers[0].said("kim")[0] == longest


@pytest.mark.parametrize("provider", ["openai"], indirect=True)
def test_a_real_client_routes_and_answers(provider, monkeypatch):  # noqa: F811
    for name, value in provider.environment.items():
        monkeypatch.setenv(name, value)
    provider.script("orders", Call("list_orders"), "Your keyboard has arrived.")
    with Service("--model", f"openai:{provider.model_name}") as service:
        assert text_of(service.say("ben", "Any news?")) == "Your keyboard has arrived."
    assert provider.requests[-1].last_text == "ORD-2001 (keyboard, $59) is delivered."


def test_a_refund_goes_from_the_chat_page_to_the_inbox_and_back(tmp_path):
    chromium = program("chromium", "chromium-browser", "google-chrome")
    flags = ["--no-first-run", *(f"--disable-{name}" for name in FLAGS)]
    expect.set_options(timeout=PATIENCE * 1000)
    with Service("--workers", "2") as service, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        chat = browser.new_page(viewport={"width": 900, "height": 600})
        inbox = browser.new_page(viewport={"width": 400, "height": 600})
        for page in (chat, inbox):
            page.set_default_timeout(PATIENCE * 1000)
        chat.goto(service.url)
        inbox.goto(f"{service.url}/inbox")
        for text in ["Where is <b>my</b> order?", "Refund ORD-1002"]:
            chat.get_by_label("Message").fill(text)
            chat.get_by_role("button", name="Send").click()
            expect(chat.get_by_text(text, exact=True)).to_be_visible()
        expect(chat.get_by_role("status")).to_have_text("Waiting for a reviewer.")
        expect(inbox.get_by_role("article")).to_contain_text("ORD-1002")
        inbox.screenshot(path=tmp_path / "inbox.png")

        inbox.get_by_role("button", name="Approve").click()
        expect(inbox.get_by_role("status")).to_have_text("Nothing is waiting.")
        expect(chat.get_by_text(PAID)).to_be_visible()
        chat.screenshot(path=tmp_path / "chat.png")

        chat.on("dialog", lambda dialog: dialog.accept())
        chat.get_by_role("button", name="Delete conversation").click()
        expect(chat.get_by_role("log")).to_be_empty()
