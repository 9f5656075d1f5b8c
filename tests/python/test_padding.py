"""Lengths are padded only on request, and only where a trial shows that to be harmless."""

import numpy as np
import pytest

import treadle
from support.backends import CPU
from support.nets import AFFINE, ENCODER, MINUS_TIME_MEAN, TOKENS
from support.threads import at_once

pytestmark = pytest.mark.backends(*CPU, "tensorrt-bindings", "torch-cuda")


def test_each_output_is_cut_back_to_its_callers_length(backend):
    model = backend.load(ENCODER, pad={"x": 0}, max_batch=2)
    assert "padding" in str(model)
    at_once(8, lambda caller: [ENCODER.check_call(model, 32 * caller + t, t=t) for t in range(1, 33)])
    stats = model.stats()
    assert stats["graph_hits"] == (stats["batches"] if backend.on_card else 0), str(model)


def test_nothing_is_padded_by_default(backend):
    model = backend.load(MINUS_TIME_MEAN, max_batch=2)
    at_once(8, lambda caller: [MINUS_TIME_MEAN.check_call(model, caller + t, t=t) for t in range(12, 20)])


def test_padding_that_changes_the_answer_is_refused(backend):
    with pytest.raises(treadle.InvalidInput, match=r"padding is not harmless.*output 'y'"):
        backend.load(MINUS_TIME_MEAN, pad={"x": 0})


@pytest.mark.backends("onnxruntime")
@pytest.mark.parametrize(
    ("net", "pad", "message"),
    [(ENCODER, {"z": 0}, "no input 'z'"), (AFFINE, {"x": 0}, "varying length"), (TOKENS, {"ids": 0}, "varying length")],
    ids=["unknown input", "only the batch varies", "nothing varies"],
)
def test_padding_needs_an_input_with_a_length(backend, net, pad, message):
    with pytest.raises(treadle.InvalidInput, match=message):
        backend.load(net, pad=pad)


def padded(function, output_shape):
    outputs = {"y": ("float32", output_shape)}
    return treadle.from_function(function, inputs={"x": ("float32", (-1, -1))}, outputs=outputs, pad={"x": 0})


@pytest.mark.parametrize("hop", [1, 7, 160, 5000])
def test_an_output_that_shortens_time_by_any_factor_is_cut_rightly(hop):
    model = padded(lambda x: x[:, ::hop], (-1, -1))
    for length in (1, 5, 161, 16000, 17001, 50000, 600000):
        x = np.arange(length, dtype=np.float32)[None]
        np.testing.assert_array_equal(model(x)[0], x[:, ::hop])


@pytest.mark.parametrize(
    "function",
    [lambda x: np.stack([x.max(1)] * 2, 1), lambda x: np.stack([x[:, 0] + 640, x.mean(1)], 1)],
    ids=["only below zero", "beside a far larger value"],
)
def test_harm_that_is_easy_to_miss_is_refused(function):
    with pytest.raises(treadle.InvalidInput, match="not harmless"):
        padded(function, (-1, 2))


def test_masked_attention_may_be_padded_from_a_length_of_one():
    def attend(x, mask):
        weights = np.exp((mask - 1) * 30.0).astype(np.float32)
        return (x * weights).sum(1) / weights.sum(1)

    inputs = {"x": ("float32", (-1, -1)), "mask": ("int64", (-1, -1))}
    model = treadle.from_function(attend, inputs=inputs, outputs={"y": ("float32", (-1,))}, pad={"x": 0, "mask": 0})
    assert model([[3]], [[1]])[0] == pytest.approx([3])


@pytest.mark.parametrize("left_out", ["mask", "types"])
def test_an_input_that_has_the_length_and_is_left_out_is_named(left_out):
    """Without the mask the model takes one length only, and a trial of that one would pad nothing."""

    def encode(ids, mask, types):
        return np.stack([ids, mask]).sum(0) + types

    inputs = dict.fromkeys(["ids", "mask", "types"], ("int64", (-1, -1)))
    pad = {name: 0 for name in inputs if name != left_out}
    with pytest.raises(treadle.InvalidInput, match=f"cannot be checked.*add '{left_out}' to `pad`"):
        treadle.from_function(encode, inputs=inputs, outputs={"y": ("int64", (-1, -1))}, pad=pad)
