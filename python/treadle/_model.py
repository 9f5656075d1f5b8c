"""Loaded models, and sequences of steps through them."""

import collections.abc
import json
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from treadle import _native
from treadle._arrays import numpy_type
from treadle._errors import Closed, InvalidInput
from treadle._futures import Future
from treadle._options import as_shape
from treadle._outputs import Outputs, TensorSpec

_Self = TypeVar("_Self", bound="_Callable")


class _Callable:
    def __init__(self, native: _native.Model | _native.Sequence) -> None:
        self._target = native
        self.inputs = _specs(native.inputs())
        self.outputs = _specs(native.outputs())
        self._positions = {spec.name: position for position, spec in enumerate(self.outputs)}

    def __call__(
        self, /, *inputs: Any, priority: int = 0, timeout: float | None = None, wait: bool = True, **named: Any
    ) -> Outputs:
        """Runs one request, given as arrays in order, as keywords or as one mapping from names, and waits for it.

        A higher `priority` runs sooner. Past `timeout` seconds the call raises `DeadlineExceeded`. With a full queue
        it waits for room, or raises `Overloaded` if `wait` is false.
        """
        if named:
            inputs = _as_mapping(inputs, named)
        try:
            return Outputs(self._positions, self._target.call(inputs, priority, timeout, wait))
        except TypeError:
            _check_call_options(priority, timeout, wait)
            raise

    def submit(
        self, /, *inputs: Any, priority: int = 0, timeout: float | None = None, wait: bool = True, **named: Any
    ) -> Future:
        """Queues one request, whose arrays are then free to reuse.

        Bad input, a full queue and a closed model raise here; later errors go to the future.
        """
        if named:
            inputs = _as_mapping(inputs, named)
        try:
            return Future(self._target.submit(inputs, priority, timeout, wait), self._positions)
        except TypeError:
            _check_call_options(priority, timeout, wait)
            raise

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError("a loaded model cannot be pickled or copied: threads share it, and each process loads its own")


def _as_mapping(inputs: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
    if inputs:
        raise TypeError(f"{next(iter(named))!r} is no option of a call, and inputs go all in order or all by name")
    return (named,)


def _check_call_options(priority: object, timeout: object, wait: object) -> None:
    if not isinstance(priority, numbers.Integral) or abs(int(priority)) >= 2**31:
        raise InvalidInput(f"priority is {priority!r}, and must be a small whole number") from None
    if timeout is not None and not isinstance(timeout, numbers.Real):
        raise InvalidInput(f"timeout is {timeout!r}, and must be a number of seconds") from None
    if not isinstance(wait, bool):
        raise InvalidInput(f"wait is {wait!r}, and must be True or False") from None


def _specs(described: list[tuple[str, str, list[int]]]) -> tuple[TensorSpec, ...]:
    return tuple(TensorSpec(name, numpy_type(dtype), tuple(shape)) for name, dtype, shape in described)


class Sequence(_Callable):
    """One stream of steps through a recurrent model, made by `Model.sequence`. Safe from any thread.

    Steps take the model's other inputs, return its other outputs, and run in the order given. A step that fails
    leaves the state as it was.
    """

    _target: _native.Sequence

    def reset(self) -> None:
        """Has the next step start from zeros again."""
        self._target.reset()

    def close(self) -> None:
        """Refuses further steps, and frees the state once those given have run. Optional."""
        self._target = _Ended()  # type: ignore[assignment]

    def __repr__(self) -> str:
        takes, gives = (", ".join(repr(spec.name) for spec in specs) for specs in (self.inputs, self.outputs))
        return f"Sequence({takes} -> {gives}{', closed' if isinstance(self._target, _Ended) else ''})"


class _Ended:
    def __getattr__(self, _: str) -> Any:
        raise Closed("the sequence is closed")


class Model(_Callable):
    """A loaded model, made by `load`, `from_torch` or `from_function`. Safe from any thread, callbacks included."""

    _target: _native.Model

    def map(self, requests: Iterable[Any], *, priority: int = 0, timeout: float | None = None) -> Iterator[Outputs]:
        """Runs each of `requests` (an array, a tuple of arrays, or a mapping) and yields the results in order.

        It reads only as far ahead as keeps the model busy, and an item's memory is free to reuse once the next is
        asked for. An error comes in its turn, after the results before it.
        """
        _check_call_options(priority, timeout, True)
        mapping = self._target.map(priority, timeout)
        items = iter(requests)
        failure = None
        while True:
            try:
                item = next(items)
                due = mapping.push(item if isinstance(item, tuple) else (item,))
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
            while due:
                yield Outputs(self._positions, mapping.pop())
                due = mapping.is_due()
        while not mapping.is_empty():
            yield Outputs(self._positions, mapping.pop())
        if failure is not None:
            raise failure

    def sequence(self, state: Mapping[str, str]) -> Sequence:
        """Starts a sequence. `state` maps each state input to the output that feeds it; the state starts as zeros."""
        if not isinstance(state, Mapping) or not all(isinstance(name, str) for pair in state.items() for name in pair):
            raise InvalidInput(f"state is {state!r}, and must map each state input to the output that feeds it")
        return Sequence(self._target.sequence(dict(state)))

    def warm_up(self, *shapes: Any) -> None:
        """Prepares and captures for each of `shapes`, while the model keeps serving.

        Each is one request's: a shape, or for several inputs a list of shapes or a mapping from names.
        """
        requests = [self._shapes_in_order(request) for request in shapes]
        # Largest first, as a lane's arena is sized by the first shape that it prepares.
        for request in sorted(requests, key=lambda request: sum(map(math.prod, request)), reverse=True):
            self._target.warm_up(request)

    def _shapes_in_order(self, request: Any) -> list[list[int]]:
        if isinstance(request, Mapping):
            names = [spec.name for spec in self.inputs]
            if unknown := request.keys() - names:
                raise InvalidInput(f"there is no input {unknown.pop()!r}; the model has {', '.join(map(repr, names))}")
            return [as_shape(request.get(spec.name, spec.shape)) for spec in self.inputs]
        several = isinstance(request, collections.abc.Sequence) and any(isinstance(part, Iterable) for part in request)
        return [as_shape(shape) for shape in (request if several else [request])]

    @property
    def metadata(self) -> dict[str, Any]:
        """What the file says of itself: ONNX's properties, or the JSON that Ultralytics puts before a plan."""
        return dict(json.loads(self._target.metadata()))

    @property
    def healthy(self) -> bool:
        """False once the model is closed or its card is lost, and while its worker is being replaced."""
        return self._target.healthy()

    def stats(self) -> dict[str, float]:
        """Totals since the load: requests, batches, graph hits, queue and run times, and memory."""
        return self._target.stats()

    def close(self) -> None:
        """Refuses new requests, finishes those accepted, and frees the model's memory. Optional."""
        self._target.close()

    def __exit__(self, *raised: object) -> None:
        if isinstance(raised[1], KeyboardInterrupt):
            self._target.drop_queued()
        self.close()

    def __repr__(self) -> str:
        """What was decided and why: back end, batching, lanes, graphs."""
        return self._target.describe().decode(errors="replace")
