"""A user's Python file, run in a worker for the model that it makes."""

import collections
import contextlib
import functools
import gc
import os
import pathlib
import pkgutil
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

from treadle import _native
from treadle._detector import Detector
from treadle._errors import ModelError
from treadle._model import Model

# One file is run, or let go of, at a time: they share the interpreter's modules and search path.
_turn = threading.RLock()
_users: collections.Counter[pathlib.Path] = collections.Counter()
_reading = threading.local()


class ServedFile:
    """Made and closed from C++, on any thread. `source` holds the text of `file`, which may have been removed."""

    def __init__(self, file: pathlib.Path, source: pathlib.Path, name: str) -> None:
        self._folder = file.parent
        self.model: _native.Model | None = None
        self._module = types.ModuleType(f"treadle_served_{file.stem}")
        with _turn:
            _users[self._folder] += 1
            sys.path.insert(0, str(self._folder))
            try:
                text = source.read_bytes()
                with _files_read() as self.files:
                    _run(self._module, file, text)
                self.model = _model_named(name, file, vars(self._module))
                self.files += [
                    module.__file__ for module in _modules_from(self._folder) if getattr(module, "__file__", None)
                ]
                _refuse_shared_names(self._folder)
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        with _turn:
            # A model and the function that it serves keep each other alive through C++, where the collector cannot see.
            self.model = None
            vars(self._module).clear()
            with contextlib.suppress(ValueError):
                sys.path.remove(str(self._folder))
            _users[self._folder] -= 1
            if not _users[self._folder]:
                del _users[self._folder]
                for module in _modules_from(self._folder):
                    for value in vars(sys.modules.pop(module.__name__, module)).values():
                        if isinstance(value, Model | Detector):
                            value.close()
        gc.collect()


def _run(module: types.ModuleType, file: pathlib.Path, text: bytes) -> None:
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    try:
        exec(compile(text, file, "exec"), vars(module))
    except SystemExit as leaving:
        raise ModelError(f"it exited, with {leaving.code!r}") from None
    finally:
        sys.modules.pop(module.__name__, None)


def _model_named(name: str, file: pathlib.Path, variables: dict[str, Any]) -> _native.Model:
    found = {key: value.model if isinstance(value, Detector) else value for key, value in variables.items()}
    models = {key: value._target for key, value in found.items() if isinstance(value, Model)}
    if name not in models:
        raise ModelError(f"{file.name} has no model called {name!r}; it has {', '.join(models) or 'none'}")
    return models[name]


def _imported_from(folder: pathlib.Path) -> set[str]:
    """The top-level modules that were found there only because a file is served from it."""
    if sys.path.count(str(folder)) > _users.get(folder, 0):
        return set()

    def is_there(name: str, module: object) -> bool:
        spec = getattr(module, "__spec__", None)
        places = spec.submodule_search_locations or [spec.origin] if spec and "." not in name else []
        return any(os.path.dirname(place or "") == str(folder) for place in places)

    return {name for name, module in list(sys.modules.items()) if is_there(name, module)}


def _modules_from(folder: pathlib.Path) -> list[Any]:
    names = _imported_from(folder)
    return [module for name, module in list(sys.modules.items()) if name.partition(".")[0] in names]


def _refuse_shared_names(folder: pathlib.Path) -> None:
    """Python keeps one module of each name, so one of the two files would get the other's."""
    for other in _users.keys() - {folder}:
        for one, another in (folder, other), (other, folder):
            offered = {module.name for module in pkgutil.iter_modules([str(another)])}
            if shared := _imported_from(one) & (offered | {path.name for path in another.glob("*/")}):
                raise ModelError(
                    f"{folder} and {other} each have a module called {shared.pop()!r}, and one worker serves files "
                    "from both; rename one"
                )


@contextlib.contextmanager
def _files_read() -> Iterator[list[str]]:
    """The files that Python opens for reading on this thread, apart from the system's and installed packages'."""
    _listen_for_opens()
    opened: set[str] = set()
    _reading.files = opened
    files: list[str] = []
    try:
        yield files
    finally:
        del _reading.files
    others = tuple(f"{folder}/" for folder in (sys.prefix, sys.base_prefix, "/proc", "/sys", "/dev", "/etc"))
    files += [file for file in opened if not file.startswith(others) and not file.endswith(".pyc")]


@functools.cache
def _listen_for_opens() -> None:
    def hear(event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and hasattr(_reading, "files") and not isinstance(details[0], int):
            path, _, flags = details
            if flags & os.O_ACCMODE == os.O_RDONLY and os.path.isfile(path):
                _reading.files.add(os.path.abspath(os.fsdecode(path)))

    sys.addaudithook(hear)
