"""Every element type, rank and extent passes through unchanged."""

import ml_dtypes
import numpy as np
import pytest

import treadle
from support.nets import AFFINE, Net

pytestmark = pytest.mark.backends("onnxruntime", "function")
TYPES = ["bool", "float16", "float32", "float64", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
TYPES += [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]


def identity(dtype, shape):
    return Net("identity", {"x": (dtype, shape)}, {"y": (dtype, shape)}, "y = Identity(x)", lambda x: x)


@pytest.mark.parametrize("name", TYPES)
def test_every_bit_of_every_type_comes_back(backend, name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    model = backend.load(identity(name, ("n", 3)))
    assert model.inputs[0].dtype == model.outputs[0].dtype == dtype
    noise = np.random.default_rng(0).integers(0, 2 if name == "bool" else 256, (3, 20 * dtype.itemsize), np.uint8)
    x = noise.view(dtype).T
    for y in (model(x)[0], model.submit(x).result()[0]):
        assert (y.dtype, y.shape, y.tobytes()) == (dtype, x.shape, x.tobytes())


@pytest.mark.parametrize("shape", [(), (1,), (2,) * 9], ids=["scalar", "vector", "nine axes"])
def test_any_rank_works(backend, shape):
    x = np.random.default_rng(0).random(shape, np.float32)
    np.testing.assert_array_equal(backend.load(identity("float32", shape))(x)[0], x, strict=True)


@pytest.mark.backends("onnxruntime")
def test_no_rows_in_gives_no_rows_out(affine):
    assert affine(AFFINE.request(n=0))[0].shape == (0, 16)


@pytest.mark.parametrize(("dtype", "value"), [("int32", 2**40), ("uint8", -1), ("float16", 1e6), ("int64", 2**70)])
def test_a_plain_number_that_does_not_fit_is_refused(backend, dtype, value):
    with pytest.raises(treadle.InvalidInput, match="input 'x'"):
        backend.load(identity(dtype, (1,)))([value])
