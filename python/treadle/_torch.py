"""PyTorch as a back end. C++ captures what a lane puts on its stream, and replays that without Python."""

import contextlib
import copy
import inspect
import itertools
import re
import threading
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from treadle import _native
from treadle._arrays import make_torch
from treadle._errors import InvalidInput, ModelError, OutOfMemory
from treadle._options import Resolved, as_arguments

# PyTorch aborts if a memory pool is freed while any thread is allocating into one.
_pools_lock = threading.RLock()


def load(module: Callable[..., Any], example: Any, options: Resolved) -> _native.Model:
    name = getattr(module, "__name__", type(module).__name__)
    keywords = list(example) if isinstance(example, Mapping) else None
    given = example.values() if isinstance(example, Mapping) else as_arguments(example)
    try:
        tensors = [torch.as_tensor(tensor).detach() for tensor in given]
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidInput(f"{name}: the example must hold only tensors ({error})") from None

    if options.devices == ["auto"]:
        home = next((t.device for t in itertools.chain(_weights(module), tensors) if t.is_cuda), torch.device("cpu"))
        options.devices = [str(home)]
        if home.type == "cpu" and _native.has_nvidia_card():
            options.warnings.append(f"{name} runs on the CPU although there is a GPU, as that is where it was given")
    if not options.devices or not re.fullmatch(r"cpu|cuda(:\d+)?", options.devices[0]):
        raise InvalidInput(f"{name}: the device {options.devices} is not 'auto', 'cpu', 'cuda' or 'cuda:N'")
    served = Served(module, keywords)
    try:
        first = served.on(torch.device(options.devices[0]))
        with _refusing_training_mode():
            results = first.run([tensor.to(first.device, copy=True) for tensor in tensors])
    except Exception as error:
        raise ModelError(f"{name} failed on its example: {type(error).__name__}: {error}") from error

    names = keywords or _parameter_names(module, len(tensors))
    rows = next((len(tensor) for tensor in tensors if tensor.ndim), None)
    inputs = [_input_spec(name, tensor, rows, options) for name, tensor in zip(names, tensors, strict=True)]
    lengths_vary = any(-1 in shape[1:] for _, _, shape in inputs)
    outputs = [_spec(name, tensor, rows, lengths_vary) for name, tensor in results.items()]
    options.example = tuple(tensor.cpu() for tensor in tensors)
    backend = f"PyTorch {torch.__version__}"
    if first.device.type == "cuda":
        return _native.from_torch(name, served, inputs, outputs, backend, options)
    return _native.from_function(
        name, lambda *batch: first.run(batch).values(), make_torch, inputs, outputs, backend, options
    )


@contextlib.contextmanager
def _refusing_training_mode() -> Iterator[None]:
    """A module that a function refers to cannot be copied for it. Training, it would give dropout and learn from us."""
    loader = threading.get_ident()

    def check(module: torch.nn.Module, _inputs: object) -> None:
        if module.training and threading.get_ident() == loader:
            raise ModelError(f"it calls a {type(module).__name__} in training mode; call that module's eval() first")

    with torch.nn.modules.module.register_module_forward_pre_hook(check):
        yield


class Served:
    """A user's module, before it has a device. One thread."""

    def __init__(self, module: Callable[..., Any], keywords: list[str] | None) -> None:
        self._module = module
        self._keywords = keywords
        self._placed: dict[torch.device, Placed] = {}

    def on(self, device: torch.device) -> "Placed":
        if device.type == "cuda":
            device = torch.device("cuda", device.index or 0)
        if device not in self._placed:
            self._placed[device] = Placed(_for_inference(self._module, device), self._keywords, device)
        return self._placed[device]

    def on_card(self, ordinal: int) -> "Placed":
        placed = self.on(torch.device("cuda", ordinal))
        # Our streams are not ordered after the one that loaded the weights.
        torch.cuda.current_stream(placed.device).synchronize()
        return placed


class Placed:
    """A module on one device. Safe from any thread: modules often keep state while they run, so calls take turns."""

    def __init__(self, module: Callable[..., Any], keywords: list[str] | None, device: torch.device) -> None:
        self.device = device
        self._module = module
        self._keywords = keywords
        self._turn = threading.Lock() if device.type == "cuda" else contextlib.nullcontext()
        self._names: list[str] = []

    def run(self, tensors: Any) -> dict[str, torch.Tensor]:
        # A request may run on its caller's thread, whose autocast is no business of the model's.
        with self._turn, torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            if self._keywords is None:
                results = self._module(*tensors)
            else:
                results = self._module(**dict(zip(self._keywords, tensors, strict=True)))
            named = {name: tensor.to(self.device).resolve_neg().contiguous() for name, tensor in _flatten(results)}
        self._names = self._names or list(named)
        if named.keys() != set(self._names):
            raise ModelError(f"the module returned {', '.join(named)}, and for its example {', '.join(self._names)}")
        return {name: named[name] for name in self._names}

    def tensors_held(self) -> dict[int, torch.Tensor]:
        """By address: its weights, and what it has cached in its attributes, such as a grid for the last shape."""
        owner = getattr(self._module, "__self__", self._module)
        modules = owner.modules() if isinstance(owner, torch.nn.Module) else ()
        held = itertools.chain(_weights(owner), _tensors_in([vars(module) for module in modules], depth=4))
        return {tensor.data_ptr(): tensor.detach() for tensor in held if tensor.layout == torch.strided}

    def weight_bytes(self) -> int:
        return sum(weight.nbytes for weight in _weights(self._module))

    def make_lane(self) -> "Lane":
        return Lane(self)

    def settle(self) -> None:
        """Frees what the trial runs left in PyTorch's cache, under streams that will not ask for it again."""
        with _pools_lock:
            torch.cuda.empty_cache()


class Lane:
    """One lane's runs. Its graphs share a memory pool, and no other lane's do. One thread at a time."""

    maker = staticmethod(make_torch)

    def __init__(self, placed: Placed) -> None:
        self._placed = placed
        self._pool: Any = None
        self._results: list[torch.Tensor] = []
        self._read_by_graphs: dict[int, torch.Tensor] = {}

    def enqueue(self, inputs: list[torch.Tensor], stream: int, capturing: bool) -> tuple[list[torch.Tensor], int]:
        """Returns the outputs, which live until the next run, and the bytes by which the pool grew."""
        device = self._placed.device
        self._results = []
        try:
            with torch.cuda.stream(torch.cuda.ExternalStream(stream, device)):
                if not capturing:
                    self._results = list(self._placed.run(inputs).values())
                    return self._results, 0
                # A graph goes on reading these after the module has replaced them.
                self._read_by_graphs |= self._placed.tensors_held()
                with _pools_lock:
                    if self._pool is None:
                        self._pool = torch.cuda.MemPool()
                    before = torch.cuda.memory_reserved(device)
                    with torch.cuda.use_mem_pool(self._pool, device):
                        self._results = list(self._placed.run(inputs).values())
                    return self._results, max(0, torch.cuda.memory_reserved(device) - before)
        except torch.cuda.OutOfMemoryError as error:
            raise OutOfMemory(str(error), _bytes_asked_for(str(error))) from None

    def __del__(self) -> None:
        with _pools_lock:
            self._results, self._pool = [], None


def _weights(module: Callable[..., Any]) -> Iterator[torch.Tensor]:
    owner = getattr(module, "__self__", module)
    return itertools.chain(owner.parameters(), owner.buffers()) if isinstance(owner, torch.nn.Module) else iter(())


def _tensors_in(value: Any, depth: int) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif depth and isinstance(value, dict | list | tuple):
        for part in list(value.values() if isinstance(value, dict) else value):
            yield from _tensors_in(part, depth - 1)


def _for_inference(module: Any, device: torch.device) -> Any:
    """A copy in evaluation mode, so that neither we nor the user change the other's. It shares weights where it can."""
    if inspect.ismethod(module) and isinstance(module.__self__, torch.nn.Module):
        return types.MethodType(module.__func__, _for_inference(module.__self__, device))
    if not isinstance(module, torch.nn.Module):
        return module
    if any(weight.device != device for weight in _weights(module)):
        return copy.deepcopy(module).to(device).eval()
    try:
        return copy.deepcopy(module, {id(weight): weight for weight in _weights(module)}).eval()
    except (TypeError, RuntimeError) as error:
        if any(part.training for part in module.modules()):
            raise ModelError(f"it is in training mode and cannot be copied ({error}); call its eval() first") from None
        return module


def _flatten(results: Any, name: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(results, torch.Tensor):
        yield name or "output", results
    elif isinstance(results, Mapping) or hasattr(results, "_asdict"):
        for key, part in (results if isinstance(results, Mapping) else results._asdict()).items():
            yield from _flatten(part, f"{name}.{key}" if name else str(key))
    elif isinstance(results, tuple | list):
        for position, part in enumerate(results):
            yield from _flatten(part, f"{name}.{position}" if name else f"output{position}")
    elif results is not None:
        raise ModelError(f"the module returned a {type(results).__name__}, where only tensors can be served")


def _parameter_names(module: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = inspect.signature(getattr(module, "forward", module)).parameters.values()
        names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    except ValueError:  # Built-in functions and traced modules have no signature.
        names = []
    return [names[i] if i < len(names) else f"input{i}" for i in range(count)]


def _spec(name: str, tensor: torch.Tensor, rows: int | None, any_extent: bool = False) -> tuple[str, str, list[int]]:
    shape = [-1 if any_extent or (axis == 0 and extent == rows) else extent for axis, extent in enumerate(tensor.shape)]
    return name, str(tensor.dtype).removeprefix("torch."), shape


def _input_spec(name: str, tensor: torch.Tensor, rows: int | None, options: Resolved) -> tuple[str, str, list[int]]:
    _, dtype, shape = _spec(name, tensor, rows)
    if name in options.shapes:
        least, _, most = options.shapes[name]
        shape = [low if low == high else -1 for low, high in zip(least, most, strict=False)]
    return name, dtype, shape


def _bytes_asked_for(message: str) -> int:
    found = re.search(r"allocate ([\d.]+) (bytes|[KMG]iB)", message)
    return int(float(found[1]) * 1024 ** "bKMG".index(found[2][0])) if found else 0
