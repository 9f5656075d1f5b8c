"""`map` keeps the model fed, in order and in bounded memory."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import treadle
from support.gate import POISON, row
from support.nets import AFFINE, THREE_IN_NINE_OUT
from support.threads import PATIENCE, wait_until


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


ROWS = {"inputs": {"x": ("float32", (-1, -1))}, "outputs": {"y": ("float32", (-1, -1))}}
QUICK_ENOUGH_FOR_BUNDLES = 20_000


def test_a_quick_map_joins_no_rows_once_a_later_trial_has_withdrawn_batching():
    def mixes_at_one_length(x):
        return x + x.mean(0) if x.shape[1] == 100 and len(x) > 16 else x

    with treadle.from_function(mixes_at_one_length, **ROWS) as model:
        model.warm_up((1, 100))
        items = [np.full((1, 100), value, np.float32) for value in range(QUICK_ENOUGH_FOR_BUNDLES)]
        assert [outputs["y"][0, 0] for outputs in model.map(items)] == list(range(len(items)))


def test_one_maps_slow_item_holds_up_no_other_map():
    entered, released = threading.Event(), threading.Event()

    def waits_on_negatives(x):
        if (x < -1e6).any():
            entered.set()
            assert released.wait(PATIENCE)
        return x

    one = np.ones((1, 4), np.float32)
    with treadle.from_function(waits_on_negatives, **ROWS, lanes=4) as model, ThreadPoolExecutor(1) as pool:
        slow = pool.submit(list, model.map([one] * QUICK_ENOUGH_FOR_BUNDLES + [-1e7 * one]))
        assert entered.wait(PATIENCE)
        assert len(list(model.map([one] * 3))) == 3
        released.set()
        assert len(slow.result()) == QUICK_ENOUGH_FOR_BUNDLES + 1
