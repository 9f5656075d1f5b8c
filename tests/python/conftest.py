"""A test that takes `backend` runs on every back end, or on those that its `backends` mark names."""

import os

import pytest

pytest.register_assert_rewrite("support")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import treadle  # noqa: E402
from support import backends, nets  # noqa: E402
from support.gate import Gate  # noqa: E402


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        mark = metafunc.definition.get_closest_marker("backends")
        names = mark.args if mark else backends.KINDS
        cases = [pytest.param(name, marks=[pytest.mark.gpu] if name in backends.NEED_A_CARD else []) for name in names]
        metafunc.parametrize("backend", cases, indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "affine" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group(item.callspec.params["backend"]))
        if item.get_closest_marker("gpu") and not treadle._native.has_nvidia_card():
            item.add_marker(pytest.mark.skip(reason="there is no NVIDIA card"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except backends.Unavailable as reason:
        pytest.skip(str(reason))


pytest_runtest_setup = pytest_runtest_call


@pytest.fixture(scope="session", autouse=True)
def _shared_folders(tmp_path_factory):
    """Parallel workers share these, so that each plan is built, and its kernels compiled, about once."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    os.environ.update(TREADLE_TEST_FILES=str(shared / "models"), TREADLE_CACHE=str(shared / "cache"))


@pytest.fixture
def backend(request):
    made = backends.make(request.param)
    yield made
    made.close()


@pytest.fixture(scope="session")
def _affine_models():
    return {}


@pytest.fixture
def affine(backend, _affine_models):
    """`nets.AFFINE`, loaded once for all tests, none of which may close it."""
    if backend.name not in _affine_models:
        _affine_models[backend.name] = backends.make(backend.name).load(nets.AFFINE)
    return _affine_models[backend.name]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def gated():
    """Makes Gates, and opens them all when the test ends."""
    gates = []

    def make(**options):
        gates.append(Gate(**options))
        return gates[-1]

    yield make
    for gate in gates:
        gate.open()
        gate.model.close()
