"""The benchmarks' plans, built once into build/benchmarks. `python plans.py NAME...` builds and warms them ahead."""

import functools
import os
import pathlib
import sys
import warnings
from typing import Any
from unittest import mock

import numpy as np

import treadle
import treadle._tensorrt

ROOT = pathlib.Path(__file__).resolve().parent.parent
SAMPLES = pathlib.Path(os.environ.get("TREADLE_SAMPLES", ROOT.parent / "shared" / "samples"))
FOLDER = ROOT / "build" / "benchmarks"
IMAGE = (3, 224, 224)
IMAGES = ((1, *IMAGE), (32, *IMAGE), (64, *IMAGE))
SCENES = tuple((rows, 3, 512, 512) for rows in (1, 4, 8))
TOKENS = ((1, 8), (8, 128), (64, 256))
FEATURES = {f"id{i}": ("int64", ((1, 1), (64, 1), (64, 1))) for i in range(15)} | {
    f"dense{i}": ("float32", ((1, 16), (64, 16), (64, 16))) for i in range(15)
}

# A sample's file or a network's class; each dynamic input's type and (min, opt, max); and a network's outputs.
RECIPES: dict[str, tuple[str, dict[str, Any], list[str]]] = {
    "resnet": ("ResNet50", {"image": ("float32", IMAGES)}, ["scores"]),
    "segmenter": ("Segmenter", {"image": ("float32", SCENES)}, ["classes"]),
    "ranker": ("Ranker", FEATURES, ["score"]),
    "text": ("TextEncoder", {"tokens": ("int64", TOKENS), "mask": ("int64", TOKENS)}, ["embedding"]),
    "speech": ("SpeechEncoder", {"audio": ("float32", ((1, 16000), (1, 128000), (1, 240000)))}, ["letters"]),
    "voice": (
        "VoiceDetector",
        {
            "audio": ("float32", ((1, 576), (64, 576), (256, 576))),
            "state": ("float32", ((2, 1, 128), (2, 64, 128), (2, 256, 128))),
        },
        ["score", "stateN"],
    ),
    "scrfd": ("restricted/scrfd-500m-kps.onnx", {}, []),
    "ultraface": ("models/ultraface-rfb-320.onnx", {}, []),
    "onet": ("models/mtcnn-onet.onnx", {"input_3": ("float32", [(rows, 48, 48, 3) for rows in (1, 8, 8)])}, []),
    "mnist": ("models/mnist.onnx", {}, []),
}


@functools.cache
def plan(name: str) -> pathlib.Path:
    path = FOLDER / f"{name}.engine"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        source, inputs, outputs = RECIPES[name]
        onnx = (
            SAMPLES / source if source.endswith(".onnx") else export(source, inputs, outputs, path.with_suffix(".onnx"))
        )
        path.write_bytes(
            treadle._tensorrt.find().build(onnx, {name: shapes for name, (_, shapes) in inputs.items()}, False)
        )
    return path


def warm(name: str) -> None:
    """Builds the plan and has TensorRT-RTX compile its kernels, once for Treadle and for the hand-written patterns."""
    path, save = plan(name), treadle._tensorrt.Engine.save_kernels

    def save_for_both(engine: treadle._tensorrt.Engine) -> bytes:
        kernels = save(engine)
        path.with_suffix(".kernels").write_bytes(kernels)
        return kernels

    with mock.patch.object(treadle._tensorrt.Engine, "save_kernels", save_for_both):
        treadle.load(path, lanes=1, pad={"tokens": 0, "mask": 0} if name == "text" else None).close()


def export(network: str, inputs: dict[str, Any], outputs: list[str], path: pathlib.Path) -> pathlib.Path:
    import networks
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    example = tuple(
        torch.ones(shapes[0], dtype=getattr(torch, dtype), device=device) for dtype, shapes in inputs.values()
    )
    axes = {
        name: {
            axis: f"extent{low}to{high}" for axis, (low, _, high) in enumerate(zip(*shapes, strict=True)) if low != high
        }
        for name, (_, shapes) in inputs.items()
    }
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        module = getattr(networks, network)().to(device)
        torch.onnx.export(
            module,
            example,
            path,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )
    return path


def requests_for(model: Any, count: int) -> list[tuple[np.ndarray, ...]]:
    """Requests of one row, each in memory of its own."""
    random = np.random.default_rng(0)

    def array(spec: treadle.TensorSpec) -> np.ndarray:
        values = random.random([abs(extent) for extent in spec.shape], np.float32)
        return values if spec.dtype.kind == "f" else (values * 255).astype(spec.dtype)

    return [tuple(map(array, model.inputs)) for _ in range(count)]


if __name__ == "__main__":
    for wanted in sys.argv[1:] or RECIPES:
        warm(wanted)
