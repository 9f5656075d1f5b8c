"""Real models on real data, under default settings."""

import functools

import numpy as np
import pytest

import treadle
from support import files
from support.backends import TENSORRT
from support.samples import assert_close, digits, photographs, reference, sample
from support.threads import at_once

pytestmark = pytest.mark.backends("onnxruntime", *TENSORRT)


def load(backend, onnx, profiles=(), **options):
    if backend.on_card:
        return backend.load_file(files.plan_from(onnx, profiles), **{"lanes": None, "max_batch": None} | options)
    return backend.keep(treadle.load(onnx, device="cpu"))


@functools.cache
def digits_on_the_engine_alone(plan):
    """One context on one stream, with nothing of Treadle's."""
    torch = pytest.importorskip("torch")
    trt, logger = files.tensorrt()
    images, _ = digits()
    # TensorRT needs addresses that are multiples of 256.
    inputs = torch.zeros(len(images), 832, device="cuda")
    inputs[:, :784] = torch.from_numpy(images.reshape(-1, 784)).cuda()
    scores = torch.zeros(len(images), 64, device="cuda")
    torch.cuda.synchronize()
    runtime = trt.Runtime(logger)
    engine = runtime.deserialize_cuda_engine(plan.read_bytes())
    context = engine.create_execution_context()
    stream = torch.cuda.Stream()
    for image, score in zip(inputs, scores, strict=True):
        context.set_tensor_address("Input3", image.data_ptr())
        context.set_tensor_address("Plus214_Output_0", score.data_ptr())
        assert context.execute_async_v3(stream.cuda_stream)
    stream.synchronize()
    del context, engine
    return scores[:, :10].cpu().numpy()


def test_ten_thousand_digits_from_32_threads_are_those_of_the_engine_alone(backend):
    onnx = sample("models/mnist.onnx")
    images, labels = digits()
    model = load(backend, onnx)
    shares = np.array_split(images, 32)
    scores = np.concatenate(at_once(32, lambda caller: [model(image)[0][0] for image in shares[caller]]))
    if backend.on_card:
        expected = digits_on_the_engine_alone(files.plan_from(onnx))
        assert model.stats()["graph_hits"] == 10_000, str(model)
    else:
        session = reference(onnx)
        expected = np.concatenate([session(image)["Plus214_Output_0"] for image in images])
    np.testing.assert_array_equal(scores.argmax(1), expected.argmax(1))
    np.testing.assert_allclose(scores, expected, atol=1e-2)
    assert abs((scores.argmax(1) == labels).sum() - 9890) <= 5


@pytest.mark.parametrize(
    ("name", "size"),
    [("restricted/scrfd-500m-kps.onnx", (640, 640)), ("models/ultraface-rfb-320.onnx", (320, 240))],
    ids=["scrfd", "ultra-light"],
)
def test_a_face_detector_agrees_with_onnx_runtime_on_photographs(backend, name, size):
    onnx = sample(name)
    pictures = [(picture - 127.5) / 128 for picture in photographs(*size)]
    expected = list(map(reference(onnx), pictures))
    model = load(backend, onnx, lanes=4)
    found = at_once(2 * len(pictures), lambda caller: model(pictures[caller // 2]))
    for caller, outputs in enumerate(found):
        assert_close(outputs, expected[caller // 2], 0.03)


@pytest.mark.backends("onnxruntime", "tensorrt-sdk")
def test_yunet_agrees_with_onnx_runtime_at_several_sizes_at_once(backend):
    onnx = sample("models/yunet-n-dynamic.onnx")
    pictures = [picture[:, ::-1] for size in ((160, 160), (224, 128)) for picture in photographs(*size)]
    expected = list(map(reference(onnx), map(np.ascontiguousarray, pictures)))
    ranges = {"input": ((1, 3, 32, 32), (1, 3, 160, 160), (2, 3, 320, 320))}
    model = load(backend, onnx, [ranges], lanes=2, max_batch=2)
    for caller, outputs in enumerate(at_once(3 * len(pictures), lambda caller: model(pictures[caller // 3]))):
        assert_close(outputs, expected[caller // 3], 0.03)
