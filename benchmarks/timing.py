"""Timed loops, and the lines that report them."""

import asyncio
import os
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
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


def warm_seconds(callers: int) -> float:
    """A thousand callers take a while to get going."""
    return WARM_SECONDS * (1 + callers / 512)


def python_threads(
    make_call: Callable[[int], Callable[[int], object]], threads: int, seconds: float = SECONDS
) -> Result:
    """`make_call(thread)` gives that thread's call, which takes the number of calls that it has made."""
    calls = [make_call(thread) for thread in range(threads)]
    latencies: list[float] = []
    failures: list[BaseException] = []
    window: list[float] = []
    ready = threading.Barrier(threads, lambda: window.append(time.perf_counter() + warm_seconds(threads)))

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


def tasks(call: Callable[..., Awaitable[object]], requests: Sequence[tuple[Any, ...]], count: int) -> Result:
    """`count` tasks on one asyncio loop, each of which awaits `call` with its own request.

    They take turns, so their answers come in waves; the run lasts a whole number of the first task's calls.
    """
    latencies: list[float] = []
    window: list[float] = []
    due = time.perf_counter() + WARM_SECONDS

    async def loop(task: int) -> None:
        nonlocal due
        request, before = requests[task % len(requests)], time.perf_counter()
        while len(window) < 2:
            await call(*request)
            after = time.perf_counter()
            if len(window) == 1:
                latencies.append(after - before)
            if task == 0 and after >= due:
                window.append(after)
                due = after + SECONDS
            before = after

    async def all_loops() -> None:
        await asyncio.gather(*map(loop, range(count)))

    asyncio.run(all_loops())
    return Result.of(latencies, window[1] - window[0])


def stream(results: Iterable[object]) -> Result:
    """One thread's way through endless results. The latencies are the gaps between them."""
    gaps: list[float] = []
    before = start = 0.0
    for _ in results:
        after = time.perf_counter()
        start = start or after + WARM_SECONDS
        if after >= start + SECONDS:
            break
        if after >= start:
            gaps.append(after - before)
        before = after
    return Result.of(gaps)


def bursts(rate: float, seconds: float, mean_size: int = 16) -> list[float]:
    """When requests are due: in bursts of random size at random moments, `rate` a second in the warm-up and after."""
    random = np.random.default_rng(0)

    def between(start: float, end: float) -> np.ndarray:
        count = max(1, round(rate * (end - start)))
        burst_of_each = np.cumsum(random.random(count) < 1 / mean_size)
        return np.sort(random.uniform(start, end, burst_of_each[-1] + 1))[burst_of_each]

    return [*between(-WARM_SECONDS, 0), *between(0, seconds)]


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
    """`model` may be a list, which each thread then goes round."""
    import cpp_callers

    targets = [one._target for one in (model if isinstance(model, list) else [model])]
    latencies = cpp_callers.call_models(
        targets, list(map(for_cpp, requests)), own, threads, warm_seconds(threads), seconds
    )
    return Result.of(latencies, seconds)


def cpp_senders(
    model: Any, requests: Sequence[tuple[Any, ...]], threads: int, seconds: float, arrivals: Sequence[float]
) -> Result:
    import cpp_callers

    sent = list(map(for_cpp, requests))
    return Result.of(
        cpp_callers.submit_when_due(model._target, sent, threads, WARM_SECONDS, seconds, arrivals), seconds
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
