"""The models that every server is given, and the little code that each server needs around them."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

# One request's input: its type, and its shape without the batch axis.
INPUTS = {"fp32": ("float32", (3, 224, 224)), "uint8": ("uint8", (3, 224, 224)), "trivial": ("int32", (2, 16))}
OUTPUTS = {"fp32": ("float32", (1000,)), "uint8": ("float32", (1000,)), "trivial": ("int32", (2, 16))}
GRAPH_SIZES = (1, 2, 4, 8, 12, 16, 24, 32)

Batch = Callable[[Sequence[np.ndarray]], np.ndarray]


def request_of(work: str) -> np.ndarray:
    dtype, shape = INPUTS[work]
    values = np.random.default_rng(0).random((1, *shape))
    return (values if work == "fp32" else values * 255).astype(dtype)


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


def for_peer(work: str, most_rows: int) -> Batch:
    """Takes one-row requests. ResNet-50 gets pinned buffers, and a CUDA graph for each of several batch sizes."""
    if work == "trivial":
        return lambda requests: sum_and_difference(np.concatenate(requests))
    import torch

    torch.set_grad_enabled(False)
    module, graphs, outputs = resnet(), {}, {}
    pinned = torch.from_numpy(request_of(work).repeat(most_rows, 0)).pin_memory()
    on_card, results = pinned.cuda(), torch.empty(most_rows, 1000).pin_memory()
    for rows in (size for size in GRAPH_SIZES if size <= most_rows):
        module(on_card[:rows])
        graphs[rows] = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graphs[rows]):
            outputs[rows] = module(on_card[:rows])
    staged, answers = pinned.numpy(), results.numpy()

    def run(requests: Sequence[np.ndarray]) -> np.ndarray:
        count = len(requests)
        np.concatenate(requests, out=staged[:count])
        on_card[:count].copy_(pinned[:count], non_blocking=True)
        rows = min(size for size in graphs if size >= count)
        graphs[rows].replay()
        results[:count].copy_(outputs[rows][:count], non_blocking=True)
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
