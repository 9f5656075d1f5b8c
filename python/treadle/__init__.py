"""Load a model once and call it from anywhere: any thread, any number of them, any shape."""

import atexit
import os
import threading

from treadle import _futures, _native, _tensorrt, pictures
from treadle._detector import Detections, Detector
from treadle._errors import (
    Cancelled,
    Closed,
    DeadlineExceeded,
    DeviceLost,
    Error,
    InvalidInput,
    ModelError,
    OutOfMemory,
    Overloaded,
)
from treadle._futures import Future
from treadle._loading import from_function, from_torch, load
from treadle._model import Model, Sequence
from treadle._native import CardArray
from treadle._outputs import Outputs, TensorSpec

__version__ = "0.1.0"
__all__ = [
    "Cancelled",
    "CardArray",
    "Closed",
    "DeadlineExceeded",
    "Detections",
    "Detector",
    "DeviceLost",
    "Error",
    "Future",
    "InvalidInput",
    "Model",
    "ModelError",
    "OutOfMemory",
    "Outputs",
    "Overloaded",
    "Sequence",
    "TensorSpec",
    "from_function",
    "from_torch",
    "load",
    "pictures",
]

_native.set_tensorrt_finder(_tensorrt.find)
_native.set_main_thread(threading.main_thread().ident or 0)
os.register_at_fork(after_in_child=lambda: _native.set_main_thread(threading.get_ident()))
atexit.register(_native.stop_for_exit)
atexit.register(_futures.finish_callbacks)  # Registered last, so run first.
