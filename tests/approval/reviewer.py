"""A shop on SQLite files, and what a reviewer's process does with it."""

import os
import signal
from contextlib import contextmanager

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.sqlite import SqliteStore

import agentpatterns as ap
import tests.quick_sqlite  # noqa: F401
from tests.approval.kit import APPROVE, chain


@contextmanager
def shop(folder, mode, *, dies=False):
    """Each payment adds a line with its thread and its key to the file `payments`."""

    def pay(state, config):
        with (folder / "payments").open("a") as payments:
            print(config["configurable"]["thread_id"], ap.idempotency_key(), file=payments)
        if dies:
            os.kill(os.getpid(), signal.SIGKILL)
        return "Paid."

    with (
        SqliteSaver.from_conn_string(str(folder / "threads.db")) as saver,
        SqliteStore.from_conn_string(str(folder / "store.db")) as store,
    ):
        store.setup()  # or the reviewers would race to create its tables at their first read
        yield chain(refund=ap.make_approval_gate(pay, mode=mode), checkpointer=saver, store=store)


def approve(folder, mode, requests, together, *, dies=False):
    """Approve each request at the moment when the other reviewers do, and note the stale ones."""
    with shop(folder, mode, dies=dies) as graph:
        for config, request_id in requests:
            together.wait(60)
            try:
                ap.resolve_approval(graph, config, request_id, APPROVE)
            except ap.StaleApprovalError:
                with (folder / "stale").open("a") as stale:
                    print(request_id, file=stale)
