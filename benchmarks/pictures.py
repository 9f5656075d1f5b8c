"""JPEG bytes to boxes, beside OpenCV and NumPy on the same engine. `python pictures.py [PART...]`."""

import functools
import itertools
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
import plans
from timing import SECONDS, python_threads, report, run_parts
from usual_way import Pipeline

import treadle

CORES = len(os.sched_getaffinity(0))
SIZE = 640, 640
IMAGE = 3, 640, 640
plans.RECIPES["yunet"] = "models/yunet-n-dynamic.onnx", {"input": ("float32", 3 * ((1, *IMAGE),))}, []
YUNET_OUTPUTS = [f"{kind}_{stride}" for kind in ("cls", "obj", "bbox", "kps") for stride in (8, 16, 32)]


def jpeg_of(pixels: np.ndarray, size: tuple[int, int]) -> bytes:
    resized = cv2.resize(pixels, size, interpolation=cv2.INTER_CUBIC)
    return cv2.imencode(".jpg", resized, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes()


def jpegs() -> dict[str, bytes]:
    photograph = cv2.imread(str(plans.SAMPLES / "images/astronaut.png"))
    return {f"{width}x{height}": jpeg_of(photograph, (width, height)) for width, height in ((500, 375), (1920, 1080))}


def measure(what: str, finders: list[Callable[[bytes], object]], file: bytes) -> None:
    """A thread for each of `finders`."""
    python_threads(lambda thread: lambda _: finders[thread](file), len(finders), 0.01)  # Pools and threads start.
    calls, before = itertools.count(), time.process_time()
    result = python_threads(lambda thread: lambda _: (finders[thread](file), next(calls)), len(finders))
    report(what, result, f"{(time.process_time() - before) / next(calls) * 1e3:.2f} ms of CPU")


def map_rate(detector: treadle.Detector, file: bytes) -> float:
    results = detector.map(itertools.repeat(file))
    for _ in zip(range(200), results, strict=False):
        pass
    end = time.perf_counter() + SECONDS
    return sum(1 for _ in itertools.takewhile(lambda _: time.perf_counter() < end, results)) / SECONDS


def on_card(family: str) -> None:
    # For both sides. A stream that waits for the JPEG hardware holds up one of these work queues, by default one of 8.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    import by_hand
    import cupy
    import engines

    cv2.setNumThreads(1)  # Its own threads only slow down a thread on each core, and do not speed up one alone.
    files = jpegs()
    with treadle.Detector(plans.plan(family)) as detector:
        print(*(line for line in str(detector).splitlines() if line.split()[0] in ("JPEGs", "graphs")), sep="\n")
        answers = {name: detector(file) for name, file in files.items()}
        for name, file in files.items():
            for threads in 1, 64:
                measure(f"{name}: Treadle, {threads}", threads * [detector], file)
            report(f"{name}: Treadle, map", map_rate(detector, file))
        measure(f"{name}: only decoding, 64", 64 * [functools.partial(treadle.pictures.decode, device="cuda")], file)

    engine = engines.TensorRT(plans.plan(family))
    example = (np.zeros((1, *IMAGE), np.float32),)
    by_hand.ceiling(engine, example, {1: (8, 16)})
    workers = [by_hand.GraphWorker(engine.context(), example) for _ in range(CORES)]
    engine.save_kernels()
    order = [engine.outputs.index(name) for name in (YUNET_OUTPUTS if family == "yunet" else sorted(engine.outputs))]

    def pipeline(worker: Any, halve: bool, sleeps: bool) -> Pipeline:
        """It writes into the graph's pinned input, and reads its pinned outputs in place."""
        ended, outputs = cupy.cuda.Event(block=sleeps, disable_timing=True), [worker.host_outputs[i] for i in order]

        def run(_: np.ndarray) -> list[np.ndarray]:
            cupy.cuda.runtime.graphLaunch(*worker.handles)
            ended.record(worker.owner)
            ended.synchronize()
            return outputs

        return Pipeline(family, run, SIZE, blob=worker.host_inputs[0], halve=halve)

    for name, file in files.items():
        for halve in (False, True) if name == "1920x1080" else (False,):
            label = f"{name}: OpenCV{', halved' * halve}"
            lone = pipeline(workers[0], halve, False)
            np.testing.assert_allclose(answers[name].boxes, lone(file).boxes, atol=6 if halve else 1)
            measure(f"{label}, 1", [lone], file)
            for threads in CORES // 2, CORES:
                measure(f"{label}, {threads}", [pipeline(worker, halve, True) for worker in workers[:threads]], file)


def on_cpu() -> None:
    import onnxruntime

    cv2.setNumThreads(1)
    onnxruntime.set_default_logger_severity(3)
    report("Treadle's rate over OpenCV's", "1 thread", f"{CORES} threads")
    for family, model in ("ultra-light", "ultraface"), ("scrfd", "scrfd"), ("yunet", "yunet"):
        path = plans.SAMPLES / plans.RECIPES[model][0]
        # The peer does not antialias, so this gives both the same work.
        session, detector = onnxruntime.InferenceSession(path), treadle.Detector(path, device="cpu", antialias=False)
        engine = functools.partial(lambda s, blob: s.run(None, {s.get_inputs()[0].name: blob}), session)
        usual = [Pipeline(family, engine, detector.size) for _ in range(CORES)]

        def rate(finders: list[Any], file: bytes) -> float:
            result = python_threads(lambda thread: lambda _: finders[thread](file), len(finders))
            return result.rate if len(finders) > 1 else 1 / result.median

        for name, file in jpegs().items():
            ratios = (
                statistics.median(rate(n * [detector], file) / rate(usual[:n], file) for _ in range(3))
                for n in (1, CORES)
            )
            report(f"{family}, {name}", *(f"{ratio:.2f}" for ratio in ratios))


if __name__ == "__main__":
    run_parts({name: functools.partial(on_card, name) for name in ("scrfd", "yunet")} | {"cpu": on_cpu}, sys.argv[1:])
