"""Detection models, with their families' steps before and after them."""

from __future__ import annotations

import collections.abc
import numbers
import pathlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle import _native, pictures
from treadle._errors import Closed, DeviceLost, Error, InvalidInput
from treadle._futures import Future
from treadle._loading import _find_onnxruntime
from treadle._model import Model, _check_call_options
from treadle._options import Options, Path, Resolved
from treadle._pictures import Size, as_count, as_picture, as_size, is_one_picture

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Detections:
    """What was found in one picture, best first, as NumPy arrays in that picture's pixels.

    `boxes` is [n, 4] (left, top, right, bottom), `scores` and `labels` are [n], and `keypoints` is [n, k, 2]. Index it
    as an array, with a mask, a slice or positions, to get fewer.
    """

    __slots__ = ("_classes", "boxes", "keypoints", "labels", "scores")

    def __init__(self, arrays: Iterable[Any], classes: Sequence[str]) -> None:
        self.boxes, self.scores, self.labels, self.keypoints = (
            array if isinstance(array, np.ndarray) else _native.to_host(array) for array in arrays
        )
        self._classes = classes

    @property
    def names(self) -> list[str]:
        """Each result's class."""
        return [self._classes[label] if label < len(self._classes) else str(label) for label in self.labels.tolist()]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: Any) -> Detections:
        rows = np.atleast_1d(np.arange(len(self))[which])
        arrays = self.boxes, self.scores, self.labels, self.keypoints
        return Detections((array[rows] for array in arrays), self._classes)

    def to_list(self) -> list[dict[str, Any]]:
        """Plain values, for JSON."""
        columns = self.boxes.tolist(), self.scores.tolist(), self.labels.tolist(), self.names, self.keypoints.tolist()
        keys = "box", "score", "label", "name", "keypoints"
        return [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]

    def draw(self, picture: Any, captions: Sequence[str] | None = None, *, bgr: bool = False) -> np.ndarray:
        """A copy of the picture with these on it, captioned with their names and scores unless `captions` is given."""
        if captions is None:
            captions = self._captions()
        return pictures.draw(picture, self.boxes, captions, labels=self.labels, keypoints=self.keypoints, bgr=bgr)

    def _captions(self) -> list[str]:
        return [f"{name} {score:.2f}" for name, score in zip(self.names, self.scores.tolist(), strict=True)]

    def __repr__(self) -> str:
        rest = f", and {len(self) - 8} more" if len(self) > 8 else ""
        return f"Detections({', '.join(self[:8]._captions())}{rest})"


class DetectionFuture(Future):
    """A model's future, whose result is `Detections`. Safe from any thread."""

    def __init__(self, pending: _native.Pending, classes: Sequence[str]) -> None:
        self._classes = classes
        super().__init__(pending, {})

    def _result_from(self, arrays: list[Any]) -> Any:
        return Detections(arrays, self._classes)

    if TYPE_CHECKING:

        def result(self, timeout: float | None = None) -> Detections: ...  # type: ignore[override]
        def __await__(self) -> Generator[Any, None, Detections]: ...  # type: ignore[override]


class Detector:
    """Finds things in pictures with a model of a known family. Safe from any thread, callbacks included.

    A picture is a path, a file's bytes, or uint8 pixels on the host or the card. `score`, `overlap`, `max_results`
    and `antialias` are the family's unless given. docs/pictures.md describes each option; the rest are those of `load`.
    """

    def __init__(
        self,
        path: Path,
        *,
        family: str | None = None,
        score: float | None = None,
        overlap: float | None = None,
        max_results: int | None = None,
        size: Size | None = None,
        names: Iterable[str] | None = None,
        bgr: bool = False,
        antialias: bool | None = None,
        max_pixels: int | None = None,
        **options: Unpack[Options],
    ) -> None:
        if isinstance(names, str) or not isinstance(names, Iterable | None):
            raise InvalidInput(f"names is {names!r}, and must list each class's name")
        if isinstance(names, collections.abc.Mapping):
            names = [names.get(label, label) for label in range(len(names))]
        settings = {
            "family": None if family is None else str(family).lower(),
            "score": _share("score", score),
            "overlap": _share("overlap", overlap),
            "max_results": None if max_results is None else as_count("max_results", max_results),
            "size": None if size is None else as_size(size),
            "names": None if names is None else list(map(str, names)),
            "bgr": bool(bgr),
            "antialias": None if antialias is None else bool(antialias),
            "max_pixels": None if max_pixels is None else as_count("max_pixels", max_pixels, 2**62),
        }
        resolved = Resolved(options)
        _find_onnxruntime()
        self.model = Model(_native.load_detector(pathlib.Path(path).expanduser(), resolved, settings))
        """The whole detector as a model of one input, "picture"."""
        metadata = self.model.metadata
        self.family: str = metadata["family"]
        self.names: tuple[str, ...] = tuple(metadata["names"])
        self.size: tuple[int, int] = tuple(metadata["size"])
        self.device: str = "cpu" if options.get("isolated") else metadata["device"]
        """Where to decode a picture that this and other models will look at."""
        self._bgr = bool(bgr)
        resolved.raise_warnings()

    def __call__(
        self, picture: Any, *, priority: int = 0, timeout: float | None = None, wait: bool = True
    ) -> Detections:
        """Finds what is in one picture, and waits for it. The options are those of a model's call."""
        outputs = self.model(as_picture(picture, self._bgr), priority=priority, timeout=timeout, wait=wait)
        return Detections(outputs, self.names)

    def submit(
        self, picture: Any, *, priority: int = 0, timeout: float | None = None, wait: bool = True
    ) -> DetectionFuture:
        """Queues one picture, which is then free to reuse. A bad header raises here, and later damage in the future."""
        _check_call_options(priority, timeout, wait)
        pending = self.model._target.submit((as_picture(picture, self._bgr),), priority, timeout, wait)
        return DetectionFuture(pending, self.names)

    def map(
        self, pictures: Iterable[Any], *, priority: int = 0, timeout: float | None = None, return_errors: bool = False
    ) -> Iterator[Any]:
        """Yields each picture's `Detections` in order, reading only as far ahead as keeps the detector busy.

        An error is raised in its turn. With `return_errors`, a picture that fails yields its error, and the rest go on.
        """
        if is_one_picture(pictures):
            raise InvalidInput("map takes several pictures, such as a list of paths; call the detector for one")
        _check_call_options(priority, timeout, True)
        mapping = self.model._target.map(priority, timeout)

        def is_returned(error: Exception) -> bool:
            return return_errors and isinstance(error, Error) and not isinstance(error, Closed | DeviceLost)

        def oldest() -> Detections | Exception:
            try:
                return Detections(mapping.pop(), self.names)
            except Error as error:
                if is_returned(error):
                    return error
                raise

        items = iter(pictures)
        while True:
            refusal = None
            try:
                mapping.push((as_picture(next(items), self._bgr),))
            except Exception as error:
                refusal = error
            while mapping.is_due() or (refusal is not None and not mapping.is_empty()):
                yield oldest()
            if isinstance(refusal, StopIteration):
                return
            if refusal is not None:
                if not is_returned(refusal):
                    raise refusal
                yield refusal

    @property
    def healthy(self) -> bool:
        """False once the detector is closed or its card is lost."""
        return self.model.healthy

    def stats(self) -> dict[str, float]:
        """A model's totals, in which a request is a picture."""
        return self.model.stats()

    def close(self) -> None:
        """Refuses new pictures, finishes those accepted, and frees the model's memory. Optional."""
        self.model.close()

    def __enter__(self) -> Detector:
        return self

    def __exit__(self, *raised: object) -> None:
        self.model.__exit__(*raised)

    def __repr__(self) -> str:
        """The family and thresholds, what decodes JPEGs, and what was decided for the model."""
        return repr(self.model)


def _share(name: str, value: Any) -> float | None:
    if value is not None and not (isinstance(value, numbers.Real) and 0 <= float(value) <= 1):
        raise InvalidInput(f"{name} is {value!r}, and may be 0 to 1")
    return None if value is None else float(value)
