"""A worker is replaced when it ends, is shared across forks, and goes with its last client."""

import os
import re
import signal
import sys
import textwrap

import numpy as np
import pytest

import treadle
from support import files, nets
from support.backends import ISOLATED
from support.processes import check_script, run_script
from support.threads import at_once, wait_until

HAZARD = """
    import ctypes, os, time
    import treadle

    def double(x):
        if (x == -1).any():
            ctypes.string_at(8)
        if (x == -2).any():
            time.sleep(1000)
        return x + x

    specs = {"x": ("float32", (-1, 2))}
    model = treadle.from_function(double, inputs=specs, outputs=specs)
"""
ON_THE_CARD = """
    import torch, treadle

    table = torch.arange(1000.0, device="cuda")
    model = treadle.from_torch(lambda index: table[index], torch.tensor([1]).cuda(), lanes=2, max_batch=4)
"""
WORKERS = """
    import re, warnings
    warnings.simplefilter("ignore", DeprecationWarning)  # Python's own, against forking with threads.
    worker_of = lambda model: int(re.search(r"process (\\d+)", str(model))[1])
    net = nets.AFFINE
    model = backend.load(net)
"""


@pytest.fixture
def served(tmp_path):
    """Loads a Python file's model."""
    models = []

    def load(source, name="", **options):
        path = tmp_path / f"served{len(models)}.py"
        path.write_text(textwrap.dedent(source))
        models.append(treadle.load(f"{path}{name}", isolated=True, allow_host_code=True, **options))
        return models[-1]

    yield load
    for model in models:
        model.close()


def worker_of(model):
    return int(re.search(r"process (\d+)", str(model))[1])


def supervisor_of(worker):
    with open(f"/proc/{worker}/stat") as stat:
        return int(stat.read().split()[3])


def has_ended(process):
    try:
        with open(f"/proc/{process}/stat") as stat:
            return stat.read().split()[2] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def kill_worker(model, victim=None):
    before = model.stats()["restarts"]
    os.kill(victim or worker_of(model), signal.SIGKILL)
    wait_until(lambda: model.stats()["restarts"] > before)


def among_innocents(check_call, trouble):
    """Returns what `trouble` does, while other threads keep calling."""
    over = []

    def caller(index):
        try:
            while index and not over:
                check_call(index)
            return None if index else trouble()
        finally:
            over.append(True)

    return at_once(9, caller)[0]


@pytest.mark.parametrize(("value", "cause"), [(-1, "Segmentation fault"), (-2, "its hang_timeout")])
def test_a_request_that_crashes_or_hangs_the_worker_is_the_only_one_to_fail(served, value, cause):
    model = served(HAZARD, hang_timeout=1)

    def check_call(index):
        assert model([[index, 1]])[0].tolist() == [[2 * index, 2]]

    def trouble():
        with pytest.raises(treadle.DeviceLost, match=f"this request brought the worker down.*{cause}"):
            model([[value, 0]])

    among_innocents(check_call, trouble)
    check_call(5)
    assert model.healthy
    assert (model.stats()["restarts"], model.stats()["failures"]) == (2, 1)


@pytest.mark.gpu
def test_a_request_that_faults_the_card_is_the_only_one_to_fail(served):
    model = served(ON_THE_CARD)

    def check_call(index):
        assert model([index])[0][0] == index

    def trouble():
        with pytest.raises(treadle.DeviceLost, match=r"this request.*CUDA_ERROR"):
            model([10**9])

    among_innocents(check_call, trouble)
    check_call(5)


def test_it_is_not_healthy_while_its_model_is_being_loaded_again(served, tmp_path):
    hold = tmp_path / "hold"
    model = served(HAZARD + f"\n    while os.path.exists({str(hold)!r}): time.sleep(0.01)")
    model([[1, 2]])
    rows = model.stats()["rows"]
    hold.touch()
    kill_worker(model)
    waiting = model.submit([[3, 4]])
    assert not model.healthy
    assert "not ready" in str(model)
    hold.unlink()
    assert waiting.result()[0].tolist() == [[6, 8]]
    assert model.healthy
    assert model.stats()["rows"] == rows + 1


def test_a_load_that_fails_after_a_restart_is_tried_again_later(served, tmp_path):
    obstacle = tmp_path / "obstacle"
    model = served(HAZARD + f"\n    assert not os.path.exists({str(obstacle)!r}), 'in the way'")
    obstacle.touch()
    kill_worker(model)
    with pytest.raises(treadle.Error, match="in the way"):
        model([[1, 2]])
    obstacle.unlink()
    wait_until(lambda: model.healthy)
    assert model([[1, 2]])[0].tolist() == [[2, 4]]


@pytest.mark.backends(*ISOLATED)
def test_a_sequence_that_lost_its_state_says_so_until_it_is_reset(backend):
    model = backend.load(nets.RECURRENT)
    used, fresh = model.sequence({"state": "next"}), model.sequence({"state": "next"})
    x = np.ones((1, 4), np.float32)
    assert [future.result()[0][0, 0] for future in [used.submit(x) for _ in range(3)]] == [2, 0, 2]
    kill_worker(model)
    for _ in range(2):
        with pytest.raises(treadle.DeviceLost, match="state was lost"):
            used(x)
    used.reset()
    assert [sequence(x)[0][0, 0] for sequence in (used, fresh, used, fresh)] == [2, 2, 0, 0]


def test_an_interrupted_step_leaves_the_state_as_it_was(tmp_path):
    source = """
        import pathlib, time, treadle

        def add(x, state):
            while (x == 100).any() and not pathlib.Path(__file__).with_name("go").exists():
                pathlib.Path(__file__).with_name("running").touch()
                time.sleep(0.01)
            return x + state, x + state

        row = ("float32", (1, 1))
        model = treadle.from_function(add, inputs={"x": row, "state": row}, outputs={"y": row, "next": row})
    """
    (tmp_path / "sum.py").write_text(textwrap.dedent(source))
    script = f"""
        os.chdir({str(tmp_path)!r})
        sequence = treadle.load("sum.py", isolated=True, allow_host_code=True).sequence({{"state": "next"}})
        sequence([[1]])

        def interrupt():
            wait_until(lambda: os.path.exists("running"))
            os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=interrupt).start()
        try:
            sequence([[100]])
        except KeyboardInterrupt:
            future = sequence.submit([[2]])
            time.sleep(0.2)
            open("go", "w").close()
            print(future.result()[0].item())
    """
    assert check_script(script) == "3.0"


def test_an_input_that_the_host_has_no_room_for_is_refused(served):
    model = served(HAZARD)
    with pytest.raises(treadle.OutOfMemory, match="no room"):
        model(np.broadcast_to(np.float32(1), (2**42, 2)))
    assert model([[1, 2]])[0].tolist() == [[2, 4]]


@pytest.mark.backends("isolated-cpu")
def test_a_killed_supervisor_is_replaced_too(backend):
    model = backend.load(nets.AFFINE)
    kill_worker(model, supervisor_of(worker_of(model)))
    nets.AFFINE.check_call(model)


@pytest.mark.backends("isolated-cpu")
def test_an_example_and_the_steps_of_loading_cross_over(backend):
    steps = []
    model = backend.load(nets.ANY_LENGTH, example=[[1, 2, 3]], progress=steps.append)
    assert any("[n, 3]" in step for step in steps), steps
    kill_worker(model)
    nets.ANY_LENGTH.check_call(model)
    with pytest.raises(treadle.InvalidInput, match="no input 'z'"):
        backend.load(nets.ANY_LENGTH, example={"z": [[1]]})


@pytest.mark.backends(*ISOLATED)
def test_forked_children_share_the_worker_and_one_that_is_killed_harms_no_other(backend):
    script = """
        def fork(body):
            if (child := os.fork()) == 0:
                body()
                sys.exit(6)
            return child

        def serve():
            assert model.healthy and worker_of(model) == worker
            at_once(4, lambda seed: [net.check_call(model, seed) for _ in range(50)])

        def come_and_go():
            backend.load(net).close()
            serve()
            model.close()

        def die_midway():
            [model.submit(net.request()) for _ in range(200)]
            os.kill(os.getpid(), signal.SIGKILL)

        worker = worker_of(model)
        children = [fork(body) for body in (serve, die_midway, serve, come_and_go)]
        print(*(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children))
        assert model.stats()["rows"] >= 600
        serve()
    """
    assert check_script(WORKERS, script, backend=backend) == "6 -9 6 6"


@pytest.mark.backends("isolated-cpu")
def test_a_child_forked_among_busy_threads_outlives_its_parent_and_a_worker(backend):
    script = """
        from support.threads import looping
        parent = os.getpid()
        with looping(lambda: net.check_call(model)):
            if os.fork() == 0:
                wait_until(lambda: os.getppid() != parent)
                net.check_call(model)
                os.kill(worker_of(model), signal.SIGKILL)
                net.check_call(model)
                print("served", flush=True)
                os._exit(0)
    """
    assert run_script(WORKERS, script, backend=backend).stdout == "served\n"


@pytest.mark.backends(*ISOLATED)
def test_the_worker_goes_with_its_last_client_even_after_sigkill(backend):
    script = """
        futures = [model.submit(net.request()) for _ in range(100)]
        worker = worker_of(model)
        print(worker, open(f"/proc/{worker}/stat").read().split()[3], flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    for process in check_script(WORKERS, script, backend=backend, status=-signal.SIGKILL).split():
        wait_until(lambda process=process: has_ended(process))


@pytest.mark.backends("isolated-cpu")
def test_closing_the_last_model_ends_the_worker_and_frees_what_was_shared(backend):
    script = """
        worker, held = worker_of(model), model(net.request())
        model.close()
        wait_until(lambda: "memfd:treadle" not in open("/proc/self/maps").read())
        wait_until(lambda: not os.path.exists(f"/proc/{worker}"))
        net.check(held, net.request())
        net.check_call(backend.load(net))
        try:
            os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            print("no children")
    """
    assert check_script(WORKERS, script, backend=backend) == "no children"


def test_python_files_and_isolation_refuse_what_they_cannot_do(served, tmp_path):
    with pytest.raises(treadle.InvalidInput, match="allow_host_code"):
        treadle.load(tmp_path / "model.py", isolated=True)
    with pytest.raises(treadle.ModelError, match="no model called 'other'; it has model"):
        served(HAZARD, ":other")
    with pytest.raises(treadle.ModelError, match="ZeroDivisionError"):
        served("1 / 0")
    with pytest.raises(treadle.InvalidInput, match="only a file"):
        treadle.from_function(abs, inputs={"x": ("int8", [1])}, outputs={"y": ("int8", [1])}, isolated=True)
    with pytest.raises(treadle.InvalidInput, match="options in the file"):
        served(HAZARD, pad={"x": 0})
    with pytest.raises(treadle.InvalidInput, match="hang_timeout"):
        served(HAZARD, hang_timeout=0)


def test_a_worker_that_cannot_start_is_a_clear_error(served, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/no/such/python")
    with pytest.raises(treadle.ModelError, match="starting the worker /no/such/python"):
        served(HAZARD, device="cuda:9")


def test_tensorrts_bindings_may_be_imported_on_one_of_our_threads(served):
    if not files.installed_bindings():
        pytest.skip("TensorRT's Python bindings are not installed")
    source = f"""
        import treadle

        def rank(x):
            import {files.installed_bindings()} as trt
            logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
            return x + len(list(trt.Builder(logger).create_network(0).add_input("x", trt.float32, (1, 2, 3)).shape))

        specs = {{"x": ("float32", (1,))}}
        model = treadle.from_function(rank, inputs=specs, outputs=specs)
    """
    model = served(source)
    assert [model([x])[0][0] for x in range(3)] == [3, 4, 5]
    assert model.stats()["restarts"] == 0


def scaling_by(factor):
    return f"""
import treadle
specs, factor = {{"x": ("float32", (-1,))}}, {factor}
model = treadle.from_function(lambda x: x * factor, inputs=specs, outputs=specs)
"""


def load_file(path, **options):
    return treadle.load(path, isolated=True, allow_host_code=True, **options)


def test_two_files_never_get_each_others_modules(tmp_path):
    for folder, factor in ("a", 2), ("b", 100):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "net.py").write_text(scaling_by(factor))
        (tmp_path / folder / "main.py").write_text("from net import model")
    (tmp_path / "keeper.py").write_text(scaling_by(1))
    with load_file(tmp_path / "keeper.py"):
        with load_file(tmp_path / "a/main.py") as first:
            load_file(tmp_path / "a/main.py").close()
            with pytest.raises(treadle.ModelError, match="each have a module called 'net'"):
                load_file(tmp_path / "b/main.py")
            assert first([1])[0] == 2
        with load_file(tmp_path / "b/main.py") as second:
            assert second([1])[0] == 100


def test_a_file_loaded_again_gets_its_modules_as_they_are_now(tmp_path):
    (tmp_path / "main.py").write_text("from net import model")
    (tmp_path / "net.py").write_text(scaling_by(2))
    with load_file(tmp_path / "main.py") as old:
        (tmp_path / "net.py").write_text(scaling_by(500))
        with load_file(tmp_path / "main.py") as new:
            assert (old([1])[0], new([1])[0]) == (2, 500)
            old.close()
            assert new([1])[0] == 500


def test_a_closed_files_weights_are_freed(served, tmp_path):
    keeper, freed = served(HAZARD), tmp_path / "freed"
    source = f"""
    class Weights:
        def __del__(self, open=open):
            open({str(freed)!r}, "w").close()
    weights = Weights()
    """
    served(HAZARD + source).close()
    wait_until(freed.exists)
    assert keeper.stats()["restarts"] == 0


def test_a_model_does_not_come_back_with_other_weights(served, tmp_path):
    onnx = pytest.importorskip("onnx")
    graph = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 19]> g (float[1] x) => (float[1] y) { y = Mul(x, w) }'
    )
    graph.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([2]), "w"))
    onnx.save(graph, tmp_path / "g.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    from_python = served(
        scaling_by(f"__import__('numpy').frombuffer(open({str(tmp_path / 'weights')!r}, 'rb').read(), 'f')")
    )
    through_python = served(f"import treadle; model = treadle.load({str(tmp_path / 'g.onnx')!r})")
    with treadle.load(tmp_path / "g.onnx", isolated=True) as from_onnx:
        assert from_onnx([1])[0] == from_python([1])[0] == through_python([1])[0] == 2
        (tmp_path / "weights").write_bytes(np.float32([100]).tobytes())
        kill_worker(from_onnx)
        for model in from_onnx, from_python, through_python:
            with pytest.raises(treadle.Error, match="weights has changed"):
                model([1])


def test_a_file_that_exports_its_own_model_comes_back_every_time(served, tmp_path):
    model = served(f"""
        import shutil, time, treadle
        time.sleep(0.02)  # Files are stamped by a coarse clock.
        model = treadle.load(shutil.copy({str(files.onnx_file(nets.AFFINE))!r}, {str(tmp_path / "exported.onnx")!r}))
    """)
    for _ in range(2):
        kill_worker(model)
        nets.AFFINE.check_call(model)


def test_a_model_that_is_slow_to_come_back_holds_up_no_other(served, tmp_path):
    hold = tmp_path / "hold"
    slow, quick = served(HAZARD + f"\n    while os.path.exists({str(hold)!r}): time.sleep(0.01)"), served(HAZARD)
    hold.touch()
    poison = quick.submit([[-1, 0]])
    wait_until(lambda: quick.stats()["restarts"])
    assert quick([[1, 2]])[0].tolist() == [[2, 4]]
    assert not slow.healthy
    hold.unlink()
    assert isinstance(poison.exception(), treadle.DeviceLost)


def test_requests_that_had_not_started_share_batches_after_a_restart(served):
    model = served(HAZARD.replace("return x + x", "return time.sleep(0.002) or x + x"))
    worker = worker_of(model)
    os.kill(worker, signal.SIGSTOP)
    futures = [model.submit([[i, 0]]) for i in range(500)]
    os.kill(worker, signal.SIGKILL)
    assert [future.result()[0][0, 0] for future in futures] == list(range(0, 1000, 2))
    assert model.stats()["batches"] < 250


def test_a_request_that_hangs_one_lane_ends_while_the_other_is_busy(served):
    model = served(HAZARD.replace("outputs=specs", "outputs=specs, lanes=2, batch=False"), hang_timeout=0.5)
    error = among_innocents(lambda index: model([[index, 0]]), lambda: model.submit([[-2, 0]]).exception())
    assert "hang_timeout" in str(error)


@pytest.mark.backends("isolated-cpu")
def test_printing_to_closed_streams_reaches_neither_messages_nor_tensors(backend, tmp_path):
    (tmp_path / "noisy.py").write_text(
        "import contextlib, os\nwith contextlib.suppress(OSError): os.write(2, b'a warning')" + scaling_by(3)
    )
    script = f"""
        for stream in range(3):
            os.close(stream)
        model = treadle.load({str(tmp_path / "noisy.py")!r}, isolated=True, allow_host_code=True)
        assert model([1])[0] == 3 and not any(os.path.exists(f"/proc/self/fd/{{n}}") for n in range(3))
        os._exit(8)
    """
    check_script(script, backend=backend, status=8)


def test_a_function_that_clashes_with_a_capture_is_tried_again(served):
    source = """
        import treadle

        clashes = ["operation not permitted when stream is capturing"] * 3

        def same(x):
            if x[0] == 7 and clashes:
                raise RuntimeError(clashes.pop())
            return x

        model = treadle.from_function(same, inputs={"x": ("int8", (1,))}, outputs={"y": ("int8", (1,))})
    """
    assert served(source)([7])[0] == 7
