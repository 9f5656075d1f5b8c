"""The strict stand-in, shaped like NVIDIA's Python package: a refusal is a false result and a report, not an error."""

import collections
import enum
import os
import sys
import types
import weakref

import _standin

VERSIONS = {"10": "10.3.0", "11": "11.1.0.106", "rtx": "1.4.0.76"}

#: What has been asked of the package, for tests to read.
seen = collections.Counter()


def install(flavour):
    """Has Treadle find this flavour, on simulated cards."""
    package = types.ModuleType(f"fake_tensorrt_{flavour}")
    shared = [Logger, IErrorRecorder, IOutputAllocator, Runtime, Builder, OnnxParser, init_libnvinfer_plugins]
    shared += [TensorIOMode, TensorLocation, TensorFormat, ExecutionContextAllocationStrategy]
    own = {
        "10": [BuilderFlag, NetworkDefinitionCreationFlag],
        "11": [],
        "rtx": [IRuntimeCache, DynamicShapesKernelSpecializationStrategy],
    }
    vars(package).update({member.__name__: member for member in shared + own[flavour]}, __version__=VERSIONS[flavour])
    Runtime.engine_class = {"10": Engine10, "11": Engine11, "rtx": EngineRtx}[flavour]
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


class Logger:
    INTERNAL_ERROR = 0

    def __init__(self, _severity):
        seen["loggers"] += 1


class IErrorRecorder:
    pass


class IOutputAllocator:
    pass


def init_libnvinfer_plugins(_logger, _namespace):
    seen["plugins initialised"] += 1
    return True


def _attempt(recorder, refusal, call, *arguments):
    try:
        result = call(*arguments)
    except Exception as error:
        if recorder:
            recorder.report_error(1, str(error))
        return refusal
    return True if result is None else result


class Runtime:
    engine_class = None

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
        self._engines.add(engine := self.engine_class(strict, self.error_recorder))
        return engine


class Engine10:
    def __init__(self, strict, recorder):
        self._strict, self._recorder = strict, recorder
        self._tensors = {tensor.name: tensor for tensor in strict.tensors()}
        self.num_io_tensors = len(self._tensors)
        self.num_optimization_profiles = strict.profile_count()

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

    def get_tensor_format(self, name):
        return TensorFormat.LINEAR if self._tensors[name].linear else TensorFormat.CHW4

    def get_tensor_profile_shape(self, name, profile):
        return self._strict.profile_shape(name, profile)

    def get_tensor_profile_values(self, profile, name):
        return self._strict.profile_values(name, profile)

    def get_device_memory_size_for_profile_v2(self, profile):
        return self._strict.device_memory_size(profile)

    def create_execution_context(self, strategy):
        _standin.require(strategy is ExecutionContextAllocationStrategy.USER_MANAGED, "a context has its own arena")
        return Context(self._strict.create_context(False), self._recorder)


class Engine11(Engine10):
    def get_aliased_input_tensor(self, name):
        return self._tensors[name].aliased_input or None


class EngineRtx(Engine10):
    def create_runtime_config(self):
        return RuntimeConfig()

    def create_execution_context(self, config):
        seen[config.dynamic_shapes_kernel_specialization_strategy.name] += 1
        config.cache.kernels = config.cache.kernels or b"kernels"
        return super().create_execution_context(config.allocation)


class RuntimeConfig:
    allocation = ExecutionContextAllocationStrategy.STATIC
    dynamic_shapes_kernel_specialization_strategy = DynamicShapesKernelSpecializationStrategy.LAZY
    cache = None

    def create_runtime_cache(self):
        return IRuntimeCache()

    def set_execution_context_allocation_strategy(self, strategy):
        self.allocation = strategy

    def set_runtime_cache(self, cache):
        self.cache = cache
        return True


class IRuntimeCache:
    kernels = b""

    def serialize(self):
        return memoryview(self.kernels)

    def deserialize(self, kernels):
        self.kernels = bytes(kernels)
        seen["kernels loaded"] += self.kernels == b"kernels"
        return True


class Context:
    def __init__(self, strict, recorder):
        self._strict, self._recorder = strict, recorder
        self._allocators = {}

    def set_optimization_profile_async(self, profile, stream):
        return _attempt(self._recorder, False, self._strict.set_profile, profile, stream)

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
        self._strict.set_device_memory(address, size)

    def execute_async_v3(self, stream):
        seen["enqueues"] += 1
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
    profile = Profile()

    def set_flag(self, flag):
        seen[flag.name] += 1

    def add_optimization_profile(self, profile):
        self.profile = profile
        return 0


class Builder:
    error_recorder = None

    def __init__(self, _logger):
        pass

    def create_builder_config(self):
        return BuilderConfig()

    def create_optimization_profile(self):
        return Profile()

    def create_network(self, flags):
        seen["strongly typed"] += flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
        return types.SimpleNamespace()

    def build_serialized_network(self, network, config):
        seen["builds"] += 1
        plan = _attempt(self.error_recorder, None, _standin.build, network.path, dict(config.profile))
        return plan and memoryview(plan)


class OnnxParser:
    def __init__(self, network, _logger):
        self._network = network

    def parse_from_file(self, path):
        self._network.path = path
        return True
