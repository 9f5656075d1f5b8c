"""The ways that people serve an engine by hand, each made safe and written as an expert would; and the ceiling."""

import functools
import gc
import itertools
import queue
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import cpp_callers
import cupy
import numpy as np
import torch
from cupy.cuda import runtime
from engines import Enqueue
from plans import plan
from timing import SECONDS, report

import treadle

Request = tuple[np.ndarray, ...]


class Worker:
    """A context, a stream and pinned buffers, for requests up to the size of `largest`. One thread at a time."""

    def __init__(self, enqueue: Enqueue, largest: Request) -> None:
        self.enqueue = enqueue
        self.owner = cupy.cuda.Stream(non_blocking=True)  # PyTorch has only 32 streams to give.
        self.stream = torch.cuda.ExternalStream(self.owner.ptr)
        self.pinned_inputs = [torch.from_numpy(array).pin_memory() for array in largest]
        with torch.cuda.stream(self.stream):
            self.inputs = [tensor.cuda() for tensor in self.pinned_inputs]
            self.outputs = enqueue(self.inputs, self.owner.ptr)
            self.pinned_outputs = [tensor.cpu().pin_memory() for tensor in self.outputs]
        self.host_inputs = [tensor.numpy() for tensor in self.pinned_inputs]
        self.host_outputs = [tensor.numpy() for tensor in self.pinned_outputs]

    def start(self, inputs: list[torch.Tensor], copies: bool = True) -> list[torch.Tensor]:
        stream = self.owner.ptr
        for tensor, pinned in zip(inputs, self.pinned_inputs if copies else [], strict=False):
            runtime.memcpyAsync(tensor.data_ptr(), pinned.data_ptr(), tensor.nbytes, runtime.memcpyHostToDevice, stream)
        outputs = self.enqueue(inputs, stream)
        for tensor, pinned in zip(outputs, self.pinned_outputs if copies else [], strict=False):
            runtime.memcpyAsync(pinned.data_ptr(), tensor.data_ptr(), tensor.nbytes, runtime.memcpyDeviceToHost, stream)
        return outputs

    def __call__(self, *request: np.ndarray) -> list[np.ndarray]:
        for array, host in zip(request, self.host_inputs, strict=True):
            host.reshape(-1)[: array.size] = array.reshape(-1)
        inputs = [
            whole.view(-1)[: array.size].view(array.shape) for array, whole in zip(request, self.inputs, strict=True)
        ]
        with torch.cuda.stream(self.stream):
            outputs = self.start(inputs)
        runtime.streamSynchronize(self.owner.ptr)
        return [
            host.reshape(-1)[: out.numel()].reshape(out.shape).copy()
            for out, host in zip(outputs, self.host_outputs, strict=True)
        ]


class GraphWorker(Worker):
    """A worker for one shape, whose copies and run are one graph. One thread at a time."""

    def __init__(self, enqueue: Enqueue, example: Request, copies: bool = True) -> None:
        # The inputs share one block, and so go to the card in one copy.
        *starts, size = itertools.accumulate((-(-array.nbytes // 512) * 512 for array in example), initial=0)

        def views(block: torch.Tensor) -> list[torch.Tensor]:
            return [
                block[start : start + array.nbytes].view(getattr(torch, array.dtype.name)).view(array.shape)
                for start, array in zip(starts, example, strict=True)
            ]

        packed = np.empty(size, np.uint8)
        for view, array in zip(views(torch.from_numpy(packed)), example, strict=True):
            np.copyto(view.numpy(), array)
        super().__init__(lambda blocks, stream: enqueue(views(blocks[0]), stream), (packed,))
        self.host_inputs = [view.numpy() for view in views(self.pinned_inputs[0])]
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self.stream):
            self.graph.capture_begin(capture_error_mode="thread_local")
            self.outputs = self.start(self.inputs, copies)
            self.graph.capture_end()
        self.handles = (self.graph.raw_cuda_graph_exec(), self.owner.ptr)

    def replay(self) -> list[np.ndarray]:
        runtime.graphLaunch(*self.handles)
        runtime.streamSynchronize(self.owner.ptr)
        return [host.copy() for host in self.host_outputs]

    def __call__(self, *request: np.ndarray) -> list[np.ndarray]:
        for array, host in zip(request, self.host_inputs, strict=True):
            np.copyto(host, array)
        return self.replay()


def locked(worker: Callable[..., Any]) -> Callable[..., Any]:
    lock = threading.Lock()

    def call(*request: np.ndarray) -> Any:
        with lock:
            return worker(*request)

    return call


def pooled(workers: Sequence[Callable[..., Any]]) -> Callable[..., Any]:
    idle: queue.SimpleQueue[Callable[..., Any]] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def call(*request: np.ndarray) -> Any:
        worker = idle.get()
        try:
            return worker(*request)
        finally:
            idle.put(worker)

    return call


def per_thread(
    workers: Sequence[Callable[..., Any]], requests: Sequence[Request], own: bool = True
) -> Callable[[int], Callable[[int], object]]:
    step = 0 if own else 1
    return lambda thread: lambda count: workers[thread](*requests[(thread + step * count) % len(requests)])


def batch_of(request: Request, rows: int) -> Request:
    return tuple(np.repeat(array, rows, 0) for array in request)


def ceiling(engine: Any, example: Request, streams_by_rows: dict[int, Sequence[int]]) -> float:
    """The best rate over batch sizes and streams, with the data on the card and graphs launched from C++."""
    rates = []
    for rows, counts in streams_by_rows.items():
        workers = [GraphWorker(engine.context(), batch_of(example, rows), copies=False) for _ in range(max(counts))]
        for streams in counts:
            replays = [(*worker.handles, [], []) for worker in workers[:streams]]
            rounds = max(3, int(SECONDS / 2 * 5 / cpp_callers.flood(replays, 5)))
            rates.append((rows * streams * rounds / cpp_callers.flood(replays, rounds), rows, streams))
    rate, rows, streams = max(rates)
    report("ceiling", rate, f"{streams} streams of {rows} rows")
    return rate


@functools.cache
def start_libraries() -> treadle.Model:
    """They take over a GiB of the card at their first use, which belongs to no contender.

    The model stays loaded, as the driver would hand its streams' memory to the next context unseen.
    """
    torch.zeros(1, device="cuda")
    return treadle.load(plan("mnist"), lanes=1)


def card_memory() -> int:
    """The MiB in use on the card, by anyone."""
    start_libraries()
    gc.collect()
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    return (total - free) >> 20


def timed_load(load: Callable[[], treadle.Model]) -> treadle.Model:
    before, start = card_memory(), time.perf_counter()
    model = load()
    seconds = time.perf_counter() - start
    own = int(model.stats()["card_bytes"]) >> 20
    report(
        "load",
        f"{seconds:.1f} s",
        f"{card_memory() - before} MiB of the card, {own} by its own count",
    )
    print(*(line for line in str(model).splitlines() if line.split()[0] in ("batching", "graphs")), sep="\n")
    return model
