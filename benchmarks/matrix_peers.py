"""The best hand-written way that we know for each interface, and the limits of the machine."""

import asyncio
import collections
import concurrent.futures
import contextlib
import itertools
import os
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import cpp_callers
import numpy as np
import torch
from by_hand import GraphWorker, Request, batch_of, pooled, runtime
from timing import SECONDS, WARM_SECONDS, Result

BATCHER_THREADS = 4


class BatchWorker(GraphWorker):
    """Takes a batch of requests, and need not wait for it. One thread at a time."""

    def start_batch(self, requests: Sequence[Request]) -> None:
        for parts, host in zip(zip(*requests, strict=True), self.host_inputs, strict=True):
            np.concatenate(parts, out=host[: len(requests)])
        runtime.graphLaunch(*self.handles)

    def finish_batch(self, count: int) -> list[list[np.ndarray]]:
        runtime.streamSynchronize(self.owner.ptr)
        if count == 1 == len(self.host_inputs[0]):
            return [[host.copy() for host in self.host_outputs]]
        outputs = [host[:count].copy() for host in self.host_outputs]
        return [[output[row : row + 1] for output in outputs] for row in range(count)]


def make_workers(engine: Any, example: Request, rows: int, count: int, own_caches: bool = False) -> list[BatchWorker]:
    return [BatchWorker(engine.context(own_caches), batch_of(example, rows)) for _ in range(count)]


def graphs_from_cpp(
    workers: Sequence[GraphWorker],
    requests: Sequence[Request],
    seconds: float = SECONDS,
    arrivals: Sequence[float] = (),
) -> Result:
    results = [[np.empty_like(host) for host in worker.host_outputs] for worker in workers]

    def copies(targets: Sequence[np.ndarray], sources: Sequence[np.ndarray]) -> list[tuple[int, int, int]]:
        return [
            (to.ctypes.data, source.ctypes.data, source.nbytes) for to, source in zip(targets, sources, strict=True)
        ]

    replays = [
        (*worker.handles, copies(worker.host_inputs, request), copies(result, worker.host_outputs))
        for worker, request, result in zip(workers, itertools.cycle(requests), results, strict=False)
    ]
    return Result.of(cpp_callers.replay_graphs(replays, WARM_SECONDS, seconds, arrivals), seconds)


@contextlib.contextmanager
def in_executor(workers: Sequence[GraphWorker]) -> Iterator[Callable[..., Any]]:
    """For asyncio: a thread for each worker."""
    call = pooled(workers)
    with concurrent.futures.ThreadPoolExecutor(len(workers)) as executor:
        yield lambda *request: asyncio.get_running_loop().run_in_executor(executor, call, *request)


def pipelined(workers: Sequence[BatchWorker], requests: Iterable[Request]) -> Iterator[list[np.ndarray]]:
    """For `map`: one thread fills the next batch while the others run."""
    rows, source, running = len(workers[0].host_inputs[0]), iter(requests), collections.deque[BatchWorker]()
    try:
        for worker in itertools.cycle(workers):
            if len(running) == len(workers):
                yield from running.popleft().finish_batch(rows)
            worker.start_batch(list(itertools.islice(source, rows)))
            running.append(worker)
    finally:
        torch.cuda.synchronize()  # Or their contexts might be freed while they run.


def in_threads(workers: Sequence[GraphWorker], requests: Iterable[Request]) -> Iterator[list[np.ndarray]]:
    """For `map`: a thread for each worker, which spreads the copies over the cores."""
    call, running = pooled(workers), collections.deque[concurrent.futures.Future[Any]]()
    with concurrent.futures.ThreadPoolExecutor(len(workers)) as executor:
        for request in requests:
            running.append(executor.submit(call, *request))
            if len(running) > 2 * len(workers):
                yield running.popleft().result()


class GreedyBatcher:
    """Threads, each with a graph for each size, take whatever is queued. Safe from any thread."""

    def __init__(self, workers_by_rows: dict[int, list[BatchWorker]]) -> None:
        self.queue: queue.SimpleQueue[Any] = queue.SimpleQueue()
        # One thread fills its batch at a time, or they would split what is there between them.
        self.taking = threading.Lock()
        for workers in zip(*workers_by_rows.values(), strict=True):
            own = dict(zip(workers_by_rows, workers, strict=True))
            threading.Thread(target=self.serve, args=(own,), daemon=True).start()

    def serve(self, workers: dict[int, BatchWorker]) -> None:
        most = max(workers)
        while True:
            with self.taking:
                batch = [self.queue.get()]
                batch += [self.queue.get() for _ in range(min(most - 1, self.queue.qsize()))]
            requests, replies = zip(*batch, strict=True)
            worker = workers[min(size for size in workers if size >= len(batch))]
            worker.start_batch(requests)
            answers = zip(replies, worker.finish_batch(len(batch)), strict=True)
            if isinstance(replies[0], asyncio.Future):
                replies[0].get_loop().call_soon_threadsafe(self.settle, answers)
            else:
                for reply, answer in answers:
                    reply.put(answer)

    @staticmethod
    def settle(answers: Iterable[tuple[asyncio.Future[Any], Any]]) -> None:
        for future, answer in answers:
            future.set_result(answer)

    def __call__(self, *request: np.ndarray) -> Any:
        reply: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.queue.put((request, reply))
        return reply.get()

    def submit(self, *request: np.ndarray) -> asyncio.Future[Any]:
        future = asyncio.get_running_loop().create_future()
        self.queue.put((request, future))
        return future


def machine_limits() -> dict[str, float]:
    """Bytes a second: over the bus up, down and both ways at once, and copied by the host at its best."""
    size, piece, rounds = 512 << 20, 1 << 20, 4
    hosts = [torch.empty(size, dtype=torch.uint8, pin_memory=True) for _ in range(2)]
    cards = [torch.empty(size, dtype=torch.uint8, device="cuda") for _ in range(2)]
    up, down = (cards[0], hosts[0], torch.cuda.Stream()), (hosts[1], cards[1], torch.cuda.Stream())

    def bus(*copies: tuple[torch.Tensor, torch.Tensor, torch.cuda.Stream]) -> float:
        start = time.perf_counter()
        for to, source, stream in copies * rounds:
            with torch.cuda.stream(stream):
                to.copy_(source, non_blocking=True)
        torch.cuda.synchronize()
        return size * len(copies) * rounds / (time.perf_counter() - start)

    pageable = np.ones(size, np.uint8)

    def host(threads: int) -> float:
        ends = (hosts[0].data_ptr(), pageable.ctypes.data)
        return len(cpp_callers.copy_memory(*ends, size, piece, threads, WARM_SECONDS, SECONDS)) * piece / SECONDS

    bus(up, down)
    cores = len(os.sched_getaffinity(0))
    return {
        "up": bus(up),
        "down": bus(down),
        "both": bus(up, down),
        "copies": max(host(cores // 2), host(cores)),
        "one_core": host(1),
    }
