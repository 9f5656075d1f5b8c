"""Forking before a load works, and a model inherited across a fork says what to do."""

import pytest

from support.processes import check_script

pytestmark = pytest.mark.backends("onnxruntime", "function", "tensorrt-sdk")

IN_CHILD = """
    import warnings
    warnings.simplefilter("ignore", DeprecationWarning)  # Python's own, against forking with threads.

    def in_child(body):
        child = os.fork()
        if child == 0:
            body()
            sys.exit(6)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 6
"""


def test_an_inherited_model_names_the_remedy_and_the_parent_still_works(backend):
    script = """
        net = nets.TOKENS
        model, request = backend.load(net), net.request()
        held = model.submit(request).result()

        def child():
            assert not model.healthy
            for use in (model, model.submit, lambda x: list(model.map([x])), lambda x: model.warm_up((1, 4))):
                try:
                    use(request)
                except treadle.Closed as error:
                    print("load it after the fork" in str(error), flush=True)
            net.check(held, request)
            model.close()

        in_child(child)
        net.check(model.submit(request).result(), request)
    """
    assert check_script(IN_CHILD, script, backend=backend).split() == ["True"] * 4


def test_a_child_forked_after_the_import_loads_its_own_model(backend):
    script = """
        def child():
            nets.TOKENS.check_call(backend.load(nets.TOKENS))
            print("served", flush=True)

        in_child(child)
        child()
    """
    assert check_script(IN_CHILD, script, backend=backend).split() == ["served"] * 2


@pytest.mark.backends("onnxruntime", "function")
def test_a_child_forked_among_busy_threads_loads_its_own_model(backend):
    script = """
        from support.threads import looping
        net = nets.AFFINE
        model, request = backend.load(net), net.request()

        def child():
            net.check(backend.load(net).submit(request).result(), request)
            print("served", flush=True)

        with looping(lambda: net.check(model.submit(request).result(), request)):
            for _ in range(3):
                if (pid := os.fork()) == 0:
                    child()
                    os._exit(0)
                os.waitpid(pid, 0)
    """
    assert check_script(IN_CHILD, script, backend=backend).split() == ["served"] * 3
