"""What a model takes and gives."""

from collections.abc import Iterator, KeysView
from typing import Any, NamedTuple

import numpy as np


class TensorSpec(NamedTuple):
    """One input or output of a model. An extent of `shape` is -1 where it varies."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


class Outputs:
    """One request's results, which the caller owns.

    Index it by name or position. It iterates over the arrays, as a tuple does, and `dict(outputs)` names them.
    """

    __slots__ = ("_arrays", "_positions")

    def __init__(self, positions: dict[str, int], arrays: list[Any]) -> None:
        self._positions = positions
        self._arrays = arrays

    def __getitem__(self, key: str | int | slice) -> Any:
        if not isinstance(key, str):
            return self._arrays[key]
        if key not in self._positions:
            raise KeyError(f"there is no output {key!r}; the model has {', '.join(map(repr, self._positions))}")
        return self._arrays[self._positions[key]]

    def __len__(self) -> int:
        return len(self._arrays)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._arrays)

    def __contains__(self, name: object) -> bool:
        return name in self._positions

    def keys(self) -> KeysView[str]:
        return self._positions.keys()

    def values(self) -> list[Any]:
        return list(self._arrays)

    def items(self) -> list[tuple[str, Any]]:
        return [(name, self._arrays[position]) for name, position in self._positions.items()]

    def __repr__(self) -> str:
        return f"Outputs({', '.join(f'{name!r}: {array.dtype} {list(array.shape)}' for name, array in self.items())})"
