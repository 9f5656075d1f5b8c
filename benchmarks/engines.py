"""TensorRT and PyTorch, called by hand. Apart from by_hand.py, as other servers run these where CuPy does not load."""

import pathlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import treadle
import treadle._tensorrt

Enqueue = Callable[[list[torch.Tensor], int], list[torch.Tensor]]


class TensorRT:
    """An engine. On TensorRT-RTX, its contexts share one cache of compiled kernels, unless told not to."""

    def __init__(self, plan: pathlib.Path) -> None:
        library = treadle._tensorrt.find()
        self.trt = trt = library.trt
        self.runtime = trt.Runtime(library.logger)
        self.engine = self.runtime.deserialize_cuda_engine(plan.read_bytes())
        names = list(self.engine)
        self.inputs = [name for name in names if self.engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT]
        self.outputs = [name for name in names if name not in self.inputs]
        self.kernels_file = plan.with_suffix(".kernels")
        self.kernels = self.load_kernels() if library.is_rtx else None

    def load_kernels(self) -> Any:
        kernels = self.engine.create_runtime_config().create_runtime_cache()
        if self.kernels_file.exists():
            kernels.deserialize(self.kernels_file.read_bytes())
        return kernels

    def specs(self) -> list[treadle.TensorSpec]:
        dtype, shape = self.engine.get_tensor_dtype, self.engine.get_tensor_shape
        return [
            treadle.TensorSpec(name, np.dtype(self.trt.nptype(dtype(name))), tuple(shape(name))) for name in self.inputs
        ]

    def save_kernels(self) -> None:
        if self.kernels:
            self.kernels_file.write_bytes(bytes(self.kernels.serialize()))

    def context(self, own_cache: bool = False) -> Enqueue:
        """Of the contexts that share a cache, only the first to run a shape gets kernels specialised for it.

        Those are faster alone, and can be slower with many contexts going.
        """
        config, kernels = None, self.kernels
        if kernels:
            config = self.engine.create_runtime_config()
            if own_cache:
                kernels = self.load_kernels()
            config.set_runtime_cache(kernels)
            strategies = self.trt.DynamicShapesKernelSpecializationStrategy
            config.dynamic_shapes_kernel_specialization_strategy = strategies.EAGER
        context = self.engine.create_execution_context(*filter(None, [config]))
        shapes: list[torch.Size] = []
        outputs: list[torch.Tensor] = []

        def enqueue(
            inputs: list[torch.Tensor], stream: int, _keep_alive: object = (config, kernels, self)
        ) -> list[torch.Tensor]:
            if shapes != [tensor.shape for tensor in inputs]:
                shapes[:] = [tensor.shape for tensor in inputs]
                for name, tensor in zip(self.inputs, inputs, strict=True):
                    context.set_input_shape(name, tensor.shape)
                outputs[:] = [
                    torch.empty(tuple(context.get_tensor_shape(name)), device="cuda") for name in self.outputs
                ]
                for name, tensor in zip(self.inputs + self.outputs, inputs + outputs, strict=True):
                    context.set_tensor_address(name, tensor.data_ptr())
            if not context.execute_async_v3(stream):
                raise RuntimeError("the engine failed")
            return outputs

        return enqueue


class PyTorch:
    def __init__(self, module: torch.nn.Module) -> None:
        self.module = module

    def context(self, own_cache: bool = False) -> Enqueue:
        return torch.no_grad()(lambda inputs, _stream: [self.module(*inputs)])
