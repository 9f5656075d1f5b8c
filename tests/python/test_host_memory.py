"""Memory follows the lanes, not the threads, the calls or the loads."""

import gc
import weakref

import pytest

from support.gate import Gate, row
from support.nets import AFFINE
from support.processes import check_script
from support.threads import wait_until

pytestmark = pytest.mark.backends("onnxruntime", "function")

GROWTH = """
    import gc
    watched = "self"

    def holdings():
        gc.collect()
        resident = int(open(f"/proc/{watched}/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return np.array([resident / 2**20, *(len(os.listdir(f"/proc/{watched}/{of}")) for of in ("task", "fd"))])

    def print_growth(work):
        work()
        before = holdings()
        for _ in range(4):
            work()
        print(*(holdings() - before))

    net = nets.AFFINE
    model, request = backend.load(net, lanes=2), net.request()
"""
WORK = {
    "2,000 one-call threads": "lambda: [at_once(100, lambda _: model(request)) for _ in range(5)]",
    "100,000 calls": "lambda: [model(request) and None for _ in range(25_000)]",
    "20,000 futures": "lambda: [model.submit(request, timeout=1000).result() and None for _ in range(5_000)]",
    "200 loads": "lambda: [backend.load(net, batch=False).submit(request) and backend.close() for _ in range(50)]",
}


@pytest.mark.parametrize("work", WORK)
def test_memory_threads_and_files_are_flat_after_warming_up(backend, work):
    mebibytes, threads, files = map(float, check_script(GROWTH, f"print_growth({WORK[work]})", backend=backend).split())
    assert mebibytes < 3
    assert threads <= 2
    assert files == 0


@pytest.mark.backends("isolated-cpu")
@pytest.mark.parametrize(
    "process", ["'self'", "str(model).split('process ')[1].split(',')[0]"], ids=["client", "worker"]
)
def test_both_sides_of_a_worker_are_flat_too(backend, process):
    script = f"""
        backend.forget()
        watched = {process}
        print_growth(lambda: (
            [backend.load(net, batch=False).submit(request) and backend.close() for _ in range(50)],
            all(model.map([request] * 10_000)),
            [model.submit(request, timeout=1e-5).cancel() for _ in range(1000)],
            at_once(20, lambda _: model(request)),
        ))
    """
    mebibytes, threads, files = map(float, check_script(GROWTH, script, backend=backend).split())
    assert mebibytes < 4
    assert threads <= 4
    assert files <= 1


def test_a_request_keeps_no_hold_on_its_input(affine):
    x = AFFINE.request()["x"]
    given = weakref.ref(x)
    kept = affine(x), affine.submit(x)
    del x
    assert given() is None
    assert (kept[0][0] == kept[1].result()[0]).all()


def test_a_closed_model_lets_go_of_its_function():
    gate = Gate()
    model, owner = gate.model, weakref.ref(gate)
    del gate
    assert model.submit(row(1)).result()["y"] == 2
    model.close()
    wait_until(lambda: gc.collect() is not None and owner() is None)
