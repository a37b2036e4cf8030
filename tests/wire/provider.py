"""One test's view of the loopback server: its script, its requests and a real client."""

import threading
import uuid
from collections import deque
from dataclasses import dataclass

from tests.wire.anthropic_format import AnthropicFormat
from tests.wire.bedrock_format import BedrockFormat
from tests.wire.gemini_format import GeminiFormat
from tests.wire.ollama_format import OllamaFormat
from tests.wire.openai_format import OpenAIFormat
from tests.wire.responses_format import ResponsesFormat
from tests.wire.rules import BrokenRuleError, text_of
from tests.wire.script import Call, Failure, Reply

FORMATS = {"openai": OpenAIFormat, "anthropic": AnthropicFormat}
# These are tested in tests/integration, whose dependencies include their clients.
MORE_FORMATS = {
    "responses": ResponsesFormat,
    "gemini": GeminiFormat,
    "bedrock": BedrockFormat,
    "ollama": OllamaFormat,
}


@dataclass(frozen=True)
class Request:
    """A request as it arrived, with the parts that tests read most in a form common to both."""

    body: dict
    headers: dict
    system: str
    tools: list[str]

    @property
    def last_text(self):
        """The last message's text. Anthropic puts all the results of one reply in one message."""
        return text_of(self.body["messages"][-1].get("content"))


class Provider:
    """A scripted provider.

    Attributes:
        name: A key of `FORMATS` or `MORE_FORMATS`.
        requests: Every `Request` so far, refused ones too.
        faults: Why requests were refused: a broken rule, or a script that had run out or raised.
            Any that are left fail the test, as a pattern may have handled the 400.
    """

    def __init__(self, name, server):
        self.name = name
        self.format = (FORMATS | MORE_FORMATS)[name]()
        self.model_name = {"openai": "gpt-loopback", "anthropic": "claude-loopback"}.get(name)
        self.base_url = f"{server.url}/v1" if name == "openai" else server.url
        self.api_key = f"sk-loopback-{uuid.uuid4().hex}"
        self.requests = []
        self.faults = []
        self.closed = threading.Event()
        self._steps = deque()
        self._then = None
        self._lock = threading.Lock()
        server.providers[self.api_key] = self

    def script(self, *steps, then=None):
        """Answer the next requests with `steps`, one each, and all later ones with `then`.

        A step is a `Reply`, a `Failure`, a `Hang`, a `str` or a `Call` (a reply of only that), or a
        function from the `Request` to one of these.
        """
        with self._lock:
            self._steps = deque(steps)
            self._then = then

    def model(self, **kwargs):
        """The provider's real LangChain client, aimed at the loopback server."""
        if self.name in MORE_FORMATS:
            return self.format.client(self.base_url, self.api_key, **kwargs)
        settings = {
            "model": self.model_name,
            "base_url": self.base_url,
            "api_key": self.api_key,
            "max_retries": 0,
            **kwargs,
        }
        # Imported here because each takes about a second, and a run may need neither.
        if self.name == "openai":
            from langchain_openai import ChatOpenAI

            return ChatOpenAI(**settings)
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(**settings)

    @property
    def environment(self):
        """Variables that aim the model `f"{name}:{model_name}"` at the loopback server."""
        prefix = self.name.upper()
        base = "OPENAI_API_BASE" if self.name == "openai" else "ANTHROPIC_API_URL"
        urls = dict.fromkeys((base, f"{prefix}_BASE_URL"), self.base_url)
        return {**urls, f"{prefix}_API_KEY": self.api_key}

    def receive(self, body, headers):
        """Record the request, and choose the `Reply`, `Failure` or `Hang` that answers it."""
        try:
            system, tools = self.format.system(body), self.format.tool_names(body)
            request = Request(body, dict(headers), system, tools)
            self.requests.append(request)
            self.format.check(body)
            return self._next_step(request)
        except Exception as error:  # on the server's thread, it would not fail the test
            self.faults.append(str(error) if isinstance(error, BrokenRuleError) else repr(error))
            return Failure(400, self.faults[-1])

    def _next_step(self, request):
        with self._lock:
            step = self._steps.popleft() if self._steps else self._then
        if callable(step):
            step = step(request)
        if step is None:
            raise LookupError("the script has no reply left")
        if isinstance(step, Call):
            return Reply(calls=[step])
        return Reply(step) if isinstance(step, str) else step
