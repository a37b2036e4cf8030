"""Play a generated history of any length: `python -m tests.integration.history 10000 --seed 1`."""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.integration.history.runner import History
from tests.integration.servers import Postgres, Valkey

SERVERS = {"postgres": Postgres, "valkey": Valkey, "sqlite": None}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operations", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--database", choices=SERVERS, default="postgres")
    parser.add_argument(
        "--lease-scale", type=float, default=0.1, help="raise it on a busy machine; 1 is real time"
    )
    options = parser.parse_args()

    wrong = 0
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = SERVERS[options.database]
        url = stack.enter_context(server()).url if server else str(folder)
        history = History(options.database, url, folder, lease_scale=options.lease_scale)
        for reports in stack.enter_context(history).rounds(options.seed, options.operations):
            wrong += len(reports)
            progress = f"{history.ends.total()} operations, {wrong} wrong threads"
            print(*reports, f"{progress}: {dict(history.ends)}", sep="\n\n", flush=True)
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
