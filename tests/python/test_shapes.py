"""Shapes that vary: ranges, profiles, shape tensors and warming up."""

import numpy as np
import pytest

import treadle
from support import files
from support.backends import CARD, CPU, TENSORRT
from support.nets import ANY_LENGTH, EXPAND, NONZERO, VOLUME
from support.threads import at_once, looping, wait_until


@pytest.mark.backends("function", "torch-cpu", *CARD)
def test_a_shape_outside_the_range_is_told_its_axis_and_range(backend):
    model = backend.load(VOLUME, batch=False, graphs=False)
    for depth in (1, 9):
        with pytest.raises(treadle.InvalidInput, match=rf"'x'.*axis 2 is {depth}, and the model takes 2 to 8"):
            model(VOLUME.request(d=depth))
    for depth in (2, 8):
        VOLUME.check_call(model, d=depth)


@pytest.mark.backends(*TENSORRT)
def test_one_profile_serves_four_lanes_each_with_another_shape(backend):
    model = backend.load(VOLUME, batch=False, graphs=False, lanes=4)
    at_once(4, lambda lane: [VOLUME.check_call(model, seed, d=2 + lane, w=8 - lane) for seed in range(25)])


@pytest.mark.backends(*TENSORRT)
def test_each_request_finds_its_profile_and_alternating_them_changes_nothing(backend):
    profiles = [ANY_LENGTH.ranges(t=(2, 4, 8)), ANY_LENGTH.ranges(t=(32, 48, 64))]
    model = backend.load_file(files.plan_file(ANY_LENGTH, profiles), batch=False)
    at_once(4, lambda seed: [ANY_LENGTH.check_call(model, seed, t=t) for t in (4, 48, 4, 7, 33, 7, 64, 2)])
    with pytest.raises(treadle.InvalidInput, match=r"profile 0.*2 to 8.*profile 1.*32 to 64"):
        model(ANY_LENGTH.request(t=20))


@pytest.mark.backends("onnxruntime", *TENSORRT)
def test_a_shape_tensor_decides_the_outputs_shape(backend):
    if backend.on_card:
        model = backend.load_file(files.plan_file(EXPAND, values={"size": ([1, 1], [2, 3], [8, 8])}))
        with pytest.raises(treadle.InvalidInput, match=r"'size'.*value 1 is 9, and the model takes 1 to 8"):
            model([[1.0]], [2, 9])
    else:
        model = backend.load(EXPAND)

    def call(caller):
        for size in ([2, 3], [3, 2], [8, 1 + caller], [2, 3]):
            request = {"x": np.full((1, 1), caller, np.float32), "size": np.array(size)}
            EXPAND.check(model(request), request)

    at_once(4, call)


@pytest.mark.backends(*CPU, "torch-cuda")
def test_an_output_whose_size_depends_on_the_data_has_no_stale_tail(backend):
    model = backend.load(NONZERO)
    for hits in (0, 1, 8, 1, 0):
        x = (np.arange(8)[None] >= 8 - hits).astype(np.float32)
        assert model(x)[0].shape == (hits, 2)
        NONZERO.check(model(x), {"x": x})


def test_warming_up_gives_a_shape_graphs_while_other_shapes_are_served(backend):
    model = backend.load(ANY_LENGTH, max_batch=2)
    with looping(lambda: [ANY_LENGTH.check_call(model, t=t) for t in (16, 5)]):
        model.warm_up((1, 40))

    def replays():
        before = model.stats()["graph_hits"]
        ANY_LENGTH.check_call(model, t=40)
        return model.stats()["graph_hits"] - before

    if backend.name == "isolated-tensorrt":
        wait_until(replays)  # Its worker may be capturing the length that became common.
    assert replays() == backend.on_card, str(model)
    with pytest.raises(treadle.InvalidInput, match="rank"):
        model.warm_up((1, 2, 3))


@pytest.mark.backends("onnxruntime", "tensorrt-sdk")
def test_unseen_lengths_are_served_beside_a_known_one(backend):
    model = backend.load(ANY_LENGTH, max_batch=2)
    with looping(lambda: ANY_LENGTH.check_call(model, t=16)):
        for length in range(17, 67):
            ANY_LENGTH.check_call(model, t=length)
    assert model.stats()["failures"] == 0
