"""examples/two_streams, which the build compiles."""

import os
import pathlib
import re
import subprocess

import pytest

import treadle
from support import examples, files
from support.nets import Net

PROGRAM = pathlib.Path(treadle.__file__).parents[2] / "examples/two_streams/two_streams"
DIGITS = Net("digits", {"x": ("float32", (1, 1, 28, 28))}, {"y": ("float32", (1, 1, 28, 28))}, "y = Sigmoid(x)")

pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason="it is not built")


def run(*arguments):
    (library,) = pathlib.Path(pytest.importorskip("onnxruntime").__file__).parent.glob("capi/libonnxruntime.so.*")
    environment = os.environ | {"TREADLE_ONNXRUNTIME": str(library), "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run([PROGRAM, *arguments], env=environment, capture_output=True, text=True)


def test_every_lane_gives_the_answer_of_the_model_alone_and_the_overlap_is_shown(tmp_path):
    examples.output_of("two_streams/make_volume.py", tmp_path / "volume.onnx", "--channels", 2)
    result = run(files.onnx_file(DIGITS), tmp_path / "volume.onnx")
    assert result.returncode == 0, result.stderr
    rows = re.findall(r"(?m)^ +(\d+) +\d+ +\d+% +([\d.]+) +[\d.]+ +(\d+)$", result.stdout)
    assert [(int(lanes), wrong) for lanes, _, wrong in rows] == [(lanes, "0") for lanes in (1, 2, 4, 8, 16)] * 3
    assert all(0.9 <= float(overlap) <= 1.1 * int(lanes) for lanes, overlap, _ in rows)
    assert result.stdout.count("runs overlapped") == 3


def test_a_missing_model_is_named(tmp_path):
    result = run(tmp_path / "missing.onnx", tmp_path / "missing.onnx")
    assert result.returncode == 2 and "missing.onnx" in result.stderr
