"""What is particular to `from_function`."""

import threading
import time

import numpy as np
import pytest

import treadle
from support.gate import SPECS, row
from support.threads import PATIENCE, at_once


def serve(function, **options):
    return treadle.from_function(function, **{"inputs": SPECS, "outputs": SPECS, "batch": False} | options)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: None, "returned None"),
        (lambda x: (x, x), "returned 2 outputs, and 1 are declared"),
        (lambda x: {"z": x}, "no output 'x'"),
        (lambda x: x.astype(np.float64), r"returned float64 \[1\] for output 'x' float32"),
        (lambda x: x[None], r"returned float32 \[1, 1\]"),
        (lambda x: "text", "not a type that a model can take"),
        (lambda x: 1 / 0, r"ZeroDivisionError(.|\n)*test_functions\.py"),
    ],
    ids=["nothing", "count", "name", "type", "rank", "text", "raises"],
)
def test_a_function_that_breaks_its_word_gives_a_model_error(function, message):
    model = serve(function)
    with pytest.raises(treadle.ModelError, match=message):
        model(row(1))
    assert isinstance(model.submit(row(1)).exception(), treadle.ModelError)


def test_a_function_may_change_its_input_and_reuse_its_output():
    scratch = row(0)

    def careless(x):
        x += 1
        scratch[:] = x
        return scratch

    model, x = serve(careless), row(1)
    assert (model(x)[0], model(row(5))[0], x) == (2, 6, 1)


def test_a_function_is_called_by_one_thread_at_a_time():
    inside = threading.Lock()

    def unsafe(x):
        assert inside.acquire(blocking=False)
        time.sleep(0.001)
        inside.release()
        return x

    model = serve(unsafe)
    assert at_once(16, lambda value: model(row(value))[0]) == list(range(16))


def test_lanes_let_threads_into_a_function_together():
    together = threading.Barrier(3)
    model = serve(lambda x: x + 0 * together.wait(PATIENCE), lanes=3)
    assert at_once(3, lambda value: model(row(value))[0]) == [0, 1, 2]


def test_a_function_may_call_another_model_and_close_its_own():
    inner = serve(lambda x: x + 1)
    outer = serve(lambda x: outer.close() or inner(x)[0])
    assert outer.submit(row(1)).result(PATIENCE)[0] == 2
    assert not outer.healthy


def test_a_function_that_runs_out_of_memory_says_so():
    with pytest.raises(treadle.OutOfMemory):
        serve(lambda x: np.empty(2**60, np.uint8))(row(1))


@pytest.mark.parametrize("specs", [{"x": "float32"}, {"x": ("nonsense", (1,))}, {"x": ("complex64", (1,))}, ["x"]])
def test_badly_declared_tensors_are_refused(specs):
    with pytest.raises(treadle.InvalidInput):
        serve(abs, inputs=specs)


def test_a_function_that_calls_its_own_model_fails_and_does_not_hang():
    model = serve(lambda x: model(x)[0], batch=False)
    with pytest.raises(treadle.ModelError, match="its own model"):
        model(row(1))
