"""The strict stand-in, shaped like NVIDIA's Python package: a refusal is a false result and a report, not an error.

Each flavour has only what that version has. test_tensorrt_versions.py holds it to the published bindings.
"""

import collections
import enum
import os
import pathlib
import sys
import types
import weakref

import _standin

VERSIONS = {"10": "10.3.0", "10.16": "10.16.1.11", "11": "11.1.0.106", "rtx": "1.4.0.76"}

#: What has been asked of the package, for tests to read.
seen = collections.Counter()


def install(flavour):
    """Has Treadle find this flavour, on simulated cards."""
    package = types.ModuleType(f"fake_tensorrt_{flavour}")
    shared = [Logger, IErrorRecorder, IOutputAllocator, IProfiler, Runtime, Builder, OnnxParser]
    shared += [init_libnvinfer_plugins, get_plugin_registry]
    shared += [TensorIOMode, TensorLocation, TensorFormat, ExecutionContextAllocationStrategy]
    own = {
        "10": [BuilderFlag, NetworkDefinitionCreationFlag],
        "10.16": [BuilderFlag, NetworkDefinitionCreationFlag, PreviewFeature],
        "11": [PreviewFeature],
        "rtx": [PreviewFeature, IRuntimeCache, DynamicShapesKernelSpecializationStrategy],
    }
    vars(package).update({member.__name__: member for member in shared + own[flavour]}, __version__=VERSIONS[flavour])
    Runtime._engine_class = {"10": Engine10, "10.16": Engine11, "11": Engine11, "rtx": EngineRtx}[flavour]
    Builder._always_strongly_typed = BuilderFlag not in own[flavour]
    if flavour == "rtx":
        _standin.play_rtx()
    sys.modules[package.__name__] = package
    os.environ["TREADLE_TENSORRT"] = package.__name__
    return package


TensorIOMode = enum.Enum("TensorIOMode", "INPUT OUTPUT")
TensorLocation = enum.Enum("TensorLocation", "DEVICE HOST")
TensorFormat = enum.Enum("TensorFormat", "LINEAR CHW4")
ExecutionContextAllocationStrategy = enum.Enum("ExecutionContextAllocationStrategy", "STATIC USER_MANAGED")
DynamicShapesKernelSpecializationStrategy = enum.Enum("DynamicShapesKernelSpecializationStrategy", "LAZY EAGER NONE")
BuilderFlag = enum.Enum("BuilderFlag", "FP16")
NetworkDefinitionCreationFlag = enum.IntEnum("NetworkDefinitionCreationFlag", "STRONGLY_TYPED")

Severity = enum.Enum("Severity", "INTERNAL_ERROR")
PreviewFeature = enum.Enum("PreviewFeature", "RUNTIME_ACTIVATION_RESIZE_10_10")


class Logger:
    INTERNAL_ERROR = Severity.INTERNAL_ERROR

    def __init__(self, _severity):
        seen["loggers"] += 1


class IErrorRecorder:
    pass


class IOutputAllocator:
    pass


class IProfiler:
    pass


def init_libnvinfer_plugins(_logger, _namespace):
    seen["plugins initialised"] += 1
    return True


class IPluginRegistry:
    def load_library(self, path):
        seen[f"plugins of {path}"] += 1
        return True if seen[f"plugins of {path}"] == 1 else None


def get_plugin_registry():
    return IPluginRegistry()


def _attempt(recorder, refusal, call, *arguments):
    try:
        result = call(*arguments)
    except Exception as error:
        if recorder:
            recorder.report_error(1, str(error))
        return refusal
    return True if result is None else result


class Runtime:
    _engine_class = None

    def __init__(self, _logger):
        self.error_recorder = None
        self.engine_host_code_allowed = False
        self._engines = weakref.WeakSet()

    def __del__(self):
        _standin.require(not self._engines, "a runtime is destroyed before its engine")

    def deserialize_cuda_engine(self, plan):
        _standin.require(seen["plugins initialised"] == 1, "the standard plugins are not initialised once")
        strict = _attempt(self.error_recorder, None, _standin.deserialize, bytes(plan), self.engine_host_code_allowed)
        if strict is None:
            return None
        self._engines.add(engine := self._engine_class(strict, self.error_recorder))
        return engine


class Engine10:
    def __init__(self, strict, recorder):
        self._strict, self._recorder = strict, recorder
        self._tensors = {tensor.name: tensor for tensor in strict.tensors()}
        self.num_io_tensors = len(self._tensors)
        self.num_optimization_profiles = strict.profile_count()
        self.num_aux_streams = strict.aux_stream_count()

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_dtype(self, name):
        return self._tensors[name].type

    def get_tensor_shape(self, name):
        return tuple(self._tensors[name].shape)

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if self._tensors[name].is_input else TensorIOMode.OUTPUT

    def get_tensor_location(self, name):
        return TensorLocation.HOST if self._tensors[name].on_host else TensorLocation.DEVICE

    def get_tensor_format(self, name, profile):
        is_last = profile == self.num_optimization_profiles - 1
        return TensorFormat.CHW4 if is_last and not self._tensors[name].linear else TensorFormat.LINEAR

    def get_tensor_profile_shape(self, name, profile):
        return self._strict.profile_shape(name, profile)

    def get_tensor_profile_values(self, profile, name):
        return self._strict.profile_values(name, profile)

    def get_device_memory_size_for_profile_v2(self, profile):
        return self._strict.device_memory_size(profile)

    def create_execution_context(self, strategy, specialised=False):
        _standin.require(strategy is ExecutionContextAllocationStrategy.USER_MANAGED, "a context has its own arena")
        return Context(self._strict.create_context(specialised), self._recorder)


class Engine11(Engine10):
    def get_aliased_input_tensor(self, name):
        return self._tensors[name].aliased_input or None


class EngineRtx(Engine10):
    def create_runtime_config(self):
        return RuntimeConfig()

    def create_execution_context(self, config):
        seen[strategy := config.dynamic_shapes_kernel_specialization_strategy.name] += 1
        config._cache._kernels = config._cache._kernels or b"kernels"
        return super().create_execution_context(config._allocation, strategy == "EAGER")


class RuntimeConfig:
    _allocation = ExecutionContextAllocationStrategy.STATIC
    dynamic_shapes_kernel_specialization_strategy = DynamicShapesKernelSpecializationStrategy.LAZY
    _cache = None

    def create_runtime_cache(self):
        return IRuntimeCache()

    def set_execution_context_allocation_strategy(self, strategy):
        self._allocation = strategy

    def set_runtime_cache(self, cache):
        self._cache = cache
        return True


class IRuntimeCache:
    _kernels = b""

    def serialize(self):
        return memoryview(self._kernels)

    def deserialize(self, kernels):
        self._kernels = bytes(kernels)
        seen["kernels loaded"] += self._kernels == b"kernels"
        return self._kernels == b"kernels"

    def reset(self):
        self._kernels = b""
        return True


class Context:
    profiler = None
    enqueue_emits_profile = True

    def __init__(self, strict, recorder):
        self._strict, self._recorder = strict, recorder
        self._allocators = {}

    def set_optimization_profile_async(self, profile, stream):
        return _attempt(self._recorder, False, self._strict.set_profile, profile, stream)

    def set_aux_streams(self, streams):
        self._strict.set_aux_streams(streams)

    def set_input_shape(self, name, shape):
        return _attempt(self._recorder, False, self._strict.set_input_shape, name, shape)

    def set_tensor_address(self, name, address):
        return _attempt(self._recorder, False, self._strict.set_tensor_address, name, address)

    def infer_shapes(self):
        if not _attempt(self._recorder, False, self._strict.infer_shapes):
            raise RuntimeError("infer_shapes failed")
        return []

    def get_tensor_shape(self, name):
        return tuple(self._strict.tensor_shape(name))

    def get_max_output_size(self, name):
        return self._strict.max_output_size(name)

    def set_output_allocator(self, name, allocator):
        # The caller must keep it alive.
        self._allocators[name] = weakref.proxy(allocator)
        return True

    def update_device_memory_size_for_shapes(self):
        return self._strict.update_device_memory_size()

    def set_device_memory(self, address, size):
        _attempt(self._recorder, None, self._strict.set_device_memory, address, size)

    def execute_async_v3(self, stream):
        seen["enqueues"] += 1
        if self.profiler:
            _standin.require(not self.enqueue_emits_profile, "a run waits for its profile")
            self._strict.attach_profiler()
            seen["profiled enqueues"] += 1
        for name, allocator in self._allocators.items():
            size = self._strict.max_output_size(name)
            self._strict.set_output_buffer(name, allocator.reallocate_output_async(name, 0, size, 256, stream), size)
        if not _attempt(self._recorder, False, self._strict.enqueue, stream):
            return False
        for name, allocator in self._allocators.items():
            allocator.notify_shape(name, tuple(self._strict.reported_shape(name)))
        return True


class Profile(dict):
    def set_shape(self, name, least, best, most):
        self[name] = (least, best, most)


class BuilderConfig:
    _profile = Profile()
    _half = False

    def set_flag(self, flag):
        seen[flag.name] += 1
        self._half = flag is BuilderFlag.FP16

    def set_preview_feature(self, feature, enable):
        seen[feature.name] += enable

    def add_optimization_profile(self, profile):
        self._profile = profile
        return 0


class INetworkDefinition:
    def __init__(self, builder, strongly_typed):
        self._builder, self._strongly_typed = builder, strongly_typed


class Builder:
    error_recorder = None
    _always_strongly_typed = False

    def __init__(self, _logger):
        pass

    def create_builder_config(self):
        return BuilderConfig()

    def create_optimization_profile(self):
        return Profile()

    def create_network(self, flags):
        asks_for_types = flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
        seen["strongly typed"] += asks_for_types
        return INetworkDefinition(self, asks_for_types or self._always_strongly_typed)

    def build_serialized_network(self, network, config):
        seen["builds"] += 1
        _standin.require(
            network._strongly_typed != config._half, "the file's types are kept in half precision, or lost"
        )
        plan = _attempt(self.error_recorder, None, _standin.build, network._path, dict(config._profile))
        return plan and memoryview(plan)


class ParserError:
    def desc(self):
        return "the file holds no graph"


class OnnxParser:
    num_errors = 0

    def __init__(self, network, _logger):
        self._network = network

    def parse_from_file(self, path):
        _standin.require(
            not self._network._builder.error_recorder, "a parser sees a recorder, and will crash when freed"
        )
        self._network._path = path
        self.num_errors = int(b"<unparsable>" in pathlib.Path(path).read_bytes())
        return self.num_errors == 0

    def get_error(self, _index):
        return ParserError()
