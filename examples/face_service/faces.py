"""Two detectors propose faces, and MTCNN's three nets vote on each."""

import itertools
import pathlib
from typing import Any

import numpy as np

import treadle
from treadle import pictures

JUDGES = {"mtcnn-pnet": 12, "mtcnn-rnet": 24, "mtcnn-onet": 48}
MOST_PIXELS = 64_000_000
Box = list[float]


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
        spare = self.spare.submit(picture)  # The detectors run at once, and so do the judges.
        found = self.main(picture)
        boxes = merge(found.boxes.tolist(), spare.result().boxes.tolist())
        if not boxes:
            return []
        verdicts = [
            # These nets were trained on transposed pictures.
            judge.submit(
                pictures.crop(picture, boxes, size, mean=127.5, std=128, channels_last=True).transpose(0, 2, 1, 3)
            )
            for size, judge in self.judges.items()
        ]
        return describe(boxes, [verdict.result()[-1] for verdict in verdicts], found.keypoints)


# These two work on lists, as NumPy takes longer to start on a few boxes than Python does to finish.
def merge(boxes: list[Box], others: list[Box]) -> list[Box]:
    """`boxes`, and then those of `others` whose centre is in none of them."""

    def is_known(x: float, y: float) -> bool:
        return any(left <= x <= right and top <= y <= bottom for left, top, right, bottom in boxes)

    return boxes + [box for box in others if not is_known((box[0] + box[2]) / 2, (box[1] + box[3]) / 2)]


def describe(boxes: list[Box], verdicts: list[np.ndarray], keypoints: np.ndarray) -> list[dict[str, Any]]:
    """A verdict has (not a face, a face) for each box. Only the main detector's faces have keypoints."""
    votes = zip(*(verdict.ravel().tolist()[1::2] for verdict in verdicts), strict=True)
    scores = [sum(own) / len(own) for own in votes]
    points = keypoints.astype(int).tolist() + [[]] * (len(boxes) - len(keypoints))
    return [
        {"box": list(map(int, box)), "score": round(score, 3), "keypoints": own}
        for box, score, own in zip(boxes, scores, points, strict=True)
        if score >= 0.5
    ]
