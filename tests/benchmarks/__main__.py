"""Run benchmark suites and write each one's table to ``docs/tables/``.

A suite is a module ``bench_<name>.py`` whose ``run(data)`` yields `Race` and `Figure` rows. ``data`` is the
folder of public data sets, or None, in which case the suite leaves out the rows that need it. Each suite
runs in its own process, pinned to one core unless the module is named in `ALL_CORES`.
"""

import argparse
import importlib
import itertools
import logging
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
TABLES = HERE.parents[1] / "docs" / "tables"
SUITES = sorted(path.stem.removeprefix("bench_") for path in HERE.glob("bench_*.py"))
ALL_CORES = {"accelerator", "fit", "fit_converge", "fit_nuts", "posterior", "league", "unseen", "scripts", "dask"}


def markdown(rows):
    for header, group in itertools.groupby(sorted(rows, key=lambda r: -len(r.HEADER)), lambda r: r.HEADER):
        width = len(header) - (header[-1] == "target")  # targets are printed, and stay out of the manual
        for cells in [header, ["---"] * width, *(row.cells() for row in group)]:
            yield "| " + " | ".join(cells[:width]) + " |"
        yield ""


def run_suite(name, data):
    if name not in ALL_CORES:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    logging.disable(logging.WARNING)
    rows = []
    for row in importlib.import_module(f"tests.benchmarks.bench_{name}").run(data):
        print(" | ".join(row.cells()), flush=True)
        rows.append(row)
    if rows:
        (TABLES / f"{name}.md").write_text("\n".join(markdown(rows)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=SUITES, help=", ".join(SUITES))
    parser.add_argument("--data", type=Path, help="folder of the public data sets")
    args = parser.parse_args()
    if len(args.suites) == 1:
        run_suite(args.suites[0], args.data)
    else:
        for suite in args.suites:
            folder = ["--data", args.data] if args.data else []
            subprocess.run([sys.executable, "-m", "tests.benchmarks", suite, *folder], check=True)
