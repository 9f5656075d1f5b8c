"""Changing shapes, sequences and several models on a GPU, beside the hand-written patterns.

`python side_by_side.py [PART...]`.
"""

import concurrent.futures
import functools
import itertools
import multiprocessing
import sys
import time
import types
from collections.abc import Callable
from typing import Any

import by_hand
import cpp_callers
import engines
import numpy as np
from by_hand import timed_load
from plans import plan, requests_for
from timing import SECONDS, WARM_SECONDS, Result, calling, cpp_threads, for_cpp, python_threads, report, run_parts

import treadle

Calls = Callable[[int], Callable[[int], object]]
#: Each makes the calls, and also returns whatever holds its memory.
Contenders = dict[str, Callable[[], tuple[Calls, object]]]
CALLERS = 32
RANDOM = np.random.default_rng(0)
BUCKETS = (32, 64, 128, 192, 256)
CACHES = {False: "", True: ", own caches"}


def measure_one(contenders: Callable[[], Contenders], what: str, seconds: float) -> None:
    before = by_hand.card_memory()
    calls, _holder = contenders()[what]()
    python_threads(calls, CALLERS, seconds / 2)  # The pools grow.
    report(what, python_threads(calls, CALLERS, seconds), f"{by_hand.card_memory() - before} MiB")


def compare_with_memory(contenders: Callable[[], Contenders], seconds: float) -> None:
    """Each in a new process, as the driver keeps the memory of one contender's streams for the next."""
    for what in contenders():
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            process.submit(measure_one, contenders, what, seconds).result()


def sentence(length: int) -> by_hand.Request:
    return RANDOM.integers(30000, size=(1, length)), np.ones((1, length), np.int64)


def padding_to_buckets(
    engine: engines.TensorRT, buckets: tuple[int, ...], own_caches: bool = False
) -> Callable[..., Any]:
    workers = {bucket: by_hand.GraphWorker(engine.context(own_caches), sentence(bucket)) for bucket in buckets}

    def call(*request: np.ndarray) -> Any:
        length = request[0].shape[1]
        worker = workers[next(bucket for bucket in buckets if bucket >= length)]
        for array, host in zip(request, worker.host_inputs, strict=True):
            host[:, :length], host[:, length:] = array, 0
        return worker.replay()

    return call


def text() -> None:
    path, requests = plan("text"), [sentence(length) for length in RANDOM.integers(8, 257, 1009)]
    with timed_load(lambda: treadle.load(path, pad={"tokens": 0, "mask": 0})) as model:
        report(
            "Treadle, 64: Python, C++",
            python_threads(calling(model, requests, False), 64),
            cpp_threads(model, requests, 64, False),
        )
    engine = engines.TensorRT(path)
    alone = by_hand.locked(padding_to_buckets(engine, BUCKETS))
    report("a graph per bucket, and one lock", python_threads(calling(alone, requests, False), 64))
    for own_caches, note in CACHES.items():
        pool = by_hand.pooled([padding_to_buckets(engine, BUCKETS, own_caches) for _ in range(8)])
        report(f"8 workers with a graph per bucket{note}", python_threads(calling(pool, requests, False), 64))
        del pool
    graphs = [padding_to_buckets(engine, BUCKETS[-1:]) for _ in range(16)]
    report("a graph per thread at 256, 16 threads", python_threads(by_hand.per_thread(graphs, requests, False), 16))
    engine.save_kernels()


def speech_contenders() -> Contenders:
    """TensorRT-RTX compiles for a second at each new length, whoever calls it. So there are 15, and all are warm."""
    path, audio = plan("speech"), RANDOM.standard_normal((1, 240000), np.float32)
    lengths = [(audio[:, :length],) for length in np.linspace(16000, 239000, 15, dtype=int)]
    requests = [lengths[i] for i in RANDOM.integers(len(lengths), size=1009)]

    def ours() -> tuple[Calls, object]:
        model = treadle.load(path)
        for _ in range(2):  # One length is specialised at a time, so the first pass may miss some.
            for request in lengths:
                list(model.map([request] * 48))
        return calling(model, requests, False), model

    def warmed_up() -> tuple[Calls, object]:
        model = treadle.load(path)
        model.warm_up(*(audio.shape for (audio,) in lengths))
        return calling(model, requests, False), model

    def by_threads(count: int) -> tuple[Calls, object]:
        engine = engines.TensorRT(path)
        workers = [by_hand.Worker(engine.context(), (audio,)) for _ in range(count)]
        for worker, request in itertools.product(workers, lengths):
            worker(*request)
        engine.save_kernels()
        shared = calling(by_hand.pooled(workers), requests, False)
        return by_hand.per_thread(workers, requests, False) if count == CALLERS else shared, workers

    peers = {"one lock": 1, "4 shared contexts": 4, "a context per thread": CALLERS}
    treadles = {"Treadle": ours, "Treadle, after warm_up": warmed_up}
    return treadles | {what: functools.partial(by_threads, count) for what, count in peers.items()}


def speech() -> None:
    compare_with_memory(speech_contenders, 3 * SECONDS)


def sequences() -> None:
    path, state, count = plan("voice"), {"state": "stateN"}, 256
    chunk = RANDOM.standard_normal((1, 576), np.float32)
    with timed_load(lambda: treadle.load(path)) as model:
        streams = [model.sequence(state) for _ in range(count)]
        report("Treadle, a Python thread each", python_threads(by_hand.per_thread(streams, [(chunk,)]), count))

        def step_all(_count: int) -> None:
            for future in [stream.submit(chunk) for stream in streams]:
                future.result()

        report("Treadle, one Python thread", python_threads(lambda _: step_all, 1).rate * count)
        latencies = cpp_callers.step_sequences(model._target, state, for_cpp((chunk,)), count, WARM_SECONDS, SECONDS)
        report("Treadle, a C++ thread each", Result.of(latencies))

    def carrying_state(call: Callable[..., Any]) -> Callable[[int], None]:
        carried = [np.zeros((2, 1, 128), np.float32)]

        def step(_count: int) -> None:
            carried[0] = call(chunk, carried[0])[1]

        return step

    engine = engines.TensorRT(path)
    zeros = np.zeros((2, 1, 128), np.float32)
    graphs = [by_hand.GraphWorker(engine.context(), (chunk, zeros)) for _ in range(count)]
    report("a graph per thread", python_threads(lambda thread: carrying_state(graphs[thread]), count))
    specialised = [by_hand.GraphWorker(engine.context(own_cache=True), (chunk, zeros)) for _ in range(4)]
    shared = {"one shared graph": graphs[:1], "4 shared graphs": graphs[:4], "4 shared graphs, own caches": specialised}
    for what, workers in shared.items():
        pool = by_hand.pooled(workers)
        report(what, python_threads(lambda _, pool=pool: carrying_state(pool), count))
    engine.save_kernels()


def five_model_contenders() -> Contenders:
    paths = [plan(name) for name in ("scrfd", "ultraface", "voice", "mnist", "resnet")]

    def in_turn(calls: list[list[Any]], requests: list[list[by_hand.Request]]) -> tuple[Calls, object]:
        def make_call(thread: int) -> Callable[[int], object]:
            return lambda count: calls[thread][(thread + count) % 5](*requests[(thread + count) % 5][thread])

        return make_call, calls

    def ours() -> tuple[Calls, object]:
        models = list(map(treadle.load, paths))
        return in_turn([models] * CALLERS, [requests_for(model, CALLERS) for model in models])

    def with_graphs(is_shared: bool) -> tuple[Calls, object]:
        loaded = list(map(engines.TensorRT, paths))
        requests = [requests_for(types.SimpleNamespace(inputs=engine.specs()), CALLERS) for engine in loaded]

        def graphs() -> list[by_hand.GraphWorker]:
            return [by_hand.GraphWorker(one.context(), own[0]) for one, own in zip(loaded, requests, strict=True)]

        if is_shared:
            return in_turn([list(map(by_hand.locked, graphs()))] * CALLERS, requests)
        return in_turn([graphs() for _ in range(CALLERS)], requests)

    return {
        "Treadle": ours,
        "a graph and a lock per model": functools.partial(with_graphs, True),
        "a graph per thread and model": functools.partial(with_graphs, False),
    }


def five_models() -> None:
    compare_with_memory(five_model_contenders, SECONDS)


def paced(call: Callable[[], object], seconds: float) -> Result:
    """A lone caller who pauses a millisecond between calls."""
    latencies, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        call()
        latencies.append(time.perf_counter() - start)
        time.sleep(1e-3)
    return Result.of(latencies, seconds)


def urgent() -> None:
    with treadle.load(plan("resnet")) as large, concurrent.futures.ThreadPoolExecutor() as pool:
        fill_card = functools.partial(cpp_threads, large, requests_for(large, 128), 128)
        report("the large model alone", fill_card())
        for name in ("ultraface", "mnist"):
            with treadle.load(plan(name)) as small:
                call = functools.partial(small, *requests_for(small, 1)[0])
                report(f"{name} alone", paced(call, SECONDS))
                for priority in (0, 1):
                    filling = pool.submit(fill_card)
                    time.sleep(WARM_SECONDS)
                    report(
                        f"{name} at priority {priority}; the large",
                        paced(functools.partial(call, priority=priority), SECONDS),
                        filling.result(),
                    )


def loading() -> None:
    path = plan("resnet")
    with treadle.load(plan("ultraface")) as serving, concurrent.futures.ThreadPoolExecutor() as pool:
        (request,) = requests_for(serving, 1)
        first_load, worst = pool.submit(treadle.load, path), 0.0
        while not first_load.done():
            start = time.perf_counter()
            serving(*request)
            worst = max(worst, time.perf_counter() - start)
        report("a neighbour's worst call meanwhile", f"{worst * 1e3:.0f} ms")
    with first_load.result() as model:
        (request,) = requests_for(model, 1)
    timed_load(lambda: treadle.load(path)).close()
    for _ in range(2):  # The first fills its cache of kernels.
        start = time.perf_counter()
        engine = engines.TensorRT(path)
        by_hand.Worker(engine.context(), request)
        seconds = time.perf_counter() - start
        engine.save_kernels()
    report("TensorRT's own load and first run", f"{seconds:.1f} s")


PARTS = {part.__name__: part for part in (text, speech, sequences, five_models, urgent, loading)}

if __name__ == "__main__":
    run_parts(PARTS, sys.argv[1:])
