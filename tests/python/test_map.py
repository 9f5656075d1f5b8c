"""`map` keeps the model fed, in order and in bounded memory."""

import itertools

import numpy as np
import pytest

import treadle
from support.gate import POISON, row
from support.nets import AFFINE, THREE_IN_NINE_OUT
from support.threads import wait_until


def test_results_come_in_order_though_the_source_reuses_its_buffer(affine):
    def frames():
        buffer = np.empty((1, 16), np.float32)
        for value in range(500):
            buffer[:] = value
            yield buffer

    assert [outputs["y"][0, 15] for outputs in affine.map(frames())] == list(range(1, 1001, 2))


def test_items_of_any_number_of_rows_keep_their_places(affine):
    requests = [AFFINE.request(seed, n=1 + seed * 7 % 20) for seed in range(40)]
    for outputs, request in zip(affine.map(requests), requests, strict=True):
        AFFINE.check(outputs, request)


@pytest.mark.backends("onnxruntime")
def test_an_item_may_be_a_tuple_or_a_mapping(backend):
    request = THREE_IN_NINE_OUT.request()
    as_tuple, as_mapping = backend.load(THREE_IN_NINE_OUT).map([tuple(request.values()), request])
    THREE_IN_NINE_OUT.check(as_tuple, request)
    THREE_IN_NINE_OUT.check(as_mapping, request)


def test_nothing_in_gives_nothing_out(gated):
    assert list(gated().model.map([])) == []


def test_an_endless_source_is_read_only_a_little_ahead_and_may_be_abandoned(gated):
    model, source = gated(max_batch=4).model, itertools.count()
    results = model.map(map(row, source))
    assert [outputs["y"][0] for outputs in itertools.islice(results, 100)] == list(range(0, 200, 2))
    assert next(source) <= 100 + 4 * 4
    results.close()
    wait_until(lambda: model.stats()["pending"] == 0)


def test_a_queue_shorter_than_the_read_ahead_is_enough(gated):
    assert [outputs["y"][0] for outputs in gated(max_queue=1).model.map(map(row, range(50)))] == list(range(0, 100, 2))


@pytest.mark.parametrize(
    ("bad_item", "error"),
    [(lambda: row(POISON), treadle.ModelError), (lambda: "text", treadle.InvalidInput), (lambda: {}["key"], KeyError)],
    ids=["the model's", "the item's", "the source's"],
)
def test_an_error_comes_in_its_turn(gated, bad_item, error):
    results = gated().model.map(bad_item() if value == 20 else row(value) for value in range(40))
    assert [next(results)["y"][0] for _ in range(20)] == list(range(0, 40, 2))
    with pytest.raises(error):
        next(results)
