"""Lengths are padded only on request, and only where a trial shows that to be harmless."""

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
