"""The command with TensorRT: the stand-in on simulated cards, and the real TensorRT-RTX, which builds with no card."""

import json

import numpy as np
import onnx
import pytest

import treadle
from support import files, nets
from support.command import command, complaint, results

STANDIN = {"flavour": "10"}
SMALL = ("--device", "cuda", "--max-batch", "4")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TREADLE_CACHE", str(tmp_path / "cache"))


def write_toy(toy="affine", width=4, name="x"):
    """The stand-in builds the toy that a file names, and ONNX Runtime runs the file's own graph."""
    net = nets.Net("toy", {"x": nets.floats("n", width)}, {"y": nets.floats("n", width)}, nets.AFFINE.nodes)
    proto = onnx.load_from_string(net.onnx())
    proto.doc_string = f"<toy {toy}>"
    proto.graph.input[0].name = proto.graph.node[1].input[0] = proto.graph.node[1].input[1] = name
    onnx.helper.set_model_props(proto, {"names": "{0: 'cat'}"})
    onnx.save(proto, "toy.onnx")


def test_a_plan_built_with_trtexecs_flags_can_be_inspected_and_run():
    write_toy("series", "t")
    shapes = ["--minShapes=x:1x2", "--optShapes='x':2x8", "--maxShapes", "x:4x16"]
    built = results(
        "build", "--onnx=toy.onnx", "--saveEngine=out/a.plan", *shapes, "--keep-metadata", *SMALL, **STANDIN
    )
    assert (built["plan"], built["checked"], built["built_by"]) == ("out/a.plan", True, "TensorRT 10.3.0")
    found = results("inspect", "out/a.plan", "--lanes", "1", **STANDIN)
    assert found["profiles"] == [{"x": {"min": [1, 2], "opt": [2, 8], "max": [4, 16]}}]
    assert found["metadata"] == {"names": "{0: 'cat'}"} and found["decisions"]["graphs"]
    np.save("x.npy", x := np.arange(45, dtype=np.float32).reshape(9, 5))
    command("run", "out/a.plan", "x.npy", "-o", "y.npy", **STANDIN)
    assert np.array_equal(np.load("y.npy"), 2 * x + 1)


def test_a_plan_that_answers_wrongly_is_not_written(tmp_path):
    write_toy("affine wrong=3")
    assert "disagrees with ONNX Runtime" in complaint("build", "toy.onnx", *SMALL, status=1, **STANDIN)
    assert not (tmp_path / "toy.engine").exists()
    assert "not checked" in command("build", "toy.onnx", "--no-verify", *SMALL, **STANDIN).stdout
    assert (tmp_path / "toy.engine").read_bytes().startswith(b"ftrt")
    assert "a plan already" in complaint("build", "toy.engine", "-o", "again.engine", **STANDIN)


def test_building_needs_sound_ranges_and_never_overwrites_its_source():
    write_toy("series", "t")
    assert "how large input 'x'" in complaint("build", "toy.onnx", *SMALL, status=1, **STANDIN)
    assert "not a range" in complaint("build", "toy.onnx", "--minShapes=x:2x2", "--maxShapes=x:1x2", *SMALL, **STANDIN)
    assert "'z'" in complaint("build", "toy.onnx", "--shapes=z:2x2", *SMALL, **STANDIN)
    assert "one of the files to read" in complaint("build", "toy.onnx", "-o", "./toy.onnx", **STANDIN)


@pytest.mark.parametrize("flavour", ["10", "rtx"])
def test_bench_uses_the_bare_engine_as_tensorrt_allows(flavour):
    write_toy()
    found = results("bench", "toy.onnx", *SMALL, "--lanes", "2", "-c", "1,4", "-s", "0.02", flavour=flavour)
    assert [len(found[contender]) for contender in ("treadle", "one_lock")] == [2, 2]
    assert [row["streams"] for row in found["ceiling"]["unbatched"]] == [1, 2, 4, 8, 16]


def test_bench_leaves_out_what_the_bare_engine_cannot_do():
    write_toy("affine sync=1")
    found = results("bench", "toy.onnx", *SMALL, "-c", "2", "-s", "0.02", **STANDIN)
    assert found["ceiling"] is None and found["one_lock"]
    write_toy()
    command("build", "toy.onnx", *SMALL, **STANDIN)
    found = results("bench", "toy.engine", "--shapes=x:9x4", "--lanes", "1", "-c", "2", "-s", "0.02", **STANDIN)
    assert "one_lock" not in found and found["ceiling"]["requests"] == pytest.approx(4 / 9)


def test_running_out_of_memory_has_its_own_status():
    write_toy("affine weights=5000000000")
    assert "5000000000" in complaint("inspect", "toy.onnx", *SMALL, status=4, **STANDIN)


@pytest.mark.skipif(treadle._native.has_nvidia_card(), reason="there is an NVIDIA card")
def test_tensorrt_rtx_builds_with_no_card_and_inspect_names_the_builder():
    pytest.importorskip("tensorrt_rtx_bindings")
    write_toy(width="t", name="input:0,a")
    arguments = ("build", "toy.onnx", "--shapes='input:0,a':2x8")
    assert "no NVIDIA card to check a plan on" in complaint(*arguments, status=1)
    assert results(*arguments, "--no-verify", "--keep-metadata")["checked"] is False
    done = command("inspect", "toy.engine", "--json", status=1)
    assert json.loads(done.stdout) == {
        "model": "toy.engine",
        "built_by": "TensorRT-RTX",
        "metadata": {"names": "{0: 'cat'}"},
    }
    assert "a plan runs only on a GPU" in done.stderr


@pytest.mark.gpu
def test_build_run_bench_and_doctor_on_a_real_card():
    if not files.installed_bindings():
        pytest.skip("TensorRT is not installed")
    assert results("doctor")["findings"][-1]["subject"] == "on the card"
    assert results("build", files.onnx_file(nets.AFFINE), "-o", "a.engine", *SMALL)["checked"]
    np.savez("x.npz", **(request := nets.AFFINE.request(n=3)))
    command("run", "a.engine", "x.npz", "-o", "y.npz")
    nets.AFFINE.check(dict(np.load("y.npz")), request)
    found = results("bench", "a.engine", "-c", "2", "-s", "0.1")
    assert found["one_lock"][0]["rate"] > 0 and found["ceiling"]["rate"] > 0
