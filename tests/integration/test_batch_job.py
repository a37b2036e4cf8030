"""A batch job through `ChatOpenAI`, under a rate limit, with SQLite's cache, and through a kill."""

import json
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import pytest
from langgraph.cache.sqlite import SqliteCache
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import CachePolicy, RetryPolicy

import tests.quick_sqlite  # noqa: F401
from agentpatterns import make_map_reduce
from tests.support import ROOT
from tests.wire.conftest import loopback_server, provider  # noqa: F401
from tests.wire.script import Failure

ITEMS = [f"item {n}" for n in range(60)]
LIMIT, WINDOW, CAP = 6, 0.2, 8


class LimitedService:
    """Answers `LIMIT` requests, and refuses the next and all for `WINDOW` seconds after it.

    So even a slow job meets the limit. It kills the job at the 25th answer.
    """

    def __init__(self):
        self.answered, self.refused, self.down_for, self.job = Counter(), 0, set(), None
        self._left, self._opens_at, self._lock = LIMIT, 0, threading.Lock()

    def __call__(self, request):
        with self._lock:
            now = time.monotonic()
            if request.last_text in self.down_for:
                return Failure(400)
            if not self._left:
                self._left, self._opens_at = LIMIT, now + WINDOW
            if now < self._opens_at:
                self.refused += 1
                return Failure(429, retry_after=round(self._opens_at - now + 0.001, 3))
            self._left -= 1
            self.answered[request.last_text] += 1
            if self.answered.total() == 25:
                self.job.kill()
            return request.last_text.upper()


@pytest.mark.parametrize("provider", ["openai"], indirect=True)
def test_a_job_is_finished_after_a_kill_and_an_outage(provider, tmp_path):  # noqa: F811
    provider.script(then=(service := LimitedService()))

    def run_job(thread_id):
        arguments = [provider.base_url, provider.api_key, tmp_path, thread_id]
        command = [sys.executable, "-m", __name__, *arguments]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as service.job:
            return service.job.stdout.read()

    service.down_for = {ITEMS[3], ITEMS[50]}
    run_job("first")
    assert service.job.returncode == -signal.SIGKILL

    resumed = json.loads(run_job("first"))
    assert [error["index"] for error in resumed["outcome"]["errors"]] == [3, 50]
    assert service.answered.total() <= len(ITEMS) - 2 + CAP
    assert service.refused > 0

    service.down_for, before = set(), service.answered.copy()
    assert json.loads(run_job("second"))["result"] == [item.upper() for item in ITEMS]
    assert service.answered - before == {ITEMS[3]: 1, ITEMS[50]: 1}


if __name__ == "__main__":
    from langchain_openai import ChatOpenAI

    url, key, folder, thread_id = sys.argv[1:]
    config = {"configurable": {"thread_id": thread_id}}
    with SqliteSaver.from_conn_string(Path(folder, "threads.db")) as saver:
        job = make_map_reduce(
            ChatOpenAI(model="gpt-loopback", base_url=url, api_key=key, max_retries=0),
            lambda replies: [reply.text for reply in replies],
            max_concurrency=CAP,
            on_error="collect",
            retry_policy=RetryPolicy(initial_interval=0.05, jitter=False),
            cache_policy=CachePolicy(),
            cache=SqliteCache(path=Path(folder, "cache.db")),
            checkpointer=saver,
        )
        input = None if job.get_state(config).next else {"items": ITEMS}
        print(json.dumps(job.invoke(input, config, durability="sync")))
