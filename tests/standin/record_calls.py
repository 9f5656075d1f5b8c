"""Takes treadle._tensorrt through every call that it can make of one flavour, and prints those calls as JSON."""

import ast
import enum
import functools
import inspect
import json
import pathlib
import subprocess
import sys
from unittest import mock

import _standin
import fake_tensorrt
import numpy as np
import onnx.parser

import treadle

NVIDIAS_NAMES = {
    "Engine10": "ICudaEngine",
    "Engine11": "ICudaEngine",
    "EngineRtx": "ICudaEngine",
    "Context": "IExecutionContext",
    "RuntimeConfig": "IRuntimeConfig",
    "BuilderConfig": "IBuilderConfig",
    "Profile": "IOptimizationProfile",
}
TOY = """<ir_version: 9, opset_import: ["": 19]> toy (float[n, 4] x) => (float[n, 4] y) <float one = {1}> {
    twice = Add(x, x)
    y = Add(twice, one)
}"""

#: Each is a dotted name and its arguments' types, or None for an attribute.
used = set()


def name_of(kind):
    return NVIDIAS_NAMES.get(kind.__name__, kind.__name__)


def is_treadles(frame):
    return frame.f_globals["__name__"] == "treadle._tensorrt"


def watch_function(name, function, skipped):
    @functools.wraps(function)
    def watched(*arguments):
        if is_treadles(sys._getframe(1)):
            used.add((name, tuple(name_of(type(given)) for given in arguments[skipped:])))
        return function(*arguments)

    return watched


def watch_class(kind):
    for name, member in list(vars(kind).items()):
        if inspect.isfunction(member) and (name == "__init__" or not name.startswith("_")):
            setattr(kind, name, watch_function(f"{name_of(kind)}.{name}", member, 1))

    def watched(access):
        def method(self, name, *value):
            result = access(self, name, *value)
            if is_treadles(sys._getframe(1)):
                used.add((f"{name_of(kind)}.{name}", None))
            return result

        return method

    kind.__getattribute__, kind.__setattr__ = watched(object.__getattribute__), watched(object.__setattr__)


def watch(package):
    for kind in vars(fake_tensorrt).values():
        is_overridden = kind in (fake_tensorrt.IErrorRecorder, fake_tensorrt.IOutputAllocator, fake_tensorrt.IProfiler)
        if inspect.isclass(kind) and not issubclass(kind, enum.Enum) and not is_overridden:
            watch_class(kind)
    for name, member in list(vars(package).items()):
        if inspect.isfunction(member):
            setattr(package, name, watch_function(name, member, 0))
        elif inspect.isclass(member):
            constants = [constant for constant in dir(member) if constant.isupper()]
            used.update((dotted, None) for dotted in [name, *(f"{name}.{constant}" for constant in constants)])


def exercise(flavour, folder):
    def load(name, content, **options):
        (folder / name).write_bytes(content)
        return treadle.load(folder / name, device="cuda", lanes=1, max_batch=2, cache=folder, **options)

    def toy_onnx(note):
        model = onnx.parser.parse_model(TOY)
        model.doc_string = note
        return model.SerializeToString()

    x = np.ones((1, 4), np.float32)
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", folder / "plugin.so"], input=b"int getCreators;", check=True)
    for _ in range(2):
        load(
            "toy.engine", _standin.plan_of("series aux=2 profiles=2 longest=8 max=2", 3), plugins=[folder / "plugin.so"]
        )(x)
    load("toy.engine", _standin.plan_of("tile max=2", 3))(x, np.int32([2]))
    load("toy.engine", _standin.plan_of("nonzero", 3))(x)
    load("toy.onnx", toy_onnx("<toy affine>"))
    if flavour.startswith("10"):
        load("toy.onnx", toy_onnx("<toy affine>"), precision="fp16")
    with mock.patch.object(fake_tensorrt.Context, "update_device_memory_size_for_shapes", lambda _: 0):
        load("toy.engine", _standin.plan_of("affine max=2 arena=64", 3))(x)
    if flavour == "rtx":
        _standin.play_hopper()
        fake_tensorrt.IRuntimeCache._kernels = b"of another release"
        for _ in range(2):
            load("toy.engine", _standin.plan_of("affine max=2", 3))
    try:
        load("toy.onnx", toy_onnx("<unparsable>"))
    except treadle.ModelError as error:
        assert "holds no graph" in str(error)


def overridden_methods():
    """Of the classes that treadle._tensorrt derives from TensorRT's."""
    nodes = ast.walk(ast.parse(inspect.getsource(treadle._tensorrt)))
    derived = [node for node in nodes if isinstance(node, ast.ClassDef) and node.bases]
    return [method.name for node in derived for method in node.body if isinstance(method, ast.FunctionDef)]


if __name__ == "__main__":
    watch(fake_tensorrt.install(sys.argv[1]))
    exercise(sys.argv[1], pathlib.Path(sys.argv[2]))
    json.dump({"used": list(used), "overridden": overridden_methods()}, sys.stdout)
