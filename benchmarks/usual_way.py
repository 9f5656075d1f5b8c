"""Detection with OpenCV and NumPy, as each family's own code does it, and tuned: the benchmarks' peer, and the tests'
reference. An engine is a function from the input array to the output arrays, in the family's usual order."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

Size = tuple[int, int]
Outputs = Sequence[np.ndarray]


class Found(NamedTuple):
    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    keypoints: np.ndarray


def suppress(boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, overlap: float) -> list[int]:
    """The survivors' positions, best first, and the earlier first among equals."""
    left, top, right, bottom = boxes.T
    areas = (right - left) * (bottom - top)
    order, kept = np.argsort(-scores, kind="stable"), []
    while order.size:
        best, order = order[0], order[1:]
        kept.append(best)
        width = np.maximum(0, np.minimum(right[best], right[order]) - np.maximum(left[best], left[order]))
        height = np.maximum(0, np.minimum(bottom[best], bottom[order]) - np.maximum(top[best], top[order]))
        shared = width * height
        with np.errstate(invalid="ignore"):
            covered = shared / (areas[best] + areas[order] - shared) > np.float32(overlap)
        order = order[~covered | (labels[order] != labels[best])]
    return kept


def suppress_with_opencv(boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, overlap: float) -> Sequence[int]:
    return cv2.dnn.NMSBoxesBatched(np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]), scores, labels, 0, overlap)


@functools.cache
def cells(size: Size, strides: tuple[int, ...], repeats: int = 1) -> np.ndarray:
    """Each anchor's column, row and stride."""
    levels = []
    for stride in strides:
        rows, columns = np.mgrid[: -(-size[1] // stride), : -(-size[0] // stride)]
        levels.append(np.stack([columns, rows, np.full_like(rows, stride)], -1).reshape(-1, 3))
    return np.concatenate(levels).repeat(repeats, 0).astype(np.float32)


def corners(centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.hstack([centres - sizes / 2, centres + sizes / 2])


def picked(levels: Outputs, rows: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([table.reshape(-1, table.shape[-1])[some] for table, some in zip(levels, rows, strict=True)])


def no_keypoints(count: int) -> np.ndarray:
    return np.zeros((count, 0, 2), np.float32)


def read_scrfd(outputs: Outputs, size: Size, least: float) -> Found:
    n = 5 if len(outputs) % 5 == 0 else 3
    rows = [np.flatnonzero(scores >= least) for scores in outputs[:n]]
    cell = picked([cells(size, (8 << i,), 2 if n == 3 else 1) for i in range(n)], rows)
    origin, stride, sides = cell[:, :2], cell[:, 2:], picked(outputs[n : 2 * n], rows)
    keypoints = no_keypoints(len(cell))
    if len(outputs) == 3 * n:
        keypoints = (picked(outputs[2 * n :], rows).reshape(-1, 5, 2) + origin[:, None]) * stride[:, None]
    boxes = np.hstack([origin - sides[:, :2], origin + sides[:, 2:]]) * stride
    return Found(boxes, picked(outputs[:n], rows)[:, 0], np.zeros(len(cell), np.int32), keypoints)


def read_yunet(outputs: Outputs, size: Size, least: float) -> Found:
    products = [outputs[i] * outputs[3 + i] for i in range(3)]
    rows = [np.flatnonzero(product >= least**2) for product in products]
    cell = picked([cells(size, (8 << i,)) for i in range(3)], rows)
    origin, stride, box = cell[:, :2], cell[:, 2:], picked(outputs[6:9], rows)
    keypoints = (picked(outputs[9:], rows).reshape(-1, 5, 2) + origin[:, None]) * stride[:, None]
    boxes = corners(origin + box[:, :2], np.exp(box[:, 2:])) * stride
    return Found(boxes, np.sqrt(picked(products, rows)[:, 0]), np.zeros(len(cell), np.int32), keypoints)


def read_ultra_light(outputs: Outputs, size: Size, least: float) -> Found:
    rows = np.flatnonzero(outputs[0][0, :, 1] >= least)
    boxes = outputs[1][0, rows] * np.float32(2 * size)
    return Found(boxes, outputs[0][0, rows, 1], np.zeros(len(rows), np.int32), no_keypoints(len(rows)))


def read_yolox(outputs: Outputs, size: Size, least: float) -> Found:
    rows = np.flatnonzero(outputs[0][0, :, 4] >= least)
    rows = rows[outputs[0][0, rows, 4] * outputs[0][0, rows, 5:].max(1) >= least]
    table, cell = outputs[0][0, rows], cells(size, (8, 16, 32))[rows]
    boxes = corners(cell[:, :2] + table[:, :2], np.exp(table[:, 2:4])) * cell[:, 2:]
    return Found(boxes, table[:, 4] * table[:, 5:].max(1), table[:, 5:].argmax(1), no_keypoints(len(rows)))


def read_ultralytics(outputs: Outputs, _size: Size, least: float) -> Found:
    table = outputs[0][0].T[outputs[0][0, 4:].max(0) >= least]
    boxes = corners(table[:, :2], table[:, 2:4])
    return Found(boxes, table[:, 4:].max(1), table[:, 4:].argmax(1), no_keypoints(len(table)))


def read_ultralytics_nms(outputs: Outputs, _size: Size, least: float) -> Found:
    table = outputs[0][0][outputs[0][0, :, 4] >= least]
    return Found(table[:, :4], table[:, 4], table[:, 5].astype(np.int32), no_keypoints(len(table)))


class Family(NamedTuple):
    read: Callable[[Outputs, Size, float], Found]
    score: float
    overlap: float
    fit: str = "corner"
    pad: int = 0
    mean: float = 0
    std: float = 1
    rgb: bool = True
    most: int | None = None


FAMILIES = {
    "scrfd": Family(read_scrfd, 0.5, 0.4, mean=127.5, std=128),
    "ultra-light": Family(read_ultra_light, 0.7, 0.3, "stretch", mean=127, std=128),
    "yunet": Family(read_yunet, 0.7, 0.3, rgb=False),
    "yolox": Family(read_yolox, 0.5, 0.45, pad=114, rgb=False),
    "ultralytics": Family(read_ultralytics, 0.25, 0.7, "centre", 114, std=255, most=300),
    "ultralytics-nms": Family(read_ultralytics_nms, 0.25, 1, "centre", 114, std=255),
}


class Pipeline:
    """One thread at a time, as it keeps its input array, which may be the engine's own pinned one.

    With `halve`, JPEGs are decoded at half size: quicker for large ones, though the model then sees other pixels.
    """

    def __init__(
        self,
        family: str | Family,
        engine: Callable[[np.ndarray], Outputs],
        size: Size,
        *,
        blob: np.ndarray | None = None,
        halve: bool = False,
        suppression: Callable[..., Sequence[int]] = suppress_with_opencv,
    ) -> None:
        self.family = FAMILIES[family] if isinstance(family, str) else family
        self.engine, self.size, self.halve, self.suppression = engine, size, halve, suppression
        self.blob = np.empty((1, 3, size[1], size[0]), np.float32) if blob is None else blob
        self.numbers = (np.arange(256, dtype=np.float32) - self.family.mean) / self.family.std
        self.painted = (0, 0)

    def __call__(self, picture: bytes | np.ndarray) -> Found:
        """Takes a file's bytes, or BGR pixels."""
        enlargement = 1
        if isinstance(picture, bytes):
            mode, enlargement = (cv2.IMREAD_REDUCED_COLOR_2, 2) if self.halve else (cv2.IMREAD_COLOR, 1)
            picture = cv2.imdecode(np.frombuffer(picture, np.uint8), mode)
        offset, painted = self.prepare(picture)
        found = self.family.read(self.engine(self.blob), self.size, self.family.score)
        kept = np.array(self.suppression(*found[:3], self.family.overlap), int)[: self.family.most]
        extent = np.float32(picture.shape[1::-1]) * enlargement
        scale = extent / painted
        boxes = np.clip((found.boxes[kept].reshape(-1, 2, 2) - offset) * scale, 0, extent).reshape(-1, 4)
        return Found(boxes, found.scores[kept], found.labels[kept], (found.keypoints[kept] - offset) * scale)

    def prepare(self, pixels: np.ndarray) -> tuple[Size, Size]:
        (width, height), fit = self.size, self.family.fit
        ratio = min(width / pixels.shape[1], height / pixels.shape[0])
        sides = [
            max(1, round(side * ratio) if fit == "centre" else int(side * ratio + 1e-9)) for side in pixels.shape[1::-1]
        ]
        across, down = self.size if fit == "stretch" else sides
        left, top = ((width - across) // 2, (height - down) // 2) if fit == "centre" else (0, 0)
        if self.painted != (across, down):
            self.painted = across, down
            self.blob[:] = self.numbers[self.family.pad]
        planes = cv2.split(cv2.resize(pixels, (across, down)))
        for plane, target in zip(planes[::-1] if self.family.rgb else planes, self.blob[0], strict=True):
            cv2.LUT(plane, self.numbers, dst=target[top : top + down, left : left + across])
        return (left, top), (across, down)
