"""Generated pictures, files and detectors, and the OpenCV and NumPy reference that they are judged by."""

import io
import pathlib
import sys

import cv2
import numpy as np
import onnx.parser
import pytest
from PIL import Image

from support import files, samples

sys.path.append(str(pathlib.Path(__file__).parents[3] / "benchmarks"))
import usual_way

DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]
ORIENTATION = 0x112
# For each Exif orientation, what turns an upright picture into the one that is stored.
STORED = {
    1: lambda upright: upright,
    2: np.fliplr,
    3: lambda upright: np.rot90(upright, 2),
    4: np.flipud,
    5: lambda upright: upright.swapaxes(0, 1),
    6: np.rot90,
    7: lambda upright: np.rot90(upright, 2).swapaxes(0, 1),
    8: lambda upright: np.rot90(upright, -1),
}


def scene(width, height, seed=0):
    """Smooth colours, which lossy files keep well."""
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 24 + 2, width // 24 + 2, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def noise(width, height, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def saved(picture, kind="JPEG", orientation=1, **options):
    if orientation != 1:
        picture, options["exif"] = STORED[orientation](picture), Image.Exif()
        options["exif"][ORIENTATION] = orientation
    file = io.BytesIO()
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(file, kind, **options)
    return file.getvalue()


def by_pillow(file):
    return np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))


def assert_levels(pixels, expected, within=0):
    assert (pixels.shape, pixels.dtype) == (expected.shape, expected.dtype)
    assert np.abs(np.asarray(pixels).astype(float) - expected).max(initial=0) <= within


def model_file(name, size, tables, *, order=None, metadata=None, dtype=np.float32):
    """A model that gives `tables`. One that is a pair adds its second array, times a measure of the input that changes
    with the channels' order, the padding and the normalisation."""

    def make():
        width, height = size
        weights = np.array([1, 0.3, -0.5])[:, None, None] * np.outer(
            np.linspace(1, 3, height), np.linspace(2, 1, width)
        )
        constants = {"weights": weights[None]}
        steps = "weighed = Mul(images, weights) measure = ReduceMean <keepdims = 0> (weighed)\n"
        shapes = []
        for i, table in enumerate(tables):
            constants[f"fixed{i}"], constants[f"gain{i}"] = table if isinstance(table, tuple) else (table, np.zeros(1))
            steps += f"shift{i} = Mul(gain{i}, measure) out{i} = Add(fixed{i}, shift{i})\n"
            shapes.append(list(constants[f"fixed{i}"].shape))
        kind = "float16" if dtype == np.float16 else "float"
        outputs = ", ".join(f"{kind}{shapes[i]} out{i}" for i in order or range(len(tables)))
        graph = f"detector ({kind}[1, 3, {height}, {width}] images) => ({outputs}) {{ {steps} }}"
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17]> {graph}')
        model.graph.initializer.extend(onnx.numpy_helper.from_array(v.astype(dtype), k) for k, v in constants.items())
        onnx.helper.set_model_props(model, metadata or {})
        return model.SerializeToString()

    return files._made_once("model.onnx", name, make)


def reference(family, path, size, **changes):
    """The usual way, as a function of a file's bytes or of RGB pixels."""
    session = samples.reference(path)

    def engine(blob):
        outputs = session(blob)
        # Generated models may list their outputs in any order.
        numbered = [f"out{i}" for i in range(len(outputs))]
        return [outputs[name] for name in (numbered if "out0" in outputs else outputs)]

    return with_engine(family, engine, size, **changes)


def with_engine(family, engine, size, **changes):
    pipeline = usual_way.Pipeline(
        usual_way.FAMILIES[family]._replace(**changes), engine, size, suppression=usual_way.suppress
    )
    return lambda picture: pipeline(picture if isinstance(picture, bytes) else picture[..., ::-1].copy())


def assert_same(found, expected, pixels=0.05, score=1e-4, in_order=True):
    assert len(found.scores) == len(expected.scores)
    rows = np.arange(len(found.scores))
    if not in_order and len(rows):
        rows = np.abs(found.boxes[None] - expected.boxes[:, None]).sum(-1).argmin(1)
    assert np.array_equal(found.labels[rows], expected.labels)
    np.testing.assert_allclose(found.scores[rows], expected.scores, atol=score)
    np.testing.assert_allclose(found.boxes[rows], expected.boxes, atol=pixels)
    np.testing.assert_allclose(found.keypoints[rows], expected.keypoints, atol=pixels)
