"""Treadle on the CPU, beside calling one ONNX Runtime session directly. `python on_cpu.py [PART...]`."""

import functools
import pathlib
import statistics
import sys

import numpy as np
import onnx
import onnxruntime
from plans import FOLDER, SAMPLES
from timing import SECONDS, calling, python_threads, report, run_parts

import treadle


def perceptron() -> pathlib.Path:
    """Four layers of 1,024: its time goes into reading the weights, which a batch does once."""
    random = np.random.default_rng(0)
    weights = [
        onnx.numpy_helper.from_array(random.standard_normal((1024, 1024), np.float32) / 32, f"w{i}") for i in range(4)
    ]
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        perceptron (float[n, 1024] x) => (float[n, 1024] y) {
            a = MatMul(x, w0) b = Relu(a) c = MatMul(b, w1) d = Relu(c) e = MatMul(d, w2) f = Relu(e) y = MatMul(f, w3)
        }""")
    model.graph.initializer.extend(weights)
    FOLDER.mkdir(parents=True, exist_ok=True)
    onnx.save(model, FOLDER / "perceptron.onnx")
    return FOLDER / "perceptron.onnx"


def compare(sample: str | None, shape: tuple[int, ...]) -> None:
    path = SAMPLES / "models" / sample if sample else perceptron()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options)
    model = treadle.load(path, device="cpu")
    name = model.inputs[0].name
    arrays = np.random.default_rng(0).random((8, *shape), np.float32)
    direct = calling(session.run, [(None, {name: array}) for array in arrays])
    ours = calling(model, [(array,) for array in arrays])
    for threads in (1, 8):
        # In turns, as a shared machine's speed drifts.
        pairs = [[python_threads(calls, threads, SECONDS / 2).rate for calls in (ours, direct)] for _ in range(5)]
        ratio = statistics.median(first / second for first, second in pairs)
        report(
            f"{threads} thread(s): Treadle, direct, ratio",
            *map(statistics.median, zip(*pairs, strict=True)),
            f"{ratio:.2f}",
        )


PARTS = {
    "mnist": functools.partial(compare, "mnist.onnx", (1, 1, 28, 28)),
    "rnet": functools.partial(compare, "mtcnn-rnet.onnx", (1, 24, 24, 3)),
    "ultraface": functools.partial(compare, "ultraface-rfb-320.onnx", (1, 3, 240, 320)),
    "yunet": functools.partial(compare, "yunet-n-dynamic.onnx", (1, 3, 320, 320)),
    "perceptron": functools.partial(compare, None, (1, 1024)),
}

if __name__ == "__main__":
    run_parts(PARTS, sys.argv[1:])
