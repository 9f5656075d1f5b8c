"""Every way of ending is silent and keeps its status. $TREADLE_EXIT_RUNS says how often to try each."""

import os
import signal

import pytest

from support.backends import CARD, ISOLATED
from support.processes import PRELUDE, check_script, run_script

RUNS = int(os.getenv("TREADLE_EXIT_RUNS", "0"))
pytestmark = pytest.mark.timeout(120 + 30 * RUNS)

TWO_MODELS = """
    net = nets.THREE_IN_NINE_OUT
    model, other = backend.load(net), backend.load(net)
    backend.forget()
    request = net.request()
    held = model(request)
"""
CALLS_IN_FLIGHT = """
    import itertools

    def call():
        while True:
            model(request)

    def submit():
        while True:
            [other.submit(request) for _ in range(20)][-1].result()

    def stream():
        for _ in other.map(itertools.repeat(request)):
            pass

    def call_back(_=None):
        model.submit(request).add_done_callback(call_back)

    for body in (call, call, call, submit, stream, call_back):
        threading.Thread(target=body, daemon=True).start()
    wait_until(lambda: min(model.stats()["requests"], other.stats()["requests"]) > 100)
"""
# The script, its status, and the last line of all that it may write to the standard error stream.
ENDINGS = {
    "return": ("", 0, None),
    "sys.exit": ("sys.exit(3)", 3, None),
    "exception": ("raise KeyError('mine')", 1, "KeyError: 'mine'"),
    "os._exit": ("os._exit(4)", 4, None),
    "ctrl-c": ("signal.raise_signal(signal.SIGINT)", -signal.SIGINT, "KeyboardInterrupt"),
    "sigterm": ("signal.raise_signal(signal.SIGTERM)", -signal.SIGTERM, None),
    "cycle": ("cycle = [model, held, other.submit(request)]; cycle.append(cycle); del cycle", 0, None),
    "atexit hook": ("import atexit; atexit.register(lambda: held[0].sum()); sys.exit(5)", 5, None),
}


def check_ending(backend, ending, *script):
    last_words, status, last_line = ENDINGS[ending]
    is_quick = backend and backend.name in ("onnxruntime", "function")
    for _ in range(RUNS or (2 if is_quick else 1)):
        result = run_script(*script, last_words, backend=backend)
        assert result.returncode == status, result.stderr
        unindented = [line for line in result.stderr.splitlines() if not line.startswith(" ")]
        assert unindented == (["Traceback (most recent call last):", last_line] if last_line else [])


@pytest.mark.backends("onnxruntime", "function", "isolated-cpu")
@pytest.mark.parametrize("ending", ENDINGS)
def test_any_ending_with_daemon_threads_calling(backend, ending):
    check_ending(backend, ending, TWO_MODELS, CALLS_IN_FLIGHT)


@pytest.mark.backends("torch-cpu", *CARD, *ISOLATED[1:])
def test_exiting_with_calls_in_flight(backend):
    check_ending(backend, "sys.exit", TWO_MODELS, CALLS_IN_FLIGHT)


@pytest.mark.backends("onnxruntime", *CARD, *ISOLATED)
def test_an_exception_with_global_models_never_closed(backend):
    check_ending(backend, "exception", TWO_MODELS)


@pytest.mark.backends("onnxruntime", "function", "tensorrt-bindings", "tensorrt-sdk")
def test_models_results_and_futures_may_be_dropped_in_any_order(backend):
    script = """
        import itertools
        net = nets.TOKENS
        request = net.request()
        for order in itertools.permutations(range(3)):
            model = backend.load(net, lanes=1)
            backend.forget()
            things = [model, model(request), model.submit(request)]
            del model
            for dropped in order:
                things[dropped] = None
                for outputs in filter(None, [things[1], things[2] and things[2].result()]):
                    net.check(outputs, request)
        print("done")
    """
    assert check_script(script, backend=backend) == "done"


@pytest.mark.backends("onnxruntime", "function")
def test_exiting_while_a_daemon_thread_loads_and_closes(backend):
    script = """
        loads = []

        def churn():
            while True:
                backend.load(nets.AFFINE)
                backend.close()
                loads.append(1)

        threading.Thread(target=churn, daemon=True).start()
        wait_until(lambda: loads)
    """
    check_ending(backend, "sys.exit", script)


def test_a_hook_that_runs_after_ours_is_not_left_waiting_for_a_future():
    hook = "import atexit; atexit.register(lambda: print(type(queued.exception()).__name__))\n"
    script = """
        from support.gate import Gate, row
        gate = Gate()
        gate.block()
        queued = gate.model.submit(row(1))
        threading.Thread(target=lambda: (queued.exception(), print("not ended")), daemon=True).start()
        threading.Thread(target=lambda: (wait_until(queued.done), gate.open()), daemon=True).start()
    """
    assert check_script(script, prelude=hook + PRELUDE) == "Closed"


def test_a_function_that_never_returns_does_not_hold_up_the_exit():
    script = """
        entered = threading.Event()
        specs = {"x": ("float32", (1,))}
        model = treadle.from_function(lambda x: entered.set() or time.sleep(1000), inputs=specs, outputs=specs)
        model.submit([1.0])
        entered.wait()
    """
    check_ending(None, "sys.exit", script)


def test_a_callback_added_before_the_exit_still_runs():
    script = """
        specs = {"x": ("float32", (-1,))}
        model = treadle.from_function(lambda x: time.sleep(0.05) or x, inputs=specs, outputs=specs, batch=False)
        model.submit([3]).add_done_callback(lambda future: time.sleep(0.05) or print(future.result()[0][0]))
    """
    assert check_script(script) == "3.0"
