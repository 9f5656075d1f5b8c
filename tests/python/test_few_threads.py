"""While threads cannot be started, work fails with a clear error and nothing hangs. Afterwards all goes on."""

import os

import pytest

from support import files, nets
from support.command import PACKAGES, command, complaint
from support.processes import check_script

SHORTAGE = """
    import contextlib, pathlib, re, warnings
    from support import files
    warnings.simplefilter("ignore", DeprecationWarning)  # Python's own, against forking with threads.

    @contextlib.contextmanager
    def few_threads(most=0, spared=0):
        limit = pathlib.Path(os.environ["TREADLE_TEST_THREADS"])
        limit.write_text(f"{most} {spared}")
        yield
        limit.unlink()

    def answers(model):
        with contextlib.suppress(treadle.Error):
            return net.check_call(model) is None

    def in_child(body):
        if (child := os.fork()) == 0:
            signal.alarm(30)
            body()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0

    worker_of = lambda model: int(re.search(r"process (\\d+)", str(model))[1])
    net = nets.AFFINE
"""
# With a lane for each core ONNX Runtime makes no pool. It hangs if a pool gets only some of its threads.
LANES = max(2, len(os.sched_getaffinity(0)))
ISOLATED = f"model = treadle.load(files.onnx_file(net), device='cpu', isolated=True, lanes={LANES})"


@pytest.fixture(autouse=True)
def limit(tmp_path, monkeypatch):
    library = PACKAGES / "libfew_threads.so"
    if not library.exists():
        pytest.skip("the C++ tests were not built")
    monkeypatch.setenv("LD_PRELOAD", str(library), prepend=":")
    monkeypatch.setenv("TREADLE_TEST_THREADS", str(tmp_path / "limit"))
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    return tmp_path / "limit"


@pytest.mark.parametrize("most", range(1, 7))
def test_a_model_comes_back_after_its_new_worker_was_short_of_threads(most):
    script = f"""
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # The supervisor tells of each worker that ends.
        {ISOLATED}
        with few_threads({most}, spared=os.getpid()):
            os.kill(worker_of(model), signal.SIGKILL)
            wait_until(lambda: model.stats()["restarts"] > 0)
            with contextlib.suppress(treadle.Error):
                model(net.request(), timeout=2)
        wait_until(lambda: model.healthy and answers(model))
    """
    check_script(SHORTAGE, script)


def test_a_client_that_the_worker_has_no_thread_for_harms_no_other():
    script = """
        def refused():
            with few_threads(spared=os.getpid()):
                assert not answers(model)

        worker = worker_of(model)
        in_child(refused)
        assert answers(model) and worker_of(model) == worker
    """
    check_script(SHORTAGE, ISOLATED, script)


def test_a_forked_child_with_no_more_threads_gets_large_results_and_closes():
    script = """
        def large():
            model.submit(net.request()).result()
            request = net.request(n=2000)
            with few_threads(spared=worker):
                net.check(model.submit(request).result(20), request)
                model.close()

        def only_close():
            with few_threads(spared=worker):
                model.close()

        worker = worker_of(model)
        in_child(large)
        in_child(only_close)
    """
    check_script(SHORTAGE, ISOLATED, script)


def test_a_step_that_was_accepted_gives_its_future():
    script = """
        model = treadle.load(files.onnx_file(nets.RECURRENT), device="cpu", lanes=1)
        sequence = model.sequence({"state": "next"})
        sequence(np.ones((1, 4), np.float32))
        with few_threads():
            print(sequence.submit(np.ones((1, 4), np.float32)).result()[0][0, 0])
    """
    assert check_script(SHORTAGE, script) == "0.0"


def test_a_load_blames_the_shortage_and_not_the_file(limit):
    model = files.onnx_file(nets.AFFINE)
    limit.write_text("0 0")
    assert "thread" in complaint("inspect", model, "--device", "cpu", status=4)


@pytest.mark.parametrize("most", [1, 2, 3, 400])
def test_the_command_names_the_shortage(limit, most):
    model = files.onnx_file(nets.AFFINE)
    limit.write_text(f"{most} 0")
    options = ["--device", "cpu", "--lanes", str(LANES), "--callers", "500"]
    assert "no more threads" in complaint("bench", model, *options, status=4)


@pytest.mark.parametrize("most", range(4))
def test_the_server_ends_with_the_cause(limit, most):
    model = files.onnx_file(nets.AFFINE)
    limit.write_text(f"{most} 0")
    ports = ["--http-port", "0", "--grpc-port", "-1", "--metrics-port", "-1"]
    assert "thread" in command("serve", model, "--device", "cpu", "--threads", "2", *ports, status=1).stderr
