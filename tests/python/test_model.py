"""What a model and its results say of themselves."""

import copy
import pickle

import numpy as np
import pytest

import treadle
from support.gate import POISON, row
from support.nets import AFFINE, TOKENS


def test_a_model_describes_its_tensors_and_decisions(affine):
    assert affine.inputs == (("x", np.float32, (-1, 16)),)
    assert affine.outputs == (("y", np.float32, (-1, 16)),)
    for topic in ("back end", "device", "batching", "lanes", "graphs"):
        assert f"\n  {topic} " in str(affine)


def test_results_are_the_callers_to_index_and_change(affine):
    request = AFFINE.request()
    outputs = affine(request)
    (y,) = outputs
    assert y is outputs["y"] is outputs[0] is outputs[-1] is dict(outputs)["y"]
    with pytest.raises(KeyError, match=r"no output 'z'.*'y'"):
        outputs["z"]
    AFFINE.check(pickle.loads(pickle.dumps(outputs)), request)
    y[:] = 0
    AFFINE.check(affine(request), request)


@pytest.mark.backends("onnxruntime", "function", "tensorrt-bindings")
def test_a_closed_model_refuses_requests_and_its_results_live_on(backend):
    request = TOKENS.request()
    with backend.load(TOKENS) as model:
        outputs = model(request)
        assert model.healthy
    model.close()
    for call in (model, model.submit):
        with pytest.raises(treadle.Closed):
            call(request)
    assert "(closed)" in str(model)
    TOKENS.check(outputs, request)


def test_stats_count_callers_requests_and_not_the_trials(gated):
    gate = gated()
    assert gate.model.stats()["requests"] == 0
    futures = [gate.block(), gate.model.submit(row(1)), gate.model.submit([2, 3])]
    assert gate.model.stats()["pending"] == 3
    gate.open()
    futures[-1].result()
    gate.model.submit(row(POISON)).exception()
    stats = gate.model.stats()
    assert [stats[name] for name in ("requests", "failures", "pending", "batches", "rows")] == [4, 1, 0, 3, 5]
    assert stats["queue_seconds"] > 0
    assert stats["run_seconds"] > 0


def test_a_model_cannot_be_pickled_or_copied(gated):
    for duplicate in (pickle.dumps, copy.deepcopy):
        with pytest.raises(TypeError, match="each process loads its own"):
            duplicate(gated().model)


def test_errors_cross_to_other_processes_whole():
    error = pickle.loads(pickle.dumps(treadle.OutOfMemory("no room", 123)))
    assert (type(error), str(error), error.bytes) == (treadle.OutOfMemory, "no room", 123)
