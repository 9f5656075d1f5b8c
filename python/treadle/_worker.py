"""An isolated model's worker, started through the client's interpreter so that it has the same packages."""

import importlib.machinery
import importlib.util
import pathlib
import sys

from treadle import _loading, _native
from treadle._detector import Detector
from treadle._errors import ModelError
from treadle._model import Model


def main() -> None:
    _loading._find_onnxruntime()
    _native.serve_as_worker(_load_file)


def _load_file(file: pathlib.Path, name: str) -> _native.Model:
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))
    loader = importlib.machinery.SourceFileLoader(f"treadle_served_{file.stem}", str(file))
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(loader.name, loader, origin=str(file)))
    module.__file__ = str(file)
    sys.modules[loader.name] = module
    try:
        # Not `exec_module`, which would leave a compiled copy beside the file.
        exec(loader.source_to_code(file.read_bytes(), file), vars(module))
    except SystemExit as leaving:
        raise ModelError(f"{file.name} exited, with {leaving.code!r}") from None
    finally:
        sys.modules.pop(loader.name, None)
    found = {key: value.model if isinstance(value, Detector) else value for key, value in vars(module).items()}
    models = {key: value._target for key, value in found.items() if isinstance(value, Model)}
    if name not in models:
        raise ModelError(f"{file.name} has no model called {name!r}; it has {', '.join(models) or 'none'}")
    return models[name]
