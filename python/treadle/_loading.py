"""The three ways to get a model."""

from __future__ import annotations

import functools
import importlib.util
import pathlib
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle import _native
from treadle._arrays import EXOTIC
from treadle._errors import InvalidInput, ModelError
from treadle._model import Model
from treadle._options import Options, Path, Resolved, as_shape

if TYPE_CHECKING:
    from typing_extensions import Unpack

Specs = Mapping[str, tuple[Any, Iterable[int | None]]] | Iterable[tuple[str, Any, Iterable[int | None]]]


def load(path: Path, *, example: Any = None, **options: Unpack[Options]) -> Model:
    """Loads a TensorRT plan or an ONNX file.

    ONNX is built into a plan where there is a GPU and TensorRT, and otherwise runs on the CPU. `example` is one valid
    request, for a model that rejects invented values.
    """
    resolved = Resolved(options, example)
    _find_onnxruntime()
    model = Model(_native.load(pathlib.Path(path).expanduser(), resolved))
    resolved.raise_warnings()
    return model


def from_torch(module: Callable[..., Any], example: Any, **options: Unpack[Options]) -> Model:
    """Serves a PyTorch module or function, in evaluation mode and without gradients.

    `example` is one request: a tensor, a tuple of them, or a mapping of keyword arguments. Its first axis may vary in
    later requests; let others vary with `shapes`. The model runs where its weights are, unless `device` says otherwise.
    """
    from treadle import _torch

    resolved = Resolved(options)
    model = Model(_torch.load(module, example, resolved))
    resolved.raise_warnings()
    return model


def from_function(
    function: Callable[..., Any], *, inputs: Specs, outputs: Specs, example: Any = None, **options: Unpack[Options]
) -> Model:
    """Serves a function of NumPy arrays, which returns an array, a tuple of them, or a mapping from names.

    `inputs` and `outputs` map names to `(dtype, shape)`, with -1 where an extent varies. The function is also called
    on invented values, to see whether it can be batched; and by one thread at a time, unless `lanes` says more.
    """
    resolved = Resolved(options, example)
    input_specs, output_specs = _as_specs(inputs), _as_specs(outputs)
    names = [name for name, _, _ in output_specs]

    def run(*arrays: np.ndarray) -> Iterable[Any]:
        results = function(*arrays)
        if isinstance(results, Mapping):
            if missing := [name for name in names if name not in results]:
                raise ModelError(f"the function returned no output {missing[0]!r}")
            return [results[name] for name in names]
        if results is None:
            raise ModelError("the function returned None")
        return results if isinstance(results, tuple | list) else [results]

    name = getattr(function, "__name__", type(function).__name__)
    with np.errstate(all="ignore"):  # What invented values do to the function is no news to its author.
        return Model(_native.from_function(name, run, None, input_specs, output_specs, "a Python function", resolved))


def _as_specs(specs: Specs) -> list[tuple[str, str, list[int]]]:
    try:
        triples = [(name, *spec) for name, spec in specs.items()] if isinstance(specs, Mapping) else specs
        return [
            (
                name,
                dtype if isinstance(dtype, str) and dtype in EXOTIC else np.dtype(dtype).name,
                as_shape([-1 if extent is None else extent for extent in shape]),
            )
            for name, dtype, shape in triples
        ]
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"give tensors as {{'x': ('float32', (-1, 4))}}, not as {specs!r} ({error})") from None


@functools.cache
def _find_onnxruntime() -> None:
    """The package ships the C library too, and calling that needs no GIL."""
    package = importlib.util.find_spec("onnxruntime")
    if package and package.origin:
        for library in pathlib.Path(package.origin).parent.glob("capi/libonnxruntime.so*"):
            _native.suggest_onnxruntime(str(library))
