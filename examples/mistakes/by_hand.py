"""TensorRT wrapped by hand, and rightly so for as long as each `Worker` has one caller at a time."""

import ctypes
import importlib
import importlib.util
import math
from typing import Any

import numpy as np
from cuda.bindings import driver as cuda
from trial import Shape, network

NAMES = ("tensorrt", "tensorrt_rtx", "tensorrt_bindings", "tensorrt_rtx_bindings")
trt = importlib.import_module(next(filter(importlib.util.find_spec, NAMES), NAMES[0]))
LOGGER = trt.Logger(trt.Logger.WARNING)


def check(result: tuple[Any, ...]) -> Any:
    error, *values = result
    if error != cuda.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"{error.name}: {cuda.cuGetErrorString(error)[1].decode()}")
    return values[0] if values else None


def require(succeeded: bool, what: str) -> None:
    if not succeeded:
        raise RuntimeError(f"{what} returning False")


def first_card() -> Any:
    check(cuda.cuInit(0))
    return check(cuda.cuDeviceGet(0))


def use_primary_context() -> Any:
    context = check(cuda.cuDevicePrimaryCtxRetain(first_card()))
    check(cuda.cuCtxSetCurrent(context))
    return context


def push_new_context() -> Any:
    """As `pycuda.autoinit` and `Device.make_context` do."""
    return check(cuda.cuCtxCreate(None, 0, first_card()))


def build(least: Shape, most: Shape, seed: int = 0, logger: Any = LOGGER) -> bytes:
    builder = trt.Builder(logger)
    graph = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    config = builder.create_builder_config()
    parser = trt.OnnxParser(graph, logger)
    require(parser.parse(network(least, most, seed)), "parse")
    if least != most:
        profile = builder.create_optimization_profile()
        profile.set_shape("x", least, most, most)
        config.add_optimization_profile(profile)
    return bytes(builder.build_serialized_network(graph, config))


class Engine:
    """Safe from any thread. Frees the engine before its runtime."""

    def __init__(self, least: Shape, most: Shape, seed: int = 0, logger: Any = LOGGER) -> None:
        self.most = most
        self.runtime = trt.Runtime(logger)
        self.engine = self.runtime.deserialize_cuda_engine(build(least, most, seed, logger))

    def __del__(self) -> None:
        self.engine = None


class Worker:
    """An execution context, a stream and buffers, in the CUDA context that is current. One thread at a time."""

    def __init__(self, engine: Engine) -> None:
        self.context = engine.engine.create_execution_context()
        self.engine = engine
        self.home = check(cuda.cuCtxGetCurrent())
        self.stream = check(cuda.cuStreamCreate(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING.value))
        self.allocate(engine.most)

    def __del__(self) -> None:
        self.context = None

    def allocate(self, shape: Shape) -> None:
        count = math.prod(shape)
        self.x, self.y = (int(check(cuda.cuMemAlloc(4 * count))) for _ in "xy")
        pinned = (ctypes.c_float * (2 * count)).from_address(int(check(cuda.cuMemAllocHost(8 * count))))
        self.host_x, self.host_y = np.split(np.ctypeslib.as_array(pinned), 2)

    def upload(self, x: np.ndarray) -> None:
        self.host_x[: x.size] = x.ravel()
        check(cuda.cuMemcpyHtoDAsync(self.x, self.host_x.ctypes.data, x.nbytes, self.stream))

    def enqueue(self, shape: Shape) -> None:
        require(self.context.set_input_shape("x", shape), "set_input_shape")
        self.context.set_tensor_address("x", self.x)
        self.context.set_tensor_address("y", self.y)
        require(self.context.execute_async_v3(int(self.stream)), "execute_async_v3")

    def download(self, shape: Shape) -> np.ndarray:
        """A view of the pinned buffer."""
        check(cuda.cuMemcpyDtoHAsync(self.host_y.ctypes.data, self.y, 4 * math.prod(shape), self.stream))
        check(cuda.cuStreamSynchronize(self.stream))
        return self.host_y[: math.prod(shape)].reshape(shape)

    def run(self, x: np.ndarray) -> np.ndarray:
        self.upload(x)
        self.enqueue(x.shape)
        return self.download(x.shape)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        check(cuda.cuCtxSetCurrent(self.home))
        return self.run(x).copy()
