"""src/backend/tensorrt/api.hpp over the installed Python bindings of TensorRT 10, 11 or RTX. No logic lives here."""

import functools
import importlib
import importlib.util
import os
import pathlib
import threading
from typing import Any

from treadle import _native
from treadle._errors import InvalidInput, ModelError

MODULES = ("tensorrt", "tensorrt_rtx", "tensorrt_bindings", "tensorrt_rtx_bindings")
Range = tuple[list[int], list[int], list[int]]

_reported = threading.local()


def find() -> "Library | None":
    """The bindings that $TREADLE_TENSORRT names, or else the first installed. None means the C++ SDK."""
    wanted = os.environ.get("TREADLE_TENSORRT")
    if wanted == "sdk":
        return None
    name = wanted or next((name for name in MODULES if importlib.util.find_spec(name)), None)
    return _open(name) if name else None


@functools.cache
def _open(name: str) -> "Library":
    """Cached for good, as TensorRT keeps the first logger that it is given."""
    try:
        return Library(importlib.import_module(name))
    except (ImportError, OSError) as error:
        raise ModelError(f"{name} cannot be imported ({error}); install it again") from None


def _check(result: Any, what: str) -> Any:
    """Raises, with what TensorRT has reported on this thread, if `result` is None or False."""
    reported, _reported.text = getattr(_reported, "text", ""), ""
    if result is None or result is False:
        _native.refuse(what, reported)
    return result


def _make_recorder(trt: Any) -> Any:
    class Recorder(trt.IErrorRecorder):  # type: ignore[misc]
        """Hands each error to the thread that caused it. A logger would take the GIL for every message."""

        def report_error(self, _code: Any, message: str) -> bool:
            _reported.text = "; ".join(filter(None, [getattr(_reported, "text", ""), message]))[:2000]
            return False

        def get_num_errors(self) -> int:
            return 0

        def has_overflowed(self) -> bool:
            return False

        def clear(self) -> None:
            pass

    return Recorder()


@functools.cache
def _allocator_class(trt: Any) -> Any:
    class Allocator(trt.IOutputAllocator):  # type: ignore[misc]
        address = size = 0
        shape: list[int] | None = None

        def reallocate_output_async(self, _name: str, _memory: int, size: int, _alignment: int, _stream: int) -> int:
            return self.address if size <= self.size else 0

        def notify_shape(self, _name: str, shape: Any) -> None:
            self.shape = list(shape)

    return Allocator


@functools.cache
def _profiler_class(trt: Any) -> Any:
    class Profiler(trt.IProfiler):  # type: ignore[misc]
        def report_layer_time(self, _layer: str, _milliseconds: float) -> None:
            pass

    return Profiler


class Library:
    """Safe from any thread."""

    def __init__(self, trt: Any) -> None:
        self.trt = trt
        self.is_rtx = hasattr(trt, "IRuntimeCache")
        self._number = tuple(int(part) for part in trt.__version__.split(".")[:3])
        if not self.is_rtx and self._number < (10, 1):
            raise ModelError(f"TensorRT {trt.__version__} is too old; install 10.1 or later")
        self.logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
        self.recorder = _make_recorder(trt)
        trt.init_libnvinfer_plugins(self.logger, "")

    def version(self) -> str:
        return f"TensorRT{'-RTX' if self.is_rtx else ''} {'.'.join(map(str, self._number))}"

    def load_plugin_library(self, path: pathlib.Path) -> None:
        _check(self.trt.get_plugin_registry().load_library(str(path)), "registering its plugins")

    def deserialize(self, plan: memoryview, allow_host_code: bool) -> "Engine":
        return Engine(self, plan, allow_host_code)

    def build(self, onnx: pathlib.Path, ranges: dict[str, Range], half: bool) -> bytes:
        trt = self.trt
        builder = trt.Builder(self.logger)
        config = builder.create_builder_config()
        # So that a lane that runs only small batches needs only a small arena.
        if resizing := getattr(getattr(trt, "PreviewFeature", None), "RUNTIME_ACTIVATION_RESIZE_10_10", None):
            config.set_preview_feature(resizing, True)
        flags = 0
        if self._number[0] != 10:
            if half:
                raise InvalidInput(
                    "this TensorRT keeps the file's own types; convert the ONNX file to half precision first"
                )
        elif half:
            config.set_flag(trt.BuilderFlag.FP16)
        else:
            flags = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        network = builder.create_network(flags)
        parser = trt.OnnxParser(network, self.logger)
        if not parser.parse_from_file(str(onnx)):
            _native.refuse("reading the ONNX file", parser.get_error(0).desc() if parser.num_errors else "")
        # Not before: a parser that has seen a recorder crashes as the bindings free it, after its network.
        builder.error_recorder = self.recorder
        if ranges:
            profile = builder.create_optimization_profile()
            for name, shapes in ranges.items():
                profile.set_shape(name, *shapes)
            _check(config.add_optimization_profile(profile) >= 0, "adding a profile")
        return bytes(_check(builder.build_serialized_network(network, config), "building the plan"))


class Engine:
    """Safe from any thread."""

    def __init__(self, library: Library, plan: memoryview, allow_host_code: bool) -> None:
        trt = self._trt = library.trt
        self._configs: dict[bool, Any] = {}
        self._kernels: Any = None
        self._runtime = trt.Runtime(library.logger)
        self._runtime.error_recorder = library.recorder
        self._runtime.engine_host_code_allowed = allow_host_code
        self._engine: Any = _check(self._runtime.deserialize_cuda_engine(plan), "deserialising")
        if library.is_rtx:
            strategies = trt.DynamicShapesKernelSpecializationStrategy
            for specialised, strategy in ((False, strategies.NONE), (True, strategies.EAGER)):
                config = self._configs[specialised] = self._engine.create_runtime_config()
                self._kernels = self._kernels or config.create_runtime_cache()
                config.set_execution_context_allocation_strategy(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
                config.dynamic_shapes_kernel_specialization_strategy = strategy
                _check(config.set_runtime_cache(self._kernels), "setting a kernel cache")

    def __del__(self) -> None:
        """In the order that TensorRT requires, which Python would not keep."""
        self._configs.clear()
        self._kernels = None
        self._engine = None

    def tensors(self) -> list[tuple[str, int, list[int], bool, bool, bool, str]]:
        trt, engine = self._trt, self._engine
        aliased_input = getattr(engine, "get_aliased_input_tensor", lambda _: None)
        profiles = range(engine.num_optimization_profiles)
        tensors = []
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            is_input = engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT
            tensors.append(
                (
                    name,
                    int(engine.get_tensor_dtype(name)),
                    list(engine.get_tensor_shape(name)),
                    is_input,
                    engine.get_tensor_location(name) == trt.TensorLocation.HOST,
                    all(engine.get_tensor_format(name, profile) == trt.TensorFormat.LINEAR for profile in profiles),
                    "" if is_input else aliased_input(name) or "",
                )
            )
        return tensors

    def profile_count(self) -> int:
        return int(self._engine.num_optimization_profiles)

    def profile_shape(self, name: str, profile: int) -> tuple[list[int], ...]:
        return tuple(map(list, self._engine.get_tensor_profile_shape(name, profile)))

    def profile_values(self, name: str, profile: int) -> tuple[list[int], ...]:
        # The bindings name these two arguments the other way round.
        return tuple(map(list, self._engine.get_tensor_profile_values(profile, name)))

    def device_memory_size(self, profile: int) -> int:
        return int(self._engine.get_device_memory_size_for_profile_v2(profile))

    def aux_stream_count(self) -> int:
        return int(self._engine.num_aux_streams)

    def create_context(self, specialised: bool) -> "Context":
        how = self._configs.get(specialised, self._trt.ExecutionContextAllocationStrategy.USER_MANAGED)
        return Context(self._trt, _check(self._engine.create_execution_context(how), "creating a context"))

    def load_kernels(self, kernels: memoryview) -> None:
        if self._kernels and not self._kernels.deserialize(kernels):
            self._kernels.reset()

    def save_kernels(self) -> bytes:
        saved = self._kernels.serialize() if self._kernels else None
        return b"" if saved is None else bytes(saved)


class Context:
    """One thread at a time."""

    def __init__(self, trt: Any, context: Any) -> None:
        self._trt = trt
        self._context = context
        self._allocators: dict[str, Any] = {}

    def attach_profiler(self) -> None:
        self._context.profiler = self._profiler = _profiler_class(self._trt)()
        self._context.enqueue_emits_profile = False

    def set_profile(self, profile: int, stream: int) -> None:
        _check(self._context.set_optimization_profile_async(profile, stream), "choosing a profile")

    def set_input_shape(self, name: str, shape: list[int]) -> None:
        _check(self._context.set_input_shape(name, shape), "setting a shape")

    def set_tensor_address(self, name: str, address: int) -> None:
        _check(self._context.set_tensor_address(name, address), "setting an address")

    def infer_shapes(self) -> None:
        try:
            specified = not self._context.infer_shapes()
        except RuntimeError:
            specified = False
        _check(specified, "inferring shapes")

    def tensor_shape(self, name: str) -> list[int]:
        return list(self._context.get_tensor_shape(name))

    def max_output_size(self, name: str) -> int:
        size = int(self._context.get_max_output_size(name))
        _check(size >= 0, "sizing an output")
        return size

    def set_output_buffer(self, name: str, address: int, size: int) -> None:
        if name not in self._allocators:
            self._allocators[name] = _allocator_class(self._trt)()
            _check(self._context.set_output_allocator(name, self._allocators[name]), "setting an output allocator")
        self._allocators[name].address, self._allocators[name].size = address, size

    def reported_shape(self, name: str) -> list[int]:
        return list(_check(self._allocators[name].shape, "reading a shape"))

    def update_device_memory_size(self) -> int:
        return int(self._context.update_device_memory_size_for_shapes())

    def set_device_memory(self, address: int, size: int) -> None:
        # It returns nothing, and a context that refuses keeps its old arena, which may have been freed.
        _reported.text = ""
        self._context.set_device_memory(address, size)
        _check(not _reported.text, "setting the arena")

    def set_aux_streams(self, streams: list[int]) -> None:
        self._context.set_aux_streams(streams)

    def enqueue(self, stream: int) -> None:
        _check(self._context.execute_async_v3(stream), "running the engine")
