"""A bad file or option is told its cause and its remedy."""

import gzip
import pickle
import shutil

import numpy as np
import pytest

import treadle
from support import files
from support.nets import AFFINE, Net

BAD_FILES = {
    "empty": (b"", "empty; copy or export it again"),
    "lfs pointer": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "checkpoint": (b"PK\x03\x04" + bytes(100), "zip archive.*from_torch"),
    "pickle": (pickle.dumps([1], protocol=4), "pickle"),
    "gzip": (gzip.compress(b"model"), "unpack it first"),
    "web page": (b"<!DOCTYPE html>", "web page"),
    "text": (b"hello \xff\xfe", "neither a TensorRT plan nor ONNX"),
    "cut-off onnx": (AFFINE.onnx()[:60], "cut off.*export or copy it again"),
    "cut-off plan": (b"5000ftrt" + bytes(96), "holds 100 of its plan's 5000 bytes"),
    "plan": (b"ftrt" + bytes(100), "plan runs only on a GPU.*ONNX file would run on the CPU"),
    "plan from ultralytics": (b"\x02\0\0\0{}ftrt" + bytes(100), "plan runs only on a GPU"),
}
BAD_OPTIONS = [
    ({"device": "gpu"}, "'gpu' is not one of 'auto', 'cpu', 'cuda' or 'cuda:N'"),
    ({"device": []}, "no device is named"),
    ({"device": ["cuda:0", "cuda"]}, "cuda:0 is named twice"),
    ({"device": ["cpu", "cuda"]}, "several must all be cards"),
    ({"lanes": 0}, "lanes is 0.*1 or more"),
    ({"lanes": 1000}, "lanes is 1000.*1 to 256"),
    ({"max_batch": 1.5}, "max_batch is 1.5.*whole number"),
    ({"max_queue": "many"}, "max_queue is 'many'"),
    ({"memory_limit": -1}, "memory_limit is -1"),
    ({"precision": "int8"}, "may be 'fp32' or 'fp16'"),
    ({"pad": ["x"]}, "must be a mapping"),
    ({"pad": {"x": "zero"}}, r"pad\['x'\] is 'zero'"),
    ({"shapes": {"x": 3}}, r"shapes\['x'\] is 3"),
    ({"shapes": {"z": (1, 16)}}, "no input 'z'"),
    ({"shapes": {"x": np.array([[1, 16], [8, 17]])}}, "not a range within input 'x'"),
    ({"shapes": {"x": (2**70, 16)}}, "is not a shape"),
    ({"device": np.zeros(2, int)}, "cuda:0 is named twice"),
    ({"cache": 3}, "cache is 3"),
    ({"plugins": [3]}, "plugins is 3"),
    ({"example": [[1, 2]]}, "example is not a valid request.*axis 1 is 2"),
]


@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_file_that_cannot_be_served_is_named_with_the_cause(tmp_path, kind):
    content, message = BAD_FILES[kind]
    (tmp_path / "model.bin").write_bytes(content)
    with pytest.raises(treadle.ModelError, match=rf"model\.bin: .*{message}"):
        treadle.load(tmp_path / "model.bin", device="cpu")


@pytest.mark.parametrize(("name", "message"), [("absent.onnx", "No such file"), ("", "Is a directory")])
def test_a_path_that_is_no_file_says_so(tmp_path, name, message):
    with pytest.raises(treadle.ModelError, match=message):
        treadle.load(tmp_path / name)


@pytest.mark.parametrize(("options", "message"), BAD_OPTIONS, ids=[str(options) for options, _ in BAD_OPTIONS])
def test_a_bad_option_is_told_what_is_allowed(options, message):
    with pytest.raises(treadle.InvalidInput, match=message):
        treadle.load(files.onnx_file(AFFINE), **{"device": "cpu"} | options)


def test_an_unknown_option_is_told_the_known_ones():
    with pytest.raises(TypeError, match=r"no option 'lane'.*lanes"):
        treadle.load(files.onnx_file(AFFINE), lane=2)


def test_a_named_card_that_is_missing_is_an_error_and_never_the_cpu():
    with pytest.raises(treadle.Error, match=r"affine\.onnx"):
        treadle.load(files.onnx_file(AFFINE), device="cuda:999")


@pytest.mark.skipif(treadle._native.has_nvidia_card(), reason="there is an NVIDIA card")
@pytest.mark.filterwarnings("error")
def test_with_no_card_onnx_runs_on_the_cpu_and_says_why():
    model = treadle.load(files.onnx_file(AFFINE))
    assert "no NVIDIA card" in str(model)
    AFFINE.check_call(model)


def test_a_model_of_strings_is_refused_by_name():
    net = Net("words", {"words": ("string", (1,))}, {"y": ("string", (1,))}, "y = Identity(words)")
    with pytest.raises(treadle.ModelError, match="'words' is not a tensor of whole-byte numbers"):
        treadle.load(files.onnx_file(net), device="cpu")


def test_onnx_loads_under_any_name_and_needs_its_file_no_longer(tmp_path):
    path = shutil.copy(files.onnx_file(AFFINE), tmp_path / "modèle {0} 模型")
    model = treadle.load(str(path), device="cpu")
    path.unlink()
    assert str(model).startswith(path.name)
    AFFINE.check_call(model)


def test_onnx_keeps_its_metadata(tmp_path):
    import onnx

    model = onnx.load_from_string(AFFINE.onnx())
    onnx.helper.set_model_props(model, {"task": "détecter"})
    onnx.save(model, tmp_path / "described.onnx")
    assert treadle.load(tmp_path / "described.onnx", device="cpu").metadata == {"task": "détecter"}
