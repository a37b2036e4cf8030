"""Run benchmarks, and write their tables to docs/benchmarks.md and plots to docs/assets."""

import argparse
import importlib
import sys
import time
from pathlib import Path

from docs.tooling.results import write_results

HERE = Path(__file__).parent
PLOTS = HERE.parent / "docs" / "assets"


def main() -> int:
    known = [path.stem for path in sorted(HERE.glob("*.py")) if "\ndef run(" in path.read_text()]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)} (default: all)")
    names = parser.parse_args().names or known
    if unknown := [name for name in names if name not in known]:
        parser.error(f"there is no benchmark {unknown[0]!r}: choose from {', '.join(known)}")

    PLOTS.mkdir(parents=True, exist_ok=True)
    missed = []
    for name in names:
        print(f"Running {name}...", file=sys.stderr)
        began = time.perf_counter()
        report = importlib.import_module(f"benchmarks.{name}").run()
        print(f"It took {time.perf_counter() - began:.0f} s.", file=sys.stderr)
        print(text := report.markdown(name), flush=True)
        write_results("benchmarks.md", name, text)
        for plot in report.plots:
            plot.save(PLOTS)
        missed += [row for row in report.rows if row.met is False]
    for row in missed:
        print(f"Target missed: {row.work}, {row.measure} against {row.against}.", file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
