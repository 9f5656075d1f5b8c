"""State is kept for each sequence, apart from every other."""

import numpy as np
import pytest

import treadle
from support.nets import RECURRENT
from support.samples import reference, sample
from support.threads import at_once, wait_until

STATE = {"state": "next"}


def steps(seed, count):
    return [RECURRENT.request(100 * seed + step)["x"] for step in range(count)]


def alone(chunks):
    state, answers = np.zeros((2, 1, 4), np.float32), []
    for chunk in chunks:
        y, state = RECURRENT.function(chunk, state)
        answers.append(y)
    return answers


def test_sequences_at_once_give_what_each_gives_alone(backend):
    model = backend.load(RECURRENT)
    assert "batching  off" not in str(model)

    def stream(seed):
        chunks = steps(seed, 20)
        with model.sequence(STATE) as sequence:
            answers = [sequence(chunk)["y"] for chunk in chunks[:10]]
            answers += [future.result()["y"] for future in [sequence.submit(chunk) for chunk in chunks[10:]]]
        np.testing.assert_array_equal(answers, alone(chunks))

    at_once(16, stream)


@pytest.mark.backends("onnxruntime", "function", "tensorrt-sdk")
def test_resetting_or_failing_one_sequence_leaves_another_intact(backend):
    model = backend.load(RECURRENT, max_batch=2)
    kept, disturbed = model.sequence(STATE), model.sequence(STATE)
    chunks = steps(1, 4)
    for chunk, expected in zip(chunks, alone(chunks), strict=True):
        np.testing.assert_array_equal(disturbed(chunk)["y"], alone([chunk])[0])
        disturbed.reset()
        with pytest.raises(treadle.InvalidInput):
            kept(chunk[:, :3])
        np.testing.assert_array_equal(kept(chunk)["y"], expected)


@pytest.mark.backends("onnxruntime")
def test_a_sequence_hides_its_state_and_refuses_steps_once_closed(backend):
    model = backend.load(RECURRENT)
    with model.sequence(STATE) as sequence:
        assert [[spec.name for spec in side] for side in (sequence.inputs, sequence.outputs)] == [["x"], ["y"]]
    with pytest.raises(treadle.Closed):
        sequence(steps(0, 1)[0])
    with pytest.raises(treadle.InvalidInput, match="no output 'later'"):
        model.sequence({"state": "later"})


def test_silero_rejects_invented_values_and_is_tried_on_real_requests():
    path = sample("models/silero-vad.onnx")
    silero = reference(path)
    rate = np.array(16000)
    with treadle.load(path, device="cpu") as model:
        assert "not yet" in str(model)

        def stream(seed):
            time = np.arange(40 * 576).reshape(40, 1, 576) / 16000
            voice = sum(np.sin(2 * np.pi * (110 + 15 * seed) * k * time) / k for k in range(1, 12))
            state = np.zeros((2, 1, 128), np.float32)
            with model.sequence({"state": "stateN"}) as sequence:
                for chunk in (0.2 * voice * np.sin(9 * time)).astype(np.float32):
                    expected, state = silero(chunk, state, rate).values()
                    np.testing.assert_allclose(sequence(chunk, 16000)["output"], expected, atol=1e-4)

        at_once(8, stream)
        wait_until(lambda: "not yet" not in str(model))
        assert "batching  off" not in str(model)
        at_once(8, stream)


@pytest.mark.parametrize("rows", [1, -1])
def test_a_cache_that_grows_starts_empty(rows):
    def attend(x, cache):
        cache = np.concatenate([cache, x], 1)
        return cache.mean(1), cache

    cache = ("float32", (rows, -1, 2))
    inputs, outputs = {"x": ("float32", (rows, 1, 2)), "cache": cache}, {"y": ("float32", (rows, 2)), "grown": cache}
    steps = treadle.from_function(attend, inputs=inputs, outputs=outputs).sequence({"cache": "grown"})
    assert [steps(np.full((1, 1, 2), value, np.float32))[0][0, 0] for value in (1, 3, 8)] == [1, 2, 4]
