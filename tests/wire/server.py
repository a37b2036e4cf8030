"""A loopback HTTP server that answers each API key from that key's `Provider`."""

import contextlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.wire.script import OVERLOADED, Failure, Hang

KEY = re.compile(r"sk-loopback-\w+")


class LoopbackServer(ThreadingHTTPServer):
    """Serves from its creation until `close`.

    Each test has a key of its own, so a request that outlives its test cannot reach the next.
    """

    request_queue_size = 128  # a fan-out connects all at once

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.providers = {}
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):  # the client timed out or was cancelled
            super().handle()

    def log_message(self, format, *args):
        pass

    def do_POST(self):
        # The clients share connection pools between tests, but each test has its own event loop.
        self.close_connection = True
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        key = KEY.search(str(self.headers))  # each client puts it in another header
        provider = self.server.providers.get(key and key[0])
        if provider is None:
            self.send_json(401, {"error": {"message": "Unknown API key."}})
        elif not re.fullmatch(provider.format.path, self.path.partition("?")[0]):
            self.send_failure(provider.format, Failure(404, f"Unknown path {self.path}."))
        else:
            self.answer(provider, body)

    def answer(self, provider, body):
        step = provider.receive(body, self.headers)
        if isinstance(step, Hang):
            provider.closed.wait()
        elif isinstance(step, Failure):
            self.send_failure(provider.format, step)
        elif body.get("stream") or "stream" in self.path.lower():
            self.send_stream(provider.format, body, step)
        elif step.breaks == "overload":
            self.send_failure(provider.format, OVERLOADED)
        elif step.breaks != "disconnect":
            self.send_json(200, provider.format.response(body, step))

    def send_failure(self, format, failure):
        headers = {} if failure.retry_after is None else {"Retry-After": failure.retry_after}
        self.send_json(*format.error(failure), headers)

    def send_json(self, status, document, headers=None):
        data = json.dumps(document).encode()
        self.send_head(status, "application/json", {"Content-Length": len(data), **(headers or {})})
        self.wfile.write(data)

    def send_stream(self, format, body, reply):
        content, ending = format.stream(body, reply)
        if reply.breaks == "overload":
            _, error = format.error(OVERLOADED)
            ending = [format.event(error)]
        self.send_head(
            200,
            getattr(format, "stream_type", "text/event-stream"),
            {"Transfer-Encoding": "chunked"},
        )
        self.send_chunks(content)
        if reply.breaks != "disconnect":
            self.send_chunks([*ending, ""])

    def send_chunks(self, events):
        for event in events:
            data = event.encode() if isinstance(event, str) else event
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def send_head(self, status, content_type, headers):
        self.send_response(status)
        for name, value in {"Content-Type": content_type, "Connection": "close", **headers}.items():
            self.send_header(name, str(value))
        self.send_header("Set-Cookie", "session=private-cookie")  # must not reach a recording
        self.end_headers()
