"""Graphs serve what can be captured, and never trouble the rest of the process."""

import pytest

import treadle
from support import files, samples
from support.backends import CARD, FEW_GRAPHS, TENSORRT
from support.nets import AFFINE, THREE_IN_NINE_OUT
from support.threads import at_once, looping

pytestmark = pytest.mark.backends(*CARD)


def test_every_batch_of_a_known_shape_replays_a_graph(affine):
    before = affine.stats()
    at_once(8, lambda caller: [AFFINE.check_call(affine, 10 * caller + i) for i in range(10)])
    after = affine.stats()
    assert after["graph_hits"] - before["graph_hits"] == after["batches"] - before["batches"] > 0, str(affine)


def test_a_neighbour_looping_on_device_sync_never_fails_nor_do_we(affine, torch):
    with looping(torch.cuda.synchronize):
        at_once(4, lambda caller: [AFFINE.check_call(affine, 20 * caller + n, n=n) for n in range(1, 20)])


def test_capturing_does_not_trouble_pytorch_on_the_default_stream(backend, torch):
    def neighbour():
        assert (torch.ones(64, device="cuda") * 2).sum().item() == 128

    with looping(neighbour):
        model = backend.load(THREE_IN_NINE_OUT)
        THREE_IN_NINE_OUT.check_call(model)
    assert model.stats()["graph_hits"] == 1, str(model)


@pytest.mark.backends(*TENSORRT)
def test_nor_does_capturing_a_plan_whose_branches_run_side_by_side(backend, torch):
    plan = files.plan_from(samples.sample("models/ultraface-rfb-320.onnx"))
    with looping(lambda: torch.ones(64, device="cuda").sum().item()):
        model = backend.load_file(plan)
    assert "rows x lanes" in str(model)


@pytest.mark.backends("torch-cuda")
def test_a_module_that_cannot_be_captured_says_so_and_stays_right(backend, torch):
    def synchronising(x):
        return 2 * x + 1 if x.min().item() > -1e9 else x

    model = backend.keep(treadle.from_torch(synchronising, torch.ones(1, 16, device="cuda"), **FEW_GRAPHS))
    assert "runs without" in str(model)
    x = torch.arange(16.0)[None]
    assert all(at_once(8, lambda caller: torch.equal(model(x + caller)[0], 2 * (x + caller) + 1)))
    assert model.stats()["graph_hits"] == 0
    assert torch.ones(4, device="cuda").sum().item() == 4
