"""Nets as ONNX files and as TensorRT plans, each made once and shared by every process of a test run."""

import functools
import hashlib
import importlib
import importlib.util
import os
import pathlib

BINDINGS = ("tensorrt", "tensorrt_rtx", "tensorrt_bindings", "tensorrt_rtx_bindings")


def onnx_file(net):
    return _made_once(f"{net.name}.onnx", (net.inputs, net.outputs, net.nodes), net.onnx)


def plan_file(net, profiles=None, values=None):
    """`profiles` is a list of shape ranges by input, and `values` the ranges of the inputs that give shapes."""
    return plan_from(onnx_file(net), profiles or [net.ranges()], values)


def plan_from(onnx, profiles=(), values=None):
    return _made_once(f"{onnx.stem}.engine", (onnx, profiles, values), lambda: _build(onnx, profiles, values or {}))


def installed_bindings():
    return next((name for name in BINDINGS if importlib.util.find_spec(name)), None)


@functools.cache
def tensorrt():
    """The bindings, and a logger that lives as long as they do."""
    trt = importlib.import_module(installed_bindings())
    return trt, trt.Logger(trt.Logger.INTERNAL_ERROR)


def _build(onnx, profiles, values):
    trt, logger = tensorrt()
    builder = trt.Builder(logger)
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, logger)
    assert parser.parse_from_file(str(onnx)), parser.get_error(0)
    config = builder.create_builder_config()
    inputs = [network.get_input(i) for i in range(network.num_inputs)]
    varying = [tensor.name for tensor in inputs if -1 in list(tensor.shape)]
    for ranges in profiles if varying or values else ():
        profile = builder.create_optimization_profile()
        for name in varying:
            profile.set_shape(name, *ranges[name])
        for name, bounds in values.items():
            profile.set_shape_input(name, *bounds)
        config.add_optimization_profile(profile)
    plan = builder.build_serialized_network(network, config)
    assert plan is not None, f"TensorRT cannot build {onnx.name}"
    return bytes(plan)


def _made_once(name, recipe, make):
    folder = pathlib.Path(os.environ["TREADLE_TEST_FILES"]) / hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]
    path = folder / name
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / f"draft{os.getpid()}"
        draft.write_bytes(make())
        draft.replace(path)
    return path
