"""Whatever the model accepts works, and the rest is refused before it runs."""

import numpy as np
import pytest

import treadle
from support.gate import row
from support.nets import AFFINE, THREE_IN_NINE_OUT, TOKENS

GRID = np.arange(64 * 64, dtype=np.float32).reshape(64, 64)
VIEWS = {
    "transposed": GRID[:16, :4].T,
    "sliced": GRID[1:9:2, 3:35:2],
    "reversed": GRID[3::-1, 15::-1],
    "broadcast": np.broadcast_to(GRID[0, :16], (4, 16)),
    "column-major": np.asfortranarray(GRID[:4, :16]),
    "unaligned": np.frombuffer(b"\0" + GRID[:4, :16].tobytes(), np.float32, offset=1).reshape(4, 16),
    "big-endian": GRID[:4, :16].astype(">f4"),
}
ROW = np.ones((1, 16), np.float32)
WRONG = {
    "rank": ((ROW[0],), r"'x' has shape \[16\] of rank 1.*rank 2"),
    "extent": ((ROW[:, :15],), r"'x'.*axis 1 is 15.*takes 16"),
    "type": ((ROW.astype(np.float64),), r"'x' is float64.*float32"),
    "too many": ((ROW, ROW), r"takes 1 input \('x'\), and got 2"),
    "too few": ((), r"takes 1 input \('x'\), and got 0"),
    "name": (({"z": ROW},), r"no input 'z'.*'x'"),
    "text": (("hello",), r"'x'.*not an array of numbers"),
    "complex": ((ROW.astype(np.complex64),), r"'x'.*complex64"),
}


@pytest.mark.parametrize("layout", VIEWS)
def test_a_view_gives_what_its_packed_copy_gives(affine, layout):
    view = VIEWS[layout]
    np.testing.assert_array_equal(affine(view)[0], 2 * view + 1)
    np.testing.assert_array_equal(affine.submit(view).result()[0], 2 * view + 1)


@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_request_is_told_what_is_allowed_and_the_next_is_right(affine, fault):
    arguments, message = WRONG[fault]
    for call in (affine, affine.submit):
        with pytest.raises(treadle.InvalidInput, match=message):
            call(*arguments)
    AFFINE.check_call(affine)


def test_a_list_of_numbers_takes_the_models_type(affine):
    np.testing.assert_array_equal(affine([list(range(16))])[0], [range(1, 33, 2)])


def test_an_input_is_free_to_reuse_once_submitted(affine):
    buffer = np.empty((1, 16), np.float32)
    futures = []
    for value in range(200):
        buffer[:] = value
        futures.append(affine.submit(buffer))
    assert [future.result()[0][0, 15] for future in futures] == list(range(1, 401, 2))


def test_a_host_tensor_in_gives_a_host_tensor_out(affine, torch):
    x = torch.arange(64.0).reshape(16, 4).T.requires_grad_()
    y = affine(x)[0]
    assert isinstance(y, torch.Tensor)
    assert torch.equal(y, 2 * x + 1)


def test_large_integers_never_wrap(backend):
    model = backend.load(TOKENS)
    ids = np.array([[2**40, -(2**40), 2**31, 1]])
    np.testing.assert_array_equal(model(ids)[0], 2 * ids)
    with pytest.raises(treadle.InvalidInput, match=r"'ids' is int32.*int64"):
        model(ids.astype(np.int32))
    with pytest.raises(treadle.InvalidInput, match="do not all fit int64"):
        model([[0.5, 1, 2, 3]])


def test_same_shaped_tensors_keep_their_names_and_order(backend):
    net = THREE_IN_NINE_OUT
    model = backend.load(net)
    assert [spec.name for spec in model.inputs] == list(net.inputs)
    assert [spec.name for spec in model.outputs] == list(net.outputs)
    request = net.request(1)
    net.check(model(dict(sorted(request.items()))), request)
    np.testing.assert_array_equal(list(model(*request.values())), list(net.answer(**request).values()))
    with pytest.raises(treadle.InvalidInput, match=r"input 'b'.* is missing"):
        model({"a": request["a"], "c": request["c"]})
    for name, cause in [(0, "named by text"), ("\ud800", "named by text"), ("a\0b", "no input 'a")]:
        with pytest.raises(treadle.InvalidInput, match=cause):
            model({name: request["a"], "b": request["b"], "c": request["c"]})


def test_inputs_may_be_keywords_but_not_beside_others(gated):
    model, x = gated().model, row(1)
    assert model(x=x)["y"] == model.submit(x=x, priority=1).result()["y"] == 2
    with pytest.raises(TypeError, match="'timout' is no option"):
        model(x, timout=1)


def test_another_frameworks_pinned_tensor_is_host_memory_and_is_given_no_stream(gated):
    class Pinned:
        def __dlpack_device__(self):
            return 3, 0

        def __dlpack__(self):
            return row(1).__dlpack__()

    assert gated().model(Pinned())["y"] == 2


@pytest.mark.parametrize("letter", "?bBhHiIlLqQefd")
@pytest.mark.parametrize("order", "<>")
def test_each_of_numpys_own_types_is_read_as_itself(letter, order):
    x = np.arange(24).astype(order + letter).reshape(2, 3, 4)[::-1, :, ::2]
    spec = {"x": (x.dtype.name, x.shape)}
    with treadle.from_function(lambda x: x, inputs=spec, outputs={"y": spec["x"]}, batch=False) as model:
        np.testing.assert_array_equal(model(x)[0], x)
