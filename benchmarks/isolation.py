"""What a worker costs and what it buys, on a GPU. `python isolation.py [PART...]`."""

import collections
import concurrent.futures
import contextlib
import ctypes
import functools
import multiprocessing
import os
import pathlib
import re
import statistics
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pynvml
from plans import plan, requests_for
from timing import calling, cpp_threads, python_threads, report, run_parts

import treadle

SOAK_MINUTES = float(os.environ.get("SOAK_MINUTES", "5"))
FAULTY = pathlib.Path(__file__).with_name("faulty_model.py")


def card_mebibytes() -> int:
    """In use by anyone. Does not start CUDA, so this process can still fork."""
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0)).used >> 20


def host_mebibytes(process: object) -> float:
    return int(pathlib.Path(f"/proc/{process}/statm").read_text().split()[1]) / 256


def processes() -> None:
    """Eight processes of one thread each. First, as it forks."""
    path, count, forks = plan("resnet"), 8, multiprocessing.get_context("fork")

    def measure(what: str, get_model: Callable[[], treadle.Model], before: int) -> None:
        together, rates = forks.Barrier(count + 1), forks.SimpleQueue()

        def child() -> None:
            model = get_model()
            call = calling(model, requests_for(model, 1))
            call(0)(0)
            together.wait()
            rates.put(python_threads(call, 1).rate)
            together.wait()

        for _ in range(count):
            forks.Process(target=child, daemon=True).start()
        together.wait(120)
        rate = sum(rates.get() for _ in range(count))
        report(what, rate, f"{card_mebibytes() - before} MiB")
        together.wait()
        for process in forks.active_children():
            process.join()

    before = card_mebibytes()
    measure("each loads it, with one graph", lambda: treadle.load(path, lanes=1, batch=False), before)
    with treadle.load(path, isolated=True) as shared:
        measure("they share a worker", lambda: shared, before)


def rate() -> None:
    report("callers", 1, 8, 64, 128)
    for name in ("resnet", "mnist"):
        for isolated in (True, False):
            with treadle.load(plan(name), isolated=isolated) as model:
                requests, where = requests_for(model, 128), f"{name}, {'isolated' if isolated else 'in process'}"
                python_threads(calling(model, requests), 128)  # Grows the pools.
                in_python = [python_threads(calling(model, requests), n) for n in (1, 8, 64, 128)]
                report(f"{where}, Python", *in_python, f"alone {in_python[0].median * 1e6:.0f} us")
                in_cpp = [cpp_threads(model, requests, n) for n in (1, 8, 64, 128)]
                report(f"{where}, C++", *in_cpp, f"alone {in_cpp[0].median * 1e6:.0f} us")


class Checker:
    """Calls a model with one of a few requests, and compares with what `model` answered alone. Safe from any thread."""

    def __init__(self, name: str, model: treadle.Model) -> None:
        self.name, self.requests, self.made = name, requests_for(model, 8), time.perf_counter()
        self.answers = [model(*request) for request in self.requests]
        self.scales = [np.abs(output).max() for output in self.answers[0]]
        self.wrong = 0

    def __call__(self, target: treadle.Model, number: int) -> None:
        outputs = target(*self.requests[number % 8]).items()
        for (name, got), expected, scale in zip(outputs, self.answers[number % 8], self.scales, strict=True):
            if np.array_equal(got, expected) or (error := np.abs(got - expected).max() / scale) <= 0.02:
                continue
            self.wrong += 1
            if self.wrong <= 3:
                seconds = time.perf_counter() - self.made
                report(f"WRONG: {self.name}", f"{name} is off by {error:.1%} of its largest value, {seconds:.1f} s in")


@contextlib.contextmanager
def callers(count: int, call: Callable[[int, int], object]) -> Iterator[list[int]]:
    """Threads that `call(thread, number)` during the block. Yields their counts, and raises their errors."""
    stop, counts = threading.Event(), [0] * count

    def loop(thread: int) -> None:
        while not stop.is_set():
            call(thread, thread + counts[thread])
            counts[thread] += 1

    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        outcomes = [pool.submit(loop, thread) for thread in range(count)]
        try:
            yield counts
        finally:
            stop.set()
    for outcome in outcomes:
        outcome.result()


def faults() -> None:
    start = time.perf_counter()
    with (
        treadle.load(plan("ultraface"), isolated=True) as innocent,
        treadle.load(FAULTY, isolated=True, allow_host_code=True) as faulty,
    ):
        report("loading both models", f"{time.perf_counter() - start:.1f} s")
        check, outages = Checker("ultraface", innocent), []

        def call(thread: int, number: int) -> None:
            if thread % 4:
                check(innocent, number)
            elif faulty([number % 1000])[0][0] != number % 1000:
                raise AssertionError("a wrong answer")

        with callers(32, call) as counts:
            for _ in range(5):
                time.sleep(1.3)
                start, restarts = time.perf_counter(), faulty.stats()["restarts"]
                error = faulty.submit([1 << 40]).exception()
                call(0, 0)
                call(1, 0)
                outages.append((time.perf_counter() - start) / (faulty.stats()["restarts"] - restarts))
        report("the faulting request", repr(error))
        report("seconds a restart", *(f"{seconds:.1f}" for seconds in outages))
        failures = innocent.stats()["failures"] + faulty.stats()["failures"]
        report("checked, wrong, failed, restarts", sum(counts), check.wrong, failures, faulty.stats()["restarts"])


def bare_tensorrt_leak() -> float:
    """The KiB of host memory that TensorRT alone keeps of each load that the soak makes: an engine and 3 contexts."""
    library, data = treadle._tensorrt.find(), memoryview(plan("mnist").read_bytes())
    kernels, held, count = b"", [], 12
    for _ in range(4 + count):
        engine = library.deserialize(data, False)
        if kernels:
            engine.load_kernels(memoryview(kernels))
        for _ in range(3):
            engine.create_context(True)
        kernels = kernels or engine.save_kernels()
        del engine
        ctypes.CDLL(None).malloc_trim(0)
        held.append(host_mebibytes("self"))
    return 1024 * (held[-1] - held[-1 - count]) / count


def soak() -> None:
    """Two of the five models are isolated. A sixth is loaded, called and closed throughout, in turn either way."""
    places = [("mnist", False), ("voice", False), ("ultraface", True), ("scrfd", False), ("onet", True)]
    models = [treadle.load(plan(name), isolated=isolated) for name, isolated in places]
    checks = [Checker(name, model) for (name, _), model in zip(places, models, strict=True)]
    check_visitor = Checker("the sixth", models[0])
    worker = re.findall(r"process (\d+)", str(models[2]))[0]
    report("TensorRT alone keeps, of each load", f"{bare_tensorrt_leak():.0f} KiB")
    turns = (0, 1, 4, 0, 1, 2, 0, 4, 0, 1, 4, 0, 1, 3, 0, 1)
    loads = 0

    def call(_thread: int, number: int) -> None:
        turn = turns[number // 8 % len(turns)]
        checks[turn](models[turn], number)

    report("minute: requests, loads", "median MiB between loads: process, worker, card")
    with callers(24, call) as counts:
        for half_minute in range(round(2 * SOAK_MINUTES)):
            end, held = time.perf_counter() + 30, []
            while time.perf_counter() < end:
                with treadle.load(plan("mnist"), isolated=bool(loads % 2), lanes=2) as visitor:
                    check_visitor(visitor, loads)
                loads += 1
                held.append((host_mebibytes("self"), host_mebibytes(worker), card_mebibytes()))
            medians = map(statistics.median_low, zip(*held, strict=True))
            report(f"{(half_minute + 1) / 2}", sum(counts), loads, *medians)
    report("wrong answers, by model", *(check.wrong for check in (*checks, check_visitor)))
    stats: list[dict[str, Any]] = [model.stats() for model in models]
    report("checked, failed, restarts", sum(counts), sum(one["failures"] for one in stats), stats[2]["restarts"])


def repeatability() -> None:
    """How often SCRFD answers one input in two ways, beside other runs. It takes other programs on the card too."""
    import by_hand  # Starts CUDA, after which `processes` cannot fork.
    import engines

    engine = engines.TensorRT(plan("scrfd"))
    with treadle.load(plan("scrfd")) as model, treadle.load(plan("scrfd"), graphs=False) as plain:
        (request,) = requests_for(model, 1)

        def pool(worker: type[by_hand.Worker]) -> Callable[..., Any]:
            return by_hand.pooled([worker(engine.context(), request) for _ in range(4)])

        ways = {
            "by hand, graphs": pool(by_hand.GraphWorker),
            "by hand, no graphs": pool(by_hand.Worker),
            "Treadle": model,
            "Treadle, no graphs": plain,
        }
        answers, neighbour = {what: collections.deque[int]() for what in ways}, pool(by_hand.Worker)

        def call(what: str, *_: int) -> None:
            answers[what].append(zlib.crc32(ways[what](*request)[0]))

        with callers(3, lambda *_: neighbour(*request)):
            for what in [*ways] * round(10 * SOAK_MINUTES):
                with callers(4, functools.partial(call, what)):
                    time.sleep(1)
    for what, given in answers.items():
        report(what, f"{len(given) - given.count(statistics.mode(given))} of {len(given)} differ")


if __name__ == "__main__":
    run_parts({part.__name__: part for part in (processes, rate, faults, soak, repeatability)}, sys.argv[1:])
