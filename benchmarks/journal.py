"""Runs each part of a benchmark in a process of its own, and saves every step's figures as they come."""

import contextlib
import faulthandler
import json
import multiprocessing
import os
import pathlib
import signal
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

#: Has `part`, `way`, `size` and `seconds`, and then figures or an `error`.
Record = dict[str, Any]


def read(path: pathlib.Path) -> list[Record]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def write(path: pathlib.Path, records: list[Record]) -> None:
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


class Steps:
    """A part's side of the journal. One thread."""

    def __init__(self, pipe: Connection, records: list[Record]) -> None:
        self._pipe = pipe
        self.done = {(record["way"], record["size"]): record for record in records}

    def __call__(self, way: str, size: int, measure: Callable[[], Any], limit: float = 10) -> None:
        """Records the mapping or named tuple that `measure` returns, or its failure, unless that has been done.

        It may take steps of its own. `limit` is the most seconds that it may spend before, between or after those.
        """
        if (way, size) in self.done:
            return
        record, start = {"way": way, "size": size}, time.perf_counter()
        self._pipe.send((record, limit))
        try:
            figures = measure() or {}
            for name, value in (figures._asdict() if isinstance(figures, tuple) else figures).items():
                record[name] = float(f"{value:.4g}") if isinstance(value, float) else value
        except Exception as error:
            traceback.print_exc()
            record["error"] = f"{type(error).__name__}: {error}"[:300]
        self.done[way, size] = record
        self._pipe.send((record | {"seconds": round(time.perf_counter() - start, 2)}, None))


def run_part(path: pathlib.Path, name: str, part: Callable[[Steps], None]) -> None:
    """Replaces the part's records. After a step that crashes or hangs, a new process goes on with the others."""
    write(path, [record for record in read(path) if record["part"] != name])
    records: list[Record] = []

    def save(record: Record) -> None:
        records.append({"part": name} | record)
        with path.open("a") as file:
            print(json.dumps(records[-1]), file=file)
        print(*(f"{value}"[:200] for value in records[-1].values()), sep=" | ", flush=True)

    while culprit := _attempt(part, records, save):
        save(culprit)
        if culprit["way"] == "part":
            break


def _attempt(part: Callable[[Steps], None], records: list[Record], save: Callable[[Record], None]) -> Record | None:
    """Returns the step that the process did not survive, if any."""
    ours, theirs = multiprocessing.Pipe(duplex=False)

    def child() -> None:
        os.setpgid(0, 0)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        faulthandler.register(signal.SIGUSR1, file=2, chain=True)
        steps = Steps(theirs, records)
        steps("part", 0, lambda: part(steps), 60)
        signal.pause()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    theirs.close()
    begun: list[tuple[Record, float]] = []
    try:
        begun.append(ours.recv())
        while begun:
            step, limit = begun[-1]
            if not ours.poll(limit):
                os.kill(process.pid, signal.SIGUSR1)
                process.join(0.5)
                return step | {"error": f"timed out after {limit:g} s", "seconds": limit}
            record, limit = ours.recv()
            if limit is None:
                begun.pop()
                save(record)
            else:
                begun.append((record, limit))
        return None
    except EOFError:
        process.join(5)
        return begun[-1][0] | {"error": f"its process ended with status {process.exitcode}", "seconds": 0}
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # With the servers and load generators that it started.
        process.join()
