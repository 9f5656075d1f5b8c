"""The route through TensorRT's Python bindings, against the strict stand-in in each flavour.

Each test has a process of its own, as the simulated cards take the place of real ones for good.
"""

import importlib.util
import pathlib

import pytest

from support.processes import check_script

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("_standin"), reason="the C++ tests were not built")

PRELUDE = """
import concurrent.futures, gc, os, pathlib, sys, threading
import numpy as np
import treadle
sys.path.insert(0, {standin!r})
import _standin, fake_tensorrt
from fake_tensorrt import seen

flavour, folder = {flavour!r}, pathlib.Path({folder!r})
package = fake_tensorrt.install(flavour)
os.environ["TREADLE_CACHE"] = str(folder / "cache")

def load(description, minor=3, **options):
    (folder / "toy.engine").write_bytes(_standin.plan_of(description, minor))
    return treadle.load(folder / "toy.engine", lanes=2, **options)

def ramp(*shape, first=0):
    return np.arange(first, first + np.prod(shape), dtype=np.float32).reshape(shape)

def is_affine(model, x):
    return np.array_equal(model(x)[0], 2 * x + 1)

def refusal(kind, call, *arguments, **options):
    try:
        call(*arguments, **options)
    except kind as error:
        return str(error)
    raise AssertionError("nothing was raised")
"""


@pytest.fixture(params=["10", "11", "rtx"])
def flavour(request):
    return request.param


@pytest.fixture
def check(flavour, tmp_path):
    standin = pathlib.Path(__file__).parents[1] / "standin"
    prelude = PRELUDE.format(standin=str(standin), flavour=flavour, folder=str(tmp_path))
    return lambda script, **how: check_script(script, prelude=prelude, **how)


def test_threads_get_their_own_answers_and_graphs_call_no_python(check, flavour):
    description = check("""
        model = load("series profiles=2 longest=8 max=4 aux=2")
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            enqueues = seen["enqueues"]
            assert all(pool.map(lambda i: is_affine(model, ramp(1, 4, first=i)), range(200)))
            assert seen["enqueues"] == enqueues
            assert all(pool.map(lambda i: is_affine(model, ramp(1 + i % 6, 1 + i % 16, first=i)), range(200)))
        print(model)
    """)
    version = {"10": "TensorRT 10.3.0", "11": "TensorRT 11.1.0", "rtx": "TensorRT-RTX 1.4.0"}[flavour]
    assert f"{version} through its Python bindings" in description


def test_shape_tensors_found_sizes_and_aliases_work(check):
    check("""
        tile = load("tile max=2")
        for times in (2, 4, 1):
            assert np.array_equal(tile(ramp(2, 4), np.int32([times]))[0], np.tile(ramp(2, 4), times))
        assert "1 to 4" in refusal(treadle.InvalidInput, tile, ramp(2, 4), np.int32([5]))
        assert load("measure max=2")(ramp(2, 7))["shape"].tolist() == [2, 7]
        nonzero = load("nonzero")
        for hits in (0, 1, 8, 1):
            x = np.float32(ramp(2, 4) < hits)
            assert np.array_equal(nonzero(x)[0], np.argwhere(x))
        if flavour == "11":
            assert is_affine(load("affine max=2 alias=1"), ramp(2, 4))
    """)


def test_each_refusal_carries_its_own_message(check):
    check("""
        assert "Version tag" in refusal(treadle.ModelError, load, "affine", minor=1)
        assert "allow_host_code" in refusal(treadle.ModelError, load, "affine host_code=1")
        assert is_affine(load("affine max=1 host_code=1", allow_host_code=True), ramp(1, 4))
        assert "5000000000" in refusal(treadle.OutOfMemory, load, "affine weights=5000000000")
        assert "linear" in refusal(treadle.ModelError, load, "affine vectorised=1")
        assert "linear" in refusal(treadle.ModelError, load, "series vectorised=1 profiles=2")
        assert "must be equal" in refusal(treadle.InvalidInput, load("nine max=3"), ramp(2, 4), ramp(2, 4), ramp(3, 4))
        lookup = load("lookup")
        futures = [lookup.submit(np.full((1, 4), 99 if i == 5 else i, np.int64)) for i in range(10)]
        assert refusal(treadle.ModelError, futures.pop(5).result).count("out of bounds") == 1
        assert [future.result()[0][0, 0] for future in futures] == [i * i for i in range(10) if i != 5]
    """)


@pytest.mark.parametrize("flavour", ["10"])
def test_an_arena_that_is_refused_is_an_error_though_the_call_returns_nothing(check):
    check("""
        from unittest import mock
        model = load("series max=2", graphs=False)
        def refuse(context, _address, _size):
            context._recorder.report_error(1, "it is too small")
        with mock.patch.object(fake_tensorrt.Context, "set_device_memory", refuse):
            assert "it is too small" in refusal(treadle.ModelError, model, ramp(2, 31))
        assert is_affine(model, ramp(2, 31))
    """)


def test_closing_or_dropping_frees_everything_in_order(check):
    check("""
        gc.disable()
        for toy in ("affine max=2", "affine max=2 sync=1", "nonzero"):
            for end in ("close", "drop"):
                model = load(toy)
                model(ramp(1, 4))
                assert _standin.live_objects(toy) > 0
                if end == "close":
                    model.close()
                else:
                    del model
                assert _standin.live_objects(toy) == 0, (toy, end)
        refusal(treadle.ModelError, load, "affine vectorised=1")
        assert _standin.live_objects("affine vectorised=1") == 0
        assert seen["loggers"] == 1
    """)


def test_exit_with_threads_inside_the_bindings_is_silent(check):
    script = """
        model = load("series max=2")
        def keep_calling(length):
            while True:
                model(ramp(1, length))
        for length in (3, 4, 5, 6):
            threading.Thread(target=keep_calling, args=(length,), daemon=True).start()
        while model.stats()["requests"] < 50:
            pass
        sys.exit(3)
    """
    check(script, status=3)


def test_onnx_is_built_checked_and_cached(check):
    pytest.importorskip("onnx")
    check("""
        import onnx.parser
        def write(note):
            model = onnx.parser.parse_model('''
                <ir_version: 9, opset_import: ["": 19]>
                toy (float[n, 4] x) => (float[n, 4] y) <float two = {2}, float one = {1}> {
                    doubled = Mul(x, two)
                    y = Add(doubled, one)
                }''')
            model.doc_string = note
            onnx.save(model, folder / "toy.onnx")
        def load_onnx(**options):
            return treadle.load(folder / "toy.onnx", device="cuda", lanes=1, max_batch=2, **options)

        write("<toy affine>")
        assert is_affine(load_onnx(), ramp(5, 4)) and is_affine(load_onnx(), ramp(1, 4))
        assert (seen["builds"], seen["strongly typed"]) == (1, flavour == "10")
        if flavour == "10":
            assert is_affine(load_onnx(precision="fp16"), ramp(1, 4)) and seen["FP16"] == 1
        else:
            assert "half precision" in refusal(treadle.InvalidInput, load_onnx, precision="fp16")
        write("<toy affine wrong=3>")
        assert "disagrees with ONNX Runtime" in refusal(treadle.ModelError, load_onnx)
        write("")
        assert "unsupported operator" in refusal(treadle.ModelError, load_onnx)
    """)


@pytest.mark.parametrize("flavour", ["rtx"])
def test_rtx_specialises_only_for_graphs_and_keeps_its_kernels(check):
    check("""
        load("affine max=2", graphs=False).close()
        assert seen["NONE"] > 0 and seen["EAGER"] == seen["kernels loaded"] == 0
        load("affine max=2").close()
        assert seen["EAGER"] > 0 and seen["LAZY"] == 0 and seen["kernels loaded"] == 1
    """)


@pytest.mark.parametrize("flavour", ["rtx"])
def test_rtx_on_hopper_runs_plainly_only_with_a_profiler(check):
    check("""
        _standin.play_hopper()
        assert is_affine(load("affine max=2", graphs=False), ramp(1, 4))
        assert seen["profiled enqueues"] == seen["enqueues"] > 0
    """)


@pytest.mark.parametrize("flavour", ["10"])
def test_an_old_or_missing_tensorrt_is_refused_with_the_remedy(check):
    check("""
        package.__version__ = "8.6.1"
        assert "install 10.1 or later" in refusal(treadle.ModelError, load, "affine")
        os.environ["TREADLE_TENSORRT"] = "no_such_tensorrt"
        assert "no_such_tensorrt cannot be imported" in refusal(treadle.ModelError, load, "affine")
    """)


@pytest.mark.parametrize("flavour", ["10"])
def test_another_frameworks_card_tensor_is_read_before_it_is_let_go(check):
    check("""
        class Foreign:
            def __dlpack_device__(self):
                return 2, 0

            def __dlpack__(self, stream):
                assert stream == 1
                _standin.delay_legacy_stream()
                return _standin.to_card([1, 2, 3, 4]).__dlpack__()

        model, steps = load("affine"), load("recurrent").sequence({"state": "stateN"})
        for out in (model.submit(Foreign()).result(), model(Foreign(), timeout=60), *model.map([Foreign()] * 2)):
            assert _standin.from_card(out[0]) == [3, 5, 7, 9]
        first, second = steps.submit(Foreign()), steps.submit(Foreign())
        assert _standin.from_card(first.result()[0]) == [1, 2, 3, 4]
        assert _standin.from_card(second.result()[0]) == [4, 8, 12, 16]
    """)
