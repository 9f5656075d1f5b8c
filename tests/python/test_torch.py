"""What is particular to `from_torch`."""

import numpy as np
import pytest

import treadle
from support.threads import at_once

pytestmark = pytest.mark.backends("torch-cpu", "torch-cuda")


@pytest.fixture
def device(backend):
    return "cuda:0" if backend.on_card else "cpu"


def test_a_real_module_under_default_settings_gives_each_thread_its_own_answer(backend, device, torch):
    torch.manual_seed(0)
    nn = torch.nn
    module = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Dropout(), nn.Flatten(), nn.Linear(288, 10))
    pictures = torch.rand(16, 20, 1, 3, 8, 8)
    model = backend.keep(treadle.from_torch(module, pictures[0, 0], device=device, max_batch=16))
    assert module.training, "the user's module was changed"
    assert not module[0].weight.is_cuda

    channels_last = [[x.contiguous(memory_format=torch.channels_last) for x in share] for share in pictures]
    answers = at_once(16, lambda caller: torch.cat([model(x)[0] for x in channels_last[caller]]))
    torch.testing.assert_close(torch.cat(answers), module.eval()(pictures.flatten(0, 2)), atol=5e-3, rtol=0)
    assert (model.stats()["graph_hits"] > 0) == backend.on_card, str(model)


def test_nested_results_are_named_by_their_paths(backend, device, torch):
    def nested(left, right):
        return {"sum": left + right, "parts": (left * 2, None, right * 3)}

    model = backend.keep(treadle.from_torch(nested, (torch.ones(1, 2), torch.ones(1, 2)), device=device, batch=False))
    outputs = model({"right": [[1, 2]], "left": [[10, 20]]})
    named = {name: array.tolist() for name, array in outputs.items()}
    assert named == {"sum": [[11, 22]], "parts.0": [[20, 40]], "parts.2": [[3, 6]]}


def test_half_precision_types_pass_through(backend, device, torch):
    request = [torch.tensor([[1.5, -3]], dtype=dtype, device=device) for dtype in (torch.bfloat16, torch.half)]
    model = backend.keep(treadle.from_torch(lambda a, b: (a * 2, b * 2), request, device=device, batch=False))
    for given, doubled in zip(request, model(*request), strict=True):
        torch.testing.assert_close(doubled, given * 2)


def test_a_module_that_changes_its_input_leaves_the_callers_alone(backend, device, torch):
    model = backend.keep(treadle.from_torch(lambda x: x.add_(1), torch.ones(1, 2), device=device, batch=False))
    x = np.zeros((1, 2), np.float32)
    assert [model(x)[0].tolist() for _ in range(2)] == [[[1, 1]]] * 2
    assert not x.any()


def test_a_module_that_fails_on_its_example_is_not_loaded(device, torch):
    with pytest.raises(treadle.ModelError, match="Linear failed on its example"):
        treadle.from_torch(torch.nn.Linear(4, 2), torch.ones(1, 5), device=device)


def test_the_user_may_go_on_training_a_module_that_is_served(backend, device, torch):
    module = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.BatchNorm1d(4)).to(device).eval()
    x = np.arange(8, dtype=np.float32).reshape(2, 4)
    with treadle.from_torch(module, torch.rand(2, 4), graphs=False) as model:
        before = model(x)[0]
        module.train()
        np.testing.assert_array_equal(model(x)[0], before)
    assert module[1].num_batches_tracked == 0


def test_the_callers_autocast_does_not_reach_the_model(backend, device, torch):
    x = np.full((1, 4), 0.1234, np.float32)
    with treadle.from_torch(torch.nn.Linear(4, 4).to(device), torch.rand(1, 4), max_batch=2) as model:
        expected = model(x)[0]
        with torch.autocast(torch.device(device).type):
            np.testing.assert_array_equal(model(x)[0], expected)


def test_a_function_that_calls_a_module_in_training_is_refused_and_leaves_it_alone(device, torch):
    norm = torch.nn.BatchNorm1d(4).to(device)
    with pytest.raises(treadle.ModelError, match=r"BatchNorm1d in training mode.*eval"):
        treadle.from_torch(lambda x: norm(x), torch.rand(2, 4, device=device))
    assert norm.num_batches_tracked == 0


def test_a_table_that_a_module_caches_for_one_shape_outlives_the_next(device, torch):
    class Ramp(torch.nn.Module):
        table = None

        def forward(self, x):
            if self.table is None or self.table.shape != x.shape:
                self.table = torch.arange(x.shape[1], device=x.device).expand_as(x) * float(x.shape[1])
            return x + self.table

    example, shapes = torch.rand(1, 8, device=device), {"x": ((1, 1), (4, 16))}
    with treadle.from_torch(Ramp(), example, shapes=shapes, max_batch=4) as model:
        for rows, length in [(1, 8), (2, 9), (4, 8), (1, 16), (1, 8), (2, 8)]:
            expected = np.broadcast_to(np.arange(length) * length, (rows, length))
            np.testing.assert_array_equal(model(np.zeros((rows, length), np.float32))[0], expected)
        assert model.stats()["graph_hits"] == (4 if torch.device(device).type == "cuda" else 0), str(model)
