"""Real servers, each on a free loopback port with its files in a temporary folder."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psycopg
import pytest
import valkey

HOST = "127.0.0.1"
PATIENCE = 90  # seconds for a server to start or stop


def program(*names, also_in=()):
    """The first of these programs that is installed. Only outside CI may they all be missing."""
    path = os.pathsep.join([os.environ["PATH"], *map(str, also_in)])
    found = [file for name in names if (file := shutil.which(name, path=path))]
    if not found:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"{' or '.join(names)} is not installed")
    return Path(found[0])


class Server:
    """Subclasses give `url`, `command()` and `ping()`, which raises `not_ready` until it is up."""

    stop_signal = signal.SIGTERM

    def __init__(self):
        self.process_options = {}
        with socket.create_server((HOST, 0)) as probe:
            self.port = probe.getsockname()[1]

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="agentpatterns-"))
        self._process = None
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self._process:
            self.stop()
        shutil.rmtree(self.folder)

    def prepare(self):
        """Fill the folder, before the first start."""

    def start(self):
        log = self.folder / "log"
        with log.open("a") as output:
            self._process = subprocess.Popen(
                self.command(),
                cwd=self.folder,
                stdout=output,
                stderr=output,
                **self.process_options,
            )
        deadline = time.monotonic() + PATIENCE
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                return self.ping()
            except self.not_ready:
                time.sleep(0.05)
        pytest.fail(f"{type(self).__name__} did not start:\n{log.read_text()[-4000:]}")

    def stop(self):
        self._process.send_signal(self.stop_signal)
        self._process.wait(PATIENCE)

    def restart(self):
        self.stop()
        self.start()


class Postgres(Server):
    stop_signal = signal.SIGQUIT  # no clean shutdown, so the next start recovers as from a crash
    not_ready = psycopg.OperationalError

    @property
    def url(self):
        return f"postgresql://test@{HOST}:{self.port}/postgres"

    def prepare(self):
        off_the_path = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self._bin = program("postgres", also_in=off_the_path).resolve().parent
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(self.folder, "nobody")
            self.process_options = {"user": "nobody"}
        options = ["--username=test", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        subprocess.run(
            [self._bin / "initdb", *options, "data"],
            cwd=self.folder,
            check=True,
            stdout=subprocess.DEVNULL,
            **self.process_options,
        )

    def command(self):
        # -F: no fsync, since only the server's process is ever lost.
        address = ["-h", HOST, "-p", str(self.port), "-k", ""]
        return [self._bin / "postgres", "-D", "data", "-F", *address]

    def ping(self):
        psycopg.connect(self.url).close()

    def empty(self):
        with psycopg.connect(self.url) as connection:
            tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
            for (table,) in connection.execute(tables).fetchall():
                if not table.endswith("migrations"):
                    connection.execute(f"DELETE FROM {table}")


class Valkey(Server):
    """Valkey or Redis, which speak one protocol."""

    stop_signal = signal.SIGKILL
    not_ready = valkey.ConnectionError

    @property
    def url(self):
        return f"valkey://{HOST}:{self.port}"

    def command(self):
        address = ["--bind", HOST, "--port", str(self.port)]
        # By default, writes are held back while a slow fsync runs, and a kill would lose them.
        log = ["--appendonly", "yes", "--appendfsync", "no"]
        return [program("valkey-server", "redis-server"), *address, *log]

    def ping(self):
        with valkey.from_url(self.url) as client:
            client.ping()

    def empty(self):
        with valkey.from_url(self.url) as client:
            client.flushdb()


class GraphServer(Server):
    """`langgraph dev`, serving the graphs of the langgraph.json beside this file."""

    not_ready = httpx.HTTPError

    @property
    def url(self):
        return f"http://{HOST}:{self.port}"

    def prepare(self):
        root = Path(__file__).parents[2]
        search_path = os.pathsep.join(filter(None, [str(root), os.environ.get("PYTHONPATH")]))
        offline = {
            "LANGGRAPH_CLI_NO_ANALYTICS": "1",
            "LANGGRAPH_NO_VERSION_CHECK": "true",
            "LANGSMITH_TRACING": "false",
        }
        self.process_options = {"env": {**os.environ, **offline, "PYTHONPATH": search_path}}

    def command(self):
        config = Path(__file__).with_name("langgraph.json")
        address = ["--host", HOST, "--port", str(self.port)]
        options = ["--no-browser", "--no-reload", "--n-jobs-per-worker", "10"]
        return [
            sys.executable,
            "-m",
            "langgraph_cli",
            "dev",
            "--config",
            config,
            *address,
            *options,
        ]

    def ping(self):
        httpx.get(f"{self.url}/ok").raise_for_status()
