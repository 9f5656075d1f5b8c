"""Two detectors propose faces, and MTCNN's three nets vote on each."""

import itertools
import pathlib
from typing import Any

import numpy as np

import treadle
from treadle import pictures

JUDGES = {"mtcnn-pnet": 12, "mtcnn-rnet": 24, "mtcnn-onet": 48}
MOST_PIXELS = 64_000_000


def find(folder: pathlib.Path, *words: str) -> pathlib.Path:
    """The first model with one of `words` in its name; a plan before an ONNX file."""
    for word, suffix in itertools.product(words, (".engine", ".onnx")):
        for path in sorted(folder.glob(f"*{suffix}")):
            if word in path.name.lower() and not path.name.startswith("."):
                return path
    raise FileNotFoundError(f"{folder} has no model with {' or '.join(words)} in its name; set FACE_MODELS")


class Faces:
    """Five models. Safe from any thread, with no lock."""

    def __init__(self, folder: pathlib.Path, **options: Any) -> None:
        self.main = treadle.Detector(find(folder, "scrfd", "det_", "yunet"), **options)
        self.spare = treadle.Detector(find(folder, "ultraface", "rfb"), **options)
        self.judges = {
            size: treadle.load(
                find(folder, name.removeprefix("mtcnn-")),
                shapes={f"input_{number}": ((1, size, size, 3), (64, size, size, 3))},
                **options,
            )
            for number, (name, size) in enumerate(JUDGES.items(), start=1)
        }
        self.models = {"main": self.main, "spare": self.spare, **dict(zip(JUDGES, self.judges.values(), strict=True))}

    def __call__(self, file: bytes) -> list[dict[str, Any]]:
        picture = pictures.decode(file, self.main.device, max_pixels=MOST_PIXELS)  # Once, for all five.
        found = self.main(picture)
        boxes = merge(found.boxes, self.spare(picture).boxes)
        if len(boxes) == 0:
            return []
        votes = 0
        for size, judge in self.judges.items():
            crops = pictures.crop(picture, boxes, size, mean=127.5, std=128, channels_last=True)
            # These nets were trained on transposed pictures. Their last output is (not a face, a face).
            votes += judge(crops.transpose(0, 2, 1, 3))[-1].reshape(-1, 2)[:, 1]
        return describe(boxes, votes / len(self.judges), found.keypoints)


def merge(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """`boxes`, and then those of `others` whose centre is in none of them."""
    centres = (others[:, None, :2] + others[:, None, 2:]) / 2
    known = ((boxes[:, :2] <= centres) & (centres <= boxes[:, 2:])).all(axis=2).any(axis=1)
    return np.concatenate([boxes, others[~known]])


def describe(boxes: np.ndarray, scores: np.ndarray, keypoints: np.ndarray) -> list[dict[str, Any]]:
    """Only the main detector's faces have keypoints."""
    points = keypoints.astype(int).tolist() + [[]] * (len(boxes) - len(keypoints))
    return [
        {"box": box, "score": round(score, 3), "keypoints": own}
        for box, score, own in zip(boxes.astype(int).tolist(), scores.tolist(), points, strict=True)
        if score >= 0.5
    ]
