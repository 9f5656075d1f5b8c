"""Requests share a batch, or are split, only where that changes no answer."""

import numpy as np
import pytest

from support.nets import AFFINE, FIXED_AT_EIGHT, FOLDED_BATCH, MINUS_BATCH_MEAN
from support.threads import at_once


def test_rows_together_equal_the_same_rows_alone(affine):
    x = AFFINE.request(1, n=3)["x"]
    np.testing.assert_array_equal(affine(x)[0], np.concatenate([affine(row[None])[0] for row in x]))


def test_independent_rows_are_found_to_be_safe_to_batch(affine):
    assert "rows to be independent" in str(affine) or "safe but no faster" in str(affine)


def test_requests_of_every_size_at_once_are_batched_split_and_joined(affine):
    at_once(16, lambda caller: [AFFINE.check_call(affine, 20 * caller + n, n=n) for n in (1, 3, 1, 8, 2, 9, 37)])


def test_a_model_fixed_at_batch_eight_takes_any_number_of_rows(backend):
    model = backend.load(FIXED_AT_EIGHT, max_batch=None)
    at_once(12, lambda caller: [AFFINE.check_call(model, 20 * caller + n, n=n) for n in (1, 1, 3, 8, 19)])


@pytest.mark.parametrize("net", [MINUS_BATCH_MEAN, FOLDED_BATCH], ids=lambda net: net.name)
def test_a_model_that_mixes_its_rows_runs_each_request_alone(backend, net):
    model = backend.load(net)
    assert "batching  off" in str(model)
    requests = [net.request(seed, n=1 + seed % 3) for seed in range(60)]
    for request, future in [(request, model.submit(request)) for request in requests]:
        net.check(future.result(), request)
    assert model.stats()["batches"] == len(requests)
