"""What runs in each worker: a shop, the faults that strike it, and a diary of what it did."""

import asyncio
import inspect
import json
import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache, partial, wraps
from itertools import islice

from langchain.agents import create_agent
from langchain_core.tools import tool

import agentpatterns as ap
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.integration import workers
from tests.integration.history.operations import DECISIONS, DEPLOYS, MESSAGES

APOLOGY = "Sorry."


class StorageError(ConnectionError):
    """What the saver or the store raises when it is struck."""


class Payment(ap.PatternState):
    intent: str


class Shop:
    """Each effect has an intent, such as "buy #7. a", which says whose it is and is paid once."""

    def __init__(self, connection, diary):
        self._connection, self._diary = connection, diary
        self._operation, self._points, self._cancel = None, 0, None
        self._lock = threading.Lock()
        for storage, names in [
            (connection.saver, ["get_tuple", "put", "put_writes"]),
            (connection.store, ["batch"]),
        ]:
            for name in names:
                self._make_fallible(type(storage), f"a{name}" if connection.is_async else name)
        self._graphs = {deploy: self._build(deploy) for deploy in DEPLOYS}
        self.graph = self._graphs[DEPLOYS[0]]

    def _build(self, deploy):
        @tool
        def charge(intent: str) -> str:
            """Charge the card."""
            return self._pay("charge", intent)

        def gate(name, mode):
            step = ap.make_approval_gate(
                lambda state: self._pay(name, state["intent"]),
                describe=lambda state: {"intent": f"{question(state['messages'])} {name}"},
                mode=mode,
                name=name,
                state_schema=Payment,
            )
            return ap.with_recovery(step) if deploy == "wrapped" else step

        def agent(**options):
            return ap.make_tool_agent_subgraph(model, [charge], **options)

        model = ScriptedChatModel(self._reply)
        node = "settle" if deploy == "renamed" else "pay"
        one, other = ("credit", "cash") if deploy == "reordered" else ("cash", "credit")
        refunds = {node: gate(one, "interrupt"), "rest": gate(other, "interrupt")}
        steps = {
            "chat": agent(),
            "buy": ap.make_guardrails(agent()),
            "foreign": create_agent(model, [charge]),
            "reviewed": agent(interrupt_on={"charge": True}),
            "refund": ap.make_pipeline({**refunds, "tell": agent()}),
            "filed": ap.make_pipeline({node: gate(one, "pending")}),
        }
        routes = {name: ap.Route(step, when=f"^{name} ") for name, step in steps.items()}
        return ap.with_recovery(
            ap.make_router(None, routes, fallback="?"),
            on_error=APOLOGY,
            checkpointer=self._connection.saver,
            store=self._connection.store,
        )

    def _reply(self, messages):
        """Charge for a and b at once, and then for c."""
        asked, visible = question(messages), effects_in(messages)
        self._note("model", asked=asked, **visible)
        if self._reaches("model error"):
            raise ValueError("The model is down.")
        wanted = {"buy": ["ab", "c"], "foreign": ["ab", "c"], "reviewed": ["a"]}
        for items in wanted.get(asked.split()[0], []):
            if f"{asked} {items[0]}" not in visible["called"]:
                return [tool_call("charge", intent=f"{asked} {item}") for item in items]
        return "Done."

    def _pay(self, name, intent):
        self._pass_point()
        self._note("effect", name=name, intent=intent, key=ap.idempotency_key())
        self._pass_point()
        return f"Paid <{intent}>"

    def _note(self, event, **details):
        """One write to a file that is opened to append, so the lines are in the order of time."""
        line = {"event": event, "operation": self._operation.number, **details}
        with self._diary.open("ab", buffering=0) as diary:
            diary.write(json.dumps(line).encode() + b"\n")

    # Faults.

    def _reaches(self, fault):
        with self._lock:
            if self._operation is None or self._operation.fault != fault:
                return False
            self._points += 1
            if is_struck := self._points == self._operation.point:
                self._note("fault")
            return is_struck

    def _pass_point(self, *, in_storage=False):
        if self._reaches("kill"):
            workers.die()
        if self._cancel and self._reaches("cancel"):
            self._cancel()
        if in_storage and self._reaches("storage error"):
            raise StorageError

    def _make_fallible(self, owner, name):
        real = getattr(owner, name)

        def fallible(*args, **kwargs):
            self._pass_point(in_storage=True)
            value = real(*args, **kwargs)
            self._pass_point(in_storage=True)
            return value

        async def afallible(*args, **kwargs):
            self._pass_point(in_storage=True)
            value = await real(*args, **kwargs)
            self._pass_point(in_storage=True)
            return value

        stand_in = afallible if inspect.iscoroutinefunction(real) else fallible
        setattr(owner, name, wraps(real)(stand_in))

    def end_faults(self):
        """A renewal may outlast its run, and must not kill a worker that has given its answer."""
        with self._lock:
            self._points = self._operation.point

    # Operations.

    def perform(self, operation):
        """Say how it ended: "answered", "apologised", "cancelled" or "nothing to do"."""
        self._operation, self._points, self._cancel = operation, 0, None
        self.graph = self._graphs[operation.deploy]
        config, call = on(operation.thread), self._connection.call
        if operation.action in MESSAGES:
            return self._run(self.graph, "invoke", {"messages": operation.text}, config)
        if operation.action in DECISIONS:
            for request in call(ap, "pending_approvals", self.graph, config)[:1]:
                return self._decide(request, request.decision or {"type": operation.action}, config)
        elif (state := call(self.graph, "get_state", config)).tasks and not state.interrupts:
            return self._run(self.graph, "invoke", None, config)
        return "nothing to do"

    def _decide(self, request, decision, config):
        """A request that can no longer be carried out is rejected, or given up if it is decided."""
        resolve = partial(self._run, ap, "resolve_approval", self.graph, config, request.id)
        if decision["type"] == "approve":
            self._note("approval", name=request.name, intent=request.args["intent"])
        try:
            return resolve(decision, retry=True)
        except ap.MisuseError:
            if request.decision is None:
                return resolve({"type": "reject"})
            self._note("given up", intent=request.args["intent"])
            return resolve(decision, give_up=True)
        except ap.ThreadBusyError:  # the thread is paused at a later request, which goes first
            *_, last = self._connection.call(ap, "pending_approvals", self.graph, config) or [
                request
            ]
            if last.id == request.id:
                raise
            return self._decide(last, last.decision or {"type": self._operation.action}, config)

    def _run(self, owner, name, *args, **kwargs):
        if self._connection.is_async:
            running = getattr(owner, f"a{name}")(*args, **kwargs)
            state = self._connection.wait(self._unless_cancelled(running))
        elif self._operation.fault == "cancel" and name == "invoke":
            with closing(owner.stream(*args, stream_mode="debug", subgraphs=True)) as stream:
                list(islice(stream, self._operation.point))
                self._note("fault")
            state = None
        else:
            state = getattr(owner, name)(*args, **kwargs)
        if state is None:
            return "cancelled"
        return "apologised" if state["messages"][-1].text == APOLOGY else "answered"

    async def _unless_cancelled(self, running):
        loop = asyncio.get_running_loop()
        loop.set_default_executor(threads := ThreadPoolExecutor())
        task = asyncio.create_task(running)
        self._cancel = lambda: loop.call_soon_threadsafe(task.cancel)
        await asyncio.wait([task])
        # A sync tool outlives a cancel, and its effect would be noted as the next operation's.
        loop.set_default_executor(ThreadPoolExecutor())
        await asyncio.to_thread(threads.shutdown)
        return None if task.cancelled() else task.result()

    def contents(self, thread):
        """How often the thread has each of the user's messages, and each payment's result."""
        messages = self._connection.call(self.graph, "get_state", on(thread)).values["messages"]
        asked = [message.text for message in messages if message.type == "human"]
        return Counter(asked), Counter(effects_in(messages)["paid"])


def on(thread):
    return {"configurable": {"thread_id": thread}}


def question(messages):
    return next(message.text for message in reversed(messages) if message.type == "human")


def effects_in(messages):
    calls = [call for message in messages for call in getattr(message, "tool_calls", [])]
    return {
        "called": [call["args"].get("intent") for call in calls],
        "paid": re.findall("Paid <(.*?)>", " ".join(message.text for message in messages)),
    }


_shop = cache(Shop)


def perform(connection, diary, operation):
    shop = _shop(connection, diary)
    try:
        return shop.perform(operation)
    finally:
        shop.end_faults()


def contents(connection, diary, thread):
    return _shop(connection, diary).contents(thread)
