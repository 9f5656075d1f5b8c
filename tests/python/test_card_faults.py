"""A real fault ruins the card for its process: every caller hears of it, and the process still ends cleanly."""

import pytest

from support.processes import run_script

CALLERS_HEAR_OF_THE_FAULT = """
    def caller(index):
        if index == 0:
            wait_until(lambda: model.stats()["requests"] > 50)
            return cause_fault()
        try:
            while True:
                call_and_check(index)
        except treadle.DeviceLost as error:
            return str(error)

    for message in at_once(9, caller)[1:]:
        assert "CUDA_ERROR" in message and "restart" in message, message
    assert not model.healthy
    try:
        call_and_check(1)
    except treadle.DeviceLost:
        sys.exit(7)
"""


@pytest.mark.backends("tensorrt-bindings", "tensorrt-sdk")
def test_a_neighbours_illegal_access_reaches_every_caller(backend):
    pytest.importorskip("cupy")
    setup = """
        import cupy
        model = backend.load(nets.TOKENS)
        kernel = cupy.RawKernel('extern "C" __global__ void fault(long long at) { *(volatile int*)at = 1; }', "fault")
        kernel.compile()
        call_and_check = lambda seed: nets.TOKENS.check_call(model, seed)
        cause_fault = lambda: kernel((1,), (1,), (np.int64(8),))
    """
    result = run_script(setup, CALLERS_HEAR_OF_THE_FAULT, backend=backend)
    assert result.returncode == 7, result.stderr


@pytest.mark.backends("torch-cuda")
def test_a_request_that_faults_inside_a_graph_reaches_every_caller(backend):
    setup = """
        import contextlib, torch
        table = torch.arange(100.0, device="cuda")
        model = treadle.from_torch(lambda index: table[index], torch.tensor([1]).cuda(), **backends.FEW_GRAPHS)

        def call_and_check(index):
            assert model([index])[0][0] == index

        def cause_fault():
            with contextlib.suppress(treadle.DeviceLost):
                model([10**9])
    """
    result = run_script(setup, CALLERS_HEAR_OF_THE_FAULT, backend=backend)
    assert result.returncode == 7, result.stderr
