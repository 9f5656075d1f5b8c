"""Any thread, any number of them, and each gets its own answer."""

import numpy as np
import pytest

from support.nets import AFFINE, ANY_LENGTH, THREE_IN_NINE_OUT, VOLUME
from support.threads import at_once, looping


def test_a_model_loaded_on_a_thread_that_has_ended_serves_fresh_threads(backend):
    [model] = at_once(1, lambda _: backend.load(THREE_IN_NINE_OUT))
    at_once(100, lambda seed: THREE_IN_NINE_OUT.check_call(model, seed))


def test_no_caller_ever_sees_another_callers_tag(affine):
    def call(caller):
        tags = np.arange(caller * 313, (caller + 1) * 313, dtype=np.float32)
        return np.concatenate([affine(np.full((1, 16), tag))[0] for tag in tags])

    answers = np.concatenate(at_once(32, call))
    np.testing.assert_array_equal(answers, np.tile(2.0 * np.arange(32 * 313)[:, None] + 1, 16))


def test_a_held_result_is_unchanged_by_later_calls(affine):
    request = AFFINE.request(7)
    held = affine(request)
    at_once(4, lambda caller: [AFFINE.check_call(affine, 25 * caller + i) for i in range(25)])
    AFFINE.check(held, request)


def test_sixteen_threads_on_two_lanes_each_send_other_five_dimensional_shapes(backend):
    model = backend.load(VOLUME, lanes=2, max_batch=2)

    def call(caller):
        for seed in range(8 * caller, 8 * caller + 8):
            VOLUME.check_call(model, seed, n=1 + seed % 3, d=2 + seed % 7, h=2 + seed % 5, w=2 + seed % 4)
            VOLUME.check_call(model, seed)

    at_once(16, call)
    assert model.stats()["failures"] == 0


@pytest.mark.backends("onnxruntime", "function", "tensorrt-bindings", "torch-cuda")
def test_a_model_keeps_serving_while_another_is_loaded_and_closed(backend, affine):
    with looping(lambda: AFFINE.check_call(affine, 3)), backend.load(ANY_LENGTH, max_batch=2) as other:
        ANY_LENGTH.check_call(other, t=5)
