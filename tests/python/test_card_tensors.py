"""PyTorch's and CuPy's tensors stay on the card, ordered with their owners' streams."""

import numpy as np
import pytest

import treadle
from support.backends import CARD
from support.nets import AFFINE, ENCODER, RECURRENT
from support.threads import at_once

pytestmark = pytest.mark.backends(*CARD)
CYCLES_IN_200_MS = 350_000_000


class TorchArrays:
    def __init__(self, torch):
        self.torch = torch
        self.kind = torch.Tensor

    def to_card(self, array):
        return self.torch.from_numpy(array).cuda()

    def to_host(self, array):
        assert array.is_cuda
        return array.cpu().numpy()

    def side_stream(self):
        return self.torch.cuda.stream(self.torch.cuda.Stream())

    def stall(self):
        self.torch.cuda._sleep(CYCLES_IN_200_MS)


class CupyArrays:
    def __init__(self, torch):
        self.torch = torch
        self.cupy = pytest.importorskip("cupy")
        self.kind = self.cupy.ndarray

    def to_card(self, array):
        on_card = self.cupy.asarray(array)
        self.cupy.cuda.get_current_stream().synchronize()
        return on_card

    def to_host(self, array):
        return array.get()

    def side_stream(self):
        return self.cupy.cuda.Stream(non_blocking=True)

    def stall(self):
        with self.torch.cuda.stream(self.torch.cuda.ExternalStream(self.cupy.cuda.get_current_stream().ptr)):
            self.torch.cuda._sleep(CYCLES_IN_200_MS)


@pytest.fixture(params=[TorchArrays, CupyArrays], ids=["torch", "cupy"])
def arrays(request, torch):
    return request.param(torch)


def test_a_tensor_of_any_size_and_layout_gives_the_same_kind_on_the_card(affine, arrays):
    grid = np.arange(64 * 64, dtype=np.float32).reshape(64, 64)
    on_card = arrays.to_card(grid)
    for view in (lambda a: a.reshape(-1, 16)[:1], lambda a: a[:16, :3].T, lambda a: a[1:40:2, 3:35:2]):
        for y in (affine(view(on_card))[0], affine.submit(view(on_card)).result()[0]):
            assert isinstance(y, arrays.kind)
            np.testing.assert_array_equal(arrays.to_host(y), 2 * view(grid) + 1)


def test_outputs_feed_the_next_call_from_many_threads_on_their_own_streams(affine, arrays):
    def chain(seed):
        x = AFFINE.request(seed)["x"]
        with arrays.side_stream():
            y = arrays.to_card(x)
            for _ in range(10):
                y = affine(y)[0]
            np.testing.assert_array_equal(arrays.to_host(y), 1024 * x + 1023)

    at_once(8, chain)


def test_an_input_is_read_only_once_its_stream_has_filled_it(affine, arrays):
    x = AFFINE.request(5)["x"]
    with arrays.side_stream():
        real, late = arrays.to_card(x), arrays.to_card(0 * x)
        late += late  # Loading a kernel may synchronise, and so must not come after the stall.
        affine(late)
        arrays.stall()
        late += real
        future = affine.submit(late)
        late += real
        np.testing.assert_array_equal(arrays.to_host(future.result()[0]), 2 * x + 1)


def test_an_output_is_reused_only_once_its_stream_has_read_it(affine, arrays):
    x = AFFINE.request(5)["x"]
    other = arrays.to_card(0 * x)
    with arrays.side_stream():
        read = arrays.to_card(0 * x)
        read += read
        y = affine(arrays.to_card(x))[0]
        arrays.stall()
        read += y
        del y
        at_once(1, lambda _: [affine(other) for _ in range(20)])
        np.testing.assert_array_equal(arrays.to_host(read), 2 * x + 1)


def test_a_wrong_tensor_is_refused_and_the_card_still_works(affine, torch):
    for wrong in (torch.ones(16), torch.ones(1, 17), torch.ones(1, 16, dtype=torch.half)):
        with pytest.raises(treadle.InvalidInput, match="'x'"):
            affine(wrong.cuda())
    assert affine(torch.ones(1, 16, device="cuda"))[0].sum().item() == 48


@pytest.mark.gpu
@pytest.mark.backends("onnxruntime")
def test_a_model_on_the_cpu_refuses_a_tensor_on_the_card(affine, torch):
    with pytest.raises(treadle.InvalidInput, match=r"cuda:0.*runs on the CPU"):
        affine(torch.ones(1, 16, device="cuda"))


def test_a_call_leaves_the_callers_device_and_stream_current(affine, torch):
    last = torch.cuda.device_count() - 1
    stream = torch.cuda.Stream(last)
    with torch.cuda.device(last), torch.cuda.stream(stream):
        AFFINE.check_call(affine, n=3)
        assert (torch.cuda.current_device(), torch.cuda.current_stream()) == (last, stream)


@pytest.mark.backends("torch-cuda")
def test_tensors_on_the_card_are_padded_and_cut_back(backend, torch):
    model = backend.load(ENCODER, pad={"x": 0}, max_batch=2, lanes=1)
    for length in (1, 7, 16, 29):
        request = ENCODER.request(length, t=length)
        outputs = model(torch.from_numpy(request["x"]).cuda())
        ENCODER.check({name: tensor.cpu().numpy() for name, tensor in outputs.items()}, request)


@pytest.mark.backends("torch-cuda")
def test_a_sequence_takes_and_gives_tensors_on_the_card(backend, torch):
    with backend.load(RECURRENT, max_batch=2).sequence({"state": "next"}) as sequence:
        futures = [sequence.submit(torch.full((1, 4), value, device="cuda")) for value in (1.0, 5.0, 20.0)]
        assert [future.result()["y"][0, 0].item() for future in futures] == [2, 8, 32]
