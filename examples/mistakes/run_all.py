"""Runs every variant of every program here in a process of its own, and prints how each ended.

Some fault the GPU on purpose, which ruins only their own process.
"""

import argparse
import concurrent.futures
import pathlib
import re
import subprocess
import sys
import tempfile

import by_hand

HERE = pathlib.Path(__file__).parent
PROGRAMS = ("threads", "beside_torch", "two_loggers", "changing_shapes", "streams")


def run(*command: str | pathlib.Path) -> tuple[int, list[str]]:
    """The exit status, and each different line printed."""
    result = subprocess.run(
        ["timeout", "--signal=KILL", options.timeout, *command],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    return result.returncode, list(dict.fromkeys(re.sub(r"(?m)^\[[\d/:-]+\] ", "", result.stdout).splitlines()))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--exit-order", type=pathlib.Path, help="exit_order.cpp, compiled")
parser.add_argument("--timeout", default="120", help="seconds for each")
options = parser.parse_args()
print(by_hand.trt.__name__, by_hand.trt.__version__)

with tempfile.NamedTemporaryFile() as plan, concurrent.futures.ThreadPoolExecutor() as pool:
    programs = {name: ([sys.executable, HERE / f"{name}.py"], []) for name in PROGRAMS}
    if options.exit_order:
        pathlib.Path(plan.name).write_bytes(by_hand.build((1, 1, 64, 64), (1, 1, 64, 64)))
        programs["exit_order"] = ([options.exit_order.absolute()], [plan.name])
    listings = pool.map(lambda program: run(*program[0])[1][0].split(), programs.values())
    runs = {
        f"{name} {variant}": pool.submit(run, *command, variant, *rest)
        for (name, (command, rest)), variants in zip(programs.items(), listings, strict=True)
        for variant in variants
    }
    for name, outcome in runs.items():
        status, lines = outcome.result()
        shown = lines if len(lines) <= 8 else [*lines[:4], "...", *lines[-4:]]
        print(f"\n{name}: exit status {status}", *shown, sep="\n    ", flush=True)
