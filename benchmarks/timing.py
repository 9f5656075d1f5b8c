"""Closed loops, and the lines that report them."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

SECONDS = float(os.environ.get("BENCHMARK_SECONDS", "1"))
WARM_SECONDS = 0.1


class Result(NamedTuple):
    rate: float
    median: float
    p99: float

    @classmethod
    def of(cls, latencies: Sequence[float], seconds: float = SECONDS) -> "Result":
        median, p99 = np.percentile(latencies, [50, 99]) if latencies else (np.inf, np.inf)
        return cls(len(latencies) / seconds, median, p99)

    def __str__(self) -> str:
        return f"{self.rate:.0f} ({self.median * 1e3:.2f}, {self.p99 * 1e3:.2f})"


def python_threads(
    make_call: Callable[[int], Callable[[int], object]], threads: int, seconds: float = SECONDS
) -> Result:
    """`make_call(thread)` gives that thread's call, which takes the number of calls that it has made."""
    calls = [make_call(thread) for thread in range(threads)]
    latencies: list[float] = []
    failures: list[BaseException] = []
    window: list[float] = []
    ready = threading.Barrier(threads, lambda: window.append(time.perf_counter() + WARM_SECONDS))

    def loop(call: Callable[[int], object]) -> None:
        ready.wait()
        start, end, count, before = window[0], window[0] + seconds, 0, time.perf_counter()
        try:
            while before < end:
                call(count)
                after = time.perf_counter()
                if start <= after < end:
                    latencies.append(after - before)
                before, count = after, count + 1
        except Exception as error:
            failures.append(error)

    callers = [threading.Thread(target=loop, args=(call,)) for call in calls]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    if failures:
        raise failures[0]
    return Result.of(latencies, seconds)


def calling(
    model: Callable[..., object], requests: Sequence[tuple[Any, ...]], own: bool = True
) -> Callable[[int], Callable[[int], object]]:
    """Thread t goes through the requests from the t-th on; with `own`, it sends only that one."""
    step = 0 if own else 1
    return lambda thread: lambda count: model(*requests[(thread + step * count) % len(requests)])


def for_cpp(request: tuple[Any, ...]) -> list[tuple[int, str, list[int], int]]:
    return [
        (array.ctypes.data, array.dtype.name, list(array.shape), -1)
        if isinstance(array, np.ndarray)
        else (array.data_ptr(), str(array.dtype).removeprefix("torch."), list(array.shape), array.get_device())
        for array in request
    ]


def cpp_threads(
    model: Any, requests: Sequence[tuple[Any, ...]], threads: int, own: bool = True, seconds: float = SECONDS
) -> Result:
    import cpp_callers

    return Result.of(
        cpp_callers.call_model(model._target, list(map(for_cpp, requests)), own, threads, WARM_SECONDS, seconds),
        seconds,
    )


def report(what: str, *figures: object) -> None:
    print(
        f"{what:<36}",
        *(f"{figure:.0f}" if isinstance(figure, float) else figure for figure in figures),
        sep=" | ",
        flush=True,
    )


def run_parts(parts: dict[str, Callable[[], None]], wanted: list[str]) -> None:
    if unknown := set(wanted) - set(parts):
        raise SystemExit(f"there is no part {unknown.pop()}; there are {', '.join(parts)}")
    print("Requests/s (median and p99 in ms).")
    for name in wanted or parts:
        print(f"\n## {name}", flush=True)
        parts[name]()
