"""ONNX is built into a plan, which is checked and cached."""

import pytest

import treadle
from support import files
from support.backends import TENSORRT
from support.nets import AFFINE, ANY_LENGTH, DECONVOLUTION_3D, THREE_IN_NINE_OUT
from support.samples import assert_close, photographs, reference, sample

pytestmark = pytest.mark.backends(*TENSORRT)


def test_a_plan_is_built_once_and_again_only_if_its_cache_entry_is_damaged(backend, tmp_path):
    net = THREE_IN_NINE_OUT

    def builds():
        steps = []
        with backend.load_file(files.onnx_file(net), cache=tmp_path, progress=steps.append) as model:
            assert [spec.name for spec in model.outputs] == list(net.outputs)
            net.check_call(model)
        return any(step.startswith("building") for step in steps)

    assert builds()
    assert not builds()
    for entry in tmp_path.iterdir():
        entry.write_bytes(entry.read_bytes()[:-10])
    assert builds()


def test_shapes_give_a_new_plan_its_range(backend):
    onnx = files.onnx_file(ANY_LENGTH)
    with pytest.raises(treadle.ModelError, match=r"how large input 'x'.*`shapes`"):
        backend.load_file(onnx)
    model = backend.load_file(onnx, shapes={"x": ((1, 2), (2, 50))}, graphs=False)
    ANY_LENGTH.check_call(model, n=2, t=50)
    with pytest.raises(treadle.InvalidInput, match="2 to 50"):
        model(ANY_LENGTH.request(t=51))


@pytest.mark.backends("tensorrt-bindings")
def test_by_default_onnx_goes_to_the_card_or_says_why_not(backend):
    model = backend.keep(treadle.load(files.onnx_file(AFFINE), max_batch=2, lanes=1))
    assert "cuda:0" in str(model)
    AFFINE.check_call(model, n=5)
    with pytest.warns(RuntimeWarning, match="on the CPU although there is a GPU.*`shapes`"):
        ANY_LENGTH.check_call(backend.keep(treadle.load(files.onnx_file(ANY_LENGTH))))


@pytest.mark.backends("tensorrt-bindings")
@pytest.mark.parametrize("name", ["3-D deconvolution", "YOLOX"])
def test_a_build_is_either_right_or_an_error(backend, tmp_path, name):
    """TensorRT-RTX 1.4 has been seen to get both wrong on an H100, and to say nothing."""
    if name == "YOLOX":
        onnx, x = sample("models/yolox-nano.onnx"), photographs(416, 416)[0]
    else:
        onnx, x = files.onnx_file(DECONVOLUTION_3D), DECONVOLUTION_3D.request()["x"] / 100
    try:
        model = backend.load_file(onnx, cache=tmp_path, lanes=1)
    except treadle.ModelError as error:
        print(name, error)
        assert "disagrees with ONNX Runtime" in str(error)
    else:
        assert_close(model(x), reference(onnx)(x), 0.02)
