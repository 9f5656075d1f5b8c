"""Card memory is bounded, and running out is an error like any other."""

import numpy as np
import pytest

import treadle
from support.backends import TENSORRT
from support.nets import AFFINE, ANY_LENGTH, OUTER_PRODUCT, TOKENS

pytestmark = pytest.mark.backends(*TENSORRT)
MIB = 2**20


def room_for_a_context(backend):
    # Other programs on the card spoil some readings of a context's size, so take enough to outvote them.
    backend.load(AFFINE, lanes=16, max_batch=1).close()
    with backend.load(AFFINE, lanes=1, max_batch=1) as model:
        return model.stats()["card_bytes"]


def test_passing_the_limit_gives_the_byte_count_and_harms_nothing_else(backend):
    other = backend.load(TOKENS)
    limit = 32 * MIB + room_for_a_context(backend)
    model = backend.load(OUTER_PRODUCT, memory_limit=limit)
    with pytest.raises(treadle.OutOfMemory, match=f"limit of {limit}") as caught:
        model(OUTER_PRODUCT.request(t=4096))
    assert caught.value.bytes >= 64 * MIB
    OUTER_PRODUCT.check_call(model, t=100)
    TOKENS.check_call(other)
    assert 0 < model.stats()["card_bytes"] <= limit


def test_a_model_that_does_not_fit_its_limit_is_not_loaded(backend):
    with pytest.raises(treadle.OutOfMemory, match=r"affine\.engine") as caught:
        backend.load(AFFINE, memory_limit=100)
    assert caught.value.bytes > 100


@pytest.mark.backends("tensorrt-sdk")
def test_thousands_of_shapes_stay_under_a_limit_and_closing_frees_all(backend):
    limit = 16 * MIB + room_for_a_context(backend)
    model = backend.load(ANY_LENGTH, memory_limit=limit, graphs=False)
    lengths = np.random.default_rng(0).integers(2, 4097, 2000)
    requests = [np.full((1, length), length, np.float32) for length in lengths]
    for x, outputs in zip(requests, model.map(requests), strict=True):
        np.testing.assert_array_equal(outputs[0], 2 * x + 1)
    assert model.stats()["card_bytes"] <= limit
    model.close()
    assert model.stats()["card_bytes"] == 0


@pytest.mark.backends("torch-cuda")
def test_pytorch_running_out_fails_only_that_request(backend, torch):
    def greedy(x):
        return x + torch.zeros(2**40 if x.shape[1] == 3 else 1, device=x.device)[0]

    model = backend.keep(
        treadle.from_torch(greedy, torch.ones(1, 2).cuda(), shapes={"x": ((1, 1), (1, 4))}, graphs=False)
    )
    with pytest.raises(treadle.OutOfMemory) as caught:
        model(torch.ones(1, 3))
    assert caught.value.bytes == 2**42
    assert model(torch.ones(1, 4))[0].tolist() == [[1, 1, 1, 1]]
