"""What a page of `list_approvals` costs on PostgreSQL, with few and with many settled requests."""

from contextlib import ExitStack
from functools import partial

from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.store.postgres import PostgresStore

from agentpatterns import list_approvals, make_approval_gate, pending_approvals, resolve_approval
from benchmarks.harness import side_by_side
from benchmarks.report import Report, Row
from tests.integration.servers import Postgres

OPEN, SETTLED, PAGE = 10_000, 2_000, 100

METHOD = f"""
PostgreSQL runs on this machine. A pending gate has filed one request on each of {OPEN:,} threads.
A page has the {PAGE} oldest. By hand, a reviewer's screen asks the database for the threads' ids,
calls `pending_approvals` on each, and sorts what it finds. Then {SETTLED:,} more requests are filed
and rejected on the page's own threads, and the page is read again.
"""


def on(thread_id):
    return {"configurable": {"thread_id": thread_id}}


def a_page(gate, trial):
    with trial.measured():
        return [request.id for request in list_approvals(gate, limit=PAGE)]


def by_scanning(gate, trial):
    with trial.measured():
        rows = gate.checkpointer.conn.execute("SELECT DISTINCT thread_id FROM checkpoints")
        found = [
            r for row in rows.fetchall() for r in pending_approvals(gate, on(row["thread_id"]))
        ]
        return [request.id for request in sorted(found, key=lambda r: r.created_at)[:PAGE]]


def run():
    with ExitStack() as stack:
        url = stack.enter_context(Postgres()).url
        saver = stack.enter_context(PostgresSaver.from_conn_string(url))
        store = stack.enter_context(PostgresStore.from_conn_string(url))
        saver.setup(), store.setup()
        gate = make_approval_gate("Refunded.", mode="pending", checkpointer=saver, store=store)
        for number in range(OPEN):
            gate.invoke({"messages": "Refund me."}, on(str(number)))
        saver.conn.execute("ANALYZE")
        before, scan = side_by_side(partial(a_page, gate), partial(by_scanning, gate))
        for number in range(SETTLED):
            thread = on(str(number % PAGE))
            filed = gate.invoke({"messages": f"And order {number}."}, thread)
            resolve_approval(gate, thread, filed["outcome"]["request_id"], {"type": "reject"})
        saver.conn.execute("ANALYZE")
        [after] = side_by_side(partial(a_page, gate))
    page, settled = f"A page, of {OPEN:,} open", f"The same with {SETTLED:,} settled"
    rows = [
        Row(page, "scanning every thread", "time", before.wall, scan.wall, at_most=1 / 10),
        Row(page, "scanning every thread", "CPU", before.cpu, scan.cpu, at_most=1 / 10),
        Row(settled, "none settled", "time", after.wall, before.wall, at_most=1.3),
        Row(settled, "none settled", "CPU", after.cpu, before.cpu, at_most=1.3),
    ]
    return Report("The reviewers' inbox", METHOD, rows)
