"""Every interface on every kind of model, beside its best peer and its limit. docs/benchmarks.md has the method."""

import argparse
import concurrent.futures
import functools
import pathlib
import signal
import subprocess
import sys
from collections.abc import Callable

import journal
from matrix_works import WORKS

HERE = pathlib.Path(__file__).resolve().parent
RESULTS = HERE / "results.jsonl"
CELLS = ("machine", *WORKS, "many_models", "growth")
#: Their tables are written by hand, from what they print.
SCRIPTS = ("side_by_side", "isolation", "on_cpu", "pictures", "situations", "serving")
PART_LIMIT = 600
SETTINGS = (
    "$BENCHMARK_SECONDS is the length of a run, by default 1. $TREADLE_SAMPLES is the folder of sample models. "
    "$BENCHMARK_PEERS is the folder with Triton and mosec, without which HTTP and gRPC get no ratios."
)


def prepare(parts: list[str]) -> None:
    """Builds and warms the plans side by side. One that fails shows in its part's cells, but all need MNIST."""
    names = {work.source for name, work in WORKS.items() if name in parts and work.example is None}
    names |= {"mnist"} | ({"ultraface"} if "growth" in parts else set())
    with concurrent.futures.ThreadPoolExecutor(len(names)) as pool:
        statuses = {name: pool.submit(subprocess.call, [sys.executable, HERE / "plans.py", name]) for name in names}
    if statuses["mnist"].result() != 0:
        sys.exit("MNIST does not run on a card here, for the reason above; the saved results are as they were")


def script(command: str, steps: journal.Steps) -> None:
    name, *arguments = command.split()

    def run() -> dict[str, str]:
        printed = ""
        with subprocess.Popen(
            [sys.executable, "-u", HERE / f"{name}.py", *arguments], stdout=subprocess.PIPE, text=True
        ) as done:
            for line in done.stdout:
                print(line, end="", flush=True)
                printed += line
        return {"printed": printed} | ({"error": f"ended with status {done.returncode}"} if done.returncode else {})

    steps("script", 0, run, PART_LIMIT)


def part_named(name: str) -> Callable[[journal.Steps], None]:
    if name not in CELLS:
        return functools.partial(script, name)
    # Before the fork, so that no part pays for the imports. They do not start CUDA.
    import matrix_cells

    if name in WORKS:
        return lambda steps: matrix_cells.Cells(WORKS[name], steps).measure()
    return getattr(matrix_cells, name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=SETTINGS)
    parser.add_argument(
        "parts",
        nargs="*",
        metavar="PART",
        help=f"by default {', '.join(CELLS)}; or one of {', '.join(SCRIPTS)}, quoted with its arguments",
    )
    parser.add_argument("--only", choices=("prepare", "measure", "page"), help="do one of the three phases")
    parser.add_argument("--results", type=pathlib.Path, default=RESULTS, help="where they are saved, or read from")
    arguments = parser.parse_args()
    parts = arguments.parts or list(CELLS)
    for name in parts:
        if name not in CELLS and name.partition(" ")[0] not in SCRIPTS:
            parser.error(f"there is no part {name}")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped; what was measured is saved"))
    if arguments.only in (None, "prepare") and set(parts) & set(CELLS):
        prepare(parts)
    if arguments.only in (None, "measure"):
        for name in parts:
            journal.run_part(arguments.results, name, part_named(name))
    if arguments.only == "page" or (arguments.only is None and set(parts) & set(CELLS)):
        import matrix_page

        fresh = journal.read(arguments.results)
        if not fresh:
            parser.error(f"there are no results in {arguments.results}")
        measured = {record["part"] for record in fresh}
        records = [record for record in journal.read(RESULTS) if record["part"] not in measured] + fresh
        journal.write(RESULTS, records)
        matrix_page.write(records, HERE.parent / "docs")


if __name__ == "__main__":
    main()
