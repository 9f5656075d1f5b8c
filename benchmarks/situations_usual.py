"""The examples written the usual way: OpenCV and NumPy around one TensorRT context a model, made safe with a lock.

Only the engine's call is under the lock. `python situations_usual.py VOCABULARY` serves speech.
"""

import itertools
import json
import pathlib
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import by_hand
import cv2
import engines
import numpy as np
import usual_way
from situations import face_app_around, plan, silero_file


def engine(name: str, *largest: tuple[int, ...]) -> Callable[..., list[np.ndarray]]:
    example = tuple(np.zeros(shape, np.float32) for shape in largest)
    return by_hand.locked(by_hand.Worker(engines.TensorRT(plan(name)).context(), example))


class Detector(threading.local):
    """Each thread prepares pictures in an array of its own."""

    def __init__(self, family: str, run: Callable[..., Any], size: tuple[int, int]) -> None:
        self.find = usual_way.Pipeline(family, run, size)


def face_app() -> Any:
    import faces

    main = Detector("scrfd", engine("scrfd", (1, 3, 640, 640)), (640, 640))
    spare = Detector("ultra-light", engine("ultraface", (1, 3, 240, 320)), (320, 240))
    judges = {size: engine(name, (64, size, size, 3)) for name, size in faces.JUDGES.items()}

    def find(file: bytes) -> list[dict[str, Any]]:
        picture = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR)
        found = main.find(picture)
        boxes = faces.merge(found.boxes.tolist(), spare.find(picture).boxes.tolist())
        parts = [picture[int(top) : int(bottom), int(left) : int(right)] for left, top, right, bottom in boxes]
        verdicts = []
        for size, judge in judges.items():
            crops = cv2.dnn.blobFromImages(parts, 1 / 128, (size, size), (127.5,) * 3, swapRB=True)
            verdicts.append(judge(crops.transpose(0, 3, 2, 1))[-1])
        return faces.describe(boxes, verdicts, found.keypoints)

    cv2.setNumThreads(1)  # The server's threads use the cores better.
    return face_app_around(find)


def video() -> Callable[[Iterable[np.ndarray], cv2.VideoWriter], None]:
    width, height = 341, 256
    detector = usual_way.Pipeline("yolox", engine("yolox", (1, 3, 416, 416)), (416, 416))
    slowfast = engine("slowfast", (1, 3, 8, height, width), (1, 3, 32, height, width), (32, 5))

    def usual(frames: Iterable[np.ndarray], out: cv2.VideoWriter) -> None:
        seen = ((frame, found.boxes[found.labels == 0]) for frame in frames for found in [detector(frame)])
        while clip := list(itertools.islice(seen, 32)):
            middle, boxes = clip[len(clip) // 2]
            chosen = [clip[i][0] for i in np.linspace(0, len(clip) - 1, 32).astype(int)]
            fast = cv2.dnn.blobFromImages(chosen, 1 / (0.225 * 255), (width, height), (0.45 * 255,) * 3, swapRB=True)
            fast = fast.transpose(1, 0, 2, 3)[None]
            rows = np.zeros((32, 5), np.float32)
            rows[: len(boxes), 1:] = boxes * height / middle.shape[0]
            doing = slowfast(fast[:, :, np.linspace(0, 31, 8).astype(int)], fast, rows)[0][: len(boxes)].argmax(1)
            for frame, people in clip:
                for (left, top, right, bottom), action in zip(people.astype(int).tolist(), doing, strict=False):
                    cv2.rectangle(frame, (left, top), (right, bottom), (0, 255, 0), 2)
                    cv2.putText(frame, f"action {action}", (left, top), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0, 255, 0))
                out.write(frame)
            print(json.dumps({"people": doing.tolist()}))

    return usual


def serve_speech(vocabulary: pathlib.Path) -> None:
    import onnxruntime
    import server
    from transcriber import LENGTHS, OVERLAP, Transcriber

    class Usual(Transcriber):
        def load(self, silero: pathlib.Path, encoder: pathlib.Path) -> None:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = options.inter_op_num_threads = 1  # As Silero's own wrapper has it.
            self.silero = onnxruntime.InferenceSession(silero, options, providers=["CPUExecutionProvider"])
            self.encoder = engine(encoder.stem, (1, LENGTHS[-1]))
            for length in LENGTHS:
                self.encoder(np.zeros((1, length), np.float32))

        def score(self, groups: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, float]]:
            h = c = np.zeros((1, 1, 128), np.float32)
            for group in groups:
                scores, h, c = self.silero.run(None, {"input": np.ascontiguousarray(group), "h": h, "c": c})
                yield from zip(group[:, OVERLAP:], scores.tolist(), strict=True)

    server.serve(Usual(silero_file(), plan("speech"), vocabulary), "localhost:0")


if __name__ == "__main__":
    serve_speech(pathlib.Path(sys.argv[1]))
