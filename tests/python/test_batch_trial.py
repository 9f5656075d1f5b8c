"""The trial at load finds the models whose rows disturb each other, however slightly."""

import numpy as np
import pytest

import treadle
from support.gate import SPECS, row
from support.nets import Net, floats
from support.threads import wait_until

ROWS = {"x": ("float32", (-1, 4))}
ENTANGLED = {
    "a faint leak": lambda x: x + np.float32(1e-6) * x.sum(0),
    "a neighbour's row": lambda x: x[::-1],
    "the row's position": lambda x: x + np.arange(len(x), dtype=np.float32)[:, None],
    "the batch's size": lambda x: x * len(x),
    "only large neighbours": lambda x: x / max(np.abs(x).max(), np.float32(10)),
    "a floor far below the loudest row": lambda x: np.maximum(np.abs(x), np.abs(x).max() * np.float32(1e-8)),
    "only large batches": lambda x: x if len(x) <= 8 else -x,
    "chance": lambda x: x + np.random.default_rng().random(x.shape, np.float32),
}
QUANTISED = Net(
    "quantised",
    {"x": floats("n", 16)},
    {"y": floats("n", 16)},
    "q, scale, zero = DynamicQuantizeLinear(x) y = DequantizeLinear(q, scale, zero)",
)


@pytest.mark.parametrize("dependence", ENTANGLED)
def test_an_answer_that_depends_on_more_than_its_row_is_never_batched(dependence):
    with treadle.from_function(ENTANGLED[dependence], inputs=ROWS, outputs=ROWS, max_batch=32) as model:
        assert "batching  off" in str(model)


@pytest.mark.backends("onnxruntime")
def test_dynamic_quantisation_is_never_batched(backend):
    model = backend.load(QUANTISED)
    assert "batching  off" in str(model)
    requests = [QUANTISED.request(seed)["x"] * 10.0 ** (seed % 5) for seed in range(50)]
    np.testing.assert_array_equal([out[0] for out in model.map(requests)], [model(x)[0] for x in requests])


def test_a_trial_that_cannot_tell_rows_apart_proves_nothing():
    with treadle.from_function(np.zeros_like, inputs=ROWS, outputs=ROWS) as model:
        assert "not yet" in str(model)


def test_an_example_lets_a_fussy_model_be_tried():
    def fussy(x, rate):
        if rate != 16000:
            raise ValueError("unknown rate")
        return 2 * x

    specs = {"inputs": ROWS | {"rate": ("int64", ())}, "outputs": ROWS}
    assert "not yet" in str(treadle.from_function(fussy, **specs))
    assert "rows to be independent" in str(treadle.from_function(fussy, **specs, example=([[1, 2, 3, 4]], 16000)))


def test_requests_that_differ_in_an_input_without_rows_never_share_a_batch():
    with treadle.from_function(np.multiply, inputs=SPECS | {"gain": ("float32", ())}, outputs=SPECS) as model:
        assert "rows to be independent" in str(model)
        futures = [model.submit(row(value), value % 3) for value in range(300)]
        assert [future.result()[0][0] for future in futures] == [value * (value % 3) for value in range(300)]


def test_with_batching_off_the_function_sees_only_real_requests():
    seen = []
    with treadle.from_function(
        lambda x: seen.append(x.tolist()) or x, inputs=SPECS, outputs=SPECS, batch=False
    ) as model:
        list(model.map([row(1), row(2)]))
    assert seen == [[1], [2]]


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64"])
def test_integers_scaled_by_the_batchs_peak_are_never_batched(dtype):
    model = treadle.from_function(
        lambda x: np.float32(x / max(1, x.max())), inputs={"x": (dtype, (-1, 64))}, outputs={"y": ("float32", (-1, 64))}
    )
    assert "batching  off" in str(model)


def test_a_switch_shares_batches_only_at_values_that_were_tried():
    largest = {}

    def either(x, mode):
        if x.min() >= 1000 and x.max() < 2000 and (x % 1 == 0).all():
            largest[int(mode)] = max(len(x), largest.get(int(mode), 0))
        return x - x.mean(0) if mode == 0 else mode.astype(np.float32) * x

    with treadle.from_function(either, inputs=SPECS | {"mode": ("int64", ())}, outputs=SPECS) as model:

        def burst(mode):
            futures = [model.submit(row(1000 + value), mode) for value in range(200)]
            assert [future.result()[0][0] for future in futures] == [mode * (1000 + value) for value in range(200)]
            return largest[mode]

        wait_until(lambda: burst(7) > 1)
        assert max(burst(0) for _ in range(5)) == 1


def test_requests_that_the_model_rejects_do_not_use_up_the_retries():
    def fussy(x):
        if x.shape[1] != 5:
            raise ValueError("wrong length")
        return 2 * x

    series = {"x": ("float32", (-1, -1))}
    with treadle.from_function(fussy, inputs=series, outputs=series) as model:
        for _ in range(30):
            with pytest.raises(treadle.ModelError):
                model([[1, 2]])
        wait_until(lambda: model([[1, 2, 3, 4, 5]]) and "rows to be independent" in str(model))


def test_one_callers_nan_reaches_no_other():
    with treadle.from_function(lambda x: np.eye(len(x), dtype=np.float32) @ x, inputs=ROWS, outputs=ROWS) as model:
        futures = [model.submit(np.full((1, 4), np.nan if value % 2 else value, np.float32)) for value in range(200)]
        assert [future.result()[0][0, 0] for future in futures[::2]] == list(range(0, 200, 2))
