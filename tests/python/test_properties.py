"""Seeded mixtures of layouts, shapes, callers, cancels and closes, against the model run alone."""

import concurrent.futures
import contextlib

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as np_st

import treadle
from support.nets import ENCODER, Net
from support.threads import PATIENCE, at_once

pytestmark = pytest.mark.backends("onnxruntime", "function")
quick = settings(
    max_examples=40, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)

ANY_SHAPE = Net(
    "any_shape",
    {"x": ("int16", tuple("abcd"))},
    {"y": ("int16", tuple("abcd"))},
    "y = Identity(x)",
    lambda x: x,
    dict.fromkeys("abcd", (0, 2, 5)),
)
STEPS = st.tuples(
    st.sampled_from(["call", "submit", "submit", "cancel", "hurry", "map"]), st.integers(1, 5), st.integers(1, 32)
)


def test_any_view_comes_back_as_it_was(backend):
    model = backend.load(ANY_SHAPE)

    @settings(quick, max_examples=150)
    @given(np_st.array_shapes(min_dims=4, max_dims=4, max_side=5), st.permutations(range(4)), st.data())
    def check(shape, axes, data):
        whole = np.arange(np.prod(shape), dtype=np.int16).reshape(shape)
        view = whole[tuple(data.draw(st.slices(extent)) for extent in shape)].transpose(axes)
        for outputs in (model(view), model.submit(view).result()):
            np.testing.assert_array_equal(outputs[0], view, strict=True)

    check()


@quick
@given(
    callers=st.lists(st.lists(STEPS, min_size=1, max_size=12), min_size=1, max_size=5),
    options=st.fixed_dictionaries(
        {}, optional={"pad": st.just({"x": 0}), "max_queue": st.integers(1, 4), "lanes": st.integers(1, 3)}
    ),
    close_after=st.none() | st.integers(0, 10),
)
def test_every_request_ends_with_its_own_answer_or_the_error_it_earned(backend, callers, options, close_after):
    model = backend.load(ENCODER, max_batch=4, **options)
    closed = () if close_after is None else (treadle.Closed,)
    earned = {"cancel": (concurrent.futures.CancelledError,), "hurry": (treadle.DeadlineExceeded,)}

    def caller(index):
        futures = []
        for step, (how, rows, length) in enumerate(callers[index]):
            if (index, step) == (0, close_after):
                model.close()
            request = ENCODER.request(100 * index + step, n=rows, t=length)
            with contextlib.suppress(*closed, *earned.get(how, ())):
                if how == "call":
                    ENCODER.check(model(request, priority=step % 3), request)
                elif how == "map":
                    for outputs in model.map([request] * 3):
                        ENCODER.check(outputs, request)
                else:
                    futures.append((how, request, model.submit(request, timeout=1e-4 if how == "hurry" else None)))
                    if how == "cancel":
                        futures[-1][-1].cancel()
        for how, request, future in futures:
            with contextlib.suppress(*earned.get(how, ())):
                ENCODER.check(future.result(PATIENCE), request)

    at_once(len(callers), caller)
    backend.close()
    assert model.stats()["pending"] == 0
