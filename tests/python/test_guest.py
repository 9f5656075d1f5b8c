"""Treadle is a guest in the process: no thread at import, no work while idle, and the GIL and Ctrl-C left free."""

import sys
import threading

import pytest

import treadle
from support import files
from support.gate import row
from support.nets import AFFINE
from support.processes import check_script


def test_importing_starts_no_thread_and_loads_no_engine():
    script = """
        import os, sys, numpy
        threads = os.listdir("/proc/self/task")
        import treadle
        assert os.listdir("/proc/self/task") == threads
        mapped = open("/proc/self/maps").read()
        print([name for name in ("libcuda", "nvinfer", "tensorrt", "onnxruntime", "torch") if name in mapped])
    """
    assert check_script(script, prelude="") == "[]"


@pytest.mark.backends("onnxruntime", "function", "tensorrt-sdk")
def test_an_idle_model_uses_no_cpu(backend):
    script = """
        model = backend.load(nets.AFFINE)
        at_once(8, lambda seed: model.submit(nets.AFFINE.request(seed), timeout=100).result())
        shares = []
        for _ in range(20):
            before = time.process_time()
            time.sleep(0.2)
            shares.append((time.process_time() - before) / 0.2)
            if shares[-1] < 0.02:
                break
        print(min(shares))
    """
    assert float(check_script(script, backend=backend)) < 0.02


@pytest.fixture
def _gil_changes_hands_only_when_released():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    yield
    sys.setswitchinterval(usual)


BLOCKING_CALLS = {
    "call": lambda model: model(row(1)),
    "wait for a future": lambda model: model.submit(row(1)).result(),
    "wait for room": lambda model: [model.submit(row(1)) for _ in range(3)],
    "map": lambda model: list(model.map([row(1)])),
    "close": lambda model: model.close(),
}


@pytest.mark.parametrize("blocking", BLOCKING_CALLS)
def test_another_thread_runs_while_a_call_waits(gated, blocking):
    gate, order = gated(max_queue=2), []
    gate.block()
    other = threading.Timer(0.05, lambda: order.append("other") or gate.open())
    other.start()
    BLOCKING_CALLS[blocking](gate.model)
    order.append("caller")
    assert order == ["other", "caller"]


@pytest.mark.usefixtures("_gil_changes_hands_only_when_released")
def test_a_counting_thread_advances_during_loading_and_inference():
    path, x = files.onnx_file(AFFINE), AFFINE.request(n=10_000)["x"]
    model = treadle.load(path, device="cpu")
    count, stop = 0, threading.Event()

    def counter():
        nonlocal count
        while not stop.wait(1e-4):
            count += 1

    def advances_during(work):
        before = count
        return any(work() and count > before for _ in range(2000))

    threading.Thread(target=counter).start()
    try:
        assert advances_during(lambda: treadle.load(path, device="cpu"))
        assert advances_during(lambda: model(x))
    finally:
        stop.set()


@pytest.mark.parametrize(
    ("max_queue", "blocking"),
    [
        (9, "gate.model(row(1))"),
        (1, "gate.model.submit(row(1))"),
        (9, "list(gate.model.map([row(1)]))"),
        (9, "running.result()"),
        (9, "gate.model.sequence({'x': 'y'})()"),
    ],
    ids=["call", "wait for room", "map", "wait for a future", "sequence"],
)
def test_ctrl_c_interrupts_a_wait_and_the_model_carries_on(max_queue, blocking):
    script = f"""
        from support.gate import Gate, row
        gate = Gate(max_queue={max_queue})
        running = gate.block()
        try:
            threading.Timer(0.05, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
            {blocking}
        except KeyboardInterrupt:
            print("interrupted", running.done())
        gate.open()
        print(gate.model(row(2))["y"], gate.rows_run())
    """
    assert check_script(script).splitlines() == ["interrupted False", "[4.] [0.0, 2.0]"]
