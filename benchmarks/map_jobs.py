"""A map as a batch job: under a provider's rate limit, and with a retry loop for each item."""

import json
import math
import multiprocessing
import threading
import time
from collections import deque
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from langchain_core.messages import HumanMessage
from langchain_openai import ChatOpenAI
from langgraph.types import RetryPolicy

from agentpatterns import make_map_reduce, make_retry_loop
from agentpatterns.testing import ScriptedChatModel
from benchmarks.harness import Trial, side_by_side
from benchmarks.report import Report, Row

ITEMS, LIMIT, WINDOW = 300, 15, 3
LOOPS = 200
BY_HAND = "a plain loop in the mapper"

METHOD = f"""
`ChatOpenAI`, with `max_retries=0`, calls a loopback server in another process. For the rate limit,
the server allows {LIMIT} requests in any {WINDOW} seconds, and refuses the rest with a
`Retry-After` in whole seconds. The map has its defaults and `RetryPolicy()`, and runs once. The
least possible time sends {LIMIT} requests at once every {WINDOW} seconds. In the retry loops, every
second item needs a second attempt, and the map saves to a SQLite file. The recipe is
`checkpointer=False` on the loop. A scripted model costs next to nothing, so those rows show the
loop's own cost.
"""


def answer(texts):
    """A first draft for an odd number is wrong."""
    return "wrong" if len(texts) == 1 and int(texts[0]) % 2 else f"item {texts[0]}"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format, *args):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = answer([message["content"] for message in request["messages"]])
        choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        wait = self.server.seconds_to_wait()
        body = json.dumps({"error": {"message": "Slow down."}} if wait else {"choices": [choice]})
        self.send_response(429 if wait else 200)
        if wait:
            self.send_header("Retry-After", str(wait))
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, window):
        super().__init__(("127.0.0.1", 0), Handler)
        self.window, self.admitted, self.lock = window, deque(maxlen=LIMIT), threading.Lock()

    def seconds_to_wait(self):
        with self.lock:
            now = time.monotonic()
            if len(self.admitted) == LIMIT and now < self.admitted[0] + self.window:
                return math.ceil(self.admitted[0] + self.window - now)
            self.admitted.append(now)
            return 0


def serve(window, ports):
    server = Server(window)
    ports.put(server.server_port)
    server.serve_forever()


@contextmanager
def client(window):
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=serve, args=(window, ports := context.Queue()), daemon=True)
    process.start()
    try:
        url = f"http://127.0.0.1:{ports.get(timeout=120)}/v1"
        yield ChatOpenAI(model="loopback", base_url=url, api_key="none", max_retries=0)
    finally:
        process.kill()


def rate_limit():
    with client(WINDOW) as model, Trial() as trial:
        graph = make_map_reduce(model, len, retry_policy=RetryPolicy(), on_error="collect")
        with trial.measured():
            done = graph.invoke({"items": [str(n) for n in range(ITEMS)]})["result"]
    row = partial(Row, f"{ITEMS} items, {LIMIT} requests in {WINDOW} s", "the best possible")
    least = (math.ceil(ITEMS / LIMIT) - 1) * WINDOW
    return [
        row("time", trial.wall, least, at_most=1.2),
        row("items lost", ITEMS - done, 0, limit=0),
    ]


def check(text, state=None):
    return "Try again." if text == "wrong" else None


def plain_loop(model):
    def mapper(item):
        messages = [HumanMessage(item)]
        for _ in range(3):
            reply = model.invoke(messages)
            if not (problem := check(reply.text)):
                return reply.text
            messages += [reply, HumanMessage(problem)]
        return None

    return mapper


def retry_loop(model, **options):
    loop = make_retry_loop(model, check, **options)
    return lambda item: loop.invoke({"messages": item})["messages"][-1].text


def mapping(make_mapper, model, trial):
    graph = make_map_reduce(make_mapper(model), checkpointer=trial.saver())
    with trial.measured():
        return graph.invoke({"items": [str(n) for n in range(LOOPS)]}, trial.config)["result"]


def retry_loops(label, model, at_most=None):
    mappers = (plain_loop, partial(retry_loop, checkpointer=False), retry_loop)
    plain, recipe, saved = side_by_side(*(partial(mapping, m, model) for m in mappers))
    work = f"{LOOPS} retry loops, {label}"
    return [
        Row(f"{work}, the recipe", BY_HAND, "CPU", recipe.cpu, plain.cpu, at_most=at_most),
        Row(f"{work}, each step saved", BY_HAND, "CPU", saved.cpu, plain.cpu),
    ]


def run():
    with client(window=0) as model:
        real = retry_loops("`ChatOpenAI`", model, at_most=2)
    scripted = ScriptedChatModel(lambda messages: answer([m.text for m in messages]))
    rows = [*rate_limit(), *real, *retry_loops("scripted model", scripted)]
    return Report("A map as a batch job", METHOD, rows)
