"""The options of `load`, `from_torch` and `from_function`, checked and put in the form that C++ reads."""

import array
import logging
import numbers
import operator
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np

from treadle import _native
from treadle._errors import InvalidInput

Path = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """docs/python.md describes each."""

    device: Any
    pad: Mapping[str, float] | None
    shapes: Mapping[str, Sequence[Sequence[int]]] | None
    memory_limit: int | None
    max_queue: int | None
    isolated: bool
    hang_timeout: float
    precision: str | None
    verify: bool
    cache: Path | None
    progress: Callable[[str], object] | bool | None
    plugins: Path | Iterable[Path]
    allow_host_code: bool
    batch: bool
    graphs: bool
    lanes: int | None
    max_batch: int | None


class Resolved:
    """Read by name from C++. One thread."""

    def __init__(self, options: Options, example: Any = None) -> None:
        if unknown := options.keys() - Options.__annotations__:
            raise TypeError(f"there is no option {unknown.pop()!r}; there are {', '.join(Options.__annotations__)}")
        device: Any = options.get("device")
        several = isinstance(device, Iterable) and not isinstance(device, str)
        self.devices = [_device_name(one) for one in (device if several else [device])]
        self.example = None if example is None else as_arguments(example)
        self.pad = {name: _filler(name, value) for name, value in _mapping(options, "pad").items()}
        self.shapes = {name: _range(name, shapes) for name, shapes in _mapping(options, "shapes").items()}
        self.memory_limit = _count(options, "memory_limit", 2**62)
        self.max_queue = _count(options, "max_queue", 2**31)
        self.lanes = _count(options, "lanes", 2**30)
        self.max_batch = _count(options, "max_batch", 2**31)
        self.isolated = _switch(options, "isolated", False)
        self.hang_timeout = _seconds(options, "hang_timeout", 60)
        if self.isolated:
            use_this_python_for_workers()
        self.precision = str(options.get("precision") or "")
        self.cache = _path("cache", options.get("cache") or "")
        plugins = options.get("plugins") or []
        if isinstance(plugins, str) or not isinstance(plugins, Iterable):
            plugins = [plugins]
        self.plugins = [_path("plugins", path) for path in plugins]
        self.verify = _switch(options, "verify", True)
        self.allow_host_code = _switch(options, "allow_host_code", False)
        self.batch = _switch(options, "batch", True)
        self.graphs = _switch(options, "graphs", True)
        self.warnings: list[str] = []
        self._progress = options.get("progress")
        self._started = time.monotonic()

    def progress(self, step: bytes) -> None:
        text = step.decode(errors="replace")
        logging.getLogger("treadle").info("%s", text)
        if callable(self._progress):
            self._progress(text)
        elif self._progress or (self._progress is None and self._is_keeping_a_person_waiting(text)):
            print(f"treadle: {text}", file=sys.stderr)

    def _is_keeping_a_person_waiting(self, step: str) -> bool:
        is_slow = step.startswith("building") or time.monotonic() - self._started > 2
        return is_slow and sys.stderr is not None and sys.stderr.isatty()

    def warn(self, warning: bytes) -> None:
        self.warnings.append(warning.decode(errors="replace"))

    def raise_warnings(self) -> None:
        """Called once the load is over, so that each points at the user's own line."""
        for warning in self.warnings:
            warnings.warn(warning, RuntimeWarning, stacklevel=3)


def use_this_python_for_workers() -> None:
    _native.set_worker_python(sys.executable, [os.path.abspath(folder) for folder in sys.path])


def as_arguments(request: Any) -> tuple[Any, ...]:
    """A request given as one value (an array, a tuple or list of arrays, or a mapping) as a call's arguments."""
    is_list_of_arrays = isinstance(request, list) and any(hasattr(part, "shape") for part in request)
    return tuple(request) if isinstance(request, tuple) or is_list_of_arrays else (request,)


def as_shape(shape: Any) -> list[int]:
    try:
        return array.array("q", map(operator.index, shape)).tolist()
    except (TypeError, OverflowError):
        raise InvalidInput(f"{shape!r} is not a shape, such as (1, 3, 224, 224)") from None


def _device_name(device: Any) -> str:
    return "auto" if device is None else f"cuda:{device}" if isinstance(device, numbers.Integral) else str(device)


def _mapping(options: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    value = options.get(name) or {}
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise InvalidInput(f"{name} is {value!r}, and must be a mapping from the inputs' names")
    return value


def _filler(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise InvalidInput(f"pad[{name!r}] is {value!r}, and must be the number to pad with") from None


def _path(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise InvalidInput(f"{name} is {value!r}, and must be a path")
    return os.path.expanduser(os.fsdecode(value))


def _switch(options: Mapping[str, Any], name: str, default: bool) -> bool:
    value = options.get(name, default)
    if value not in (True, False):
        raise InvalidInput(f"{name} is {value!r}, and must be True or False")
    return bool(value)


def _seconds(options: Mapping[str, Any], name: str, default: float) -> float:
    value = options.get(name, default)
    if not isinstance(value, numbers.Real) or not float(value) > 0:
        raise InvalidInput(f"{name} is {value!r}, and must be a number of seconds above 0")
    return min(float(value), 1e9)


def _count(options: Mapping[str, Any], name: str, most: int) -> int:
    value = options.get(name)
    if value is None:
        return 0
    if not isinstance(value, numbers.Real) or not 1 <= float(value) <= most or float(value) % 1:
        raise InvalidInput(f"{name} is {value!r}, and must be a whole number of 1 or more")
    return int(float(value))


def _range(name: str, shapes: Any) -> tuple[list[int], list[int], list[int]]:
    if not isinstance(shapes, Sequence | np.ndarray) or not len(shapes):
        raise InvalidInput(f"shapes[{name!r}] is {shapes!r}, and must be a shape, (min, max) or (min, opt, max)")
    given = [as_shape(shape) for shape in (shapes if isinstance(shapes[0], Iterable) else [shapes])]
    if len(given) > 3:
        raise InvalidInput(f"shapes[{name!r}] has {len(given)} shapes, and may have min, opt and max")
    return given[0], [] if len(given) == 2 else given[len(given) // 2], given[-1]
