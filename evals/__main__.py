"""Run evaluations on public data. Tables go to evals/results and plots to docs/assets."""

import argparse
import importlib
import sys
from pathlib import Path

CLINC, SQUAD, BFCL = "clinc150", "squad2", "bfcl"
NEEDS = {
    "routing": [CLINC],
    "retrieval": [SQUAD],
    "tool_calls": [BFCL],
    "small_model": [CLINC, SQUAD],
}
SOURCES = """\
The data folder holds these public files, which are not part of this project:

clinc150/   Larson et al., 2019 (CC BY 3.0), from github.com/clinc/oos-eval
  train_val.json       data/data_full.json; only its training and validation splits are read
  domains.json         data/domains.json
squad2/     Rajpurkar, Jia and Liang, 2018 (CC BY-SA 4.0), from github.com/chrischute/squad
  eight_articles.json  data/dev-v2.0.json there, cut to the first eight entries of "data"
bfcl/       Yan et al., 2024 (Apache-2.0), from github.com/ShishirPatil/gorilla
  BFCL_v4_simple_python.json and BFCL_v4_parallel.json, and the same two in possible_answer/
"""


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m evals",
        description=__doc__,
        epilog=SOURCES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("data", type=Path, help="the data folder")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(NEEDS)} (default: all)")
    arguments = parser.parse_args()
    data, names = arguments.data.expanduser(), arguments.names or list(NEEDS)
    for name in names:
        if name not in NEEDS:
            parser.error(f"there is no evaluation {name!r}: choose from {', '.join(NEEDS)}")
        for folder in NEEDS[name]:
            if not (data / folder).is_dir():
                parser.error(f"{name} needs {data / folder}, which is missing.\n\n{SOURCES}")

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
