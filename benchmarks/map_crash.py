"""How much of a map runs again after its process is killed."""

import multiprocessing
import os
import signal
import threading
import time
from functools import partial

from langgraph.checkpoint.sqlite import SqliteSaver

from benchmarks.harness import side_by_side
from benchmarks.map_reduce import BY_HAND, by_hand, ours
from benchmarks.report import Report, Row

ITEMS, KILLED_AFTER, CAP = 1000, 300, 16
CONFIG = {"configurable": {"thread_id": "crash"}, "max_concurrency": CAP}

METHOD = f"""
Each of {ITEMS:,} items waits 20 ms and then logs itself to a file, {CAP} at a time, with a SQLite
saver. The process gets `SIGKILL` as the {KILLED_AFTER}th is logged, and another process resumes the
thread. The figure is the number of items that were logged twice. The result must be right.
"""


def work(build, folder, input, killed_after=None):
    lock, logged = threading.Lock(), []

    def mapper(item):
        time.sleep(0.02)
        with lock:
            print(item, file=log, flush=True)
            logged.append(item)
            if len(logged) == killed_after:
                os.kill(os.getpid(), signal.SIGKILL)
        return item

    with (folder / "log").open("a") as log, SqliteSaver.from_conn_string(folder / "db") as saver:
        return build(mapper, saver).invoke(input, CONFIG)["result"]


def crash_and_resume(build, trial):
    arguments = (build, trial.folder, {"items": list(range(ITEMS))}, KILLED_AFTER)
    process = multiprocessing.get_context("spawn").Process(target=work, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    with trial.measured():
        result = work(build, trial.folder, None)
    assert result == sum(range(ITEMS))
    trial.counts["repeated"] = len((trial.folder / "log").read_text().split()) - ITEMS
    return result


def run():
    builds = (partial(ours, max_concurrency=CAP), by_hand)
    figures = side_by_side(*(partial(crash_and_resume, build) for build in builds))
    repeated = (own.counts["repeated"] for own in figures)
    work = f"`kill -9` after {KILLED_AFTER} of {ITEMS:,} items, then resume"
    rows = [Row(work, BY_HAND, "items run again", *repeated, limit=48)]
    return Report("A map in a crash", METHOD, rows)
