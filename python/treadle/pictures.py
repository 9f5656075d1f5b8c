"""The steps between a picture and a model. Each is safe from any thread, and runs without the GIL.

A picture is a path, a file's bytes, or uint8 pixels: [height, width] or [height, width, channels], and RGB unless
`bgr` is set. A step runs where the pixels are, and gives the same kind of array. A size is (width, height).
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from treadle import _native
from treadle._errors import InvalidInput
from treadle._options import Path, _device_name
from treadle._pictures import (
    Format,
    Size,
    as_count,
    as_format,
    as_picture,
    as_resizing,
    as_rows,
    as_size,
    is_one_picture,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Placement", "align", "clip", "crop", "decode", "draw", "encode", "normalise", "place", "resize", "save"]


class Placement(NamedTuple):
    """Where a resizing puts a picture: each point goes to `point * scale + offset`, in a result of `size`."""

    size: tuple[int, int]
    scale: tuple[float, float]
    offset: tuple[int, int]

    def to_result(self, points: Any) -> np.ndarray:
        """Moves boxes or points, whose last axis holds x and y in turn, from the picture to the result."""
        return self._moved(points, np.array(self.scale), np.array(self.offset))

    def to_picture(self, points: Any) -> np.ndarray:
        """The inverse of `to_result`."""
        return self._moved(points, 1 / np.array(self.scale), -np.array(self.offset) / self.scale)

    @staticmethod
    def _moved(points: Any, scale: np.ndarray, offset: np.ndarray) -> np.ndarray:
        array = np.asarray(points, np.float32)
        if array.ndim == 0 or array.shape[-1] % 2:
            raise InvalidInput(f"the points are {list(array.shape)}, and their last axis must hold x and y in turn")
        return np.asarray(array.reshape(-1, 2) * scale + offset, np.float32).reshape(array.shape)


def decode(picture: Any, device: Any = "cpu", *, bgr: bool = False, max_pixels: int | None = None) -> Any:
    """Upright RGB pixels, [height, width, 3]: a NumPy array on "cpu", or a `CardArray` on "cuda:N".

    It takes pixels too, and so also uploads and downloads them.
    """
    name = _device_name(device)
    card = re.fullmatch(r"cuda(?::(\d{1,4}))?", name)
    if not card and name != "cpu":
        raise InvalidInput(f"device is {device!r}, and may be 'cpu', 'cuda' or 'cuda:N'")
    limit = None if max_pixels is None else as_count("max_pixels", max_pixels, 2**62)
    return _native.decode(as_picture(picture, bgr), bool(bgr), int(card[1] or 0) if card else -1, limit)


def resize(picture: Any, size: Size, *, fit: str = "stretch", pad: int = 0, antialias: bool = False) -> Any:
    """Bilinear, to uint8 [height, width, 3], with the channels in the order given.

    `fit` is "stretch"; "letterbox" or "letterbox_corner", which pad with the grey level `pad`; "short_side", whose
    result covers `size`; or "centre_crop", which cuts that to `size`. It shrinks as OpenCV does, or with `antialias`
    as Pillow does.
    """
    return _native.resize(as_picture(picture), as_resizing(size, fit, pad, antialias))


def place(picture: Any, size: Size, *, fit: str = "stretch") -> Placement:
    """Where `resize` would put the picture. Of a file, it decodes only the header."""
    return Placement(*_native.place(as_picture(picture), as_resizing(size, fit, 0, False)))


def normalise(
    picture: Any,
    size: Size | None = None,
    *,
    fit: str = "stretch",
    pad: int = 0,
    antialias: bool = False,
    bgr: bool = False,
    **format: Unpack[Format],
) -> Any:
    """A batch of one, [1, 3, height, width], of (level - mean) / std; resized in the same pass if `size` is given."""
    resizing = None if size is None else as_resizing(size, fit, pad, antialias)
    return _native.normalise([as_picture(picture, bgr)], bool(bgr), resizing, as_format(format), False)


def clip(
    frames: Iterable[Any],
    size: Size | None = None,
    *,
    fit: str = "stretch",
    pad: int = 0,
    antialias: bool = False,
    bgr: bool = False,
    **format: Unpack[Format],
) -> Any:
    """As `normalise`, for a video's frames: [1, 3, frames, height, width]."""
    if is_one_picture(frames):
        raise InvalidInput("clip takes several pictures, such as a list of frames; it does not decode a video")
    resizing = None if size is None else as_resizing(size, fit, pad, antialias)
    return _native.normalise([as_picture(frame, bgr) for frame in frames], bool(bgr), resizing, as_format(format), True)


def crop(picture: Any, boxes: Any, size: Size, *, bgr: bool = False, **format: Unpack[Format]) -> Any:
    """A batch with a row for each box (left, top, right, bottom). Past the picture's edge is black."""
    rows = as_rows("boxes", boxes, 4)
    return _native.crop(as_picture(picture, bgr), bool(bgr), rows, as_size(size), as_format(format))


def align(picture: Any, keypoints: Any, size: Size = 112, *, bgr: bool = False, **format: Unpack[Format]) -> Any:
    """A batch with a row for each face's five keypoints, turned and scaled onto ArcFace's template."""
    rows = as_rows("keypoints", keypoints, 5, 2)
    return _native.align(as_picture(picture, bgr), bool(bgr), rows, as_size(size), as_format(format))


def draw(
    picture: Any,
    boxes: Any,
    captions: Sequence[str] | None = None,
    *,
    labels: Any = None,
    keypoints: Any = None,
    bgr: bool = False,
) -> np.ndarray:
    """A NumPy copy with the boxes on it, in a colour for each label. With `bgr`, the copy is BGR too."""
    rows = as_rows("boxes", boxes, 4).tolist()
    texts = len(rows) * [b""] if captions is None else [str(text).encode(errors="replace") for text in captions]
    colours = len(rows) * [0] if labels is None else [int(label) % 2**31 for label in labels]
    points = len(rows) * [[]] if keypoints is None else [np.ravel(one).tolist() for one in keypoints]
    if not len(rows) == len(texts) == len(colours) == len(points):
        raise InvalidInput(f"there are {len(rows)} boxes, and captions, labels and keypoints must have one for each")
    drawn = _native.draw(as_picture(picture, bgr), bool(bgr), list(zip(rows, texts, colours, points, strict=True)))
    result: np.ndarray = _native.decode(drawn, True, -1, None) if bgr else drawn
    return result


def encode(picture: Any, type: str = "jpeg", *, bgr: bool = False) -> bytes:
    """The bytes of a "jpeg" or "png" file."""
    return _native.encode(as_picture(picture, bgr), bool(bgr), type)


def save(picture: Any, path: Path, *, bgr: bool = False) -> None:
    """Writes a JPEG or a PNG, as the path's extension says."""
    _native.save(as_picture(picture, bgr), bool(bgr), os.path.expanduser(path))
