"""Every way to serve a net, behind one `load`."""

import importlib.util
import os
from unittest import mock

import treadle
from support import files

# Each batch size and lane costs a capture, so tests ask for few where those are not the point.
FEW_GRAPHS = {"lanes": 2, "max_batch": 4}


class Unavailable(Exception):
    """This machine lacks something that the back end needs."""


class Backend:
    """Remembers what it loads, for `close`."""

    on_card = False

    def __init__(self, name):
        self.name = name
        self._models = []

    def load(self, net, **options):
        return self.keep(self._load(net, (FEW_GRAPHS if self.on_card else {}) | options))

    def keep(self, model):
        self._models.append(model)
        return model

    def forget(self):
        self._models.clear()

    def close(self):
        while self._models:
            self._models.pop().close()


class OnnxRuntime(Backend):
    def _load(self, net, options):
        return treadle.load(files.onnx_file(net), device="cpu", **options)


class Function(Backend):
    def _load(self, net, options):
        def specs(tensors):
            return {
                name: (dtype, [-1 if isinstance(axis, str) else axis for axis in shape])
                for name, (dtype, shape) in tensors.items()
            }

        return treadle.from_function(
            net.function, inputs=specs(net.inputs), outputs=specs(net.outputs), shapes=net.ranges(), **options
        )


class Torch(Backend):
    def __init__(self, name):
        super().__init__(name)
        self.on_card = name == "torch-cuda"
        if not importlib.util.find_spec("torch"):
            raise Unavailable("PyTorch is not installed")

    def _load(self, net, options):
        device = "cuda:0" if self.on_card else "cpu"
        return treadle.from_torch(net.answer, net.request(1), device=device, shapes=net.ranges(), **options)


class TensorRT(Backend):
    on_card = True

    def __init__(self, name):
        super().__init__(name)
        if not files.installed_bindings():
            raise Unavailable("TensorRT's Python bindings, which build the plans, are not installed")
        self.is_sdk = name == "tensorrt-sdk"

    def load_file(self, path, **options):
        return self.keep(self._load_file(path, FEW_GRAPHS | options))

    def _load(self, net, options):
        return self._load_file(files.plan_file(net), options)

    def _load_file(self, path, options):
        # The bindings bring TensorRT's library into the process, where the SDK's route finds it too.
        trt, _ = files.tensorrt()
        with mock.patch.dict(os.environ, TREADLE_TENSORRT="sdk" if self.is_sdk else trt.__name__):
            try:
                return treadle.load(path, device="cuda:0", **options)
            except treadle.ModelError as error:
                if "built without TensorRT's C++ SDK" in str(error):
                    raise Unavailable("Treadle was built without TensorRT's C++ SDK") from None
                raise


class IsolatedOnnxRuntime(OnnxRuntime):
    def _load(self, net, options):
        return super()._load(net, options | {"isolated": True})


class IsolatedTensorRT(TensorRT):
    def _load_file(self, path, options):
        return super()._load_file(path, options | {"isolated": True})


KINDS = {
    "onnxruntime": OnnxRuntime,
    "function": Function,
    "torch-cpu": Torch,
    "tensorrt-bindings": TensorRT,
    "tensorrt-sdk": TensorRT,
    "torch-cuda": Torch,
    "isolated-cpu": IsolatedOnnxRuntime,
    "isolated-tensorrt": IsolatedTensorRT,
}
CPU = ("onnxruntime", "function", "torch-cpu")
TENSORRT = ("tensorrt-bindings", "tensorrt-sdk")
CARD = (*TENSORRT, "torch-cuda")
ISOLATED = ("isolated-cpu", "isolated-tensorrt")
NEED_A_CARD = (*CARD, "isolated-tensorrt")


def make(name):
    return KINDS[name](name)
