"""Pictures and the picture steps' options, checked and put in the form that C++ reads."""

import io
import numbers
import os
import sys
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from treadle import _native
from treadle._errors import InvalidInput

Size = int | Sequence[int]

# In the order of C++'s.
FITS = ("stretch", "letterbox", "letterbox_corner", "short_side", "centre_crop")
CHANNELS = ("rgb", "bgr", "grey")


class Format(TypedDict, total=False):
    """How a model wants its pixels. docs/pictures.md describes each."""

    mean: float | Sequence[float]
    std: float | Sequence[float]
    channels: str
    channels_last: bool
    dtype: Any


def as_picture(value: Any, bgr: bool = False) -> Any:
    """An array of pixels, or of a file's bytes. With `bgr`, the pixels will be read as BGR."""
    if isinstance(value, (np.ndarray, _native.CardArray)):
        return value
    if isinstance(value, bytes | bytearray):
        return np.frombuffer(value, np.uint8)
    if isinstance(value, str | os.PathLike):
        path = os.path.expanduser(os.fsdecode(value))
        if "\0" in path:
            raise InvalidInput(f"{path[:80]!r} is not a path; give a file's content as bytes")
        return _native.read_picture(path)
    pillow = sys.modules.get("PIL.Image")
    if pillow and isinstance(value, pillow.Image):
        return _from_pillow(value)[..., ::-1] if bgr else _from_pillow(value)
    if hasattr(value, "__dlpack__") or hasattr(value, "__array__") or isinstance(value, memoryview):
        return value
    if hasattr(value, "read") and isinstance(content := value.read(), bytes):
        if not content:
            raise InvalidInput("the open file is empty, or has been read already; seek(0), or keep its bytes")
        return np.frombuffer(content, np.uint8)
    hint = "; give several to `map`" if isinstance(value, list | tuple) else ""
    raise InvalidInput(f"a picture is a path, a file's bytes or an array, and this is {type(value).__name__}{hint}")


def is_one_picture(value: Any) -> bool:
    """Whether iterating would give its letters, lines or rows, and not pictures. A row would pass for a grey one."""
    shape: Sequence[int] = getattr(value, "shape", ())
    is_file = isinstance(value, str | bytes | bytearray | os.PathLike | io.RawIOBase | io.BufferedIOBase)
    return is_file or len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)


def _from_pillow(image: Any) -> np.ndarray:
    from PIL import ImageOps

    if image.mode in ("I", "F"):  # They have no set range, and Pillow would clip them.
        raise InvalidInput(f"the Pillow image's mode is {image.mode!r}; scale it to levels from 0 to 255, as mode 'L'")
    try:
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I;16"):  # Pillow's own conversion would clip these, and not scale them.
            return np.dstack(3 * [(np.asarray(upright) >> 8).astype(np.uint8)])
        return np.asarray(upright.convert("RGB"))
    except OSError as error:
        raise InvalidInput(f"Pillow cannot decode the picture: {error}") from None


def as_count(name: str, value: Any, most: int = 2**31 - 1, least: int = 1) -> int:
    if not isinstance(value, (int, numbers.Integral)) or not least <= int(value) <= most:
        raise InvalidInput(f"{name} is {value!r}, and must be a whole number from {least} to {most}")
    return int(value)


def as_size(size: Any) -> tuple[int, int]:
    sides = tuple(size) if isinstance(size, tuple | list | np.ndarray) else (size, size)
    if len(sides) != 2:
        raise InvalidInput(f"size is {size!r}, and must be (width, height) or one number")
    return as_count("a side of size", sides[0], 65536), as_count("a side of size", sides[1], 65536)


def as_resizing(size: Size, fit: str, pad: int, antialias: bool) -> tuple[tuple[int, int], int, int, bool]:
    return as_size(size), _position("fit", fit, FITS), as_count("pad", pad, 255, 0), bool(antialias)


def as_format(given: Format) -> tuple[Any, ...]:
    if unknown := given.keys() - Format.__annotations__:
        raise TypeError(f"there is no option {unknown.pop()!r}; a format has {', '.join(Format.__annotations__)}")
    dtype = given.get("dtype", "float32")
    try:
        dtype = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    except TypeError:
        raise InvalidInput(f"dtype is {dtype!r}, and must be float32, float16 or uint8") from None
    return (
        _per_channel("mean", given.get("mean", 0)),
        _per_channel("std", given.get("std", 1)),
        _position("channels", given.get("channels", "rgb"), CHANNELS),
        bool(given.get("channels_last", False)),
        dtype,
    )


def as_rows(name: str, values: Any, *row: int) -> np.ndarray:
    """`values` as float32 [n, *row]. One row alone will do, and so will an empty list."""
    try:
        array = np.ascontiguousarray(values.cpu() if hasattr(values, "cpu") else values, np.float32)
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"{name} must be numbers on the host: {error}") from None
    if row not in (array.shape, array.shape[1:]) and array.shape != (0,):
        raise InvalidInput(f"{name} is {list(array.shape)}, and must be [n, {', '.join(map(str, row))}]")
    return array.reshape(-1, *row)


def _position(name: str, value: str, choices: tuple[str, ...]) -> int:
    if value not in choices:
        raise InvalidInput(f"{name} is {value!r}, and may be {', '.join(map(repr, choices))}")
    return choices.index(value)


def _per_channel(name: str, value: Any) -> tuple[float, ...]:
    try:
        values = tuple(map(float, value)) if isinstance(value, tuple | list | np.ndarray) else 3 * (float(value),)
    except (TypeError, ValueError):
        values = ()
    if len(values) not in (1, 3):
        raise InvalidInput(f"{name} is {value!r}, and must be one number or three")
    return values * (3 // len(values))
