"""Real models and data, from $TREADLE_SAMPLES or ../shared/samples. A test whose file is missing is skipped."""

import gzip
import os
import pathlib

import numpy as np
import pytest

FOLDER = pathlib.Path(os.getenv("TREADLE_SAMPLES") or pathlib.Path(__file__).resolve().parents[4] / "shared/samples")


def sample(name):
    if not (FOLDER / name).exists():
        pytest.skip(f"there is no sample {name}; set TREADLE_SAMPLES")
    return FOLDER / name


def digits():
    """MNIST's test digits, each as one request, and their labels."""
    pixels = np.frombuffer(gzip.decompress(sample("mnist/t10k-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16)
    labels = np.frombuffer(gzip.decompress(sample("mnist/t10k-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
    return pixels.reshape(-1, 1, 1, 28, 28).astype(np.float32) / 255, labels


def photographs(width, height):
    """Each small sample picture as [1, 3, height, width], in RGB from 0 to 255."""
    image = pytest.importorskip("PIL.Image")
    paths = [path for path in sorted(FOLDER.glob("images/*")) if path.stat().st_size < 1e6]
    if not paths:
        pytest.skip("there are no sample pictures; set TREADLE_SAMPLES")
    resized = [image.open(path).convert("RGB").resize((width, height), image.Resampling.BILINEAR) for path in paths]
    return [np.asarray(picture, np.float32).transpose(2, 0, 1)[None] for picture in resized]


def reference(path):
    """ONNX Runtime called directly, as a function from inputs to outputs by name."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 2
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    inputs, outputs = ([tensor.name for tensor in side] for side in (session.get_inputs(), session.get_outputs()))
    return lambda *arrays: dict(zip(outputs, session.run(None, dict(zip(inputs, arrays, strict=True))), strict=True))


def assert_close(outputs, expected, share):
    """Each output is within `share` of its largest expected value."""
    assert set(outputs.keys()) == set(expected)
    for name, array in expected.items():
        assert outputs[name].shape == array.shape, name
        assert np.abs(outputs[name] - array).max() <= share * max(np.abs(array).max(), 0.1), name
