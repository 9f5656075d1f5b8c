"""A user's Python file, run in a worker for the model that it makes."""

import collections
import contextlib
import functools
import gc
import importlib
import os
import pathlib
import pkgutil
import sys
import threading
import time
import types
from collections.abc import Iterator
from typing import Any

from treadle import _native
from treadle._detector import Detector
from treadle._errors import ModelError
from treadle._model import Model

# Guards the records below: served files share the interpreter's modules and search path.
_turn = threading.Condition()
_running: list[pathlib.Path] = []
_users: collections.Counter[pathlib.Path] = collections.Counter()
_reading = threading.local()


class _Edition:
    """The modules imported from one folder, while none of the files that they came from changes. Needs `_turn`."""

    def __init__(self, folder: pathlib.Path) -> None:
        self.users = 0
        self.stamps: dict[str, object] = {}
        self._folder = folder
        self._retired: list[Any] = []

    def is_stale(self) -> bool:
        return any(_stamp(file) != stamp for file, stamp in self.stamps.items())

    def retire(self) -> None:
        """The next file served from the folder imports them afresh."""
        if _editions.get(self._folder) is self:
            del _editions[self._folder]
            self._retired = [sys.modules.pop(module.__name__, module) for module in _modules_from(self._folder)]

    def close(self) -> None:
        self.retire()
        for value in [value for module in self._retired for value in vars(module).values()]:
            if isinstance(value, Model | Detector):
                value.close()
        self._retired.clear()


_editions: dict[pathlib.Path, _Edition] = {}


class ServedFile:
    """Made and closed from C++, on any thread. `source` holds the text of `file`, which may have been removed."""

    def __init__(self, file: pathlib.Path, source: pathlib.Path, name: str) -> None:
        self._folder = folder = file.parent
        self._module = types.ModuleType(f"treadle_served_{id(self)}")
        self.model: _native.Model | None = None
        with _turn:
            # Two that could take each other's modules run in turn, so that the check afterwards sees it.
            _turn.wait_for(lambda: not any(_names_in(folder) & _names_in(other) for other in set(_running) - {folder}))
            _running.append(folder)
            if folder in _editions and _editions[folder].is_stale():
                _editions[folder].retire()
            self._edition = _editions.setdefault(folder, _Edition(folder))
            self._edition.users += 1
            _users[folder] += 1
            sys.path.insert(0, str(folder))
            importlib.invalidate_caches()
        try:
            self._load(file, source.read_bytes(), name)
        except BaseException:
            self.close()
            raise
        finally:
            with _turn:
                _running.remove(folder)
                _turn.notify_all()

    def _load(self, file: pathlib.Path, text: bytes, name: str) -> None:
        start = time.time_ns()
        with _files_read() as files:
            try:
                _run(self._module, file, text)
            finally:
                # What it writes for itself, such as an export that it then loads, is another file after every run.
                files -= {path for path in files if _was_written_since(start, path)}
                with _turn:
                    files.update(filter(None, (getattr(one, "__file__", None) for one in _modules_from(self._folder))))
                    self._edition.stamps |= {path: _stamp(path) for path in files - self._edition.stamps.keys()}
        with _turn:
            _refuse_shared_names(self._folder)
            # What an earlier file's imports read counts too, as this one may have been given the same modules.
            self.files = list(self._edition.stamps if _imported_from(self._folder) else files)
        self.model = _model_named(name, file, vars(self._module))

    @staticmethod
    def note_read(file: pathlib.Path) -> None:
        """Told from C++ of a file that a load on this thread reads."""
        _reading.files.add(os.path.abspath(file))

    def close(self) -> None:
        with _turn:
            # A model and its function keep each other alive through C++, where the collector cannot see.
            self.model = None
            vars(self._module).clear()
            self._edition.users -= 1
            if not self._edition.users:
                self._edition.close()
            with contextlib.suppress(ValueError):
                sys.path.remove(str(self._folder))
            _users[self._folder] -= 1
            if not _users[self._folder]:
                del _users[self._folder]
        gc.collect()


def _stamp(file: str) -> object:
    with contextlib.suppress(OSError):
        status = os.stat(file)
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _was_written_since(start: int, file: str) -> bool:
    with contextlib.suppress(OSError):
        return start < os.stat(file).st_mtime_ns <= time.time_ns()
    return False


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


def _names_in(folder: pathlib.Path) -> set[str]:
    """Any folder can be imported too."""
    folders = {path.name for path in folder.glob("*/") if path.is_dir() and path.name != "__pycache__"}
    return folders | {module.name for module in pkgutil.iter_modules([str(folder)])}


def _refuse_shared_names(folder: pathlib.Path) -> None:
    """Python keeps one module of each name, so one of the two files would get the other's."""
    for other in _users.keys() - {folder}:
        for one, another in (folder, other), (other, folder):
            if shared := _imported_from(one) & _names_in(another):
                raise ModelError(
                    f"{folder} and {other} each have a module called {shared.pop()!r}, and one worker serves files "
                    "from both; rename one"
                )


@contextlib.contextmanager
def _files_read() -> Iterator[set[str]]:
    """The files that Python opens for reading on this thread, apart from the system's and installed packages'."""
    _listen_for_opens()
    _reading.files = set()
    try:
        yield _reading.files
    finally:
        del _reading.files


@functools.cache
def _listen_for_opens() -> None:
    others = tuple(f"{folder}/" for folder in (sys.prefix, sys.base_prefix, "/proc", "/sys", "/dev", "/etc"))

    def hear(event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and hasattr(_reading, "files") and not isinstance(details[0], int):
            path, is_read = os.path.abspath(os.fsdecode(details[0])), details[2] & os.O_ACCMODE == os.O_RDONLY
            if is_read and not path.startswith(others) and not path.endswith(".pyc") and os.path.isfile(path):
                _reading.files.add(path)

    sys.addaudithook(hear)
