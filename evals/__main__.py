"""Run evaluations on public data. Tables go to docs/evaluations.md and plots to docs/assets."""

import argparse
import importlib
import sys
from pathlib import Path

from evals.data import SOURCES, Data, DataError

NEEDS = {
    "routing": ["clinc"],
    "word_lists": ["clinc"],
    "retrieval": ["squad"],
    "tool_calls": ["bfcl"],
    "small_model": ["clinc", "squad"],
}


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m evals",
        description=__doc__,
        epilog=SOURCES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("data", type=Path, help="the data folder")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(NEEDS)} (default: all)")
    parser.add_argument("--split", default="val", help="of CLINC150, such as test (default: val)")
    arguments = parser.parse_intermixed_args()
    data, names = Data(arguments.data.expanduser(), arguments.split), arguments.names or list(NEEDS)
    for name in names:
        if name not in NEEDS:
            parser.error(f"there is no evaluation {name!r}: choose from {', '.join(NEEDS)}")
        try:  # now, so that a slip in the last set costs no minutes
            for data_set in NEEDS[name]:
                getattr(data, data_set)
        except DataError as error:
            sys.exit(f"error: {error}\n\n{SOURCES}")

    print(SOURCES, file=sys.stderr)
    missed = []
    for name in names:
        print(f"Running {name}...", file=sys.stderr)
        if not importlib.import_module(f"evals.{name}").main(data):
            missed.append(name)
    print(
        f"Targets missed: {', '.join(missed)}." if missed else "All targets met.", file=sys.stderr
    )
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
