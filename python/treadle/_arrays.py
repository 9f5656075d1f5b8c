"""Every kind of input but the plain NumPy array, which the native module reads for itself."""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from treadle._errors import InvalidInput

# NumPy has these only through ml_dtypes, so they cross to C++ as unsigned integers.
EXOTIC = ("bfloat16", "float8_e4m3fn", "float8_e5m2")
LEGACY_STREAM = 1
HOST_DEVICES = (1, 3)  # DLPack's numbers for ordinary and pinned memory.

Maker = Callable[[Any, str | None], Any]
"""Makes one framework's array from a DLPack object and, if that stands in for an exotic type, the type's name."""


class Adopted(NamedTuple):
    source: Any
    """A NumPy array or a DLPack capsule."""
    real_type: str | None = None
    stream: int = 0
    maker: Maker | None = None
    is_reclaimed: bool = False
    """Whether its producer may reuse the memory, on a stream that we do not know, as soon as we let go of it."""


def adopt(value: Any, name: str = "", dtype: str | None = None) -> Adopted:
    """`value` in a form that C++ can read. Plain numbers and lists become `dtype`, if they fit it."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    try:
        if torch and isinstance(value, torch.Tensor):
            # The public way to the stream costs more than all the rest of a call.
            stream = torch._C._cuda_getCurrentRawStream(value.get_device()) if value.is_cuda else 0
            plain = value.detach().resolve_neg() if value.requires_grad or value.is_neg() else value
            return Adopted(torch.utils.dlpack.to_dlpack(plain), None, stream, make_torch)
        if cupy and isinstance(value, cupy.ndarray):
            stream = cupy.cuda.get_current_stream(value.device.id)
            return Adopted(value.__dlpack__(stream=-1), None, stream.ptr, cupy_maker(stream))
        if isinstance(value, np.ndarray | np.generic):
            return adopt_numpy(np.asarray(value))
        if hasattr(value, "__dlpack__"):
            return adopt_dlpack(value)
        if hasattr(value, "__array__") or isinstance(value, memoryview) or dtype is None:
            return adopt_numpy(np.asarray(value))
        return adopt_numpy(convert_plain(value, numpy_type(dtype)))
    except (ValueError, TypeError, OverflowError, BufferError, RuntimeError) as error:
        raise InvalidInput(f"input '{name}': {error}" if name else str(error)) from None


def adopt_numpy(array: np.ndarray) -> Adopted:
    if array.dtype.name in EXOTIC:
        return Adopted(array.view(f"uint{8 * array.itemsize}"), array.dtype.name)
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{array.dtype} is not a type that a model can take")
    return Adopted(array.astype(array.dtype.newbyteorder("="), copy=False))


def adopt_dlpack(value: Any) -> Adopted:
    if value.__dlpack_device__()[0] in HOST_DEVICES:
        return Adopted(value.__dlpack__())
    namespace = value.__array_namespace__() if hasattr(value, "__array_namespace__") else None
    return Adopted(
        value.__dlpack__(stream=LEGACY_STREAM),
        maker=lambda out, _: namespace.from_dlpack(out) if namespace else out,
        is_reclaimed=True,
    )


def convert_plain(value: Any, dtype: np.dtype[Any]) -> np.ndarray:
    """Python's numbers have no width of their own, so they take the model's; but an integer is never changed."""
    given = np.asarray(value)
    if given.dtype.kind not in "fiub" and given.dtype != dtype:
        raise TypeError(f"a {type(value).__name__} is not an array of numbers")
    with np.errstate(all="ignore"):
        converted = given.astype(dtype)
    kept = converted == given if dtype.kind in "iub" else np.isfinite(converted) == np.isfinite(given)
    if not np.all(kept):
        raise ValueError(f"its values do not all fit {dtype.name}, which the model takes")
    return converted


@functools.cache
def numpy_type(name: str) -> np.dtype[Any]:
    if name not in EXOTIC:
        return np.dtype(name)
    import ml_dtypes

    scalar: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(scalar)


def retype(array: np.ndarray, real_type: str) -> np.ndarray:
    return array.view(numpy_type(real_type))


def make_torch(capsule: Any, real_type: str | None) -> Any:
    """Unlike other makers, it is given a bare capsule."""
    torch = sys.modules["torch"]
    tensor = torch.utils.dlpack.from_dlpack(capsule)
    return tensor.view(getattr(torch, real_type)) if real_type else tensor


# Cached, so that a stream also outlives the requests that were given up while on it.
@functools.lru_cache(maxsize=1024)
def cupy_maker(stream: Any) -> Maker:
    def make(exported: Any, real_type: str | None, _keep_alive: Any = stream) -> Any:
        on_host = exported.__dlpack_device__()[0] == 1  # As a detector's results are.
        array = (np if on_host else sys.modules["cupy"]).from_dlpack(exported)
        return array.view(numpy_type(real_type)) if real_type else array

    return make
