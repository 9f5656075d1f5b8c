"""The models that every server is given, and the little code that each server needs around them."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

# One request's input: its type, and its shape without the batch axis.
IMAGE, SCORES, NUMBERS = (3, 224, 224), ("float32", (1000,)), ("int32", (2, 16))
INPUTS = {"fp32": ("float32", IMAGE), "uint8": ("uint8", IMAGE), "trivial": NUMBERS}
OUTPUTS = {"fp32": SCORES, "uint8": SCORES, "trivial": NUMBERS}
# The matrix's works, which are plans.
INPUTS |= {"resnet": INPUTS["fp32"], "mnist": ("float32", (1, 28, 28))}
OUTPUTS |= {"resnet": SCORES, "mnist": ("float32", (10,))}
GRAPH_SIZES = (1, 2, 4, 8, 12, 16, 24, 32)

Batch = Callable[[Sequence[np.ndarray]], np.ndarray]


def request_of(work: str) -> np.ndarray:
    dtype, shape = INPUTS[work]
    values = np.random.default_rng(0).random((1, *shape))
    return (values if dtype == "float32" else values * 255).astype(dtype)


def sum_and_difference(x: np.ndarray) -> np.ndarray:
    return np.stack([x[:, 0] + x[:, 1], x[:, 0] - x[:, 1]], axis=1)


def resnet() -> Any:
    import networks

    return networks.ResNet50(fused=True).cuda()


def for_treadle(work: str) -> Any:
    import treadle

    if work == "trivial":
        rows = ("int32", (-1, 2, 16))
        return treadle.from_function(sum_and_difference, inputs={"image": rows}, outputs={"output": rows})
    import torch

    return treadle.from_torch(resnet(), torch.from_numpy(request_of(work)))


def runs_of(work: str, on_card: Any) -> Callable[[int], Callable[[], Any]]:
    """For a number of rows, what runs that many of `on_card` on the current stream, and gives their outputs."""
    import engines
    import plans
    import torch

    engine = engines.TensorRT(plans.plan(work)) if work in plans.RECIPES else engines.PyTorch(resnet())

    def run_on(rows: Any) -> Callable[[], Any]:
        enqueue = engine.context()
        return lambda: enqueue([rows], torch.cuda.current_stream().cuda_stream)[0]

    if work != "mnist":
        return lambda count: run_on(on_card[:count])
    # It takes one row, so each of a batch gets a context and a branch of the graph.
    branches = [(run_on(row[None]), torch.cuda.Stream()) for row in on_card]

    def side_by_side(count: int) -> Any:
        trunk, outputs = torch.cuda.current_stream(), []
        for run, stream in branches[:count]:
            stream.wait_stream(trunk)
            with torch.cuda.stream(stream):
                outputs.append(run())
        for _, stream in branches[:count]:
            trunk.wait_stream(stream)
        return torch.cat(outputs)

    return lambda count: functools.partial(side_by_side, count)


def for_peer(work: str, most_rows: int) -> Batch:
    """Takes one-row requests. A network gets pinned buffers, and a CUDA graph for each of several batch sizes."""
    if work == "trivial":
        return lambda requests: sum_and_difference(np.concatenate(requests))
    import torch

    pinned = torch.from_numpy(request_of(work).repeat(most_rows, 0)).pin_memory()
    on_card, results = pinned.cuda(), torch.empty(most_rows, *OUTPUTS[work][1]).pin_memory()
    run_of, graphs = runs_of(work, on_card), {}
    for rows in (size for size in GRAPH_SIZES if size <= most_rows):
        run_rows, graph = run_of(rows), torch.cuda.CUDAGraph()
        run_rows()
        with torch.cuda.graph(graph):
            graphs[rows] = graph, run_rows(), run_rows  # The last keeps its context.
    staged, answers = pinned.numpy(), results.numpy()

    def run(requests: Sequence[np.ndarray]) -> np.ndarray:
        count = len(requests)
        np.concatenate(requests, out=staged[:count])
        on_card[:count].copy_(pinned[:count], non_blocking=True)
        graph, outputs, _ = graphs[min(size for size in graphs if size >= count)]
        graph.replay()
        results[:count].copy_(outputs[:count], non_blocking=True)
        torch.cuda.current_stream().synchronize()
        return answers[:count].copy()

    return run


class TritonPythonModel:
    def initialize(self, _arguments: object) -> None:
        import triton_python_backend_utils

        self.triton = triton_python_backend_utils
        self.run = for_peer(os.environ["WORK"], int(os.environ["ROWS"]))

    def execute(self, requests: list[Any]) -> list[Any]:
        triton = self.triton
        answers = self.run([request.inputs()[0].as_numpy() for request in requests])
        return [triton.InferenceResponse([triton.Tensor("output", answer[None])]) for answer in answers]


if __name__ == "__main__" or __name__ == "__mp_main__":
    import mosec

    WORK, ROWS = os.environ["WORK"], int(os.environ["ROWS"])

    class MosecWorker(mosec.Worker):
        def __init__(self) -> None:
            self.run = for_peer(WORK, ROWS)
            print("worker ready", flush=True)

        def deserialize(self, data: bytes) -> np.ndarray:
            return np.frombuffer(data, INPUTS[WORK][0]).reshape(1, *INPUTS[WORK][1])

        def forward(self, data: Any) -> Any:
            return list(self.run(data)) if ROWS > 1 else self.run([data])[0]

        def serialize(self, data: np.ndarray) -> bytes:
            return data.tobytes()


if __name__ == "__main__":
    server = mosec.Server()
    server.append_worker(
        MosecWorker, num=int(os.environ["WORKERS"]), max_batch_size=ROWS, max_wait_time=int(os.environ["DELAY_MS"])
    )
    server.run()
