"""Finds the people in each frame of a video, and their actions in each clip of 32 frames.

Writes the video with both drawn on it, and prints a line of JSON for each clip.
"""

import argparse
import codecs
import collections
import concurrent.futures
import itertools
import json
import os
import pathlib
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any

import cv2
import numpy as np
import torch

import treadle
from treadle import pictures

FAST, SLOW, PEOPLE, SHORT_SIDE = 32, 8, 32, 256
MOST_DAMAGED = 250  # Frames in a row.
Clip = list[tuple[np.ndarray, treadle.Detections]]


class Actions:
    """SlowFast, fed from PyTorch. Safe from any thread."""

    def __init__(self, path: str, frame: np.ndarray, device: str) -> None:
        self.device = device
        self.model = treadle.load(path, device=device)
        if [len(spec.shape) for spec in self.model.inputs] != [5, 5, 2]:
            raise treadle.InvalidInput(f"{path} does not take SlowFast's slow frames, fast frames and boxes")
        height, width = self.model.inputs[0].shape[3:]
        self.size, self.fit = ((width, height), "stretch") if min(width, height) > 0 else (SHORT_SIDE, "short_side")
        self.placement = pictures.place(frame, self.size, fit=self.fit)
        width, height = self.placement.size
        self.model.warm_up([(1, 3, SLOW, height, width), (1, 3, FAST, height, width), (PEOPLE, 5)])

    def __call__(self, frames: list[np.ndarray], boxes: np.ndarray) -> np.ndarray:
        """Each box's scores. A short clip is slowed down to fill its 32 frames."""
        video = [torch.from_numpy(frame).to(self.device) for frame in frames]
        video = [video[i] for i in np.linspace(0, len(video) - 1, FAST).astype(int)]
        fast = pictures.clip(video, self.size, fit=self.fit, mean=0.45 * 255, std=0.225 * 255, bgr=True)
        slow = fast[:, :, torch.linspace(0, FAST - 1, SLOW).long()]
        rows = torch.zeros(-(-len(boxes) // PEOPLE) * PEOPLE, 5)
        rows[: len(boxes), 1:] = torch.from_numpy(self.placement.to_result(boxes))
        scores = [self.model(slow, fast, group)[0] for group in rows.split(PEOPLE)]
        return torch.cat(scores)[: len(boxes)].cpu().numpy()


class Video:
    """A file's or a stream's frames. One thread."""

    def __init__(self, address: str) -> None:
        self.address, self.source = address, cv2.VideoCapture(address)
        self.rate = self.source.get(cv2.CAP_PROP_FPS) or 25
        self.fault = ""
        """Why the frames ended early, once they have."""

    def __iter__(self) -> Iterator[np.ndarray]:
        """OpenCV reports a damaged frame just as it does the end, so only a run of failures is the end."""
        failures, seconds, last = 0, 0.0, time.monotonic()
        while failures <= MOST_DAMAGED:
            if (frame := self.source.read()[1]) is not None:
                if failures:
                    print(f"skipped {failures} damaged frames", file=sys.stderr)
                seconds = self.source.get(cv2.CAP_PROP_POS_MSEC) / 1000 + 1 / self.rate
                yield frame
                failures, last = 0, time.monotonic()
            elif time.monotonic() - last < 20:
                failures += 1
            else:  # A stream that has stalled fails too, but takes 30 s over it each time.
                self.fault = f"fell silent after {seconds:.1f} s"
                return
        promised = self.source.get(cv2.CAP_PROP_FRAME_COUNT)
        if seconds < promised / self.rate - 0.5 and self.count_stored_frames() < promised:
            self.fault = f"is cut off after {seconds:.1f} s of {promised / self.rate:.1f} s"

    def count_stored_frames(self) -> int:
        """A video that was trimmed without encoding it again holds frames that are never shown."""
        os.putenv("OPENCV_FFMPEG_CAPTURE_OPTIONS", "ignore_editlist;1")
        undecoded = cv2.VideoCapture(self.address, cv2.CAP_FFMPEG, [cv2.CAP_PROP_FORMAT, -1])
        os.unsetenv("OPENCV_FFMPEG_CAPTURE_OPTIONS")
        return sum(iter(undecoded.grab, False))


def until_stopped(frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Ctrl-C or a supervisor ends the frames and not the program, so that all those read are written."""
    stopped = threading.Event()

    def stop(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A second Ctrl-C waits for less.
        stopped.set()

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    return itertools.takewhile(lambda _: not stopped.is_set(), frames)


def read_names(path: pathlib.Path) -> list[str]:
    content = path.read_bytes()
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return [line.strip() for line in content.decode("utf-16" if is_wide else "utf-8-sig", "replace").splitlines()]


def clips(frames: Iterable[np.ndarray], detector: treadle.Detector) -> Iterator[Clip]:
    """`map` detects in several frames at once while the next are decoded."""
    kept, sent = itertools.tee(frames)
    seen = ((frame, found[found.labels == 0]) for found, frame in zip(detector.map(sent), kept, strict=True))
    while clip := list(itertools.islice(seen, FAST)):
        yield clip


def annotate(clip: Clip, actions: Actions, names: list[str]) -> tuple[list[np.ndarray], list[dict[str, Any]]]:
    """The drawn frames, and what each person in the middle one is doing."""
    boxes = clip[len(clip) // 2][1].boxes
    scores = actions([frame for frame, _ in clip], boxes) if len(boxes) else np.empty((0, 1))
    doing = [names[best] if best < len(names) else f"action {best}" for best in scores.argmax(axis=1)]

    def captions(others: np.ndarray) -> list[str]:
        return [doing[np.abs(boxes - box).sum(axis=1).argmin()] if doing else "" for box in others]

    people = [
        {"box": box.astype(int).tolist(), "action": action, "score": round(row.max().item(), 3)}
        for box, action, row in zip(boxes, doing, scores, strict=True)
    ]
    return [found.draw(frame, captions(found.boxes)) for frame, found in clip], people


def process(all_clips: Iterable[Clip], actions: Actions, names: list[str], out: cv2.VideoWriter) -> None:
    """Decoding, annotating and encoding overlap, with at most a few clips between them."""

    def write(number: int, annotating: concurrent.futures.Future[Any]) -> None:
        frames, people = annotating.result()
        for frame in frames:
            if out.write(frame) is False:  # OpenCV 4 gives None.
                raise OSError("the video cannot be written; is the disk full?")
        print(json.dumps({"first_frame": number * FAST, "frames": len(frames), "people": people}), flush=True)

    with concurrent.futures.ThreadPoolExecutor(2) as annotators, concurrent.futures.ThreadPoolExecutor(1) as writer:
        pending: collections.deque[concurrent.futures.Future[None]] = collections.deque()
        for number, clip in enumerate(all_clips):
            pending.append(writer.submit(write, number, annotators.submit(annotate, clip, actions, names)))
            if len(pending) > 3:
                pending.popleft().result()
        for writing in pending:
            writing.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector", help="a YOLO model, whose class 0 is a person")
    parser.add_argument("slowfast")
    parser.add_argument("source", help="a file, or a stream's address")
    parser.add_argument("output", type=pathlib.Path, help="a new .mp4 or .mkv file")
    parser.add_argument("--names", type=pathlib.Path, help="a text file with an action's name on each line")
    options = parser.parse_args()
    if options.output.exists():
        raise SystemExit(f"{options.output} exists already")
    names = read_names(options.names) if options.names else []

    video = Video(options.source)
    frames = iter(video)
    if (first := next(frames, None)) is None:
        raise SystemExit(f"no frame can be read from {options.source}")
    detector = treadle.Detector(options.detector, bgr=True)
    actions = Actions(options.slowfast, first, detector.device)
    out = cv2.VideoWriter(str(options.output), cv2.VideoWriter.fourcc(*"mp4v"), video.rate, first.shape[1::-1])
    if not out.isOpened():
        raise SystemExit(f"cannot write {options.output}")
    try:
        process(clips(until_stopped(itertools.chain([first], frames)), detector), actions, names, out)
    finally:
        out.release()
    if not cv2.VideoCapture(str(options.output)).isOpened():
        raise SystemExit(f"{options.output} could not be finished; is the disk full?")
    if video.fault:
        raise SystemExit(f"{options.source} {video.fault}; {options.output} holds all that came before")


if __name__ == "__main__":
    try:
        main()
    except (treadle.Error, OSError) as error:
        raise SystemExit(error) from None
    except KeyboardInterrupt:  # While the models load, or for the second time.
        raise SystemExit(130) from None
