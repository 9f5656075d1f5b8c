"""What every program here shares: a small network, its inputs, and a count of what went wrong."""

import collections
import concurrent.futures
import pathlib
import sys
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx.parser

Shape = tuple[int, ...]
Call = Callable[[np.ndarray], np.ndarray]


def network(least: Shape, most: Shape, seed: int = 0) -> bytes:
    """Three convolutions from "x" to a "y" of the same shape, as ONNX."""
    axes = ", ".join(str(a) if a == b else f"axis{i}" for i, (a, b) in enumerate(zip(least, most, strict=True)))
    conv = f"Conv<pads = {[1] * 2 * (len(most) - 2)}>"
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["" : 17]> net (float[{axes}] x) => (float[{axes}] y) {{
            a = {conv}(x, w0)  b = Relu(a)  c = {conv}(b, w1)  d = Relu(c)  y = {conv}(d, w2) }}"""
    )
    random = np.random.default_rng(seed)
    for i, channels in enumerate([(16, 1), (16, 16), (1, 16)]):
        weights = random.normal(0, 0.3, channels + (3,) * (len(most) - 2)).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, f"w{i}"))
    return model.SerializeToString()


def with_treadle(least: Shape, most: Shape, seed: int = 0) -> Call:
    import treadle

    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "net.onnx")
        path.write_bytes(network(least, most, seed))
        model = treadle.load(path, shapes={"x": (least, most)})
    return lambda x: model(x)[0]


def inputs(*shapes: Shape) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def verdict(answer: np.ndarray, expected: np.ndarray) -> str:
    is_right = answer.shape == expected.shape and np.abs(answer - expected).max() <= 0.01 * np.abs(expected).max()
    return "right" if is_right else "WRONG"


def report(verdicts: Sequence[str]) -> None:
    print("; ".join(f"{count} {what}" for what, count in collections.Counter(verdicts).most_common()), flush=True)


def from_threads(alone: Call, calls: Sequence[Call], requests: Sequence[np.ndarray], rounds: int = 25) -> None:
    """Each thread makes its own call with its own request, and compares with the answer that `alone` gave first."""
    expected = [alone(request).copy() for request in requests]

    def attempt(call: Call, request: np.ndarray, answer: np.ndarray) -> str:
        try:
            return verdict(call(request), answer)
        except RuntimeError as error:
            return f"failed with {error}"

    with concurrent.futures.ThreadPoolExecutor(len(calls)) as pool:
        threads = pool.map(lambda *own: [attempt(*own) for _ in range(rounds)], calls, requests, expected)
        report([outcome for thread in threads for outcome in thread])


def main(*variants: Callable[[], Any]) -> Any:
    """Runs the variant that the command line names, or lists them."""
    by_name = {variant.__name__: variant for variant in variants}
    if len(sys.argv) == 2 and sys.argv[1] in by_name:
        return by_name[sys.argv[1]]()
    print(*by_name)
